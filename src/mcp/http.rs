//! One user's Streamable HTTP endpoint. It knows only that user's MCP sessions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use indexmap::IndexMap;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{
    SessionId, SessionManager, StreamableHttpServerConfig, StreamableHttpService,
};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::delivery::StreamWatch;
use super::handler::Handler;
use super::profile::Profile;
use super::tasks;
use super::transport::Turn;
use crate::base::framing::rpc;
use crate::base::json;
use crate::base::limits::{REQUEST_BYTES, WINDOWS};
use crate::base::sync::Lock;
use crate::tenant::Tenant;

/// How often a keep-alive is sent, since proxies cut a response that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const SESSION_HEADER: &str = "mcp-session-id";
const METHOD_HEADER: &str = "mcp-method";
const EVENTS: &str = "text/event-stream";

static NEXT_WINDOW: AtomicU64 = AtomicU64::new(1);

type Events = BoxStream<'static, Result<Bytes, axum::Error>>;

pub struct McpService {
    service: StreamableHttpService<Handler, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
    /// The client profile of each open MCP session, with the most recently used last.
    windows: Lock<IndexMap<SessionId, &'static Profile>>,
}

impl McpService {
    /// Creates a user's endpoint. Cancelling `closing` ends its streams and MCP sessions.
    pub fn new(tenant: Arc<Tenant>, closing: CancellationToken) -> Self {
        let mut sessions = LocalSessionManager::default();
        // Keep an idle MCP session as long as its default sandbox, since a client that had to open
        // a new session would lose that sandbox.
        sessions.session_config.keep_alive = tenant.settings().session_idle_timeout;
        // Turn off rmcp's cache of replies, which would hold each for a minute outside all our
        // limits.
        sessions.session_config.completed_cache_ttl = Duration::ZERO;
        sessions.session_config.sse_retry = None;
        // rmcp's own host check is off, since `Host` and `Origin` are already checked for every
        // route.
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

    /// Splits `body` into its messages if it is a JSON-RPC batch, which one MCP revision allows.
    pub fn batch_in(body: &Bytes) -> Option<Vec<Bytes>> {
        let messages: Vec<&RawValue> = serde_json::from_slice(body).ok()?;
        Some(messages.iter().map(|message| body.slice_ref(message.get().as_bytes())).collect())
    }

    /// Handles each message of a batch, and merges all the answers into one event stream.
    pub async fn handle_batch(&self, head: Parts, messages: Vec<Bytes>) -> Response {
        if messages.is_empty() || !head.headers.contains_key(SESSION_HEADER) {
            return (StatusCode::BAD_REQUEST, "A batch needs a message and an MCP session.\n")
                .into_response();
        }
        let (mut answers, mut last_turn_done) = (Vec::new(), None);
        for message in messages {
            let (mut head, method) =
                (head.clone(), rpc::Envelope::parse(&message).and_then(|it| it.method));
            if method.is_some_and(|method| method.get() == r#""tools/call""#) {
                head.extensions.insert(Turn::after(&mut last_turn_done));
            }
            let response = self.handle(head, message).await;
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
        let client = Profile::of(&client_name(&body));
        if let Some(id) = session_in(&head.headers) {
            self.note_use(id, client).await;
        }
        accept_json_too(&mut head.headers);
        let stream = StreamWatch::begin(&mut head);
        let service = self.service.clone();
        let request = Request::from_parts(head, Body::from(body));
        let mut answering = async move { service.handle(request).await.into_response() }.boxed();
        // rmcp sends a modern client nothing, not even headers, until the handler has a message. If
        // that takes long, start the stream here and send keep-alives.
        let Ok(response) = timeout(KEEP_ALIVE, &mut answering).await else {
            return stream.follow(as_response(keep_alive_until(answering)));
        };
        if let Some(id) = session_in(response.headers()) {
            self.note_use(id, client).await;
        }
        if is_stream(&response) { stream.follow(response) } else { response }
    }

    /// Marks an MCP session as just used, and closes an old one if there are too many, since many
    /// clients never close theirs. `client` is recorded only for a new session.
    async fn note_use(&self, id: SessionId, client: &'static Profile) {
        let open = self.sessions.sessions.read().await;
        let oldest = {
            let mut windows = self.windows.lock();
            let client = windows.shift_remove(&id).unwrap_or(client);
            windows.insert(id, client);
            windows.retain(|window, _| open.contains_key(window));
            // Close throwaway sessions first, so that a client that opens one for each call does
            // not evict a long-lived session and its variables. The latest few are spared, as they
            // may be in use.
            let mut disposable =
                windows.values().enumerate().filter(|(_, it)| !it.keeps_its_session);
            let first = disposable.next().filter(|_| disposable.count() >= WINDOWS / 4);
            let position = first.map_or(0, |(position, _)| position);
            (windows.len() > WINDOWS).then(|| windows.shift_remove_index(position)).flatten()
        };
        drop(open);
        if let Some((oldest, _)) = oldest {
            let _ = self.sessions.close_session(&oldest).await;
        }
    }
}

fn session_in(headers: &HeaderMap) -> Option<SessionId> {
    Some(headers.get(SESSION_HEADER)?.to_str().ok()?.into())
}

/// Returns the client's name if `message` is an `initialize` request, or else an empty string.
fn client_name(message: &[u8]) -> String {
    let method = rpc::Envelope::parse(message).and_then(|it| it.method);
    let handshake = method.filter(|method| method.get() == r#""initialize""#);
    let message: Value =
        handshake.and_then(|_| serde_json::from_slice(message).ok()).unwrap_or_default();
    message["params"]["clientInfo"]["name"].as_str().unwrap_or_default().to_owned()
}

/// Names both types for a client that accepts an event stream. rmcp demands both by name although
/// it answers with a stream, and claude.ai may name only the stream.
fn accept_json_too(headers: &mut HeaderMap) {
    let mut values = headers.get_all(ACCEPT).iter().filter_map(|it| it.to_str().ok());
    let takes_events = |value: &str| [EVENTS, "text/*", "*/*"].iter().any(|it| value.contains(it));
    if !headers.contains_key(ACCEPT) || values.any(takes_events) {
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    }
}

fn is_stream(response: &Response) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == EVENTS)
}

fn diverted(headers: &mut HeaderMap, body: Bytes) -> Bytes {
    let Some(method) = tasks::diverted_method(&body) else { return body };
    let Ok(mut message @ Value::Object(_)) = serde_json::from_slice(&body) else { return body };
    // Rename the method header only if it matched the body, so that rmcp still rejects a mismatch.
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
    let is_stream = is_stream(&response);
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
