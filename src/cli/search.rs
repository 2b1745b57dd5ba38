//! `mcp-bridge search`.

use std::process::ExitCode;

use super::progress::StepDisplay;
use super::{Format, printer, tools, with_bridge};
use crate::base::problem::Result;
use crate::bridge::Lifetime;
use crate::catalog::docs::Detail;
use crate::settings::Settings;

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
    with_bridge(settings, Lifetime::Listing, async |_, tenant| {
        let servers: Vec<_> = tenant.directory().servers.values().cloned().collect();
        let display = StepDisplay::new();
        let missing = tenant.indexer().learn(&servers, &display.origin(), || ()).await;
        drop(display);
        tenant.learner().recall(&servers).await;
        let found = tenant.indexer().search(servers.iter(), &arguments.query.join(" ")).await?;
        let rules = tenant.rules();
        let best = found
            .tools()
            .filter(|(server, tool)| !rules.denies(server.subject(tool)))
            .take(arguments.limit);
        let best = best.map(|(server, tool)| server.docs(tool, Detail::Summary));
        tools::print(&arguments.format, &Vec::from_iter(best));
        missing.iter().for_each(|problem| {
            printer::remark(format!("not searched: {}", problem.for_the_user()))
        });
        if let Some(problem) = &found.without_the_model {
            printer::remark(format!("searched by words alone: {problem}"));
        }
        Ok(ExitCode::SUCCESS)
    })
    .await
}
