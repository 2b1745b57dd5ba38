//! Encodes and leniently decodes the messages exchanged with an MCP server, on any transport.
//!
//! rmcp still runs the protocol. But its types drop fields that they do not know, refuse content
//! that is newer than they are, and cost several copies of a large result. So tool arguments and
//! results bypass rmcp, as raw bytes.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ErrorCode, ErrorData, GetExtensions, JsonRpcMessage,
    RequestId, ServerJsonRpcMessage, ServerResult,
};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use crate::base::framing::rpc::{self, Envelope};
use crate::base::framing::{self, Line};
use crate::base::sync::Lock;
use crate::base::{json, text};

/// The code of an error that the bridge made up because the server's answer was unreadable or never
/// came.
pub const NO_ANSWER: ErrorCode = ErrorCode(i32::MIN);

type ResultSlot = Arc<Lock<Option<Bytes>>>;

/// The raw arguments and result of one request, attached to it as an extension so that they bypass
/// rmcp's types.
#[derive(Clone, Default)]
pub struct Verbatim {
    /// A JSON object, to be sent as the request's `arguments`.
    pub arguments: Option<Bytes>,
    /// The arguments that the tool wants repeated in HTTP headers, by the header's name.
    pub mirrored: Vec<(String, String)>,
    /// A token that is cancelled when the caller stops waiting for the result.
    pub abandoned: CancellationToken,
    pub result: ResultSlot,
}

impl Verbatim {
    pub fn of(message: &ClientJsonRpcMessage) -> Option<&Self> {
        let JsonRpcMessage::Request(request) = message else { return None };
        request.request.extensions().get()
    }

    pub fn abandonment_of(message: &ClientJsonRpcMessage) -> CancellationToken {
        Self::of(message).map(|verbatim| verbatim.abandoned.clone()).unwrap_or_default()
    }
}

pub struct Codec {
    server: String,
    /// The unanswered requests, each with the slot for its raw result. rmcp's own requests, such as
    /// the handshake, have no slot.
    awaited: Lock<HashMap<RequestId, Option<ResultSlot>>>,
}

impl Codec {
    pub fn new(server: &str) -> Self {
        Self { server: server.to_owned(), awaited: Lock::default() }
    }

    /// Encodes a message as several byte slices, so that large arguments are not copied.
    pub fn encode(&self, message: &ClientJsonRpcMessage) -> Vec<Bytes> {
        const PARAMS: &[u8] = br#""params":{"#;
        let verbatim = Verbatim::of(message);
        if let JsonRpcMessage::Request(request) = message {
            let slot = verbatim.map(|verbatim| verbatim.result.clone());
            self.awaited.lock().insert(request.id.clone(), slot);
        } else if let Some(id) = cancelled_request(message) {
            self.forget(id);
        }
        let mut encoded = json::encode_bytes(message);
        let arguments = verbatim.and_then(|verbatim| verbatim.arguments.clone());
        match arguments.zip(memchr::memmem::find(&encoded, PARAMS)) {
            Some((arguments, start)) => {
                let before = encoded.split_to(start + PARAMS.len());
                vec![before, r#""arguments":"#.into(), arguments, ",".into(), encoded]
            }
            None => vec![encoded],
        }
    }

    /// Decodes `line` into messages for rmcp: none if it is not a message, and several for a batch.
    /// If the line came in the HTTP response to `request`, an answer without a usable ID is taken
    /// to answer that request.
    pub fn decode(&self, line: Line, request: Option<&RequestId>) -> Vec<ServerJsonRpcMessage> {
        let line = match line {
            Line::Whole(line) => line,
            Line::Oversized { head, tail } => {
                let salvaged = || self.addressee(rpc::salvage_id(&head, &tail), None);
                let id = request.cloned().or_else(salvaged);
                return Vec::from_iter(
                    id.and_then(|id| self.fail(id, framing::too_large("the result"))),
                );
            }
        };
        let text = rpc::without_bom(&line).trim_ascii();
        let messages = match serde_json::from_slice::<Vec<&RawValue>>(text) {
            Ok(batch) => batch.iter().map(|message| message.get().as_bytes()).collect(),
            Err(_) => vec![text],
        };
        let decode = |message| self.decode_one(&line.slice_ref(message), request);
        messages.into_iter().filter_map(decode).collect()
    }

    fn decode_one(
        &self,
        message: &Bytes,
        request: Option<&RequestId>,
    ) -> Option<ServerJsonRpcMessage> {
        let Some(envelope) = Envelope::parse(message) else {
            let text = String::from_utf8_lossy(&message[..message.len().min(500)]);
            tracing::info!(context = format!("mcp:{}", self.server), "(stdout) {text}");
            let id = message.starts_with(b"{").then(|| rpc::salvage_id(message, message))?;
            return self.fail(self.addressee(id, request)?, "the result is not valid JSON");
        };
        if envelope.method.is_some() {
            return parse_call(message);
        }
        let error = envelope.error.map(read_error);
        // An object with neither `result` nor `error`, such as a heartbeat, does not answer the
        // request.
        let request = request.filter(|_| envelope.result.is_some() || error.is_some());
        let Some(id) = self.addressee(envelope.id(), request) else {
            // Pass on an error that has no ID, since rmcp takes it as the answer to a handshake.
            let error = error.filter(|_| envelope.id::<Value>().is_none())?;
            return Some(JsonRpcMessage::error(error, None));
        };
        // Some servers always send both `result` and `error`, and leave one of them empty.
        match (envelope.result, error) {
            (result, Some(error)) if result.is_none() || error.code.0 != 0 => {
                self.forget(&id);
                Some(JsonRpcMessage::error(error, Some(id)))
            }
            (Some(result), _) => self.deliver(id, message.slice_ref(result.get().as_bytes())),
            (None, _) => self.fail(id, "its answer has no result"),
        }
    }

    /// Returns the pending request that an answer with this `id` belongs to. The bridge's request
    /// IDs are numbers, which some servers send back as strings.
    fn addressee(&self, id: Option<Value>, request: Option<&RequestId>) -> Option<RequestId> {
        let number = id.and_then(|id| id.as_i64().or_else(|| id.as_str()?.parse().ok()));
        number.map(RequestId::Number).or_else(|| request.cloned()).filter(|id| self.is_awaited(id))
    }

    /// Puts a raw result in its caller's slot, and returns an empty response for rmcp. The result
    /// of one of rmcp's own requests is parsed and returned instead.
    fn deliver(&self, id: RequestId, result: Bytes) -> Option<ServerJsonRpcMessage> {
        let slot = self.awaited.lock().get(&id)?.clone();
        let typed = match slot {
            Some(slot) => {
                *slot.lock() = Some(result);
                ServerResult::empty(())
            }
            None => match parse(&result) {
                Ok(typed) => typed,
                Err(error) => return self.fail(id, format!("the result is unreadable: {error}")),
            },
        };
        self.forget(&id);
        Some(JsonRpcMessage::response(typed, id))
    }

    /// Returns an error response that ends the wait for request `id`, or `None` if it was already
    /// answered.
    pub fn fail(&self, id: RequestId, cause: impl Into<String>) -> Option<ServerJsonRpcMessage> {
        self.awaited.lock().remove(&id)?;
        Some(JsonRpcMessage::error(ErrorData::new(NO_ANSWER, cause.into(), None), Some(id)))
    }

    pub fn is_awaited(&self, id: &RequestId) -> bool {
        self.awaited.lock().contains_key(id)
    }

    pub fn forget(&self, id: &RequestId) {
        self.awaited.lock().remove(id);
    }
}

/// The request that `message` cancels, if it is a cancellation.
pub fn cancelled_request(message: &ClientJsonRpcMessage) -> Option<&RequestId> {
    let JsonRpcMessage::Notification(message) = message else { return None };
    let ClientNotification::CancelledNotification(cancelled) = &message.notification else {
        return None;
    };
    cancelled.params.request_id.as_ref()
}

/// Parses JSON that a server wrote.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(&rpc::well_formed(json))
}

/// Parses a server's request or notification, treating members that are null as absent.
fn parse_call(message: &[u8]) -> Option<ServerJsonRpcMessage> {
    let mut members: Map<String, Value> = parse(message).ok()?;
    members.retain(|_, value| !value.is_null());
    members.insert("jsonrpc".to_owned(), "2.0".into());
    serde_json::from_value(members.into()).ok()
}

/// Reads a JSON-RPC `error` member of any shape. A missing code becomes zero.
pub fn read_error(error: &RawValue) -> ErrorData {
    let parsed: Value = parse(error.get().as_bytes()).unwrap_or_default();
    let code = parsed["code"].as_i64().and_then(|code| code.try_into().ok()).unwrap_or(0);
    let message = parsed["message"].as_str().or(parsed.as_str()).unwrap_or(error.get());
    let data = parsed.get("data").filter(|data| !data.is_null()).cloned();
    ErrorData::new(ErrorCode(code), message.to_owned(), data)
}

pub fn describe_error(error: &ErrorData) -> String {
    let data =
        error.data.as_ref().map(|data| format!(" {}", text::shorten(&data.to_string(), 1000)));
    let message = text::shorten(&error.message, 4000);
    format!("{message} (MCP error {}){}", error.code.0, data.unwrap_or_default())
}
