//! Decides whether an object's key is a field name or data, such as a person's name.
//!
//! Nothing in `{"anna": 3}` sets it apart from `{"total": 3}`, however often it is seen. So a key
//! is stored only if all its words were in the vocabulary before the result came.

use std::cell::OnceCell;
use std::collections::HashSet;

use crate::base::secrets::Secrets;
use crate::base::words::FIELD_WORDS;
use crate::upstream::tools::ToolSet;

const LONGEST_KEY: usize = 48;

/// The words that field names may be made of: common ones, and those in one server's tool and
/// parameter names.
pub struct Vocabulary<'a> {
    tools: Option<&'a ToolSet>,
    own_words: OnceCell<HashSet<String>>,
    secrets: Secrets,
}

impl<'a> Vocabulary<'a> {
    pub fn new(tools: Option<&'a ToolSet>) -> Self {
        Self { tools, own_words: OnceCell::new(), secrets: Secrets::configured() }
    }

    /// Also leaves out a user's own `secrets`, and not only those of the configuration.
    pub fn without(self, secrets: &Secrets) -> Self {
        Self { secrets: secrets.clone(), ..self }
    }

    pub(super) fn spells(&self, key: &str) -> bool {
        let name = key.strip_prefix(['@', '$']).unwrap_or(key);
        key.len() <= LONGEST_KEY
            && name.contains(char::is_alphabetic)
            && name.chars().all(|it| it.is_alphanumeric() || matches!(it, '_' | '-'))
            && words(name).iter().all(|word| self.has(word))
            && self.secrets.redact(key) == key
    }

    fn has(&self, word: &str) -> bool {
        let endings = [("s", ""), ("es", ""), ("ies", "y"), ("ed", ""), ("ed", "e"), ("ing", "")];
        let stems = endings.iter().filter_map(|(ending, replacement)| {
            Some(word.strip_suffix(ending).filter(|stem| stem.len() > 2)?.to_owned() + replacement)
        });
        matches!(word.as_bytes(), [b'a'..=b'z'])
            || FIELD_WORDS.contains(word)
            || (stems.chain([word.to_owned()]))
                .any(|stem| FIELD_WORDS.contains(&*stem) || self.own_words().contains(&stem))
    }

    fn own_words(&self) -> &HashSet<String> {
        self.own_words.get_or_init(|| {
            let tools = self.tools.iter().flat_map(|tools| tools.all());
            let names = tools.flat_map(|tool| tool.parameter_names().chain([&*tool.name]));
            names.flat_map(words).filter(|word| word.starts_with(char::is_alphabetic)).collect()
        })
    }

    /// Whether `key` could be a field name. This lenient test is for shapes that are not stored,
    /// where it is more useful to show a name made of unknown words than to hide it.
    pub(super) fn could_be_a_name(&self, key: &str) -> bool {
        let is_phrase = key.contains(' ') && !key.contains('(');
        let is_data = key.is_empty()
            || key.len() > LONGEST_KEY
            || key.starts_with(char::is_numeric)
            || key.matches(char::is_numeric).count() > 2
            || key.trim_start_matches('@').contains(['@', '/'])
            || (is_phrase && !words(key).iter().all(|word| self.has(word)));
        !is_data || self.spells(key)
    }
}

/// Splits a name such as `snake_case`, `camelCase` or `HTTPStatus` into lower-case words. Digits
/// stay with their word.
fn words(name: &str) -> Vec<String> {
    let (letters, mut spaced) = (Vec::from_iter(name.chars()), String::new());
    for (place, letter) in letters.iter().enumerate() {
        let follows_capital = place > 0 && letters[place - 1].is_uppercase();
        let rest = &letters[place + 1..];
        let precedes_small = rest.first().is_some_and(|it| it.is_lowercase()) && rest != ['s'];
        if letter.is_uppercase() && (!follows_capital || precedes_small) {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
    }
    let words = spaced.split(|it: char| !it.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_words_spell_a_field() {
        let vocabulary = Vocabulary::new(None);
        let fields = "closed_at entityType HTTPStatus imageURLs _id @type content-type sha256 x";
        for key in fields.split(' ') {
            assert!(vocabulary.spells(key), "{key}");
        }
        let data = "anna|Anna|ANNA|anna_lee|annaLee|anna_total|Max Page|mark|bill|james|田中|Zoë|\
                    a@b.c|@anna|user_42|u1|2026-02-11|10.0.0.1|/home/user|report.data|-|";
        for key in data.split('|') {
            assert!(!vocabulary.spells(key), "{key}");
        }
    }
}
