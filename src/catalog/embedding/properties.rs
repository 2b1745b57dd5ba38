//! The tokenizer's property checks, which `crate::properties` runs.

use super::word_pieces::WordPieces;

const TOKENIZER: &str = r###"{
    "normalizer": {"lowercase": true},
    "model": {
        "continuing_subword_prefix": "##",
        "vocab": {"[CLS]": 0, "[SEP]": 1, "[UNK]": 2, "a": 3, "##a": 4, "##b": 5, "天": 6, "##ß": 7}
    }
}"###;

/// Checks that any text gives only tokens from the vocabulary, and no more than were asked for.
pub fn check_tokens(text: &str) {
    let tokenizer = WordPieces::parse(TOKENIZER).expect("it is a tokenizer");
    let tokens = tokenizer.tokens(text, 16);
    assert!((2..=16).contains(&tokens.len()) && tokens.iter().all(|token| *token <= 7));
}
