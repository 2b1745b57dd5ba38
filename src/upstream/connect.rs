//! Opens a connection to a server of either protocol era.

use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::ProtocolVersion;
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle,
};
use rmcp::transport::Transport;
use tokio::time::{Instant, timeout_at};

use super::connection::{Carrier, Connection};
use super::handler::Handler;
use super::http::{HttpClient, HttpError};
use super::local::LocalServer;
use super::sse;
use crate::catalog::ToolSet;
use crate::discovery::{Definition, Endpoint, Local, Remote};
use crate::problem::{Problem, Result};
use crate::process::Reaper;
use crate::roots::Roots;
use crate::settings::Settings;
use crate::wire::Pool;

/// Generous, because `npx` and `uvx` may have to download the server first.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Era {
    /// Opened by `initialize`. Tried first, since `server/discover` kills some of these servers.
    #[default]
    Legacy,
    Modern,
}

pub(super) type Service = RunningService<RoleClient, Handler>;

#[derive(Clone)]
pub struct Connector {
    pub settings: Arc<Settings>,
    pub reaper: Reaper,
    pub results: Pool,
    pub roots: Roots,
}

enum Failure {
    /// The server answered the opening request with an error, so it may be of the other era.
    Rejected(Problem),
    Other(Problem),
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Other(problem)
    }
}

/// One try at connecting.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub definition: &'a Definition,
    pub era: Era,
    pub deadline: Instant,
}

impl Connector {
    /// Connects and lists the tools, trying `likely_era` first.
    pub async fn connect(
        &self,
        definition: &Definition,
        likely_era: Era,
    ) -> Result<(Arc<Connection>, ToolSet)> {
        let deadline = Instant::now() + startup_timeout(definition);
        let attempt = Attempt { definition, era: likely_era, deadline };
        let other_era = if likely_era == Era::Legacy { Era::Modern } else { Era::Legacy };
        let connection = match self.open(attempt).await {
            Ok(connection) => connection,
            Err(Failure::Rejected(problem)) => {
                self.open(Attempt { era: other_era, ..attempt }).await.map_err(|_| problem)?
            }
            Err(Failure::Other(problem)) => return Err(problem),
        };
        let listing =
            timeout_at(deadline, connection.list_tools(&definition.launch.tool_filter)).await;
        let tools = listing.unwrap_or_else(|_| Err(Problem::new(too_slow(definition))))?;
        Ok((Arc::new(connection), tools))
    }

    async fn open(&self, attempt: Attempt<'_>) -> Result<Connection, Failure> {
        match &attempt.definition.launch.endpoint {
            Endpoint::Local(local) => self.open_local(attempt, local).await,
            Endpoint::Remote(remote) => self.open_remote(attempt, remote).await,
            Endpoint::Unusable(problem) => Err(problem.clone().into()),
        }
    }

    async fn open_local(&self, attempt: Attempt<'_>, local: &Local) -> Result<Connection, Failure> {
        let (name, environment) = (&attempt.definition.name, &self.settings.environment);
        let (mut server, transport) =
            LocalServer::spawn(name, local, environment, &self.reaper, self.results.clone())?;
        match self.handshake(attempt, transport, None).await {
            Ok(service) => Ok(Connection::local(attempt, service, server)),
            Err(Failure::Other(problem)) => {
                Err(Problem::new(server.explain(&problem.cause).await).into())
            }
            Err(rejected) => Err(rejected),
        }
    }

    /// Configs often name the wrong one of the two transports, or none.
    async fn open_remote(
        &self,
        attempt: Attempt<'_>,
        remote: &Remote,
    ) -> Result<Connection, Failure> {
        let opening = async {
            let http = HttpClient::new(&attempt.definition.name, remote, &self.settings).await?;
            match self.open_http(attempt, http.clone(), remote.prefers_sse).await {
                Err(failure) if attempt.era == Era::Legacy && http.lost.borrow().is_none() => {
                    self.open_http(attempt, http, !remote.prefers_sse).await.map_err(|_| failure)
                }
                opened => opened,
            }
        };
        timeout_at(attempt.deadline, opening)
            .await
            .unwrap_or_else(|_| Err(Problem::new(too_slow(attempt.definition)).into()))
    }

    async fn open_http(
        &self,
        attempt: Attempt<'_>,
        http: HttpClient,
        is_sse: bool,
    ) -> Result<Connection, Failure> {
        let lost = http.lost.subscribe();
        let (service, carrier) = if is_sse {
            let (transport, relay) =
                sse::open(&attempt.definition.name, http.clone(), self.results.clone()).await?;
            (self.handshake(attempt, transport, None).await?, Carrier::Sse { http, _relay: relay })
        } else {
            (
                self.handshake(attempt, http.clone().into_transport(), Some(&http)).await?,
                Carrier::StreamableHttp(http),
            )
        };
        Ok(Connection::remote(attempt, carrier, service, lost))
    }

    async fn handshake(
        &self,
        attempt: Attempt<'_>,
        transport: impl Transport<RoleClient> + 'static,
        http: Option<&HttpClient>,
    ) -> Result<Service, Failure> {
        let lifecycle = match attempt.era {
            Era::Legacy => ClientLifecycleMode::Initialize,
            Era::Modern => {
                ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] }
            }
        };
        let roots = self.roots.for_server(&attempt.definition.launch, &self.settings.environment);
        let opening = serve_client_with_lifecycle(
            Handler::new(&attempt.definition.name, roots),
            transport,
            lifecycle,
        );
        match timeout_at(attempt.deadline, opening).await {
            Ok(Ok(service)) => Ok(service),
            Ok(Err(ClientInitializeError::JsonRpcError(error))) => Err(Failure::Rejected(
                Problem::new(format!("it refused the handshake: {}", error.message)),
            )),
            Ok(Err(ClientInitializeError::TransportError { error, .. })) => {
                Err(match http.zip(error.error.downcast_ref::<HttpError>()) {
                    Some((http, error)) => http.describe(error).into(),
                    None => Problem::from_error(&*error.error).into(),
                })
            }
            Ok(Err(error)) => Err(Problem::from_error(&error).into()),
            Err(_) => Err(Problem::new(too_slow(attempt.definition)).into()),
        }
    }
}

fn startup_timeout(definition: &Definition) -> Duration {
    definition.launch.startup_timeout.unwrap_or(STARTUP_TIMEOUT)
}

fn too_slow(definition: &Definition) -> String {
    let setting = "\"startupTimeout\" (milliseconds) in its entry, or its client's own setting,";
    format!("it was not ready within {:?}; {setting} allows longer", startup_timeout(definition))
}
