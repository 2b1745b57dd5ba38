//! The `mcp-bridge tools` command.

use std::process::ExitCode;

use futures::{StreamExt, stream};

use super::progress::StepDisplay;
use super::{Format, printer, with_bridge};
use crate::base::problem::Result;
use crate::base::settings::Settings;
use crate::bridge::Lifetime;
use crate::catalog::docs::{Detail, ToolDocs};
use crate::catalog::servers::STARTED_AT_ONCE;
use crate::messages::upstream::Purpose;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this server's
    server: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(arguments: Arguments, settings: Settings) -> Result<ExitCode> {
    with_bridge(settings, Lifetime::Listing, async |_, tenant| {
        let server_list = tenant.server_list();
        let servers = match &arguments.server {
            Some(name) => vec![server_list.find(name)?],
            None => server_list.servers.values().cloned().collect(),
        };
        tenant.learner().recall(&servers).await;
        let detail = if arguments.format.json { Detail::Full } else { Detail::Summary };
        let display = StepDisplay::new();
        let origin = display.origin();
        let listings = stream::iter(&servers).map(async |server| {
            let tools = server.connect(&origin, Purpose::Index).await?.tools;
            Ok(tools.all().iter().map(|tool| server.docs(tool, detail)).collect::<Vec<_>>())
        });
        let listings: Vec<Result<_>> = listings.buffered(STARTED_AT_ONCE).collect().await;
        drop(display);
        let (listed, failed): (Vec<_>, Vec<_>) = listings.into_iter().partition(Result::is_ok);
        print(&arguments.format, &listed.into_iter().flatten().flatten().collect::<Vec<_>>());
        failed.iter().filter_map(|listing| listing.as_ref().err()).for_each(printer::error);
        Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
    .await
}

pub fn print(format: &Format, tools: &[ToolDocs]) {
    format.print(&tools, || {
        if tools.is_empty() {
            printer::remark("No tools were found. `mcp-bridge servers` lists the servers.");
        }
        for docs in tools {
            printer::line(format!("{}\n    {}", docs.signature, docs.description).trim_end());
        }
    });
}
