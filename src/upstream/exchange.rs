//! Sends one request to an MCP server, and tells from a failure whether the server acted on it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use reqwest::StatusCode;
use rmcp::model::{
    ClientRequest, ErrorCode, ErrorData, GetExtensions, GetMeta, ListToolsRequest,
    PaginatedRequestParams, ProgressToken, ServerResult,
};
use rmcp::service::{PeerRequestOptions, RequestHandle};
use rmcp::{RoleClient, ServiceError};

use super::codec::{self, NO_ANSWER, Verbatim};
use super::handler::{Caller, Inbox};
use super::http::{HttpError, Session};
use super::local::FINAL_OUTPUT_WAIT;
use super::mcp_connection::McpConnection;
use crate::base::json;
use crate::base::problem::ProblemKind::{NotSent, OutcomeUnknown, Refused};
use crate::base::problem::{Problem, Result};
use crate::base::telemetry::spans;

const SESSION_CHECK_DEADLINE: Duration = Duration::from_secs(5);

pub(super) fn outcome_unknown(cause: impl Into<String>) -> Problem {
    Problem::new(cause).of_kind(OutcomeUnknown)
}

pub(super) fn timed_out(timeout: Duration) -> Problem {
    outcome_unknown(format!("no answer within its configured timeout of {timeout:?}"))
}

enum Failure {
    /// The connection had ended before the request was sent.
    Closed,
    /// The connection ended after the request was sent.
    Ended,
    TimedOut(Duration),
    Http(HttpError),
    Rpc(ErrorData),
}

impl From<ServiceError> for Failure {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) => Self::Rpc(error),
            ServiceError::TransportSend(sending) => {
                sending.error.downcast().map_or(Self::Ended, |error| Self::Http(*error))
            }
            _ => Self::Ended,
        }
    }
}

impl McpConnection {
    /// Sends a request and returns its raw result, after checking that it is a JSON object that is
    /// not nested too deeply.
    pub(super) async fn exchange(
        &self,
        request: ClientRequest,
        verbatim: Verbatim,
        caller: Option<&Caller>,
    ) -> Result<Bytes> {
        // The rarely used futures are boxed, to keep small the future that every call creates.
        if let Some(session) = &self.session {
            Box::pin(self.check(session)).await;
        }
        let json = match self.ask(request, verbatim, caller).await {
            Ok(json) => json,
            Err(failure) if Box::pin(self.was_for_a_forgotten_session(&failure)).await => {
                return Err(self.ended().await.of_kind(NotSent));
            }
            Err(failure) => return Err(self.classify(failure).await),
        };
        if json::is_too_deep(&json) {
            return Err(outcome_unknown(json::too_deep("the result")));
        }
        if json.starts_with(b"{") {
            Ok(json)
        } else {
            Err(outcome_unknown("the result is not a JSON object"))
        }
    }

    async fn ask(
        &self,
        mut request: ClientRequest,
        verbatim: Verbatim,
        caller: Option<&Caller>,
    ) -> Result<Bytes, Failure> {
        let span = caller.map(|caller| &caller.origin.span);
        for (key, value) in span.into_iter().flat_map(spans::context_of) {
            request.get_meta_mut().insert(key, value.into());
        }
        let (result, _abandon) = (verbatim.result.clone(), verbatim.abandoned.clone().drop_guard());
        request.extensions_mut().insert(verbatim);
        if !self.is_open() {
            return Err(Failure::Closed);
        }
        // Listed before it is sent, since another thread may handle the server's question at once.
        let mut in_flight = InFlight::new(&self.inbox, caller);
        let sending = self.peer.send_request_with_option(request, PeerRequestOptions::no_options());
        let handle = sending.await.map_err(|_| Failure::Closed)?;
        if let Some((span, server)) = span.zip(self.peer.peer_info()) {
            span.record("jsonrpc.request.id", tracing::field::display(&handle.id))
                .record("mcp.protocol.version", server.protocol_version.as_str());
        }
        in_flight.token.get_or_init(|| handle.progress_token.clone());
        in_flight.handle = Some(handle);
        let patience = self.call_timeout.filter(|_| caller.is_some());
        let shares_a_stream = self.session.as_deref().is_none_or(Session::is_sse);
        tokio::select! {
            biased;
            answer = in_flight.answer() => answer?,
            // When the connection ends, wait briefly for the answer: if this request caused the
            // end, its own error says more.
            _ = self.ended(), if shares_a_stream => {
                let answer = tokio::time::timeout(FINAL_OUTPUT_WAIT, in_flight.answer()).await;
                answer.map_err(|_| Failure::Ended)??
            }
            () = tokio::time::sleep(patience.unwrap_or_default()), if patience.is_some() => {
                return Err(Failure::TimedOut(patience.unwrap_or_default()));
            }
        };
        result.lock().take().ok_or(Failure::Ended)
    }

    /// Whether a request failed because the server has forgotten the session. Servers report that
    /// in many ways, so almost any failure marks the session as in doubt. But only a 404, to this
    /// request and then to a check, proves that the request was refused unread.
    async fn was_for_a_forgotten_session(&self, failure: &Failure) -> bool {
        let Some(session) = self.session.as_ref().filter(|it| it.is_stateful()) else {
            return false;
        };
        match failure {
            Failure::Http(error) if error.is_refusal_with(StatusCode::TOO_MANY_REQUESTS) => false,
            Failure::Http(error) if error.is_refusal_with(StatusCode::NOT_FOUND) => {
                session.set_in_doubt(true);
                self.check(session).await;
                session.is_forgotten()
            }
            _ => {
                session.set_in_doubt(true);
                false
            }
        }
    }

    /// If the session is in doubt, tests it with `tools/list`, which is harmless and has worked
    /// before.
    async fn check(&self, session: &Session) {
        let _turn = session.checking.lock().await;
        if !session.is_in_doubt() {
            return;
        }
        let listing = ListToolsRequest::with_param(PaginatedRequestParams::default());
        let asking = self.ask(ClientRequest::ListToolsRequest(listing), Verbatim::default(), None);
        match tokio::time::timeout(SESSION_CHECK_DEADLINE, asking).await {
            Ok(Err(Failure::Http(error)))
                if error.is_refusal_with(StatusCode::TOO_MANY_REQUESTS) => {}
            Ok(Err(Failure::Rpc(error))) if error.code == ErrorCode::METHOD_NOT_FOUND => {}
            Ok(Err(failure)) => {
                let is_forgotten = match &failure {
                    Failure::Http(error) => error.is_refusal_with(StatusCode::NOT_FOUND),
                    failure => {
                        session.is_sse() && matches!(failure, Failure::Closed | Failure::Ended)
                    }
                };
                let reason = self.classify(failure).await.during("its session is over");
                session.lose(reason.of_kind(if is_forgotten { NotSent } else { OutcomeUnknown }));
            }
            Ok(Ok(_)) | Err(_) => {}
        }
        session.set_in_doubt(false);
    }

    async fn classify(&self, failure: Failure) -> Problem {
        match failure {
            Failure::Closed => self.ended().await.of_kind(NotSent),
            Failure::Ended => self.ended().await.of_kind(OutcomeUnknown),
            Failure::TimedOut(timeout) => timed_out(timeout),
            Failure::Http(error) => error.problem,
            Failure::Rpc(error) if error.code == NO_ANSWER => outcome_unknown(error.message),
            Failure::Rpc(error) => {
                Problem::new(codec::describe_error(&error)).of_kind(Refused { code: error.code.0 })
            }
        }
    }
}

/// A request that has been sent. Dropping it before its answer sends the server a cancellation.
struct InFlight<'a> {
    handle: Option<RequestHandle<RoleClient>>,
    token: Arc<OnceLock<ProgressToken>>,
    inbox: &'a Inbox,
}

impl<'a> InFlight<'a> {
    fn new(inbox: &'a Inbox, caller: Option<&Caller>) -> Self {
        let token = Arc::<OnceLock<_>>::default();
        inbox.callers.lock().extend(caller.map(|caller| (token.clone(), caller.clone())));
        Self { handle: None, token, inbox }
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
        self.inbox.callers.lock().retain(|(token, _)| !Arc::ptr_eq(token, &self.token));
        if let (Some(handle), Ok(runtime)) =
            (self.handle.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(handle.cancel(Some("the caller stopped waiting".to_owned())));
        }
    }
}
