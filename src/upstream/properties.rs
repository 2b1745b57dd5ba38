//! The property checks for upstream messages, which `crate::properties` runs.

use rmcp::model::RequestId;
use serde_json::json;

use super::codec::Codec;
pub use super::openapi::properties::{check_description, check_reply};
use crate::base::framing::Line;

/// Checks that whatever a server sends, a request gets at most one answer and is then forgotten.
pub fn check_message(bytes: &[u8]) {
    let ping = json!({"jsonrpc": "2.0", "id": 1, "method": "ping"}).to_string();
    let (codec, id) = (Codec::new("server"), RequestId::Number(1));
    codec.encode(&serde_json::from_str(&ping).expect("it is a request"));
    let messages = codec.decode(Line::Whole(bytes.to_vec().into()), Some(&id));
    let answers = messages.iter().filter_map(|message| serde_json::to_value(message).ok());
    let answers = answers.filter(|message| message["id"] == 1 && message["method"].is_null());
    assert_eq!(answers.count(), usize::from(!codec.is_awaited(&id)));
}
