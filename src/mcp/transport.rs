//! The client's stream as an rmcp transport, which enforces our limits and keeps calls in order.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, ErrorData, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage, ServerNotification,
};
use rmcp::transport::Transport;
use serde_json::value::RawValue;
use tokio::io::AsyncRead;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::batch::Batches;
use super::outbox::Outbox;
use super::tasks;
use crate::base::framing::rpc::{self, Envelope};
use crate::base::framing::{self, Line, LineReader};
use crate::base::json;
use crate::base::limits::CODE_BYTES;

/// A tool call's position in the order of arrival. It is needed because rmcp spawns each handler
/// separately, in no guaranteed order.
#[derive(Clone)]
pub struct Turn {
    previous_done: Option<CancellationToken>,
    /// Lets the next call proceed when the turn is ended or its last clone is dropped.
    done: Arc<DropGuard>,
}

impl Turn {
    /// Creates the turn that follows the one in `last_done`, which is `None` for the first call.
    pub fn after(last_done: &mut Option<CancellationToken>) -> Self {
        let done = CancellationToken::new();
        Self { previous_done: last_done.replace(done.clone()), done: Arc::new(done.drop_guard()) }
    }

    pub async fn wait(&self) {
        if let Some(previous_done) = &self.previous_done {
            previous_done.cancelled().await;
        }
    }

    pub fn end(self) {
        self.done.token().cancel();
    }
}

pub struct ClientTransport {
    reader: LineReader<Box<dyn AsyncRead + Send + Unpin>>,
    outbox: Outbox,
    input_ended: CancellationToken,
    last_turn_done: Option<CancellationToken>,
    /// The messages that have been read but not yet passed to rmcp, such as the rest of a batch.
    unread: VecDeque<Line>,
    batches: Batches,
}

impl ClientTransport {
    pub fn new(
        reader: LineReader<Box<dyn AsyncRead + Send + Unpin>>,
        outbox: Outbox,
        input_ended: CancellationToken,
    ) -> Self {
        let (last_turn_done, unread, batches) = Default::default();
        Self { reader, outbox, input_ended, last_turn_done, unread, batches }
    }

    fn unpack(&mut self, line: Line) {
        if let Line::Whole(text) = &line
            && text.trim_ascii_start().starts_with(b"[")
            && text.len() <= CODE_BYTES
            && let Ok(messages) = serde_json::from_slice::<Vec<&RawValue>>(text)
        {
            let messages = messages.iter().map(|message| message.get().as_bytes());
            let envelopes = messages.clone().filter_map(Envelope::parse);
            let requests = envelopes.filter(|envelope| envelope.method.is_some());
            self.batches.open(requests.filter_map(|request| request.id()).collect());
            self.unread.extend(messages.map(|message| Line::Whole(text.slice_ref(message))));
        } else {
            self.unread.push_back(line);
        }
    }

    /// Returns the message that rmcp is to handle, or why it is refused.
    #[expect(clippy::result_large_err, reason = "the message on the other side is larger")]
    fn admit(&mut self, line: Line) -> Result<ClientJsonRpcMessage, Refused> {
        let mut message = decode(line)?;
        match &mut message {
            JsonRpcMessage::Request(request) if self.outbox.is_full() => {
                let why = "the client has stopped reading replies, so nothing was done";
                return Err((Some(request.id.clone()), ErrorData::internal_error(why, None)));
            }
            JsonRpcMessage::Request(request) => {
                if let ClientRequest::CallToolRequest(call) = &mut request.request {
                    call.extensions.insert(Turn::after(&mut self.last_turn_done));
                }
            }
            JsonRpcMessage::Notification(notice) => {
                if let ClientNotification::CancelledNotification(cancelled) = &notice.notification
                    && let Some(id) = &cancelled.params.request_id
                {
                    let _ = self.settle(id, None);
                }
            }
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => {}
        }
        Ok(message)
    }

    fn post(&mut self, message: &ServerJsonRpcMessage) -> io::Result<()> {
        let line = serde_json::to_vec(message)?;
        let answered = match message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            JsonRpcMessage::Notification(notice)
                if matches!(notice.notification, ServerNotification::ProgressNotification(_))
                    && self.outbox.is_full() =>
            {
                return Ok(());
            }
            JsonRpcMessage::Request(_) | JsonRpcMessage::Notification(_) => None,
        };
        match answered {
            Some(id) => self.settle(id, Some(line)),
            None => self.outbox.push(line),
        }
    }

    fn settle(&mut self, id: &RequestId, answer: Option<Vec<u8>>) -> io::Result<()> {
        self.batches.settle(id, answer).map_or(Ok(()), |line| self.outbox.push(line))
    }
}

/// The error for a refused message, with its request ID if one could be recovered.
type Refused = (Option<RequestId>, ErrorData);

#[expect(clippy::result_large_err, reason = "the message on the other side is larger")]
fn decode(line: Line) -> Result<ClientJsonRpcMessage, Refused> {
    let refuse = |id, why: String| (id, ErrorData::invalid_request(why, None));
    let line = match line {
        Line::Whole(line) => line,
        Line::Oversized { head, tail } => {
            return Err(refuse(rpc::salvage_id(&head, &tail), framing::too_large("the request")));
        }
    };
    let message = rpc::without_bom(&line);
    if json::has_too_many_values(message) {
        let id = Envelope::parse(message).and_then(|envelope| envelope.id());
        return Err(refuse(id, json::too_many_values("the request")));
    }
    let parsed = serde_json::from_slice(message).map(|mut parsed| {
        tasks::divert(&mut parsed, message);
        parsed
    });
    parsed.map_err(|error| match Envelope::parse(message) {
        Some(envelope) if is_too_deep_to_parse(message) => {
            refuse(envelope.id(), json::too_deep("the request"))
        }
        Some(envelope) => refuse(envelope.id(), format!("not a valid MCP message: {error}")),
        None => {
            (rpc::salvage_id(message, message), ErrorData::parse_error(error.to_string(), None))
        }
    })
}

/// Whether `message` nests too deeply for `serde_json`, whose limit is one level below ours.
fn is_too_deep_to_parse(message: &[u8]) -> bool {
    json::is_too_deep(&[b"[", message].concat())
}

impl Transport<RoleServer> for ClientTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        std::future::ready(self.post(&message))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            self.outbox.ready_for_requests().await;
            let Some(line) = self.unread.pop_front() else {
                let Some(line) = self.reader.next().await else {
                    self.input_ended.cancel();
                    return None;
                };
                self.unpack(line);
                continue;
            };
            match self.admit(line) {
                Ok(message) => return Some(message),
                Err((id, error)) => {
                    tracing::warn!("Refused a message from the client: {}", error.message);
                    if id.is_some() {
                        let _ = self.post(&ServerJsonRpcMessage::error(error, id));
                    }
                }
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
