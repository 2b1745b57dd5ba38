//! What the model behind one client has been shown.

use std::collections::{BTreeSet, HashSet};
use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::store::{CLIENT_LIFETIME, Holder, LabelStore};
use super::targets;
use super::words::{has_phrase, unescape, words};
use crate::base::limits::KIB;
use crate::base::request::label::{Label, Level};
use crate::base::request::outcome::Outcome;
use crate::base::sync::{self, Lock};
use crate::sandbox::guest;

const MOST_OWN_WORDS: usize = 20_000;
const MOST_LINKED_FILES: usize = 1000;
const KEPT_TEXT_BYTES: usize = 128 * KIB;
/// Our manual and messages have enough words to write an instruction with, so a word of theirs
/// counts as ours only among this many that also stand together there.
const PHRASE_WORDS: usize = 3;
const RENEWAL_INTERVAL: Duration = Duration::from_secs(60);

/// The words of Python's values and common errors, and of our summaries, in lower case.
static COMMON_WORDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("common_words.txt").split_whitespace().collect());

/// The default lasts as long as one connection.
#[derive(Default)]
pub struct Conversation {
    state: Lock<State>,
    stored: Option<(LabelStore, Holder)>,
}

#[derive(Default)]
struct State {
    label: Label,
    /// The words of the model's own code, in lower case.
    own_words: WordSet,
    /// The documentation and the refusals that the bridge itself has given to this model's code.
    our_text: RecentText,
    /// The replies that raised the label, in lower case.
    shown_text: RecentText,
    /// The labels of the latest files that replies have linked to, by name. The client may fetch them.
    linked_files: IndexMap<String, Label>,
    used: Option<Instant>,
    renewed: Option<Instant>,
}

impl Conversation {
    /// One whose label outlasts the bridge, and lapses once it has been idle for long.
    pub(super) fn stored(store: LabelStore, holder: Holder) -> Self {
        Self { state: Lock::default(), stored: Some((store, holder)) }
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if self.stored.is_some() {
            if state.used.is_some_and(|used| used.elapsed() >= CLIENT_LIFETIME) {
                *state = State::default();
            }
            state.used = Some(Instant::now());
        }
        state
    }

    /// Takes note of code that the model has just written, and returns that code's label.
    pub async fn label_code(&self, code: &str) -> Label {
        self.state().learn_words(code);
        if let Some((store, holder)) = self.stored.clone()
            && self.state().renewed.is_none_or(|renewed| renewed.elapsed() >= RENEWAL_INTERVAL)
        {
            let label = self.state().label.clone();
            match sync::blocking(move || store.raise(&holder, &label)).await.flatten() {
                Ok(stored) => {
                    let mut state = self.state();
                    state.label.raise(&stored);
                    state.renewed = Some(Instant::now());
                }
                Err(problem) => {
                    tracing::warn!("The guard assumes the worst of this run: {}", problem.cause);
                    return Label::new(Level::Outside, "a client whose label cannot be read");
                }
            }
        }
        self.state().label.clone()
    }

    /// Takes note of text that the bridge wrote itself, which code may print without consequence.
    pub fn note_our_text(&self, text: &[u8]) {
        let text = String::from_utf8_lossy(&text[..text.len().min(KEPT_TEXT_BYTES)]);
        self.state().our_text.push(&unescape(&text));
    }

    /// Raises the label for a reply that is about to be sent.
    pub fn note_reply(&self, reply: &Outcome) {
        let mut state = self.state();
        for file in &reply.files {
            if state.linked_files.len() >= MOST_LINKED_FILES {
                state.linked_files.shift_remove_index(0);
            }
            state.linked_files.insert(file.name.clone(), reply.label.clone());
        }
        if reply.label.is_nothing() {
            return;
        }
        let printed = [&reply.printed.stdout, &reply.printed.stderr];
        let texts = printed.into_iter().chain(reply.files.iter().map(|file| &file.name));
        if !reply.images.is_empty()
            || texts.clone().chain(&reply.session_remarks).any(|text| state.is_foreign(text))
        {
            texts.chain(&reply.notes).for_each(|text| state.shown_text.push(&text.to_lowercase()));
            self.raise(&mut state, &reply.label);
        }
    }

    /// Raises the label for a delivered file that the client fetches.
    pub fn note_fetched_file(&self, name: &str) {
        let mut state = self.state();
        let unknown = || Label::new(Level::Outside, "a file from another conversation");
        let label = state.linked_files.get(name).cloned().unwrap_or_else(unknown);
        self.raise(&mut state, &label);
    }

    fn raise(&self, state: &mut State, label: &Label) {
        let before = state.label.level;
        state.label.raise(label);
        if let Some((store, holder)) = self.stored.clone().filter(|_| state.label.level > before) {
            // If this fails, the next renewal stores the label.
            let label = state.label.clone();
            sync::spawn_blocking(move || store.raise(&holder, &label));
        }
    }

    /// Those of a call's targets that stand in the text which raised the label.
    pub fn targets_shown<'a>(
        &self,
        wanted: impl Iterator<Item = &'a String>,
    ) -> BTreeSet<&'a String> {
        let text = &self.state().shown_text.0;
        // A phone number may have been written in another way.
        let found = targets::in_text(text);
        let is_shown = |target: &&String| {
            let value = target.split_once('=').map_or(target.as_str(), |(_, value)| value);
            found.contains(*target) || has_whole(text, &value.to_lowercase())
        };
        wanted.filter(is_shown).collect()
    }
}

fn has_whole(text: &str, value: &str) -> bool {
    text.match_indices(value).any(|(start, _)| {
        !text[..start].ends_with(char::is_alphanumeric)
            && !text[start + value.len()..].starts_with(char::is_alphanumeric)
    })
}

impl State {
    fn learn_words(&mut self, code: &str) {
        if self.own_words.0.len() > MOST_OWN_WORDS {
            self.own_words = WordSet::default();
        }
        // Both ways, since `"\nTotal"` prints another word than it is spelled with.
        let code = code.to_lowercase();
        let plain = if code.contains('\\') { unescape(&code) } else { String::new() };
        for word in words(&code).chain(words(&plain)).take(MOST_OWN_WORDS) {
            self.own_words.insert(word);
        }
    }

    /// Whether `text` has a word that is neither in the model's own code nor ours.
    fn is_foreign(&self, text: &str) -> bool {
        let (words, mut position) = (Vec::from_iter(words(text)), 0);
        while let Some(word) = words.get(position) {
            let word = word.to_lowercase();
            if self.own_words.contains(&word) || COMMON_WORDS.contains(word.as_str()) {
                position += 1;
                continue;
            }
            let mut ends = (position + 1..=position + PHRASE_WORDS).rev();
            let ends_our_phrase = |end: &usize| {
                let phrase = end.checked_sub(PHRASE_WORDS).and_then(|start| words.get(start..*end));
                phrase.is_some_and(|phrase| self.is_ours(phrase))
            };
            let Some(end) = ends.find(ends_our_phrase) else { return true };
            position = end;
        }
        false
    }

    /// The guest's source has the text of its hints and notes.
    fn is_ours(&self, phrase: &[&str]) -> bool {
        has_phrase(&self.our_text.0, phrase) || guest::sources().any(|it| has_phrase(it, phrase))
    }
}

/// Keeps only each word's hash, which takes a fifth of the memory. The hash has a random key, so
/// nobody can choose a word that passes for another.
#[derive(Default)]
struct WordSet(HashSet<u64>);

impl WordSet {
    fn insert(&mut self, word: &str) {
        self.0.insert(self.0.hasher().hash_one(word));
    }

    fn contains(&self, word: &str) -> bool {
        self.0.contains(&self.0.hasher().hash_one(word))
    }
}

/// At least the last [`KEPT_TEXT_BYTES`] of what was pushed.
#[derive(Default)]
struct RecentText(String);

impl RecentText {
    fn push(&mut self, text: &str) {
        // The buffer grows in small steps, because a team has several for each user.
        const STEP: usize = KEPT_TEXT_BYTES / 8;
        if self.0.capacity() - self.0.len() <= text.len() {
            self.0.reserve_exact(text.len() + self.0.len().min(STEP) + 1);
        }
        self.0.extend([text, "\n"]);
        if self.0.len() > KEPT_TEXT_BYTES + STEP {
            self.0.drain(..self.0.floor_char_boundary(self.0.len() - KEPT_TEXT_BYTES));
            self.0.shrink_to(KEPT_TEXT_BYTES + 2 * STEP);
        }
    }
}
