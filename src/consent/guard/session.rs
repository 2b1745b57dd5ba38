//! A session's labels: whose text it holds, and who could have written the code that runs in it.

use std::collections::HashSet;

use memchr::memmem;
use serde_json::Value;

use super::words::{unescape, words};
use crate::base::limits::KIB;
use crate::base::request::label::{Label, Level, SharedLabel};
use crate::base::sync::Lock;

/// Room for answers such as `{"ok": true}`, and too little for an instruction.
const HARMLESS_LETTERS: usize = 40;
/// A larger result, or the result of a larger call, counts as text without being looked through.
const EXAMINED_BYTES: usize = 32 * KIB;
/// The words that JSON and MCP wrap a result in.
#[rustfmt::skip]
const PROTOCOL_WORDS: &[&str] = &[
    "content", "type", "text", "structuredContent", "isError", "resultType", "complete", "contents",
    "uri", "mimeType", "true", "false", "null",
];

/// A result or an error that is about to enter a sandbox.
pub struct Incoming<'a> {
    /// As the tool's annotations and the policy have it.
    pub level: Level,
    pub server: &'a str,
    pub tool: &'a str,
    pub is_read: bool,
    pub sent: &'a [u8],
    pub received: &'a [u8],
}

#[derive(Default)]
pub struct SessionLabels {
    /// Never milder than `author`, since code can put its own text in a variable.
    holds: SharedLabel,
    /// The strictest label of any code that has run in the session, which may have patched anything.
    author: Lock<Label>,
    local_letters: Lock<LetterCount>,
    outside_letters: Lock<LetterCount>,
}

impl SessionLabels {
    pub fn holds(&self) -> &SharedLabel {
        &self.holds
    }

    pub fn author(&self) -> Label {
        self.author.lock().clone()
    }

    pub fn author_level(&self) -> Level {
        self.author.lock().level
    }

    pub fn take_in_text(&self, label: &Label) {
        self.holds.lock().raise(label);
    }

    pub fn take_in_code(&self, label: &Label) {
        self.author.lock().raise(label);
        self.take_in_text(label);
    }

    pub fn take_in_result(&self, incoming: &Incoming<'_>) {
        let Incoming { mut level, server, tool, is_read, sent, received } = *incoming;
        let held = self.holds.lock().level;
        if held.max(level) < Level::Outside {
            level = level.max(level_claimed_by(received));
        }
        let is_source = match level {
            Level::Nothing => false,
            // The label cannot rise, so the result is not looked at. A read is still named.
            _ if level <= held => level == held && is_read,
            Level::Local => self.local_letters.lock().is_exceeded_by(sent, received),
            Level::Outside => self.outside_letters.lock().is_exceeded_by(sent, received),
        };
        if is_source {
            self.take_in_text(&Label::new(level, format!("{server}/{tool}")));
        }
    }
}

/// The letters that results have brought, and that the code did not send.
#[derive(Default)]
struct LetterCount {
    letters: usize,
    /// Each string counts once, so that a hundred answers of "ok" are two letters.
    counted: HashSet<String>,
}

impl LetterCount {
    fn is_exceeded_by(&mut self, sent: &[u8], received: &[u8]) -> bool {
        if sent.len().max(received.len()) > EXAMINED_BYTES {
            return true;
        }
        let [sent, received] = [sent, received].map(|it| unescape(&String::from_utf8_lossy(it)));
        let mut sent = Vec::from_iter(words(&sent));
        sent.sort_unstable();
        let is_new =
            |word: &&str| !PROTOCOL_WORDS.contains(word) && sent.binary_search(word).is_err();
        received.split('"').any(|string| {
            let new = String::from_iter(words(string).filter(is_new));
            let letters = new.chars().count();
            if letters > 0 && self.counted.insert(new) {
                self.letters += letters;
            }
            self.letters > HARMLESS_LETTERS || string == "image"
        })
    }
}

/// What the `_meta` of a result, or of one of its blocks, says about it.
fn level_claimed_by(result: &[u8]) -> Level {
    let mentions = |word| memmem::find(result, word).is_some();
    if !(mentions(&b"\"_meta\""[..]) && (mentions(b"untrusted") || mentions(b"sensitive"))) {
        return Level::Nothing;
    }
    let Ok(result) = serde_json::from_slice::<Value>(result) else { return Level::Outside };
    let blocks = ["content", "contents"].into_iter().filter_map(|key| result[key].as_array());
    let level_of = |part: &Value| {
        let trust = &part["_meta"]["io.modelcontextprotocol/trust-annotations"];
        if trust["untrusted"] == true || part["_meta"]["ifc"]["integrity"] == "untrusted" {
            Level::Outside
        } else if trust["sensitive"] == true {
            Level::Local
        } else {
            Level::Nothing
        }
    };
    blocks.flatten().chain([&result]).map(level_of).max().unwrap_or_default()
}
