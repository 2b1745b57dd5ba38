//! The headers in which a modern request repeats parts of its body, for gateways to route by.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::upstream::codec::{self, Verbatim};

const ENCODED_START: &str = "=?base64?";

pub(super) fn headers(message: &ClientJsonRpcMessage) -> HeaderMap {
    let (method, name) = match message {
        JsonRpcMessage::Request(message) => (message.request.method(), name_in(&message.request)),
        JsonRpcMessage::Notification(message) => (message.notification.method(), None),
        JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => return HeaderMap::new(),
    };
    let mirrored = Verbatim::of(message).into_iter().flat_map(|verbatim| &verbatim.mirrored);
    let mirrored = mirrored.map(|(name, value)| header(&format!("mcp-param-{name}"), value));
    let own = [header("mcp-method", method), name.and_then(|name| header("mcp-name", name))];
    own.into_iter().chain(mirrored).flatten().collect()
}

fn name_in(request: &ClientRequest) -> Option<&str> {
    match request {
        ClientRequest::CallToolRequest(call) => Some(&call.params.name),
        ClientRequest::ReadResourceRequest(read) => Some(&read.params.uri),
        _ => None,
    }
}

fn header(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    let is_plain = value.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && value.trim() == value
        && !value.starts_with(ENCODED_START);
    let value = if is_plain {
        value.to_owned()
    } else {
        format!("{ENCODED_START}{}?=", BASE64_STANDARD.encode(value))
    };
    Some((name.try_into().ok()?, value.try_into().ok()?))
}

/// Returns the header name and value for each argument that `schema` marks with `x-mcp-header`.
pub fn mirrored(schema: &Value, arguments: &[u8]) -> Vec<(String, String)> {
    let arguments: HashMap<String, &RawValue> =
        serde_json::from_slice(arguments).unwrap_or_default();
    let mut found = Vec::new();
    for (name, schema) in schema["properties"].as_object().into_iter().flatten() {
        let Some(argument) = arguments.get(name).map(|it| it.get().as_bytes()) else { continue };
        let Some(header) = schema["x-mcp-header"].as_str() else {
            found.extend(mirrored(schema, argument));
            continue;
        };
        let value = match codec::parse(argument) {
            Ok(Value::String(text)) => text,
            Ok(value @ (Value::Number(_) | Value::Bool(_))) => value.to_string(),
            _ => continue,
        };
        found.push((header.to_owned(), value));
    }
    found
}
