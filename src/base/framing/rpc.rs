//! Reads the envelope of a JSON-RPC message without parsing its payload.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

#[derive(Deserialize)]
pub struct Envelope<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    pub method: Option<&'a RawValue>,
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
    #[serde(borrow)]
    pub error: Option<&'a RawValue>,
}

impl<'a> Envelope<'a> {
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let is_object = message.trim_ascii_start().starts_with(b"{");
        is_object.then(|| serde_json::from_slice(message).ok())?
    }

    pub fn id<Id: DeserializeOwned>(&self) -> Option<Id> {
        serde_json::from_str(self.id?.get()).ok()
    }
}

pub fn without_bom(message: &[u8]) -> &[u8] {
    message.strip_prefix(b"\xef\xbb\xbf").unwrap_or(message)
}

/// Replaces each unpaired surrogate escape in `json` with U+FFFD. JavaScript writes one when it
/// cuts a text inside an emoji, and no Rust string can hold it.
pub fn well_formed(json: &[u8]) -> Cow<'_, [u8]> {
    const ESCAPE: usize = br"\ud83d".len();
    let unit_at = |start: usize| {
        let digits = json.get(start..start + ESCAPE)?.strip_prefix(br"\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut next) = (Cow::Borrowed(json), 0);
    for start in memchr::memchr_iter(b'\\', json) {
        if start < next {
            continue;
        }
        next = start + 2;
        match unit_at(start) {
            Some(0xd800..0xdc00) if matches!(unit_at(start + ESCAPE), Some(0xdc00..0xe000)) => {
                next = start + 2 * ESCAPE;
            }
            Some(0xd800..0xe000) => {
                mended.to_mut()[start..start + ESCAPE].copy_from_slice(br"\ufffd");
            }
            _ => {}
        }
    }
    mended
}

/// Recovers the ID of a message that cannot be parsed from its first and last bytes. Some SDKs
/// write the ID before the payload, and others after it.
pub fn salvage_id<Id: DeserializeOwned>(head: &[u8], tail: &[u8]) -> Option<Id> {
    const KEY: &[u8] = b"\"id\"";
    let value_at = |text: &[u8], key: usize| {
        let value = text[key + KEY.len()..].trim_ascii_start().strip_prefix(b":")?;
        serde_json::Deserializer::from_slice(value).into_iter().next()?.ok()
    };
    let body_start = head.iter().skip(1).position(|byte| matches!(byte, b'{' | b'['));
    let head = &head[..body_start.unwrap_or(head.len())];
    if let Some(key) = memchr::memmem::find(head, KEY) {
        return value_at(head, key);
    }
    let tail = tail.trim_ascii_end().strip_suffix(b"}")?;
    let tail = &tail[memchr::memrchr2(b'}', b']', tail).unwrap_or(0)..];
    value_at(tail, memchr::memmem::rfind(tail, KEY)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lone_surrogates_are_replaced() {
        let mended = well_formed(br#""\ud83d\ude00 \\ud83d \uD83D\ud83d\ude00 \ude00 \ud83d""#);
        assert_eq!(&*mended, br#""\ud83d\ude00 \\ud83d \ufffd\ud83d\ude00 \ufffd \ufffd""#);
    }

    #[test]
    fn the_id_is_found_at_either_end_and_never_inside_the_body() {
        let id = |head: &str, tail: &str| salvage_id::<u64>(head.as_bytes(), tail.as_bytes());
        assert_eq!(id(r#"{"jsonrpc":"2.0","id": 7,"result":{"id":1"#, r#""id":2}}"#), Some(7));
        assert_eq!(id(r#"{"result":{"id":1"#, r#""id":2},"jsonrpc":"2.0","id":8}"#), Some(8));
        assert_eq!(id(r#"{"method":"log","params":{"id":1"#, r#""id":2}}"#), None);
    }
}
