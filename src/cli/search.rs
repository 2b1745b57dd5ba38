//! The `mcp-bridge search` command.

use std::process::ExitCode;

use serde_json::{Map, json};

use super::progress::StepDisplay;
use super::{Format, exec, printer, tools, with_bridge};
use crate::base::limits::LAST_OUTPUT_BYTES;
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::bridge::Lifetime;
use crate::catalog::docs::Detail;
use crate::catalog::servers::Server;
use crate::catalog::servers::hits::{SavedTool, Selection};
use crate::mcp::arguments;
use crate::run::workflow::for_search;
use crate::tenant::Tenant;
use crate::upstream::tools::Tool;

const LIST_SAVED_TOOLS: &str =
    "print(json.dumps([tool for tool in runtime.list_saved_tools() if tool['name'][0] != '_']))";

#[derive(clap::Args)]
pub struct Arguments {
    /// What the tool should do, in plain words
    #[arg(required = true)]
    query: Vec<String>,
    /// How many tools to show
    #[arg(long, default_value_t = 5, value_name = "N")]
    limit: usize,
    #[command(flatten)]
    format: Format,
}

pub async fn run(arguments: Arguments, settings: Settings) -> Result<ExitCode> {
    // Raise the output limit, since the list of saved tools is a run's output and must not be cut.
    let settings = Settings { max_output_chars: LAST_OUTPUT_BYTES, ..settings };
    with_bridge(settings, Lifetime::Listing, async |_, tenant| {
        let servers: Vec<_> = tenant.server_list().servers.values().cloned().collect();
        let display = StepDisplay::new();
        let missing = tenant.indexer().learn(&servers, &display.origin(), || ()).await;
        drop(display);
        tenant.learner().recall(&servers).await;
        let found = tenant.indexer().search(servers.iter(), &arguments.query.join(" ")).await?;
        let rules = tenant.rules();
        let is_usable = |server: &Server, tool: &Tool| !rules.denies(server.subject(tool));
        let (saved, workflows) = (saved_tools(&tenant).await, tenant.storage().workflows.all());
        let active = workflows.iter().flatten().filter(|workflow| !workflow.is_paused);
        let mut own = Vec::from_iter(active.map(|it| for_search(&it.name, it.signature())));
        let problems = [saved.map(|saved| own.extend(saved)).err(), workflows.err()];
        let selection = Selection {
            is_usable: &is_usable,
            saved: &own,
            limit: arguments.limit,
            detail: Detail::Summary,
        };
        tools::print(&arguments.format, &selection.hits(&found));
        for problem in missing.iter().map(|it| &it.problem).chain(problems.iter().flatten()) {
            printer::remark(format!("not searched: {}", problem.for_the_user()));
        }
        if let Some(problem) = &found.without_the_model {
            printer::remark(format!("searched by words alone: {problem}"));
        }
        Ok(ExitCode::SUCCESS)
    })
    .await
}

/// Lists the saved tools. Only a sandbox may read what code has written, so this starts one if
/// anything has been saved.
async fn saved_tools(tenant: &Tenant) -> Result<Vec<SavedTool>> {
    if tenant.settings().paths.projects_dir().join("user_tools.py").symlink_metadata().is_err() {
        return Ok(Vec::new());
    }
    let request = Map::from_iter([("code".to_owned(), json!(LIST_SAVED_TOOLS))]);
    let outcome = exec::execute(tenant, arguments::parse(request, tenant.settings())).await;
    let list = outcome.printed.stdout.lines().next_back().unwrap_or_default();
    serde_json::from_str(list)
        .map_err(|_| Problem::new(outcome.summary()).during("the saved tools cannot be listed"))
}
