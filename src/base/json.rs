//! Helpers for JSON that passes through the bridge without being parsed into a tree.

use bytes::Bytes;
use serde::Serialize;

use crate::base::limits::{JSON_NESTING, REQUEST_VALUES};

/// Serializes one of our own types, all of which have string keys and so cannot fail.
pub fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our own types serialize")
}

pub fn encode_bytes(value: &impl Serialize) -> Bytes {
    Bytes::from(encode(value))
}

/// Whether `json` nests deeper than [`JSON_NESTING`]. It need not be valid JSON.
pub fn is_too_deep(json: &[u8]) -> bool {
    let mut depth = 0_usize;
    let mut position = 0;
    while let Some(byte) = json.get(position) {
        position += 1;
        match byte {
            b'"' => position = end_of_string(json, position),
            b'[' | b'{' if depth == JSON_NESTING => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

pub fn too_deep(what: &str) -> String {
    format!("{what} is over the JSON nesting limit of {JSON_NESTING}")
}

/// Whether `json` has more than [`REQUEST_VALUES`] values. It need not be valid JSON.
pub fn has_too_many_values(json: &[u8]) -> bool {
    if json.len() <= REQUEST_VALUES {
        return false;
    }
    let (mut values, mut position) = (1, 0);
    while let Some(byte) = json.get(position) {
        position += 1;
        match byte {
            b'"' => position = end_of_string(json, position),
            b'[' | b'{' | b',' if values == REQUEST_VALUES => return true,
            b'[' | b'{' | b',' => values += 1,
            _ => {}
        }
    }
    false
}

pub fn too_many_values(what: &str) -> String {
    format!("{what} is over the limit of {REQUEST_VALUES} JSON values; pass long data as a string")
}

fn end_of_string(json: &[u8], start: usize) -> usize {
    let content = &json[start..];
    let is_escaped = |quote: usize| {
        content[..quote].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1
    };
    memchr::memchr_iter(b'"', content)
        .find(|quote| !is_escaped(*quote))
        .map_or(json.len(), |quote| start + quote + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(depth: usize) -> String {
        "[".repeat(depth) + &"]".repeat(depth)
    }

    #[test]
    fn the_limit_itself_is_allowed() {
        assert!(!is_too_deep(nested(128).as_bytes()));
        assert!(is_too_deep(nested(129).as_bytes()));
    }

    #[test]
    fn brackets_in_strings_do_not_count() {
        assert!(!is_too_deep(format!(r#"["\"{}"]"#, nested(200)).as_bytes()));
        assert!(is_too_deep(format!(r#"["\\",{}]"#, nested(200)).as_bytes()));
    }
}
