//! Helpers for escaping, decoding, shortening and formatting text, much of which is untrusted.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE};

/// Escapes whatever could move a cursor, start a new log line, or reorder or hide what is
/// displayed.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    escape_where(text, is_control)
}

/// Like [`escape_controls`], for text that is meant to span lines.
pub fn escape_controls_in_lines(text: &str) -> Cow<'_, str> {
    escape_where(text, |character| is_control(character) && !matches!(character, '\n' | '\t'))
}

fn is_control(character: char) -> bool {
    let turns = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    // The zero-width joiners are not escaped, because some scripts and emoji need them.
    let is_invisible = matches!(character, '\u{ad}' | '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{feff}' | '\u{e0000}'..='\u{e0fff}');
    character.is_control() || turns || is_invisible
}

/// Escapes the chosen characters with JSON's escapes, so that an escaped JSON document stays valid.
fn escape_where(text: &str, needs_escape: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.chars().any(&needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 16);
    for character in text.chars() {
        match character {
            _ if !needs_escape(character) => escaped.push(character),
            '\n' => escaped.push_str("\\n"),
            '\r' => escaped.push_str("\\r"),
            '\t' => escaped.push_str("\\t"),
            _ => escaped.extend(
                character.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04x}")),
            ),
        }
    }
    Cow::Owned(escaped)
}

/// Decodes a file as editors and shells save it: UTF-8, or UTF-16 with its byte-order mark.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    (!is_malformed && !text.contains('\0')).then(|| text.into_owned())
}

/// Encodes `text` in the same encoding as `original`. UTF-16 is written by hand, because
/// `encoding_rs` cannot write it.
pub fn encode_like(original: &[u8], text: &str) -> Vec<u8> {
    let (encoding, bom_bytes) = Encoding::for_bom(original).unwrap_or((UTF_8, 0));
    let order = if encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
    let utf16 = || text.encode_utf16().flat_map(order).collect();
    let encoded: Vec<u8> = if encoding == UTF_8 { text.into() } else { utf16() };
    [&original[..bom_bytes], &encoded].concat()
}

pub fn first_chars(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

pub fn last_chars(text: &str, count: usize) -> &str {
    let start = text.char_indices().rev().take(count).last();
    start.map_or("", |(start, _)| &text[start..])
}

/// Keeps at most `limit` characters, and marks a cut with an ellipsis.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if first_chars(text, limit).len() == text.len() {
        return Cow::Borrowed(text);
    }
    Cow::Owned(format!("{}…", first_chars(text, limit.saturating_sub(1))))
}

/// Like [`shorten`], but says how many characters were cut, for a reader who must not overlook
/// that.
pub fn excerpt(text: &str, limit: usize) -> Cow<'_, str> {
    let kept = first_chars(text, limit);
    match text[kept.len()..].chars().count() {
        0 => Cow::Borrowed(text),
        cut => Cow::Owned(format!("{kept}… [{cut} more characters are not shown]")),
    }
}

/// Drops the blank lines at both ends and the last line end, and keeps all other white space.
pub fn without_blank_ends(text: &str) -> &str {
    let (first, last) = (text.len() - text.trim_start().len(), text.trim_end().len());
    if last == 0 {
        return "";
    }
    let start = text[..first].rfind('\n').map_or(0, |newline| newline + 1);
    let end = text[last..].find(['\r', '\n']).map_or(text.len(), |offset| last + offset);
    &text[start..end]
}

/// Returns the number, from 1, of the line that holds the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn byte_size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|(size, _)| bytes >= *size) {
        Some((size, unit)) if bytes.is_multiple_of(size) => format!("{} {unit}", bytes / size),
        Some((size, unit)) => format!("{:.1} {unit}", bytes as f64 / size as f64),
        None => format!("{bytes} B"),
    }
}

/// Returns the first `digits` hex digits of the SHA-256 of `content`.
pub fn digest(content: impl AsRef<[u8]>, digits: usize) -> String {
    use sha2::Digest;
    let mut hex = format!("{:x}", sha2::Sha256::digest(content));
    hex.truncate(digits);
    hex
}

/// Formats a time as every log does: in UTC, with milliseconds.
pub fn time(time: jiff::Timestamp) -> String {
    format!("{time:.3}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_become_visible() {
        assert_eq!(escape_controls("a\nb\x1b[2J\u{202e}é"), "a\\nb\\u001b[2J\\u202eé");
        assert_eq!(escape_controls("\u{200b}\u{e0041}"), "\\u200b\\udb40\\udc41");
        assert_eq!(escape_controls_in_lines("a\n\tb\r"), "a\n\tb\\r");
    }

    #[test]
    fn cuts_count_characters() {
        assert_eq!(first_chars("天気予報", 2), "天気");
        assert_eq!(last_chars("天気予報", 3), "気予報");
        assert_eq!(last_chars("天気予報", 0), "");
        assert_eq!(shorten("天気予報", 4), "天気予報");
        assert_eq!(shorten("天気予報", 3), "天気…");
    }

    #[test]
    fn sizes_use_the_largest_unit() {
        assert_eq!([5, 1536, 64 << 20].map(byte_size), ["5 B", "1.5 KiB", "64 MiB"]);
    }
}
