//! The `mcp-bridge serve` command.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use tokio::net::{TcpListener, lookup_host};

use super::{printer, with_bridge};
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::team::TeamSettings;
use crate::base::settings::{Principal, Settings};
use crate::bridge::Lifetime;
use crate::os::{self, Signal, signals};
use crate::team::{self, Port};
use crate::tenant::users::tokens::Tokens;

/// The usual limit of 1,024 open files is enough for only about 60 users.
const OPEN_FILES: u64 = 65_536;

#[derive(clap::Args)]
pub struct Arguments {
    /// Port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8765")]
    listen: String,
    /// The certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Speak plain HTTP beyond loopback, because a proxy in front does TLS
    #[arg(long)]
    behind_proxy: bool,
    /// Refuse every tool that is not read-only, and mount /projects read-only
    #[arg(long)]
    read_only: bool,
}

impl Arguments {
    async fn address(&self) -> Result<SocketAddr> {
        let found = lookup_host(&self.listen)
            .await
            .ok()
            .and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
        let address = found.ok_or_else(|| {
            Problem::new(format!("--listen cannot be {:?}", self.listen))
                .hint("give an address and a port, such as 127.0.0.1:8765 or [::]:443")
        })?;
        if address.ip().is_loopback() || self.tls_cert.is_some() || self.behind_proxy {
            return Ok(address);
        }
        Err(Problem::new(format!("on {address}, tokens would cross the network in the clear"))
            .hint("add --tls-cert and --tls-key, or --behind-proxy if a proxy in front does TLS"))
    }
}

pub async fn run(arguments: Arguments, mut settings: Settings) -> Result<ExitCode> {
    let (team, address) = (TeamSettings::read(&settings.environment)?, arguments.address().await?);
    settings.tls_key.clone_from(&arguments.tls_key);
    let tls = arguments
        .tls_cert
        .zip(arguments.tls_key)
        .map(|(chain, key)| team::tls(&chain, &key))
        .transpose()?;
    if team.provider.is_none() && Tokens::new(&settings.paths).all().is_empty() {
        return Err(Problem::new("nobody could sign in: there is no token and no OpenID provider").hint(
            "run `mcp-bridge token add USER`, or set MCP_BRIDGE_OIDC_ISSUER and MCP_BRIDGE_PUBLIC_URL",
        ));
    }
    let listening =
        TcpListener::bind(address).await.during(format_args!("cannot listen on {address}"));
    let listener = listening.map_err(|it| it.hint("choose another with --listen"))?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let own = format!("{scheme}://{}", listener.local_addr().during("cannot listen")?);
    let url = team.public_url.clone().unwrap_or(own.clone());
    (settings.principal, settings.read_only) = (Principal::OPERATOR, arguments.read_only);
    settings.server_idle_timeout = team.server_idle_timeout;
    os::process::allow_open_files(OPEN_FILES);
    let terminate = signals::listen(Signal::Terminate).during("cannot handle signals")?;
    with_bridge(settings, Lifetime::Team, async |bridge, operator| {
        printer::line(format!("{own}/mcp"));
        printer::remark(format!("Clients connect to {url}/mcp, and the console is at {url}/."));
        if team.public_url.is_none() && !address.ip().is_loopback() {
            printer::remark(
                "If users reach it by a name, set MCP_BRIDGE_PUBLIC_URL to that address.",
            );
        }
        let port = Port { listener, tls, url };
        let serving = team::serve(port, team, bridge.clone(), operator, terminate);
        serving.await.map(|()| ExitCode::SUCCESS)
    })
    .await
}
