//! Hides known secrets in whatever the bridge writes: a guard against accidents.
//!
//! The configuration has one list of secrets, and each user of `serve` has another. The lists are
//! process-wide because the log is, and the log must hide them all.

pub mod credentials;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use indexmap::IndexSet;
use serde_json::Value;

use self::credentials::looks_random;
use crate::base::problem::Problem;
use crate::base::settings::Settings;
use crate::base::sync::Lock;

/// What a secret is replaced with.
pub const MARKER: &str = "[redacted]";
/// How many replaced values of one source stay hidden, since a session may still hold them.
const FORMER_VALUES: usize = 8;

static CONFIGURED: Lock<List> = Lock::new(List::new());
/// The secrets of each user of `serve`, keyed by the user's state folder.
static MEMBERS: Lock<BTreeMap<PathBuf, Arc<Lock<List>>>> = Lock::new(BTreeMap::new());

/// Where secrets come from. New values from a source replace its old ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Entry { server: String },
    Login { server: String },
    HeadersHelper { server: String },
    Stored { server: String, variable: String },
    Named { name: String },
    IdentityProvider,
}

struct List {
    /// The secret values from each source, oldest first.
    sources: BTreeMap<Source, IndexSet<String>>,
    /// Values that are part of a server's, a tool's or a parameter's name, and so are not hidden.
    public: BTreeSet<String>,
    spellings: BTreeSet<String>,
    matcher: Option<AhoCorasick>,
}

impl List {
    const fn new() -> Self {
        Self {
            sources: BTreeMap::new(),
            public: BTreeSet::new(),
            spellings: BTreeSet::new(),
            matcher: None,
        }
    }

    fn remember(&mut self, source: Source, current: Vec<String>) {
        let (values, room) =
            (self.sources.entry(source).or_default(), current.len() + FORMER_VALUES);
        let mut has_changed = false;
        for value in current {
            has_changed |= !values.shift_remove(&value);
            values.insert(value);
        }
        if has_changed {
            values.drain(..values.len().saturating_sub(room));
            self.rebuild();
        }
    }

    fn spare_names(&mut self, names: &[&str]) {
        let is_in_a_name =
            |value: &&String| !looks_random(value) && names.iter().any(|it| it.contains(*value));
        let before = self.public.len();
        self.public.extend(self.sources.values().flatten().filter(is_in_a_name).cloned());
        if self.public.len() > before {
            self.rebuild();
        }
    }

    fn rebuild(&mut self) {
        let hidden = self.sources.iter().flat_map(|(source, values)| {
            // A value that the user has stored by name is no guess of ours, so it is always hidden.
            let is_named = matches!(source, Source::Named { .. });
            let public = &self.public;
            values.iter().filter(move |value| is_named || !public.contains(*value))
        });
        self.spellings = hidden.flat_map(|secret| spellings(secret)).collect();
        // Use a compact automaton, since the default kind takes megabytes for a few long tokens.
        self.matcher = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .match_kind(MatchKind::LeftmostLongest)
            .build(&self.spellings)
            .ok()
            .filter(|_| !self.spellings.is_empty());
    }
}

/// Returns the forms in which a secret can appear in output: as it is, inside JSON with and without
/// Python's `\u` escapes, and inside Python's `repr`.
fn spellings(secret: &str) -> [String; 5] {
    let quoted = crate::base::json::encode(&secret);
    let json = &quoted[1..quoted.len() - 1];
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let repr = json.replace("\\\"", "\"");
    [
        secret.to_owned(),
        json.to_owned(),
        json.encode_utf16().map(escape).collect(),
        repr.replace('\'', "\\'"),
        repr,
    ]
}

/// The secrets that are hidden from one reader.
#[derive(Clone)]
pub struct Secrets(Reader);

#[derive(Clone)]
enum Reader {
    Owner,
    Member(Arc<Lock<List>>),
    Log,
}

impl Secrets {
    /// Returns the configuration's secrets and, for a user of `serve`, that user's own as well.
    pub fn of(settings: &Settings) -> Self {
        if !settings.principal.has_own_credentials() {
            return Self::configured();
        }
        let mut members = MEMBERS.lock();
        let own = members.entry(settings.paths.state_dir.clone());
        Self(Reader::Member(own.or_insert_with(|| Arc::new(Lock::new(List::new()))).clone()))
    }

    /// Returns only the configuration's secrets, without those of any user of `serve`.
    pub const fn configured() -> Self {
        Self(Reader::Owner)
    }

    /// Returns the configuration's secrets and every user's. Do not use it on text that a user of
    /// `serve` reads, because other users could then alter that text by storing secrets.
    pub const fn everyones() -> Self {
        Self(Reader::Log)
    }

    fn for_each_list(&self, mut visit: impl FnMut(&mut List)) {
        visit(&mut CONFIGURED.lock());
        match &self.0 {
            Reader::Owner => {}
            Reader::Member(own) => visit(&mut own.lock()),
            Reader::Log => MEMBERS.lock().values().for_each(|list| visit(&mut list.lock())),
        }
    }

    pub fn remember(&self, source: Source, current: Vec<String>) {
        let list = if let Reader::Member(own) = &self.0 { own } else { &CONFIGURED };
        list.lock().remember(source, current);
    }

    /// Stops hiding secrets that are plain words and occur in `names`, since code must be able to
    /// spell the names of servers, tools and parameters.
    pub fn spare_names<'a>(&self, names: impl IntoIterator<Item = &'a str>) {
        let names = Vec::from_iter(names);
        self.for_each_list(|list| list.spare_names(&names));
    }

    /// Returns the positions of the secrets in `text`, in order. Matches from different lists may
    /// overlap.
    fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        self.for_each_list(|list| {
            found
                .extend(list.matcher.iter().flat_map(|it| it.find_iter(text)).map(|it| it.range()));
        });
        found.sort_by_key(|range| range.start);
        found
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let found = self.find(text.as_bytes());
        if found.is_empty() {
            return Cow::Borrowed(text);
        }
        let (mut redacted, mut copied) = (String::with_capacity(text.len()), 0);
        for secret in found {
            if let Some(between) = text.get(copied..secret.start) {
                redacted.extend([between, MARKER]);
            }
            copied = copied.max(secret.end);
        }
        Cow::Owned(redacted + &text[copied..])
    }

    /// Like [`Self::redact`], for a large text that should not be copied if it holds no secret.
    pub fn redact_owned(&self, text: String) -> String {
        match self.redact(&text) {
            Cow::Owned(redacted) => redacted,
            Cow::Borrowed(_) => text,
        }
    }

    pub fn redact_problem(&self, problem: &mut Problem) {
        for text in [&mut problem.cause].into_iter().chain(&mut problem.hint) {
            *text = self.redact(text).into_owned();
        }
    }

    /// Redacts the keys and strings of a JSON value. Redacting its serialized text could make it
    /// invalid JSON.
    pub fn redact_tree(&self, tree: &mut Value) {
        match tree {
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_tree(item)),
            Value::Object(members) => {
                for (name, mut value) in std::mem::take(members) {
                    let mut name = self.redact(&name).into_owned();
                    while members.contains_key(&name) {
                        name.push('*');
                    }
                    self.redact_tree(&mut value);
                    members.insert(name, value);
                }
            }
            Value::String(text) => *text = self.redact(text).into_owned(),
            _ => {}
        }
    }

    /// Returns how much of a growing text can be redacted now, given that its end may be the first
    /// half of a secret.
    ///
    /// The last word is always held back. If it were held back only when it began a secret, code
    /// could guess the secret letter by letter.
    pub fn settled_length(&self, text: &[u8]) -> usize {
        let words = text.iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
        let start_of_half = |secret: &String| {
            let mut starts = words.saturating_sub(secret.len() - 1)..words;
            starts.find(|start| secret.as_bytes().starts_with(&text[*start..words]))
        };
        let mut cut = words;
        self.for_each_list(|list| {
            cut = list.spellings.iter().filter_map(start_of_half).fold(cut, usize::min);
        });
        // The cut may fall inside a complete secret, which must stay in one piece.
        self.find(text).iter().find(|found| found.contains(&cut)).map_or(cut, |found| found.start)
    }
}

/// Hides [every user's](Secrets::everyones) secrets, as the log, spans and the terminal need.
pub fn redact(text: &str) -> Cow<'_, str> {
    Secrets::everyones().redact(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry() -> Source {
        Source::Entry { server: "s".to_owned() }
    }

    fn knowing(values: &[&str]) -> Secrets {
        let secrets = Secrets(Reader::Member(Arc::new(Lock::new(List::new()))));
        secrets.remember(entry(), values.iter().map(|it| it.to_string()).collect());
        secrets
    }

    #[test]
    fn secrets_are_hidden_plain_and_inside_json() {
        assert_eq!(
            knowing(&["s3\"cret-value"]).redact("on s3\"cret-value \"s3\\\"cret-value\""),
            "on [redacted] \"[redacted]\""
        );
    }

    #[test]
    fn secret_keys_are_hidden_and_no_member_is_lost() {
        let mut tree = serde_json::json!({"key-one-1": 1, "key-two-2": 2});
        knowing(&["key-one-1", "key-two-2"]).redact_tree(&mut tree);
        assert_eq!(tree.to_string(), r#"{"[redacted]":1,"[redacted]*":2}"#);
    }

    #[test]
    fn refreshed_tokens_replace_old_ones_and_no_other_secret() {
        let secrets = knowing(&["configured-once"]);
        let tokens = Vec::from_iter((100..200).map(|number| format!("token-{number}")));
        for token in &tokens {
            let current = vec!["client-secret".to_owned(), token.clone()];
            secrets.remember(Source::Login { server: "s".to_owned() }, current);
        }
        let hidden = tokens.iter().filter(|token| secrets.redact(token) == MARKER);
        assert!(hidden.eq(&tokens[99 - FORMER_VALUES..]));
        assert_eq!(secrets.redact("configured-once client-secret"), "[redacted] [redacted]");
    }

    #[test]
    fn a_word_in_a_name_is_spared_and_a_token_is_not() {
        let secrets = knowing(&["warehouse", "a8Fk29xQ7b3L", "swordfish"]);
        secrets.spare_names(["list_warehouses", "use_a8Fk29xQ7b3L"]);
        assert_eq!(
            secrets.redact("list_warehouses a8Fk29xQ7b3L swordfish"),
            "list_warehouses [redacted] [redacted]"
        );
    }

    #[test]
    fn a_growing_text_is_not_cut_inside_a_secret() {
        let secrets = knowing(&["qq first zz", "zz second"]);
        let texts = ["1 qq", "1 other", "1 qq fi", "1 qq first zz ", "1 qq first zz! "];
        assert_eq!(texts.map(|it| secrets.settled_length(it.as_bytes())), [2, 2, 2, 2, 15]);
    }

    #[test]
    fn secrets_are_hidden_as_python_prints_them() {
        let secrets = knowing(&["pässword😀", r#"a"b\cdefg"#, r#"it's "x" y"#]);
        for printed in [r"p\u00e4ssword\ud83d\ude00", r#"a"b\\cdefg"#, r#"it\'s "x" y"#] {
            assert_eq!(secrets.redact(printed), "[redacted]");
        }
    }
}
