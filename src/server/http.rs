//! One user's Streamable HTTP endpoint. It knows only that user's MCP sessions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use indexmap::IndexSet;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{
    SessionId, SessionManager, StreamableHttpServerConfig, StreamableHttpService,
};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::handler::Handler;
use super::tasks;
use crate::base::json;
use crate::base::limits::{REQUEST_BYTES, WINDOWS};
use crate::base::sync::Lock;
use crate::tenant::Tenant;
use crate::wire::rpc;

/// Proxies cut a response that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const SESSION_HEADER: &str = "mcp-session-id";
const METHOD_HEADER: &str = "mcp-method";
const EVENTS: &str = "text/event-stream";

static NEXT_WINDOW: AtomicU64 = AtomicU64::new(1);

type Events = BoxStream<'static, Result<Bytes, axum::Error>>;

pub struct Endpoint {
    service: StreamableHttpService<Handler, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
    /// The most recently used comes last.
    windows: Lock<IndexSet<SessionId>>,
}

impl Endpoint {
    /// `closing` ends its streams and sessions.
    pub fn new(tenant: Arc<Tenant>, closing: CancellationToken) -> Self {
        let mut sessions = LocalSessionManager::default();
        // As long as its default sandbox, which a client that opened a new session would lose.
        sessions.session_config.keep_alive = tenant.settings().session_idle_timeout;
        // Otherwise each reply stays in memory for a minute, beyond every limit.
        sessions.session_config.completed_cache_ttl = Duration::ZERO;
        sessions.session_config.sse_retry = None;
        // `Host` and `Origin` have been checked, as for every route.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_max_request_body_bytes(REQUEST_BYTES)
            .with_sse_keep_alive(Some(KEEP_ALIVE))
            .with_cancellation_token(closing);
        let (handler, sessions) = (Handler::new(tenant), Arc::new(sessions));
        let open = move || Ok(handler.for_window(NEXT_WINDOW.fetch_add(1, Ordering::Relaxed)));
        let service = StreamableHttpService::new(open, sessions.clone(), config);
        Self { service, sessions, windows: Lock::default() }
    }

    /// The messages of a batch, which one revision allows.
    pub fn batch_in(body: &Bytes) -> Option<Vec<Bytes>> {
        let messages: Vec<&RawValue> = serde_json::from_slice(body).ok()?;
        Some(messages.iter().map(|message| body.slice_ref(message.get().as_bytes())).collect())
    }

    /// All the answers go on one stream.
    pub async fn handle_batch(&self, head: Parts, messages: Vec<Bytes>) -> Response {
        if messages.is_empty() || !head.headers.contains_key(SESSION_HEADER) {
            return (StatusCode::BAD_REQUEST, "A batch needs a message and an MCP session.\n")
                .into_response();
        }
        let mut answers = Vec::new();
        for message in messages {
            let response = self.handle(head.clone(), message).await;
            match response.status() {
                StatusCode::ACCEPTED => {}
                _ if answers.is_empty() && !response.status().is_success() => return response,
                _ => answers.push(events_of(response)),
            }
        }
        if answers.is_empty() {
            return StatusCode::ACCEPTED.into_response();
        }
        as_response(stream::select_all(answers).boxed())
    }

    pub async fn handle(&self, mut head: Parts, body: Bytes) -> Response {
        let body = diverted(&mut head.headers, body.slice_ref(rpc::without_bom(&body)));
        if let Some(id) = session_in(&head.headers) {
            self.note_use(id).await;
        }
        let service = self.service.clone();
        let request = Request::from_parts(head, Body::from(body));
        let mut answering = async move { service.handle(request).await.into_response() }.boxed();
        // rmcp sends a modern client nothing, not even headers, until the handler speaks.
        let Ok(response) = timeout(KEEP_ALIVE, &mut answering).await else {
            return as_response(keep_alive_until(answering));
        };
        if let Some(id) = session_in(response.headers()) {
            self.note_use(id).await;
        }
        response
    }

    /// Many clients never close their sessions.
    async fn note_use(&self, id: SessionId) {
        let open = self.sessions.sessions.read().await;
        let oldest = {
            let mut windows = self.windows.lock();
            windows.retain(|window| *window != id && open.contains_key(window));
            windows.extend(open.contains_key(&id).then_some(id));
            (windows.len() > WINDOWS).then(|| windows.shift_remove_index(0)).flatten()
        };
        drop(open);
        if let Some(oldest) = oldest {
            let _ = self.sessions.close_session(&oldest).await;
        }
    }
}

fn session_in(headers: &HeaderMap) -> Option<SessionId> {
    Some(headers.get(SESSION_HEADER)?.to_str().ok()?.into())
}

fn diverted(headers: &mut HeaderMap, body: Bytes) -> Bytes {
    let Some(method) = tasks::diverted_method(&body) else { return body };
    let Ok(mut message @ Value::Object(_)) = serde_json::from_slice(&body) else { return body };
    // A header that contradicts the body must go on doing so.
    if let Some(header) = headers.get_mut(METHOD_HEADER)
        && header.to_str().ok() == message["method"].as_str()
        && let Ok(renamed) = method.parse()
    {
        *header = renamed;
    }
    message["method"] = method.into();
    json::encode_bytes(&message)
}

fn as_response(events: Events) -> Response {
    let headers = [(CONTENT_TYPE, EVENTS), (CACHE_CONTROL, "no-cache")];
    (headers, [("x-accel-buffering", "no")], Body::from_stream(events)).into_response()
}

fn events_of(response: Response) -> Events {
    let is_stream = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == EVENTS);
    let body = response.into_body().into_data_stream();
    if is_stream {
        return body.boxed();
    }
    body.map(|message| Ok([b"data: ", &message?[..], b"\n\n"].concat().into())).boxed()
}

fn keep_alive_until(answering: BoxFuture<'static, Response>) -> Events {
    let comment = || stream::iter([Ok(Bytes::from_static(b":\n\n"))]).boxed();
    let parts = stream::unfold(Some(answering), move |answering| async move {
        let mut answering = answering?;
        Some(match timeout(KEEP_ALIVE, &mut answering).await {
            Ok(response) => (events_of(response), None),
            Err(_) => (comment(), Some(answering)),
        })
    });
    comment().chain(parts.flatten()).boxed()
}
