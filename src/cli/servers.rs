//! The `mcp-bridge servers` command.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use futures::future::join_all;
use serde::Serialize;
use serde_json::json;

use super::progress::StepDisplay;
use super::{Format, printer, tool_changes, with_bridge};
use crate::base::alias::Aliases;
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::text::{counted, escape_controls};
use crate::bridge::Lifetime;
use crate::catalog::servers::{assign_aliases, restarts};
use crate::config::discovery::{self, Definition, Endpoint, Files};
use crate::messages::upstream::Purpose;
use crate::upstream;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start servers side by side, and fail if one does not start
    Check {
        /// [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Have every running bridge start this server afresh
    Restart { name: String },
    /// Show how servers' tools have changed since you trusted them
    Changes {
        /// [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Trust a server's changed tools
    Accept { name: String },
}

pub async fn run(arguments: Arguments, settings: Settings) -> Result<ExitCode> {
    match arguments.action {
        None => Ok(list(&arguments.format, Arc::new(settings)).await),
        Some(Action::Check { names, format }) => check(&names, &format, settings).await,
        Some(Action::Restart { name }) => restart(&name, settings).await,
        Some(Action::Changes { names, format }) => {
            tool_changes::show(&names, &format, settings).await
        }
        Some(Action::Accept { name }) => tool_changes::accept(&name, settings).await,
    }
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    alias: &'a str,
    description: &'a str,
    source: &'a Path,
    transport: Option<&'static str>,
    /// Why the server cannot be used, if it cannot.
    problem: Option<Problem>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    remarks: Vec<Problem>,
}

impl<'a> Row<'a> {
    async fn new(
        definition: &'a Definition,
        aliases: &'a Aliases,
        settings: &Arc<Settings>,
    ) -> Self {
        let (transport, problem) = match &definition.launch.endpoint {
            Endpoint::Local(_) => (Some("stdio"), None),
            Endpoint::Remote(remote) => {
                (Some(if remote.prefers_sse { "sse" } else { "http" }), None)
            }
            Endpoint::OpenApi(_) => (Some("openapi"), None),
            Endpoint::Unusable(problem) => (None, Some(problem.clone())),
        };
        let (problem, remarks) = match upstream::remarks_on(definition, settings).await {
            Ok(remarks) => (problem, remarks),
            Err(problem) => (Some(problem), Vec::new()),
        };
        let Definition { name, description, source, .. } = definition;
        let alias = aliases.get(name).unwrap_or_default();
        Self { name, alias, description, source, transport, problem, remarks }
    }
}

async fn list(format: &Format, settings: Arc<Settings>) -> ExitCode {
    let found = discovery::discover(&settings, &Files::default());
    found.register_secrets();
    let mut aliases = Aliases::for_servers();
    assign_aliases(&mut aliases, &found);
    let rows = found.servers.values().map(|definition| Row::new(definition, &aliases, &settings));
    let rows = join_all(rows).await;
    format.print(&json!({"servers": rows, "skipped": found.skipped, "problems": found.diagnostics}), || {
        if rows.is_empty() {
            printer::line("No MCP servers were found. Add one in ~/MCPs/NAME.json:");
            printer::line(r#"  {"mcpServers": {"time": {"command": "uvx", "args": ["mcp-server-time"]}}}"#);
        }
        let cells = rows.iter().map(|row| {
            [row.name.to_owned(), format!("mcp_{}", row.alias), row.transport.unwrap_or("unusable").to_owned(), row.source.display().to_string()]
        });
        printer::table(["SERVER", "IN PYTHON", "TRANSPORT", "SOURCE"], cells);
        for (name, problem) in rows.iter().filter_map(|row| Some((row.name, row.problem.as_ref()?))) {
            printer::line(format!("unusable: {}: {problem}", escape_controls(name)));
        }
        rows.iter().for_each(|row| print_remarks(row.name, &row.remarks));
        for skipped in &found.skipped {
            printer::line(escape_controls(&format!("skipped: {} in {}: {}", skipped.name, skipped.source.display(), skipped.reason)));
        }
        found.diagnostics.iter().for_each(|problem| printer::line(format!("problem: {problem}")));
    });
    ExitCode::SUCCESS
}

fn print_remarks(server: &str, remarks: &[Problem]) {
    for remark in remarks {
        printer::line(format!("note: {}: {remark}", escape_controls(server)));
    }
}

#[derive(Serialize)]
struct Checked<'a> {
    name: &'a str,
    tools: Option<usize>,
    problem: Option<Problem>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    remarks: Vec<Problem>,
}

async fn check(names: &[String], format: &Format, settings: Settings) -> Result<ExitCode> {
    with_bridge(settings, Lifetime::Listing, async |_, tenant| {
        let server_list = tenant.server_list();
        let servers = match names {
            [] => server_list.servers.values().cloned().collect(),
            names => server_list.find_all(names)?,
        };
        let display = StepDisplay::new();
        let origin = display.origin();
        let rows = join_all(servers.iter().map(async |server| {
            let started = server.connect(&origin, Purpose::Index).await;
            let tools = started.as_ref().ok().map(|link| link.tools.all().len());
            Checked {
                name: &server.name,
                tools,
                remarks: started.iter().flat_map(|link| link.tools.remarks.clone()).collect(),
                problem: started.err().map(|it| it.for_the_user()),
            }
        }));
        let rows = rows.await;
        drop(display);
        format.print(&rows, || print_checks(&rows));
        let all_start = rows.iter().all(|row| row.problem.is_none());
        Ok(if all_start { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
    .await
}

fn print_checks(rows: &[Checked<'_>]) {
    if rows.is_empty() {
        printer::remark("No MCP servers were found. Add one in ~/MCPs/NAME.json.");
    }
    for Checked { name, tools, problem, remarks } in rows {
        printer::line(match problem {
            None => format!("ok      {name}: {}", counted(tools.unwrap_or_default(), "tool")),
            Some(problem) => format!("FAILED  {}", problem.to_string().replace('\n', "\n        ")),
        });
        print_remarks(name, remarks);
    }
}

async fn restart(name: &str, settings: Settings) -> Result<ExitCode> {
    with_bridge(settings, Lifetime::Listing, async |_, tenant| {
        let server = tenant.server_list().find(name)?;
        restarts::request(&server.name, &tenant.storage().database, &tenant.settings().paths)?;
        printer::line(format!("Asked every running bridge to restart {}.", server.name));
        Ok(ExitCode::SUCCESS)
    })
    .await
}
