//! An rmcp transport on which arguments and results pass as bytes.
//!
//! rmcp still runs the protocol. But its types drop fields that they do not know, refuse content
//! that is newer than they are, and cost several copies of a large result.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ErrorData, GetExtensions, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage, ServerResult,
};
use rmcp::transport::Transport;
use tokio::io::AsyncRead;
use tokio_util::sync::CancellationToken;

use crate::json;
use crate::sync::Lock;
use crate::wire::rpc::{self, Envelope};
use crate::wire::{self, Line, LineReader, LineWriter};

/// Attached to a request as an extension. Other transports ignore it and leave `result` empty.
#[derive(Clone, Default)]
pub struct Verbatim {
    /// A JSON object, to be sent as the request's `arguments`.
    pub arguments: Option<Bytes>,
    /// Cancelled when the caller stops waiting.
    pub abandoned: CancellationToken,
    /// The result, or why it was refused unread.
    pub result: Arc<Lock<Option<Result<Bytes, String>>>>,
}

pub struct VerbatimTransport {
    server: String,
    reader: LineReader<Box<dyn AsyncRead + Send + Unpin>>,
    writer: LineWriter,
    awaited: HashMap<RequestId, Verbatim>,
}

impl VerbatimTransport {
    pub fn new(
        server: &str,
        reader: LineReader<Box<dyn AsyncRead + Send + Unpin>>,
        writer: LineWriter,
    ) -> Self {
        Self { server: server.to_owned(), reader, writer, awaited: HashMap::new() }
    }

    fn encode(&mut self, message: &ClientJsonRpcMessage) -> io::Result<Vec<Bytes>> {
        const PARAMS: &[u8] = br#""params":{"#;
        let encoded = Bytes::from(serde_json::to_vec(message)?);
        match message {
            JsonRpcMessage::Request(request) => {
                let Some(verbatim) = request.request.extensions().get::<Verbatim>() else {
                    return Ok(vec![encoded]);
                };
                self.awaited
                    .insert(request.id.clone(), Verbatim { arguments: None, ..verbatim.clone() });
                if let (Some(arguments), Some(start)) =
                    (&verbatim.arguments, memchr::memmem::find(&encoded, PARAMS))
                {
                    let (before, after) = (
                        encoded.slice(..start + PARAMS.len()),
                        encoded.slice(start + PARAMS.len()..),
                    );
                    return Ok(vec![
                        before,
                        r#""arguments":"#.into(),
                        arguments.clone(),
                        ",".into(),
                        after,
                    ]);
                }
            }
            JsonRpcMessage::Notification(notification) => {
                if let ClientNotification::CancelledNotification(cancelled) =
                    &notification.notification
                {
                    cancelled.params.request_id.as_ref().and_then(|id| self.awaited.remove(id));
                }
            }
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => {}
        }
        Ok(vec![encoded])
    }

    /// `None` for what is not a message, such as a notice that the server printed.
    fn decode(&mut self, line: Line) -> Option<ServerJsonRpcMessage> {
        let line =
            match line {
                Line::Whole(line) => line,
                Line::Oversized { head, tail } => {
                    return Some(self.deliver(
                        rpc::salvage_id(&head, &tail)?,
                        Err(wire::too_large("the result")),
                    ));
                }
            };
        let message = rpc::without_bom(&line);
        let Some(envelope) = Envelope::parse(message) else {
            let text = String::from_utf8_lossy(&message[..message.len().min(500)]);
            tracing::info!(context = format!("mcp:{}", self.server), "(stdout) {text}");
            let id = message.starts_with(b"{").then(|| rpc::salvage_id(message, message))??;
            let refusal = Err("the result is not valid JSON".to_owned());
            return self.awaited.contains_key(&id).then(|| self.deliver(id, refusal));
        };
        let answered = envelope
            .id()
            .filter(|_| envelope.method.is_none())
            .filter(|id| self.awaited.contains_key(id));
        match (answered, envelope.result) {
            (Some(id), Some(result)) => {
                Some(self.deliver(id, Ok(line.slice_ref(result.get().as_bytes()))))
            }
            (Some(id), None) => {
                self.awaited.remove(&id);
                let unreadable = |_| {
                    JsonRpcMessage::error(
                        ErrorData::internal_error("its answer has no result", None),
                        Some(id),
                    )
                };
                Some(serde_json::from_slice(message).unwrap_or_else(unreadable))
            }
            (None, _) if json::is_too_deep(message) => None,
            (None, _) => serde_json::from_slice(message).ok(),
        }
    }

    /// Hands the result to its caller, and an empty one to rmcp.
    fn deliver(&mut self, id: RequestId, result: Result<Bytes, String>) -> ServerJsonRpcMessage {
        if let Some(verbatim) = self.awaited.remove(&id) {
            *verbatim.result.lock() = Some(result);
        }
        JsonRpcMessage::response(ServerResult::empty(()), id)
    }
}

impl Transport<RoleClient> for VerbatimTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (line, writer) = (self.encode(&message), self.writer.clone());
        let abandoned = match &message {
            JsonRpcMessage::Request(request) => request
                .request
                .extensions()
                .get::<Verbatim>()
                .map(|verbatim| verbatim.abandoned.clone()),
            _ => None,
        };
        async move { writer.send_unless(abandoned.unwrap_or_default(), line?).await }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let line = self.reader.next().await?;
            if let Some(message) = self.decode(line) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
