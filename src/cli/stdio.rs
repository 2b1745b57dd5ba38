//! The `mcp-bridge run` command.

use std::io::IsTerminal;
use std::process::ExitCode;

use super::{printer, with_bridge};
use crate::base::problem::Result;
use crate::base::request::asking::ApprovalPage;
use crate::base::settings::Settings;
use crate::base::sync;
use crate::bridge::Lifetime;
use crate::console::{self, Console};
use crate::mcp;

#[derive(clap::Args, Default)]
pub struct Arguments {
    /// Refuse every tool that is not read-only, and mount /projects read-only
    #[arg(long)]
    read_only: bool,
}

pub async fn run(arguments: Arguments, mut settings: Settings) -> Result<ExitCode> {
    settings.read_only = arguments.read_only;
    if std::io::stdin().is_terminal() {
        printer::remark(
            "mcp-bridge is waiting for an MCP client to speak on stdin; Ctrl-D stops it.\n\
             To try it here: mcp-bridge exec -c 'print(1)'. For more: mcp-bridge --help",
        );
    }
    with_bridge(settings, Lifetime::Server, async |bridge, tenant| {
        let (page, requests) = ApprovalPage::channel();
        let console = Console::new(tenant.clone(), bridge.runtime.clone());
        let _showing = sync::spawn(console::show_requests(requests, console));
        let page = tenant.settings().asks_in_browser.then_some(page);
        mcp::serve(tenant, page).await.map(|()| ExitCode::SUCCESS)
    })
    .await
}
