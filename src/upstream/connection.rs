//! An open connection to one server, which runs call directly.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientRequest, GetExtensions, ListToolsRequest,
    PaginatedRequestParams,
};
use rmcp::service::{PeerRequestOptions, RequestHandle};
use rmcp::{Peer, RoleClient, ServiceError};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connect::{Attempt, Era, Service};
use super::handler::{Caller, Inbox};
use super::local::{LAST_WORDS, LocalServer};
use super::verbatim::Verbatim;
use crate::catalog::ToolSet;
use crate::discovery::ToolFilter;
use crate::limits::MESSAGE_BYTES;
use crate::problem::{During, Problem, Result};
use crate::sync::{self, Task};
use crate::{json, wire};

const MOST_PAGES: usize = 1000;

#[derive(Debug, Clone)]
pub enum CallError {
    /// The server never saw the request.
    NotSent(Problem),
    /// The server answered with this JSON-RPC error.
    Rejected { code: i32, problem: Problem },
    /// The server may have acted on the request.
    Unknown(Problem),
}

impl CallError {
    pub fn into_problem(self) -> Problem {
        let (Self::NotSent(problem) | Self::Rejected { problem, .. } | Self::Unknown(problem)) =
            self;
        problem
    }
}

pub struct ToolResult {
    pub json: Bytes,
    pub is_error: bool,
}

#[derive(Clone)]
enum Stage {
    Open,
    /// It takes no more requests, for this reason; its processes may still be ending.
    Ended(String),
}

/// Dropping it kills the server; [`Connection::close`] lets the server exit.
pub struct Connection {
    pub era: Era,
    peer: Peer<RoleClient>,
    inbox: Arc<Inbox>,
    call_timeout: Option<Duration>,
    requests: TaskTracker,
    /// Its sender is dropped once the server's processes are gone.
    stage: watch::Receiver<Stage>,
    closing: CancellationToken,
    _lifecycle: Task,
}

impl Connection {
    pub(super) fn over_stdio(
        attempt: Attempt<'_>,
        service: Service,
        mut server: LocalServer,
    ) -> Self {
        Self::new(attempt, service, |service, stage, closing| async move {
            let mut stream_ended = Box::pin(service.waiting());
            let reason = tokio::select! {
                () = closing.cancelled() => "the bridge stopped it".to_owned(),
                _ = &mut stream_ended => server.explain("it closed its stdout").await,
                // A grandchild can keep the stream open.
                () = server.exited() => {
                    let _ = tokio::time::timeout(LAST_WORDS, &mut stream_ended).await;
                    server.explain("it exited").await
                }
            };
            stage.send_replace(Stage::Ended(reason));
            server.stop().await;
        })
    }

    fn new<F: Future<Output = ()> + Send + 'static>(
        attempt: Attempt<'_>,
        service: Service,
        lifecycle: impl FnOnce(Service, watch::Sender<Stage>, CancellationToken) -> F,
    ) -> Self {
        let (stage_sender, stage) = watch::channel(Stage::Open);
        let closing = CancellationToken::new();
        Self {
            era: attempt.era,
            peer: service.peer().clone(),
            inbox: service.service().0.clone(),
            call_timeout: attempt.definition.launch.call_timeout,
            requests: TaskTracker::new(),
            stage,
            _lifecycle: sync::spawn(lifecycle(service, stage_sender, closing.clone())),
            closing,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(*self.stage.borrow(), Stage::Open)
            && !self.closing.is_cancelled()
            && !self.peer.is_transport_closed()
    }

    pub fn is_busy(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Why the connection ended, once it has.
    pub async fn ended(&self) -> String {
        match self.stage.clone().wait_for(|stage| matches!(stage, Stage::Ended(_))).await.as_deref()
        {
            Ok(Stage::Ended(reason)) => reason.clone(),
            _ => "the connection was lost".to_owned(),
        }
    }

    pub async fn tools_changed(&self) {
        self.inbox.tools_changed.notified().await;
    }

    pub async fn finish_requests(&self) {
        self.requests.close();
        self.requests.wait().await;
    }

    /// Returns once the server's processes are gone.
    pub async fn close(&self) {
        self.closing.cancel();
        let _ = self.stage.clone().wait_for(|_| false).await;
    }

    pub async fn list_tools(&self, filter: &ToolFilter) -> Result<ToolSet> {
        let has_tools = self.peer.peer_info().is_some_and(|info| info.capabilities.tools.is_some());
        let listing = self
            .list("tools", |page| {
                ClientRequest::ListToolsRequest(ListToolsRequest::with_param(page))
            })
            .await;
        match listing {
            Ok(definitions) => Ok(ToolSet::new(definitions, |tool| filter.allows(tool))),
            // Some servers have tools without declaring them, so all are asked.
            Err(CallError::Rejected { .. }) if !has_tools => Ok(ToolSet::default()),
            Err(error) => Err(error.into_problem()),
        }
    }

    /// Gathers the items of every page, and stops at a cursor that it has seen before.
    async fn list(
        &self,
        key: &str,
        request: impl Fn(PaginatedRequestParams) -> ClientRequest,
    ) -> Result<Vec<Box<RawValue>>, CallError> {
        let (mut items, mut cursors, mut total_bytes) = (Vec::new(), HashSet::new(), 0);
        let mut cursor = None;
        loop {
            let page = self
                .request(request(PaginatedRequestParams::default().with_cursor(cursor)), None, None)
                .await?;
            let (page_items, next_cursor) = parse_page(&page, key)
                .during(format_args!("its list of {key} is unreadable"))
                .map_err(CallError::Unknown)?;
            total_bytes += page.len();
            if total_bytes > MESSAGE_BYTES || cursors.len() >= MOST_PAGES {
                let cause = format!(
                    "{}, or {MOST_PAGES} pages",
                    wire::too_large(&format!("its list of {key}"))
                );
                return Err(CallError::Unknown(Problem::new(cause)));
            }
            items.extend(page_items);
            cursor = next_cursor.filter(|next| !next.is_empty() && cursors.insert(next.clone()));
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }

    /// `arguments` must be a JSON object on one line. Dropping the future cancels the call.
    pub async fn call_tool(
        &self,
        tool: &str,
        arguments: Bytes,
        caller: &Caller,
    ) -> Result<ToolResult, CallError> {
        #[derive(Deserialize)]
        struct Flags<'a> {
            #[serde(borrow, rename = "isError")]
            is_error: Option<&'a RawValue>,
        }
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(
            CallToolRequestParams::new(tool.to_owned()),
        ));
        let json = self.request(request, Some(arguments), Some(caller)).await?;
        let flags: Flags<'_> = serde_json::from_slice(&json)
            .during("its result is unreadable")
            .map_err(CallError::Unknown)?;
        Ok(ToolResult { is_error: flags.is_error.is_some_and(|flag| flag.get() == "true"), json })
    }

    /// Returns the result, which is a JSON object within the limits.
    async fn request(
        &self,
        mut request: ClientRequest,
        arguments: Option<Bytes>,
        caller: Option<&Caller>,
    ) -> Result<Bytes, CallError> {
        let _tracked = self.requests.token();
        let verbatim = Verbatim { arguments, ..Verbatim::default() };
        let result = verbatim.result.clone();
        request.extensions_mut().insert(verbatim);
        let Ok(handle) =
            self.peer.send_request_with_option(request, PeerRequestOptions::no_options()).await
        else {
            return Err(CallError::NotSent(Problem::new(self.ended().await)));
        };
        let mut in_flight = InFlight::new(handle, &self.inbox, caller);
        let unknown = |cause: String| CallError::Unknown(Problem::new(cause));
        let patience = self.call_timeout.filter(|_| caller.is_some());
        let answer = tokio::select! {
            biased;
            answer = in_flight.answer() => answer,
            reason = self.ended() => return Err(unknown(reason)),
            () = async { tokio::time::sleep(patience.unwrap_or_default()).await }, if patience.is_some() => {
                return Err(unknown(format!("no answer within its configured timeout of {:?}", patience.unwrap_or_default())));
            }
        };
        let json = match answer {
            Ok(typed) => result
                .lock()
                .take()
                .unwrap_or_else(|| Ok(json::encode_bytes(&typed)))
                .map_err(unknown)?,
            Err(ServiceError::McpError(error)) => {
                let data = error
                    .data
                    .map(|data| format!(" {}", crate::text::shorten(&data.to_string(), 1000)))
                    .unwrap_or_default();
                let problem =
                    Problem::new(format!("{} (MCP error {}){data}", error.message, error.code.0));
                return Err(CallError::Rejected { code: error.code.0, problem });
            }
            Err(_) => return Err(unknown(self.ended().await)),
        };
        if json::is_too_deep(&json) {
            return Err(unknown(json::too_deep("the result")));
        }
        if json.starts_with(b"{") {
            Ok(json)
        } else {
            Err(unknown("the result is not a JSON object".to_owned()))
        }
    }
}

fn parse_page(page: &[u8], key: &str) -> serde_json::Result<(Vec<Box<RawValue>>, Option<String>)> {
    let page: std::collections::HashMap<String, &RawValue> = serde_json::from_slice(page)?;
    let field = |name| page.get(name).map_or("null", |value| value.get());
    let items: Option<Vec<Box<RawValue>>> = serde_json::from_str(field(key))?;
    Ok((items.unwrap_or_default(), serde_json::from_str(field("nextCursor"))?))
}

/// A request that was sent. Dropped before its answer, it tells the server to stop.
struct InFlight<'a> {
    handle: Option<RequestHandle<RoleClient>>,
    token: rmcp::model::ProgressToken,
    inbox: &'a Inbox,
}

impl<'a> InFlight<'a> {
    fn new(handle: RequestHandle<RoleClient>, inbox: &'a Inbox, caller: Option<&Caller>) -> Self {
        let token = handle.progress_token.clone();
        inbox.callers.lock().extend(caller.map(|caller| (token.clone(), caller.clone())));
        Self { handle: Some(handle), token, inbox }
    }

    async fn answer(&mut self) -> Result<rmcp::model::ServerResult, ServiceError> {
        let handle = self.handle.as_mut().ok_or(ServiceError::TransportClosed)?;
        let answer = (&mut handle.rx).await;
        self.handle = None;
        answer.unwrap_or(Err(ServiceError::TransportClosed))
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.inbox.callers.lock().retain(|(token, _)| *token != self.token);
        if let (Some(handle), Ok(runtime)) =
            (self.handle.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(handle.cancel(Some("the caller stopped waiting".to_owned())));
        }
    }
}
