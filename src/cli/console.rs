//! The `mcp-bridge console` command.

use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use super::{printer, with_bridge};
use crate::base::browser;
use crate::base::problem::{During, Result};
use crate::base::settings::Settings;
use crate::bridge::Lifetime;
use crate::console::{self, Console, Gate};

#[derive(clap::Args)]
pub struct Arguments {
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
}

pub async fn run(arguments: Arguments, mut settings: Settings) -> Result<ExitCode> {
    let port = arguments.port.unwrap_or(0);
    let listening = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listening
        .during(format_args!("cannot listen on port {port}"))
        .map_err(|it| it.hint("choose another, or leave --port out"))?;
    let gate = Gate::new(listener.local_addr().during("cannot listen")?.port());
    // Stop a server as soon as it has been checked, so that it does not keep a port or a lock from
    // a real bridge.
    settings.index_linger = Duration::ZERO;
    with_bridge(settings, Lifetime::Console, async |bridge, tenant| {
        printer::line(gate.address());
        printer::remark("Whoever has this address can approve writes. Ctrl-C stops the console.");
        if !arguments.no_open {
            browser::open(&gate.address(), &tenant.settings().environment);
        }
        let console = Arc::new(Console::new(tenant, bridge.runtime.clone()));
        console.examine();
        console::serve(listener, Arc::new(gate), console).await.map(|()| ExitCode::SUCCESS)
    })
    .await
}
