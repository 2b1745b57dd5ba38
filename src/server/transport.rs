//! The client's stream as an rmcp transport, with our limits and a fixed order of arrival.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use serde_json::value::RawValue;
use tokio::io::AsyncRead;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::json;
use crate::limits::CODE_BYTES;
use crate::wire::rpc::{self, Envelope};
use crate::wire::{self, Line, LineReader, LineWriter};

/// A tool call's place in line. rmcp spawns each handler separately, in no promised order.
#[derive(Clone)]
pub struct Turn {
    previous_done: CancellationToken,
    /// Dropping the turn lets the next call go.
    _done: Arc<DropGuard>,
}

impl Turn {
    pub async fn wait(&self) {
        self.previous_done.cancelled().await;
    }
}

pub struct ClientTransport {
    reader: LineReader<Box<dyn AsyncRead + Send + Unpin>>,
    writer: LineWriter,
    input_ended: CancellationToken,
    last_turn_done: CancellationToken,
    /// Kept here until it is queued, since `receive` can be cancelled.
    unsent_refusal: Option<bytes::Bytes>,
    /// The rest of a batch, which one revision allows. Its messages are answered one by one.
    batch: VecDeque<Line>,
}

impl ClientTransport {
    pub fn new(
        reader: LineReader<Box<dyn AsyncRead + Send + Unpin>>,
        writer: LineWriter,
        input_ended: CancellationToken,
    ) -> Self {
        let last_turn_done = CancellationToken::new();
        last_turn_done.cancel();
        Self {
            reader,
            writer,
            input_ended,
            last_turn_done,
            unsent_refusal: None,
            batch: VecDeque::new(),
        }
    }

    fn take_turn(&mut self) -> Turn {
        let previous_done = std::mem::take(&mut self.last_turn_done);
        Turn { previous_done, _done: Arc::new(self.last_turn_done.clone().drop_guard()) }
    }
}

fn unbatched(line: Line) -> VecDeque<Line> {
    if let Line::Whole(text) = &line
        && text.starts_with(b"[")
        && text.len() <= CODE_BYTES
        && let Ok(messages) = serde_json::from_slice::<Vec<&RawValue>>(text)
    {
        return messages
            .iter()
            .map(|message| Line::Whole(text.slice_ref(message.get().as_bytes())))
            .collect();
    }
    [line].into()
}

/// The error is for the request with that ID, if one can be made out.
#[expect(clippy::result_large_err, reason = "the message on the other side is larger")]
fn decode(line: Line) -> Result<ClientJsonRpcMessage, (Option<RequestId>, ErrorData)> {
    let refuse = |id, why: String| (id, ErrorData::invalid_request(why, None));
    let line = match line {
        Line::Whole(line) => line,
        Line::Oversized { head, tail } => {
            return Err(refuse(rpc::salvage_id(&head, &tail), wire::too_large("the request")));
        }
    };
    let message = rpc::without_bom(&line);
    serde_json::from_slice(message).map_err(|error| match Envelope::parse(message) {
        Some(envelope) if error.to_string().contains("recursion limit") => {
            refuse(envelope.id(), json::too_deep("the request"))
        }
        Some(envelope) => refuse(envelope.id(), format!("not a valid MCP message: {error}")),
        None => {
            (rpc::salvage_id(message, message), ErrorData::parse_error(error.to_string(), None))
        }
    })
}

impl Transport<RoleServer> for ClientTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let writer = self.writer.clone();
        async move { writer.send(vec![serde_json::to_vec(&message)?.into()]).await }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(refusal) = self.unsent_refusal.clone() {
                let _ = self.writer.send(vec![refusal]).await;
                self.unsent_refusal = None;
            }
            let Some(line) = self.batch.pop_front() else {
                let Some(line) = self.reader.next().await else {
                    self.input_ended.cancel();
                    return None;
                };
                self.batch = unbatched(line);
                continue;
            };
            match decode(line) {
                Ok(mut message) => {
                    if let JsonRpcMessage::Request(request) = &mut message
                        && let ClientRequest::CallToolRequest(call) = &mut request.request
                    {
                        call.extensions.insert(self.take_turn());
                    }
                    return Some(message);
                }
                Err((id, error)) => {
                    tracing::warn!("Refused a message from the client: {}", error.message);
                    self.unsent_refusal = id.map(|id| {
                        json::encode_bytes(&ServerJsonRpcMessage::error(error, Some(id)))
                    });
                }
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
