//! BERT's WordPiece tokenizer. The crates that provide one also bring in a regex engine with full
//! Unicode tables, which the loader would have to relocate at every start of the bridge.

use std::collections::HashMap;

use serde::Deserialize;
use unicode_general_category::{GeneralCategory, get_general_category};
use unicode_normalization::UnicodeNormalization;

use crate::base::problem::{During, Problem, Result};

const LONGEST_WORD: usize = 100;

#[derive(Deserialize)]
struct Description {
    normalizer: Normalizer,
    model: Pieces,
}

#[derive(Deserialize)]
struct Normalizer {
    lowercase: bool,
    strip_accents: Option<bool>,
}

#[derive(Deserialize)]
struct Pieces {
    continuing_subword_prefix: String,
    vocab: HashMap<String, usize>,
}

pub struct WordPieces {
    normalizer: Normalizer,
    pieces: Pieces,
    start: usize,
    end: usize,
    unknown: usize,
}

impl WordPieces {
    /// Builds the tokenizer from the content of a model's `tokenizer.json`.
    pub fn parse(json: &str) -> Result<Self> {
        let Description { normalizer, model: pieces } =
            serde_json::from_str(json).during("it is not BERT's WordPiece")?;
        let special = |name: &str| {
            pieces.vocab.get(name).copied().ok_or_else(|| Problem::new(format!("it lacks {name}")))
        };
        let (start, end, unknown) = (special("[CLS]")?, special("[SEP]")?, special("[UNK]")?);
        Ok(Self { normalizer, pieces, start, end, unknown })
    }

    pub fn highest_token(&self) -> usize {
        self.pieces.vocab.values().copied().max().unwrap_or(0)
    }

    /// Returns the tokens of `text` between a start token and an end token, at most `most` in all.
    pub fn tokens(&self, text: &str, most: usize) -> Vec<usize> {
        let text = self.normalise(text);
        let words = text.split_whitespace();
        let tokens = words.flat_map(|word| self.split(word).unwrap_or(vec![self.unknown]));
        [self.start].into_iter().chain(tokens).take(most - 1).chain([self.end]).collect()
    }

    /// Cleans `text` as BERT does, and puts spaces around each punctuation mark and ideograph,
    /// since each is a word by itself.
    fn normalise(&self, text: &str) -> String {
        use GeneralCategory::{Control, Format, NonspacingMark, PrivateUse};
        let Normalizer { lowercase, strip_accents } = self.normalizer;
        let is_noise = |character: char| {
            let category = get_general_category(character);
            character == char::REPLACEMENT_CHARACTER
                || matches!(category, Control | Format | PrivateUse)
                    && !"\t\n\r".contains(character)
        };
        let mut text = text.replace(is_noise, "");
        if strip_accents.unwrap_or(lowercase) {
            text = text.nfd().filter(|it| get_general_category(*it) != NonspacingMark).collect();
        }
        if lowercase {
            text = text.chars().flat_map(char::to_lowercase).collect();
        }
        let mut spaced = String::with_capacity(text.len());
        for character in text.chars() {
            if is_punctuation(character) || is_ideograph(character) {
                spaced.extend([' ', character, ' ']);
            } else {
                spaced.push(character);
            }
        }
        spaced
    }

    /// Splits a word into tokens, taking the longest known piece each time. Returns `None` if the
    /// word is too long or cannot be made of known pieces.
    fn split(&self, word: &str) -> Option<Vec<usize>> {
        if word.chars().count() > LONGEST_WORD {
            return None;
        }
        let (mut tokens, mut rest, mut prefix) = (Vec::new(), word, "");
        while !rest.is_empty() {
            let mut ends = (1..=rest.len()).rev().filter(|end| rest.is_char_boundary(*end));
            let (token, end) = ends.find_map(|end| {
                Some((self.pieces.vocab.get(&[prefix, &rest[..end]].concat())?, end))
            })?;
            tokens.push(*token);
            (rest, prefix) = (&rest[end..], &self.pieces.continuing_subword_prefix);
        }
        Some(tokens)
    }
}

fn is_punctuation(character: char) -> bool {
    use GeneralCategory as Category;
    character.is_ascii_punctuation()
        || matches!(
            get_general_category(character),
            Category::ClosePunctuation
                | Category::ConnectorPunctuation
                | Category::DashPunctuation
                | Category::FinalPunctuation
                | Category::InitialPunctuation
                | Category::OpenPunctuation
                | Category::OtherPunctuation
        )
}

fn is_ideograph(character: char) -> bool {
    matches!(
        u32::from(character),
        0x3400..=0x4dbf | 0x4e00..=0x9fff | 0xf900..=0xfaff | 0x20000..=0x2fa1f
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    #[test]
    fn text_is_cleaned_split_and_cut() {
        let pieces = ["[CLS]", "[SEP]", "[UNK]", "cafe", "re", "read", "##ing", "_", "天", "气"];
        let vocab = Map::from_iter((0..).zip(pieces).map(|(id, it)| (it.to_owned(), json!(id))));
        let description = json!({
            "normalizer": {"lowercase": true},
            "model": {"continuing_subword_prefix": "##", "vocab": vocab},
        });
        let tokenizer = WordPieces::parse(&description.to_string()).unwrap();
        let split = |text, most| {
            Vec::from_iter(tokenizer.tokens(text, most).iter().map(|id| pieces[*id])).join(" ")
        };
        let text = "CAFÉ_rea\u{200b}ding\treadx 天气";
        assert_eq!(split(text, 99), "[CLS] cafe _ read ##ing [UNK] 天 气 [SEP]");
        assert_eq!(split(text, 4), "[CLS] cafe _ [SEP]");
        assert_eq!(split("", 4), "[CLS] [SEP]");
    }
}
