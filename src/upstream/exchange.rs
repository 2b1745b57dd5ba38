//! One request and its answer, and what a failure says about whether the server acted on it.

use bytes::Bytes;
use rmcp::model::{ClientRequest, GetExtensions, GetMeta, ProgressToken, ServerResult};
use rmcp::service::{PeerRequestOptions, RequestHandle};
use rmcp::{RoleClient, ServiceError};

use super::connection::{Carrier, Connection};
use super::handler::{Caller, Inbox};
use super::http::{self, HttpError};
use super::local::LAST_WORDS;
use super::verbatim::Verbatim;
use crate::problem::{During, Problem};
use crate::telemetry::spans;
use crate::{json, text};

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
    pub fn unknown(cause: impl Into<String>) -> Self {
        Self::Unknown(Problem::new(cause))
    }

    pub fn into_problem(self) -> Problem {
        let (Self::NotSent(problem) | Self::Rejected { problem, .. } | Self::Unknown(problem)) =
            self;
        problem
    }
}

impl Connection {
    /// Returns the result, which is a JSON object within the limits. `arguments` are a tool call's.
    pub(super) async fn exchange(
        &self,
        mut request: ClientRequest,
        arguments: Option<Bytes>,
        caller: Option<&Caller>,
    ) -> Result<Bytes, CallError> {
        if let (Carrier::StreamableHttp(_), ClientRequest::CallToolRequest(call), Some(arguments)) =
            (&self.carrier, &mut request, &arguments)
        {
            call.params.arguments = serde_json::from_slice(arguments)
                .during("the arguments cannot be sent")
                .map_err(CallError::NotSent)?;
        }
        let span = caller.map(|caller| &caller.origin.span);
        for (key, value) in span.into_iter().flat_map(spans::context_of) {
            request.get_meta_mut().insert(key, value.into());
        }
        let verbatim = Verbatim { arguments, ..Verbatim::default() };
        let (result, _abandon) = (verbatim.result.clone(), verbatim.abandoned.clone().drop_guard());
        request.extensions_mut().insert(verbatim);
        let sent = if self.is_open() {
            self.peer.send_request_with_option(request, PeerRequestOptions::no_options()).await.ok()
        } else {
            None
        };
        let Some(handle) = sent else { return Err(CallError::NotSent(self.ended().await)) };
        if let Some((span, server)) = span.zip(self.peer.peer_info()) {
            span.record("jsonrpc.request.id", tracing::field::display(&handle.id))
                .record("mcp.protocol.version", server.protocol_version.as_str());
        }
        let mut in_flight = InFlight::new(handle, &self.inbox, caller);
        let patience = self.call_timeout.filter(|_| caller.is_some());
        let answer = tokio::select! {
            biased;
            answer = in_flight.answer() => answer,
            // If this very request ended the connection, its own error says more.
            _ = self.ended() => tokio::time::timeout(LAST_WORDS, in_flight.answer()).await.unwrap_or(Err(ServiceError::TransportClosed)),
            () = async { tokio::time::sleep(patience.unwrap_or_default()).await }, if patience.is_some() => {
                return Err(CallError::unknown(format!("no answer within its configured timeout of {:?}", patience.unwrap_or_default())));
            }
        };
        let typed = match answer {
            Ok(typed) => typed,
            Err(error) => return Err(self.classify(error).await),
        };
        let json = result
            .lock()
            .take()
            .unwrap_or_else(|| Ok(json::encode_bytes(&typed)))
            .map_err(CallError::unknown)?;
        if json::is_too_deep(&json) {
            return Err(CallError::unknown(json::too_deep("the result")));
        }
        if json.starts_with(b"{") {
            Ok(json)
        } else {
            Err(CallError::unknown("the result is not a JSON object"))
        }
    }

    async fn classify(&self, error: ServiceError) -> CallError {
        match (&error, &self.carrier) {
            (ServiceError::McpError(error), _) => {
                let data = error
                    .data
                    .as_ref()
                    .map(|data| format!(" {}", text::shorten(&data.to_string(), 1000)))
                    .unwrap_or_default();
                let problem = Problem::new(format!(
                    "{} (MCP error {}){data}",
                    text::shorten(&error.message, 4000),
                    error.code.0
                ));
                CallError::Rejected { code: error.code.0, problem }
            }
            (ServiceError::TransportSend(sending), Carrier::StreamableHttp(client)) => {
                match sending.error.downcast_ref::<HttpError>() {
                    Some(error) if http::never_arrived(error) => {
                        CallError::NotSent(client.describe(error))
                    }
                    Some(error) => CallError::Unknown(client.describe(error)),
                    None => CallError::Unknown(Problem::from_error(&error)),
                }
            }
            // One broken response leaves the connection as a whole open.
            (_, Carrier::StreamableHttp(_)) if self.is_open() => {
                CallError::unknown("the response broke off")
            }
            _ => CallError::Unknown(self.ended().await),
        }
    }
}

/// A request that was sent. Dropped before its answer, it tells the server to stop.
struct InFlight<'a> {
    handle: Option<RequestHandle<RoleClient>>,
    token: ProgressToken,
    inbox: &'a Inbox,
}

impl<'a> InFlight<'a> {
    fn new(handle: RequestHandle<RoleClient>, inbox: &'a Inbox, caller: Option<&Caller>) -> Self {
        let token = handle.progress_token.clone();
        inbox.callers.lock().extend(caller.map(|caller| (token.clone(), caller.clone())));
        Self { handle: Some(handle), token, inbox }
    }

    async fn answer(&mut self) -> Result<ServerResult, ServiceError> {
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
