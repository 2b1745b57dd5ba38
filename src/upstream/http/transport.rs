//! The rmcp transport to a remote server: each message is one POST.

use std::sync::Arc;
use std::time::Duration;

use reqwest::RequestBuilder;
use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, GetMeta, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage, ServerResult,
};
use rmcp::transport::Transport;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::client::HttpClient;
use super::error::HttpError;
use super::inbound::Inbound;
use super::session::Session;
use super::{routing, sse};
use crate::base::framing::Pool;
use crate::upstream::codec::{self, Codec, Verbatim};

const QUEUED_MESSAGES: usize = 16;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct HttpTransport {
    inbound: Arc<Inbound>,
    messages: mpsc::Receiver<Option<ServerJsonRpcMessage>>,
    _reading: DropGuard,
}

impl HttpTransport {
    pub fn streamable(server: &str, http: Arc<HttpClient>, pool: Pool) -> Self {
        Self::new(server, Session::new(http, None), pool)
    }

    pub async fn sse(server: &str, http: Arc<HttpClient>, pool: Pool) -> Result<Self, HttpError> {
        let (events, endpoint) = sse::open(&http, pool.clone()).await?;
        let transport = Self::new(server, Session::new(http, Some(endpoint)), pool);
        let inbound = transport.inbound.clone();
        transport.inbound.spawn(async move { sse::receive(&inbound, events).await });
        Ok(transport)
    }

    fn new(server: &str, session: Session, pool: Pool) -> Self {
        let (sender, messages) = mpsc::channel(QUEUED_MESSAGES);
        let closed = CancellationToken::new();
        let inbound = Inbound {
            session: Arc::new(session),
            codec: Codec::new(server),
            pool,
            messages: sender,
            is_listening: false.into(),
            closed: closed.clone(),
        };
        Self { inbound: Arc::new(inbound), messages, _reading: closed.drop_guard() }
    }

    pub fn session(&self) -> Arc<Session> {
        self.inbound.session.clone()
    }

    /// Builds the POST for a message, or returns `None` if the message should not be sent.
    fn prepare(&self, message: &ClientJsonRpcMessage) -> Option<RequestBuilder> {
        let Inbound { session, codec, .. } = &*self.inbound;
        if let JsonRpcMessage::Request(message) = message
            && let Some(version) = message.request.get_meta().protocol_version()
        {
            *session.version.lock() = Some(version);
        }
        let url = session.sse_endpoint.as_ref().unwrap_or(&session.http.url);
        let post = session.http.post(url, codec.encode(message).concat());
        if session.is_sse() || !session.is_modern() {
            return Some(post);
        }
        // No cancellation is sent to a modern server, since closing the response cancels the
        // request.
        codec::cancelled_request(message).is_none().then(|| post.headers(routing::headers(message)))
    }
}

async fn post(
    inbound: Arc<Inbound>,
    request: RequestBuilder,
    message: ClientJsonRpcMessage,
) -> Result<(), HttpError> {
    let (session, abandoned) = (inbound.session.clone(), Verbatim::abandonment_of(&message));
    let Some(sent) = abandoned.run_until_cancelled(session.send(request)).await else {
        return Ok(());
    };
    let reader = inbound.clone();
    match (message, sent) {
        (message, Err(error)) => {
            id_of(&message).inspect(|id| inbound.codec.forget(id));
            return Err(error);
        }
        _ if session.is_sse() => {}
        (JsonRpcMessage::Request(message), Ok(response)) => {
            if matches!(message.request, ClientRequest::InitializeRequest(_)) {
                session.begin(&response);
            }
            // Read the response in a separate task, because rmcp receives nothing while it sends
            // the handshake.
            let reading = async move { reader.read_answer(response, message.id).await };
            inbound.spawn(abandoned.run_until_cancelled_owned(reading));
        }
        (JsonRpcMessage::Notification(message), Ok(_))
            if matches!(message.notification, ClientNotification::InitializedNotification(_))
                && session.is_stateful() =>
        {
            inbound.spawn(async move { reader.listen().await });
        }
        _ => {}
    }
    Ok(())
}

fn id_of(message: &ClientJsonRpcMessage) -> Option<&RequestId> {
    if let JsonRpcMessage::Request(request) = message { Some(&request.id) } else { None }
}

impl Transport<RoleClient> for HttpTransport {
    type Error = HttpError;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), HttpError>> + Send + 'static {
        let (request, inbound) = (self.prepare(&message), self.inbound.clone());
        async move {
            let Some(request) = request else { return Ok(()) };
            post(inbound, request, message).await
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = self.messages.recv().await??;
        if let JsonRpcMessage::Response(response) = &message
            && let ServerResult::InitializeResult(result) = &response.result
        {
            *self.inbound.session.version.lock() = Some(result.protocol_version.clone());
        }
        Some(message)
    }

    async fn close(&mut self) -> Result<(), HttpError> {
        self.inbound.closed.cancel();
        let session = self.session();
        if session.is_stateful() && !session.is_sse() {
            session.send(session.http.delete().timeout(CLOSE_TIMEOUT)).await?;
        }
        Ok(())
    }
}
