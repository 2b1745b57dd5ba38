//! `mcp-bridge run`.

use std::io::IsTerminal;
use std::process::ExitCode;

use super::{printer, with_bridge};
use crate::bridge::Lifetime;
use crate::problem::Result;
use crate::server;
use crate::settings::Settings;

#[derive(clap::Args, Default)]
pub struct Arguments {}

pub async fn run(_: Arguments, settings: Settings) -> Result<ExitCode> {
    if std::io::stdin().is_terminal() {
        printer::remark(
            "mcp-bridge is waiting for an MCP client to speak on stdin; Ctrl-D stops it.\n\
             To try it here: mcp-bridge exec -c 'print(1)'. For more: mcp-bridge --help",
        );
    }
    with_bridge(settings, Lifetime::Server, async |bridge| {
        server::serve(bridge).await.map(|()| ExitCode::SUCCESS)
    })
    .await
}
