//! The HTTP session with a remote MCP server, and whether the server still remembers it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{RequestBuilder, Response, Url};
use rmcp::model::ProtocolVersion;
use tokio::sync::{Mutex, watch};

use super::client::HttpClient;
use super::error::HttpError;
use crate::base::problem::{Problem, ProblemKind};
use crate::base::sync::Lock;

const SESSION_ID: &str = "mcp-session-id";
const PROTOCOL_VERSION: &str = "mcp-protocol-version";

pub struct Session {
    pub(super) http: Arc<HttpClient>,
    /// The URL to post messages to over HTTP+SSE, where all answers come on one stream. It is
    /// `None` for Streamable HTTP.
    pub(super) sse_endpoint: Option<Url>,
    pub(super) id: Lock<Option<HeaderValue>>,
    pub(super) version: Lock<Option<ProtocolVersion>>,
    is_in_doubt: AtomicBool,
    /// A lock that is held while a request checks whether the server still knows the session.
    pub checking: Mutex<()>,
    /// The reason why the session was lost, or `None` while it is alive.
    pub lost: watch::Sender<Option<Problem>>,
}

impl Session {
    pub(super) fn new(http: Arc<HttpClient>, sse_endpoint: Option<Url>) -> Self {
        Self {
            http,
            sse_endpoint,
            id: Lock::default(),
            version: Lock::default(),
            is_in_doubt: AtomicBool::new(false),
            checking: Mutex::default(),
            lost: watch::Sender::default(),
        }
    }

    /// Whether the transport is HTTP+SSE. With Streamable HTTP, each request has a response of its
    /// own, which may outlast the session.
    pub fn is_sse(&self) -> bool {
        self.sse_endpoint.is_some()
    }

    pub(super) fn is_modern(&self) -> bool {
        self.version.lock().as_ref().is_some_and(|version| !version.has_initialize())
    }

    /// Whether the server keeps session state that it could forget.
    pub fn is_stateful(&self) -> bool {
        self.is_sse() || self.id.lock().is_some()
    }

    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.load(Ordering::Relaxed) && !self.is_lost()
    }

    pub fn set_in_doubt(&self, is_in_doubt: bool) {
        self.is_in_doubt.store(is_in_doubt && self.is_stateful(), Ordering::Relaxed);
    }

    pub fn is_lost(&self) -> bool {
        self.lost.borrow().is_some()
    }

    /// Whether the session was lost because the server no longer knows it, and not because the
    /// server failed.
    pub fn is_forgotten(&self) -> bool {
        self.lost.borrow().as_ref().is_some_and(|reason| reason.kind != ProblemKind::OutcomeUnknown)
    }

    /// Marks the session as lost, which ends the connection. A server that comes back may have
    /// other tools, so it gets a whole new connection.
    pub fn lose(&self, reason: Problem) {
        self.lost.send_replace(Some(reason));
    }

    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response, HttpError> {
        let response = self.http.send(request.headers(self.headers())).await;
        if let Err(HttpError { problem, .. }) = &response
            && problem.kind == ProblemKind::NotSent
        {
            self.lose(problem.clone().of_kind(ProblemKind::OutcomeUnknown));
        }
        response
    }

    /// Stores the session ID from the response to `initialize`.
    pub(super) fn begin(&self, response: &Response) {
        *self.id.lock() = response.headers().get(SESSION_ID).cloned();
    }

    fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if let Some(id) = self.id.lock().clone() {
            headers.insert(SESSION_ID, id);
        }
        if let Some(Ok(version)) = self.version.lock().as_ref().map(|it| it.as_str().try_into()) {
            headers.insert(PROTOCOL_VERSION, version);
        }
        headers
    }
}
