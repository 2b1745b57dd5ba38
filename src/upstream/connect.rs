//! Opens a connection to a server, which may speak the legacy or the modern version of MCP.

use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, serve_client_with_lifecycle};
use rmcp::transport::Transport;
use tokio::time::{Instant, timeout_at};

use super::codec::NO_ANSWER;
use super::connection::Connection;
use super::handler::{ClientSide, Era};
use super::http::{HttpClient, HttpError, HttpTransport};
use super::local::{LocalServer, with_home};
use super::mcp_connection::{Attempt, McpConnection, Service};
use super::openapi::Api;
use crate::base::framing::Pool;
use crate::base::problem::{Problem, ProblemKind, Result};
use crate::base::process::Reaper;
use crate::base::settings::Settings;
use crate::base::sync;
use crate::config::discovery::{Definition, Endpoint, Local, Remote, RootsChoice};
use crate::upstream::roots::Roots;
use crate::upstream::tools::ToolSet;

/// The default time for a server to start. It is generous, because `npx` and `uvx` may have to
/// download the server first.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);
/// The time allowed for reading an API's description when servers are listed, while a person waits.
const LISTING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Connector {
    pub settings: Arc<Settings>,
    pub reaper: Reaper,
    pub results: Pool,
    pub roots: Roots,
}

enum Failure {
    /// The server rejected the opening request, perhaps because it speaks the other protocol era.
    Rejected(Problem),
    /// The server's URL does not accept this kind of request (HTTP 404 or 405).
    Misdirected(Problem),
    /// The server is unreachable, or would refuse any transport and era, as with HTTP 401 or 429.
    Barred(Problem),
    Other(Problem),
}

impl Failure {
    fn into_problem(self) -> Problem {
        let (Self::Rejected(problem)
        | Self::Misdirected(problem)
        | Self::Barred(problem)
        | Self::Other(problem)) = self;
        problem
    }

    /// Chooses which of two failed attempts to report. The first is usually the more informative,
    /// unless it only shows that the wrong transport or revision of MCP was tried.
    fn or(self, second: Self) -> Self {
        match (self, second) {
            (_, second @ Self::Barred(_)) | (Self::Misdirected(_), second @ Self::Rejected(_)) => {
                second
            }
            // Report the first failure as a rejection, so that the other protocol era is still
            // tried.
            (Self::Other(problem), Self::Rejected(_) | Self::Misdirected(_)) => {
                Self::Rejected(problem)
            }
            (first, _) => first,
        }
    }
}

impl From<HttpError> for Failure {
    fn from(HttpError { refusal, problem }: HttpError) -> Self {
        match refusal.map(|status| status.as_u16()) {
            None if problem.kind == ProblemKind::NotSent => Self::Barred(problem),
            Some(401 | 429) => Self::Barred(problem),
            // A 403 does not rule out other transports: gateways also return it for an HTTP method
            // that a path does not support.
            None | Some(403) => Self::Other(problem),
            Some(404 | 405) => Self::Misdirected(problem),
            Some(_) => Self::Rejected(problem),
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Other(problem)
    }
}

impl Connector {
    /// Connects and lists the tools, trying `likely_era` first.
    pub async fn connect(
        &self,
        definition: &Definition,
        likely_era: Era,
    ) -> Result<(Arc<Connection>, ToolSet)> {
        let deadline = Instant::now() + startup_timeout(definition);
        if let Endpoint::OpenApi(entry) = &definition.launch.endpoint {
            let opening = Api::open(definition, entry, &self.settings, self.results.clone());
            let opened = timeout_at(deadline, opening).await;
            let (api, tools) =
                opened.unwrap_or_else(|_| Err(Problem::new(too_slow(definition))))?;
            return Ok((Arc::new(Connection::OpenApi(api.into())), tools));
        }
        let attempt = Attempt { definition, era: likely_era, deadline };
        let other_era = if likely_era == Era::Legacy { Era::Modern } else { Era::Legacy };
        let connection = match self.open(attempt).await {
            Ok(connection) => connection,
            Err(first @ (Failure::Rejected(_) | Failure::Misdirected(_))) => {
                let second = self.open(Attempt { era: other_era, ..attempt }).await;
                second.map_err(|second| first.or(second).into_problem())?
            }
            Err(failure) => return Err(failure.into_problem()),
        };
        let listing =
            timeout_at(deadline, connection.list_tools(&definition.launch.tool_filter)).await;
        let tools = listing.unwrap_or_else(|_| Err(Problem::new(too_slow(definition))))?;
        Ok((Arc::new(Connection::Mcp(connection.into())), tools))
    }

    async fn open(&self, attempt: Attempt<'_>) -> Result<McpConnection, Failure> {
        match &attempt.definition.launch.endpoint {
            Endpoint::Local(local) => self.open_local(attempt, local).await,
            Endpoint::Remote(remote) => self.open_remote(attempt, remote).await,
            Endpoint::OpenApi(_) => Err(Problem::new("it does not speak MCP").into()),
            Endpoint::Unusable(problem) => Err(problem.clone().into()),
        }
    }

    async fn open_local(
        &self,
        attempt: Attempt<'_>,
        local: &Local,
    ) -> Result<McpConnection, Failure> {
        let (mut server, transport) = LocalServer::spawn(
            attempt.definition,
            local,
            &self.settings,
            &self.reaper,
            self.results.clone(),
        )
        .await?;
        match self.handshake(attempt, transport).await {
            Ok(service) => Ok(McpConnection::local(attempt, service, server)),
            Err(Failure::Other(problem)) => Err(server.explain(&problem.cause).await.into()),
            Err(rejected) => Err(rejected),
        }
    }

    /// Connects to a remote server, trying both Streamable HTTP and SSE, since configurations often
    /// name the wrong transport or none.
    async fn open_remote(
        &self,
        attempt: Attempt<'_>,
        remote: &Remote,
    ) -> Result<McpConnection, Failure> {
        let opening = async {
            let http = HttpClient::new(&attempt.definition.name, remote, &self.settings).await?;
            let http = Arc::new(http);
            // The modern era needs no fallback, since HTTP+SSE was dropped from MCP before it.
            if attempt.era == Era::Modern {
                return self.open_http(attempt, http, false).await;
            }
            match self.open_http(attempt, http.clone(), remote.prefers_sse).await {
                Err(first) if !matches!(first, Failure::Barred(_)) => {
                    let second = self.open_http(attempt, http, !remote.prefers_sse).await;
                    second.map_err(|second| first.or(second))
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
        http: Arc<HttpClient>,
        is_sse: bool,
    ) -> Result<McpConnection, Failure> {
        let (name, pool) = (&attempt.definition.name, self.results.clone());
        let transport = if is_sse {
            HttpTransport::sse(name, http, pool).await?
        } else {
            HttpTransport::streamable(name, http, pool)
        };
        let session = transport.session();
        Ok(McpConnection::remote(attempt, self.handshake(attempt, transport).await?, session))
    }

    async fn handshake(
        &self,
        attempt: Attempt<'_>,
        transport: impl Transport<RoleClient> + 'static,
    ) -> Result<Service, Failure> {
        let lifecycle = match attempt.era {
            Era::Legacy => ClientLifecycleMode::Initialize,
            Era::Modern => {
                ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] }
            }
        };
        let (roots, settings) = (self.roots.clone(), self.settings.clone());
        let Definition { name, mut launch, .. } = attempt.definition.clone();
        let roots = sync::blocking(move || {
            let Settings { paths, environment, .. } = &*settings;
            if let RootsChoice::Listed(folders) = &mut launch.roots {
                for folder in folders {
                    *folder = with_home(folder, &paths.home_of(&name), environment);
                }
            }
            roots.for_server(&launch, environment)
        })
        .await?;
        let client = ClientSide::new(attempt.definition, roots);
        let opening = serve_client_with_lifecycle(client, transport, lifecycle);
        match timeout_at(attempt.deadline, opening).await {
            Ok(Ok(service)) => Ok(service),
            Ok(Err(ClientInitializeError::JsonRpcError(error))) if error.code == NO_ANSWER => {
                Err(Failure::Rejected(Problem::new(error.message).during("its handshake failed")))
            }
            Ok(Err(ClientInitializeError::JsonRpcError(error))) => Err(Failure::Rejected(
                Problem::new(format!("it refused the handshake: {}", error.message)),
            )),
            Ok(Err(ClientInitializeError::TransportError { error, .. })) => {
                Err(match error.error.downcast::<HttpError>() {
                    Ok(error) => (*error).into(),
                    Err(error) => Problem::from_error(&*error).into(),
                })
            }
            Ok(Err(error)) => Err(Problem::from_error(&error).into()),
            Err(_) => Err(Problem::new(too_slow(attempt.definition)).into()),
        }
    }
}

/// Returns the warnings that can be found without starting the server. Only OpenAPI entries have
/// any.
pub async fn remarks_on(definition: &Definition, settings: &Arc<Settings>) -> Result<Vec<Problem>> {
    let Endpoint::OpenApi(entry) = &definition.launch.endpoint else { return Ok(Vec::new()) };
    let opening = Api::open(definition, entry, settings, Pool::default());
    let opened = tokio::time::timeout(LISTING_TIMEOUT, opening).await.map_err(|_| {
        Problem::new(format!("its description was not read within {LISTING_TIMEOUT:?}"))
            .hint("`mcp-bridge servers check` waits longer")
    })?;
    Ok(opened?.1.remarks)
}

fn startup_timeout(definition: &Definition) -> Duration {
    definition.launch.startup_timeout.unwrap_or(STARTUP_TIMEOUT)
}

fn too_slow(definition: &Definition) -> String {
    let setting = "\"startupTimeout\" (milliseconds) in its entry, or its client's own setting,";
    format!("it was not ready within {:?}; {setting} allows longer", startup_timeout(definition))
}
