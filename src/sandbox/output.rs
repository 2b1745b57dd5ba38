//! What a sandbox prints, kept in bounded memory: the head and the tail of each stream for the
//! reply, and much more of stdout for the next run.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use memchr::memmem;

use super::journal::Journal;
use super::screen::{Screen, starts_character};
use crate::base::limits::LAST_OUTPUT_BYTES;
use crate::base::problem::Result;
use crate::base::request::outcome::Printed;
use crate::base::secrets::{MARKER, Secrets};
use crate::base::sync::Lock;
use crate::base::{json, text};

/// Extra output kept beyond what can be shown, so that a secret which straddles the cut is still
/// recognised and redacted.
const MARGIN_BYTES: usize = 4096;
const PRINT_LESS: &str = "print less";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stream {
    Stdout = 0,
    Stderr = 1,
}

pub struct Output {
    max_chars: usize,
    pub(super) secrets: Secrets,
    streams: Lock<[Capture; 2]>,
    transcript: Lock<Transcript>,
    last: Lock<Transcript>,
    pub(super) journal: Lock<Journal>,
    /// The output since a background job was last checked, or `None` before the first check.
    unread: Lock<Option<[Capture; 2]>>,
    /// Whether the code has been given redacted text, which it may print in any later run.
    holds_redacted_text: AtomicBool,
}

impl Output {
    pub fn new(max_chars: usize, secrets: Secrets) -> Self {
        let (streams, transcript, last, unread, journal, holds_redacted_text) = Default::default();
        Self { max_chars, secrets, streams, transcript, last, unread, journal, holds_redacted_text }
    }

    /// Notes whether an answer reaches the code redacted, as errors and an HTTP API's replies can.
    pub fn observe_answer(&self, answer: &Result<Bytes>) {
        let is_redacted = match answer {
            Ok(json) => [MARKER, "mcp-bridge/http"]
                .iter()
                .all(|it| memmem::find(json, it.as_bytes()).is_some()),
            Err(problem) => [&problem.cause]
                .into_iter()
                .chain(&problem.hint)
                .any(|text| self.secrets.redact(text).contains(MARKER)),
        };
        self.holds_redacted_text.fetch_or(is_redacted, Ordering::Relaxed);
    }

    pub fn push(&self, stream: Stream, bytes: &[u8]) {
        let kept_bytes = self.max_chars * char::MAX.len_utf8() + MARGIN_BYTES;
        if stream == Stream::Stdout {
            self.transcript.lock().push(bytes);
        }
        let mut streams = self.streams.lock();
        for captures in [&mut *streams].into_iter().chain(&mut *self.unread.lock()) {
            captures[stream as usize].push(bytes, kept_bytes, &self.secrets);
        }
    }

    /// Returns all that a run in progress has printed, without consuming it.
    pub fn so_far(&self) -> Printed {
        let mut captures = self.streams.lock().clone();
        captures.iter_mut().for_each(|capture| drop(capture.split_off_unsettled(&self.secrets)));
        self.shown(captures, PRINT_LESS)
    }

    /// Returns what a run in progress has printed since the last call of this method.
    pub fn take_unread(&self) -> Printed {
        let (streams, mut unread) = (self.streams.lock(), self.unread.lock());
        let mut captures = unread.take().unwrap_or_else(|| streams.clone());
        *unread = Some(captures.each_mut().map(|it| it.split_off_unsettled(&self.secrets)));
        self.shown(captures, PRINT_LESS)
    }

    /// Takes everything printed so far, cut so that both streams together fit the limit.
    pub fn take(&self) -> Printed {
        *self.transcript.lock() = Transcript::default();
        self.cut(PRINT_LESS)
    }

    /// Like [`Self::take`], but keeps stdout so that the session's next run can fetch what was cut.
    pub fn take_and_keep(&self) -> Printed {
        let transcript = std::mem::take(&mut *self.transcript.lock());
        let part = if transcript.total_bytes > LAST_OUTPUT_BYTES {
            format!("the first {}", text::byte_size(LAST_OUTPUT_BYTES as u64))
        } else {
            "all".to_owned()
        };
        // A run that printed nothing keeps the earlier output, so that a mistake in the run that
        // was meant to fetch it does not lose it.
        if transcript.total_bytes > 0 {
            *self.last.lock() = transcript;
        }
        self.cut(&format!("in the next run, `out = runtime.last_output()` gets {part} of it"))
    }

    /// Returns, as JSON, the stdout that [`Self::take_and_keep`] last kept. It is not redacted: the
    /// code that printed it had the secrets already, and would mistake a redaction marker for data.
    pub fn last_as_json(&self) -> Bytes {
        self.last.lock().as_json()
    }

    fn cut(&self, advice_for_stdout: &str) -> Printed {
        self.unread.lock().take();
        self.shown(std::mem::take(&mut *self.streams.lock()), advice_for_stdout)
    }

    fn shown(&self, captures: [Capture; 2], advice_for_stdout: &str) -> Printed {
        let [stdout, stderr] = captures.map(|capture| capture.decode(&self.secrets));
        // Stderr gets at least a quarter of the limit, so that a flood on stdout cannot push out
        // the traceback.
        let stderr_share =
            stderr.chars.min(self.max_chars.saturating_sub(stdout.chars).max(self.max_chars / 4));
        let repeats_a_marker = self.holds_redacted_text.load(Ordering::Relaxed)
            && (stdout.text.contains(MARKER) || stderr.text.contains(MARKER));
        Printed {
            was_redacted: stdout.was_redacted || stderr.was_redacted || repeats_a_marker,
            stdout: stdout.cut_to(self.max_chars - stderr_share, advice_for_stdout),
            stderr: stderr.cut_to(stderr_share, PRINT_LESS),
        }
    }
}

#[derive(Default)]
struct Transcript {
    start: Vec<u8>,
    total_bytes: usize,
    /// The transcript as JSON, encoded on first use and then shared by all requests for it.
    json: Option<Bytes>,
}

impl Transcript {
    fn push(&mut self, bytes: &[u8]) {
        let room = LAST_OUTPUT_BYTES + MARGIN_BYTES - self.start.len();
        self.start.extend_from_slice(&bytes[..bytes.len().min(room)]);
        self.total_bytes += bytes.len();
    }

    fn as_json(&mut self) -> Bytes {
        let encode = || {
            let start = std::mem::take(&mut self.start);
            let mut text = String::from_utf8_lossy(&start).into_owned();
            if self.total_bytes > LAST_OUTPUT_BYTES {
                text.truncate(text.floor_char_boundary(LAST_OUTPUT_BYTES));
                let lost = self.total_bytes - LAST_OUTPUT_BYTES;
                text += &format!("\n[… {lost} more bytes were not kept …]\n");
            }
            json::encode_bytes(&text)
        };
        self.json.get_or_insert_with(encode).clone()
    }
}

#[derive(Clone, Default)]
struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped_chars: usize,
    /// The newest output, which follows `tail` and which a progress bar may still redraw.
    screen: Screen,
}

impl Capture {
    fn push(&mut self, bytes: &[u8], kept_bytes: usize, secrets: &Secrets) {
        let bytes = self.screen.push(bytes, secrets);
        let (for_head, for_tail) = bytes.split_at(bytes.len().min(kept_bytes - self.head.len()));
        self.head.extend_from_slice(for_head);
        self.tail.extend(for_tail);
        let excess = self.tail.len().saturating_sub(kept_bytes);
        self.dropped_chars += self.tail.drain(..excess).filter(starts_character).count();
    }

    /// Removes and returns the end of the output if it may be an incomplete secret or UTF-8
    /// character.
    fn split_off_unsettled(&mut self, secrets: &Secrets) -> Self {
        self.tail.extend(self.screen.take());
        let backwards = self.head.iter().chain(&self.tail).rev();
        let mut end: Vec<u8> = backwards.take(MARGIN_BYTES).copied().collect();
        end.reverse();
        let half = end.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let unsettled = end.split_off(secrets.settled_length(&end).min(end.len() - half));
        self.head.truncate(self.head.len() - unsettled.len().saturating_sub(self.tail.len()));
        self.tail.truncate(self.tail.len().saturating_sub(unsettled.len()));
        let mut rest = Self::default();
        rest.push(&unsettled, MARGIN_BYTES, secrets);
        rest
    }

    fn decode(mut self, secrets: &Secrets) -> Decoded {
        self.tail.extend(self.screen.take());
        let has_gap = self.dropped_chars > 0;
        self.head
            .extend(self.tail.into_iter().skip_while(|byte| has_gap && !starts_character(byte)));
        let text = String::from_utf8_lossy(&self.head);
        let text = secrets.redact(&text);
        let was_redacted = matches!(text, std::borrow::Cow::Owned(_));
        Decoded {
            chars: text.chars().count() + self.dropped_chars,
            text: text.into_owned(),
            was_redacted,
        }
    }
}

/// One stream's output as redacted text. `text` may lack its middle, but only a part that `cut_to`
/// removes anyway.
struct Decoded {
    text: String,
    chars: usize,
    was_redacted: bool,
}

impl Decoded {
    fn cut_to(self, limit: usize, advice: &str) -> String {
        if self.chars <= limit {
            return self.text;
        }
        let head = text::first_chars(&self.text, limit / 2);
        let tail = text::last_chars(&self.text[head.len()..], limit - limit / 2);
        let cut = self.chars - head.chars().count() - tail.chars().count();
        format!("{head}\n[… {cut} characters cut: over the output limit; {advice} …]\n{tail}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_are_kept_around_a_count_of_the_rest() {
        let output = Output::new(16, Secrets::configured());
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
