//! What a sandbox prints, kept in bounded memory: the head and the tail of each stream.

use std::collections::VecDeque;

use crate::base::sync::Lock;
use crate::base::text;
use crate::request::outcome::Printed;
use crate::telemetry::secrets::redact;

/// Kept beyond what can be shown, so that a secret which straddles the cut is still recognised.
const MARGIN_BYTES: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stream {
    Stdout = 0,
    Stderr = 1,
}

pub struct Output {
    max_chars: usize,
    streams: Lock<[Capture; 2]>,
}

impl Output {
    pub fn new(max_chars: usize) -> Self {
        Self { max_chars, streams: Lock::default() }
    }

    pub fn push(&self, stream: Stream, bytes: &[u8]) {
        let kept_bytes = self.max_chars * char::MAX.len_utf8() + MARGIN_BYTES;
        self.streams.lock()[stream as usize].push(bytes, kept_bytes);
    }

    /// Takes everything printed so far, cut so that both streams together fit the limit.
    pub fn take(&self) -> Printed {
        let [stdout, stderr] = std::mem::take(&mut *self.streams.lock()).map(Capture::decode);
        // A flood on stdout must not push out the traceback.
        let stderr_share =
            stderr.chars.min(self.max_chars.saturating_sub(stdout.chars).max(self.max_chars / 4));
        Printed {
            was_redacted: stdout.was_redacted || stderr.was_redacted,
            stdout: stdout.cut_to(self.max_chars - stderr_share),
            stderr: stderr.cut_to(stderr_share),
        }
    }
}

#[derive(Default)]
struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped_chars: usize,
}

impl Capture {
    fn push(&mut self, bytes: &[u8], kept_bytes: usize) {
        let (for_head, for_tail) = bytes.split_at(bytes.len().min(kept_bytes - self.head.len()));
        self.head.extend_from_slice(for_head);
        self.tail.extend(for_tail);
        let excess = self.tail.len().saturating_sub(kept_bytes);
        self.dropped_chars += self.tail.drain(..excess).filter(starts_character).count();
    }

    fn decode(mut self) -> Decoded {
        let has_gap = self.dropped_chars > 0;
        self.head
            .extend(self.tail.into_iter().skip_while(|byte| has_gap && !starts_character(byte)));
        let text = String::from_utf8_lossy(&self.head);
        let text = redact(&text);
        let was_redacted = matches!(text, std::borrow::Cow::Owned(_));
        Decoded {
            chars: text.chars().count() + self.dropped_chars,
            text: text.into_owned(),
            was_redacted,
        }
    }
}

fn starts_character(byte: &u8) -> bool {
    byte & 0xC0 != 0x80
}

/// `text` may have a gap in its middle, but only where `cut_to` cuts anyway.
struct Decoded {
    text: String,
    chars: usize,
    was_redacted: bool,
}

impl Decoded {
    fn cut_to(self, limit: usize) -> String {
        if self.chars <= limit {
            return self.text;
        }
        let head = text::first_chars(&self.text, limit / 2);
        let tail = text::last_chars(&self.text[head.len()..], limit - limit / 2);
        let cut = self.chars - head.chars().count() - tail.chars().count();
        format!("{head}\n[… {cut} characters cut: over the output limit; print less …]\n{tail}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_are_kept_around_a_count_of_the_rest() {
        let output = Output::new(16);
        output.push(Stream::Stdout, "é".repeat(50_000).as_bytes());
        output.push(Stream::Stdout, b"end");
        output.push(Stream::Stderr, b"bad\xff");
        let stdout =
            "éééééé\n[… 49991 characters cut: over the output limit; print less …]\néééend";
        assert_eq!(
            output.take(),
            Printed { stdout: stdout.into(), stderr: "bad\u{fffd}".into(), was_redacted: false }
        );
        assert_eq!(output.take(), Printed::default());
    }
}
