//! The `mcp-bridge login` and `logout` commands.

use std::process::ExitCode;

use super::printer;
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Settings;
use crate::base::{alias, browser};
use crate::config::discovery::{self, Discovery, Endpoint, Files, Remote};
use crate::upstream::{self, TokenFile};

#[derive(clap::Args)]
pub struct Arguments {
    /// A remote server's name, as `mcp-bridge servers` lists it
    server: String,
}

pub async fn log_in(Arguments { server }: Arguments, settings: &Settings) -> Result<ExitCode> {
    let show = |address: &str| {
        printer::remark(format!("Open this address to log in; Ctrl-C gives up:\n  {address}"));
        browser::open(address, &settings.environment);
    };
    let found = discovery::discover(settings, &Files::default());
    let logging_in =
        upstream::log_in(&server, remote(&server, &found)?, &found, settings, show).await;
    logging_in.map_err(|problem| problem.during(format_args!("cannot log in to {server}")))?;
    printer::line(format!(
        "Logged in to {server}. Running bridges use the login from their next call."
    ));
    Ok(ExitCode::SUCCESS)
}

pub fn log_out(Arguments { server }: Arguments, settings: &Settings) -> Result<ExitCode> {
    let found = discovery::discover(settings, &Files::default());
    let tokens = TokenFile::of(&server, remote(&server, &found)?, &settings.paths);
    if tokens.exists() {
        tokens.remove().during("cannot remove the tokens")?;
        printer::line(format!("Logged out of {server}."));
    } else {
        printer::line(format!("There is no login for {server}."));
    }
    Ok(ExitCode::SUCCESS)
}

fn remote<'a>(name: &str, Discovery { servers, .. }: &'a Discovery) -> Result<&'a Remote> {
    match servers.get(name).map(|definition| &definition.launch.endpoint) {
        Some(Endpoint::Remote(remote)) => Ok(remote),
        Some(Endpoint::Unusable(problem)) => Err(problem.clone().during(name)),
        Some(Endpoint::Local(_)) => {
            Err(Problem::new(format!("{name} is a local server, which has no login"))
                .hint("give it credentials in its \"env\""))
        }
        Some(Endpoint::OpenApi(_)) => {
            Err(Problem::new(format!("{name} is an OpenAPI description, which has no login"))
                .hint("give it credentials in its \"headers\""))
        }
        None => {
            let hint = alias::suggest(name, servers.keys().map(String::as_str));
            Err(Problem::new(format!("Unknown MCP server '{name}'"))
                .hint(hint.unwrap_or("see `mcp-bridge servers`".to_owned())))
        }
    }
}
