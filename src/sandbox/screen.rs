//! Applies the redraws of progress bars and spinners, so that only their last state is kept.
//!
//! It follows carriage returns, backspaces, and the escape sequences that move the cursor up or
//! erase a line. All other bytes pass through, and `\r\n` stays as it was printed.

use std::borrow::Cow;
use std::collections::VecDeque;

use crate::base::limits::KIB;
use crate::base::secrets::Secrets;

/// How many of the latest lines the cursor can still reach.
const MOST_LINES: usize = 32;
/// A line longer than this can no longer be redrawn, which bounds memory and the cost of a redraw.
const LONGEST_LINE: usize = 8 * KIB;
const LONGEST_SEQUENCE: usize = 8;
const BACKSPACE: u8 = 0x08;
const ESCAPE: u8 = 0x1b;

/// The last lines of one output stream, which later output may still redraw.
#[derive(Clone, Default)]
pub struct Screen {
    above: VecDeque<Vec<u8>>,
    /// The line that the cursor is on. Like the other lines, it is stored without its `\n`.
    line: Vec<u8>,
    /// The cursor's offset in `line`, in bytes.
    cursor: usize,
    /// The lines below the cursor after it has moved up, with the nearest last.
    below: Vec<Vec<u8>>,
    follows_return: bool,
    /// The start of an escape sequence whose remaining bytes have not arrived yet.
    sequence: Vec<u8>,
}

impl Screen {
    /// Applies `bytes` to the screen, and returns the output that can no longer be redrawn.
    pub fn push(&mut self, mut bytes: &[u8], secrets: &Secrets) -> Vec<u8> {
        let mut settled = Vec::new();
        // A large chunk without control characters cannot redraw anything, so it skips the slow
        // path.
        if bytes.len() > LONGEST_LINE
            && self.is_at_the_end()
            && memchr::memchr3(b'\r', BACKSPACE, ESCAPE, bytes).is_none()
        {
            let (most, last_line) = bytes.split_at(memchr::memrchr(b'\n', bytes).unwrap_or(0));
            settled = self.take();
            settled.extend_from_slice(most);
            bytes = last_line;
        }
        while let [byte, ..] = *bytes {
            let length = self.apply(byte, bytes, secrets);
            self.follows_return = byte == b'\r';
            bytes = &bytes[length..];
            self.settle(&mut settled);
        }
        settled
    }

    /// Returns everything on the screen, and clears it.
    pub fn take(&mut self) -> Vec<u8> {
        let Self { above, mut line, below, sequence, .. } = std::mem::take(self);
        line.extend(sequence);
        Vec::from_iter(above.into_iter().chain([line]).chain(below.into_iter().rev())).join(&b'\n')
    }

    fn is_at_the_end(&self) -> bool {
        self.below.is_empty() && self.sequence.is_empty() && self.cursor == self.line.len()
    }

    /// Applies the control character or plain text at the start of `bytes`, and returns how many
    /// bytes it consumed. `byte` is the first of them.
    fn apply(&mut self, byte: u8, bytes: &[u8], secrets: &Secrets) -> usize {
        match byte {
            _ if !self.sequence.is_empty() => return self.continue_sequence(byte, secrets),
            ESCAPE => self.sequence.push(byte),
            b'\r' => self.cursor = 0,
            b'\n' => self.move_down(),
            BACKSPACE => {
                let before = &self.line[..self.cursor];
                self.cursor = before.iter().rposition(starts_character).unwrap_or(0);
            }
            _ => {
                let is_control = |byte: &u8| matches!(*byte, b'\r' | b'\n' | BACKSPACE | ESCAPE);
                let length = bytes.iter().position(is_control).unwrap_or(bytes.len());
                self.write(&bytes[..length], secrets);
                return length;
            }
        }
        1
    }

    /// Adds `byte` to the pending escape sequence and returns 1. If the sequence is not one that
    /// this screen handles, writes it as text and returns 0.
    fn continue_sequence(&mut self, byte: u8, secrets: &Secrets) -> usize {
        let sequence = std::mem::take(&mut self.sequence);
        match (&sequence[..], byte) {
            ([ESCAPE], b'[') | ([ESCAPE, b'[', ..], b'0'..=b'9')
                if sequence.len() < LONGEST_SEQUENCE =>
            {
                self.sequence = [&sequence[..], &[byte]].concat();
            }
            ([ESCAPE, b'[', digits @ ..], b'A') => {
                let count = String::from_utf8_lossy(digits).parse().unwrap_or(1);
                (0..count.min(MOST_LINES)).for_each(|_| self.move_up());
            }
            (b"\x1b[" | b"\x1b[0", b'K') => self.line.truncate(self.cursor),
            (b"\x1b[2", b'K') => (self.line, self.cursor) = (Vec::new(), 0),
            _ => {
                self.write(&sequence, secrets);
                return 0;
            }
        }
        1
    }

    fn write(&mut self, text: &[u8], secrets: &Secrets) {
        if self.cursor == 0 && !self.line.is_empty() {
            // Redact the line before overwriting it, since the remains of a partly overwritten
            // secret would no longer be recognised.
            if let Cow::Owned(redacted) = secrets.redact(&String::from_utf8_lossy(&self.line)) {
                self.line = redacted.into_bytes();
            }
        }
        let covered = &self.line[self.cursor..];
        // Colour codes take no columns, so a line that has them is replaced to its end.
        let length = if covered.contains(&ESCAPE) || text.starts_with(&[ESCAPE]) {
            covered.len()
        } else {
            let columns = text.iter().filter(|byte| starts_character(byte)).count();
            let mut starts = (0..covered.len()).filter(|at| starts_character(&covered[*at]));
            starts.nth(columns).unwrap_or(covered.len())
        };
        self.line.splice(self.cursor..self.cursor + length, text.iter().copied());
        self.cursor += text.len();
    }

    fn move_down(&mut self) {
        if self.follows_return && !self.line.ends_with(b"\r") {
            self.line.push(b'\r');
        }
        let next = self.below.pop().unwrap_or_default();
        self.above.push_back(std::mem::replace(&mut self.line, next));
        self.cursor = 0;
    }

    fn move_up(&mut self) {
        if let Some(previous) = self.above.pop_back() {
            self.below.push(std::mem::replace(&mut self.line, previous));
            self.cursor = 0;
        }
    }

    /// Moves the lines that the cursor can no longer reach to `settled`.
    fn settle(&mut self, settled: &mut Vec<u8>) {
        if self.line.len() > LONGEST_LINE {
            settled.extend(self.take());
        }
        let excess = self.above.len().saturating_sub(MOST_LINES);
        for line in self.above.drain(..excess) {
            settled.extend(line);
            settled.push(b'\n');
        }
    }
}

pub fn starts_character(byte: &u8) -> bool {
    byte & 0xC0 != 0x80
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(printed: &str, chunk_bytes: usize) -> String {
        let (mut screen, secrets) = (Screen::default(), Secrets::configured());
        let chunks = printed.as_bytes().chunks(chunk_bytes);
        let mut shown: Vec<u8> = chunks.flat_map(|chunk| screen.push(chunk, &secrets)).collect();
        shown.extend(screen.take());
        String::from_utf8(shown).unwrap()
    }

    #[test]
    fn redraws_leave_what_a_terminal_shows_however_they_arrive() {
        for (printed, expected) in [
            ("before\n\r 1%\r50%\r100%\nafter", "before\n100%\nafter"),
            ("1\r2\r3\r", "3"),
            ("hello\rhi", "hillo"),
            ("███░░\r=é", "=é█░░"),
            ("working |\x08/\x08-\x08done", "working done"),
            ("a long line\r\x1b[Kshort", "short"),
            ("a long line\x1b[2K\rshort", "short"),
            ("\x1b[31mred bar\x1b[0m\r\x1b[32mok\x1b[0m", "\x1b[32mok\x1b[0m"),
            ("\rout 0\n\rin 0\x1b[A\n\rin 1\x1b[A\rout 1\n\n", "out 1\nin 1\n"),
            ("a\x1b[99Ab", "ab"),
        ] {
            for chunk_bytes in [1, 2, 3, 1000] {
                assert_eq!(shown(printed, chunk_bytes), expected, "{printed:?} by {chunk_bytes}");
            }
        }
    }

    #[test]
    fn other_output_is_unchanged() {
        let (lines, long_line) = ("a,é\n".repeat(9000), "x".repeat(50_000) + "\r\nend");
        for printed in ["a,b\r\n\r\n1,2\r\n", "\x1b[1;31mx\x1b\n\x1b[", &lines, &long_line] {
            for chunk_bytes in [1, 7, 10_000] {
                assert!(shown(printed, chunk_bytes) == printed, "{printed:.20} by {chunk_bytes}");
            }
        }
    }
}
