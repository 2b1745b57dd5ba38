//! A sentence-embedding model, loaded from a folder in the layout of Sentence Transformers.

use std::path::Path;

use serde_json::Value;

use super::bert::{Bert, Config};
use super::word_pieces::WordPieces;
use crate::base::problem::{During, Problem, Result};
use crate::base::text;

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
/// The files that a model needs. The weights come last, so that the small files can rule out an
/// unsuitable model before the weights are downloaded.
pub const FILES: [&str; 3] = [CONFIG, TOKENIZER, WEIGHTS];
pub const OPTIONAL_FILE: &str = "1_Pooling/config.json";
/// Only this many tokens of a text are embedded. The time taken grows faster than a text's length,
/// and the start of a text says the most.
const MOST_TOKENS: usize = 128;

pub struct Model {
    word_pieces: WordPieces,
    bert: Bert,
}

impl Model {
    pub fn load(folder: &Path) -> Result<Self> {
        let (config, word_pieces) = (config(folder)?, word_pieces(folder)?);
        if word_pieces.highest_token() >= config.vocab_size {
            return Err(Problem::new(format!("{TOKENIZER} has more tokens than {CONFIG} says")));
        }
        let bert = read(folder, WEIGHTS, |bytes| Bert::load(&config, bytes))?;
        Ok(Self { word_pieces, bert })
    }

    pub fn embed(&self, text: &str) -> Vec<f32> {
        self.bert.embed(&self.word_pieces.tokens(text, self.bert.most_tokens().min(MOST_TOKENS)))
    }
}

/// Checks that one model file is of a kind that can run here. The weights are checked by embedding
/// a sample text.
pub fn check(folder: &Path, file: &str) -> Result<()> {
    match file {
        CONFIG => config(folder).map(drop),
        TOKENIZER => word_pieces(folder).map(drop),
        OPTIONAL_FILE => read(folder, file, |bytes| {
            let pooling: Value = serde_json::from_str(&decode(bytes)?).during("it is not JSON")?;
            // Sentence Transformers has written the second form since version 5.4.
            let is_mean =
                pooling["pooling_mode_mean_tokens"] == true || pooling["pooling_mode"] == "mean";
            is_mean.then_some(()).ok_or_else(|| Problem::new("it does not pool by the mean"))
        }),
        _ => {
            let is_finite =
                Model::load(folder)?.embed("save a file").iter().all(|it| it.is_finite());
            is_finite.then_some(()).ok_or_else(|| Problem::new(format!("{file}: it is damaged")))
        }
    }
}

fn config(folder: &Path) -> Result<Config> {
    read(folder, CONFIG, |bytes| Config::parse(&decode(bytes)?))
}

fn word_pieces(folder: &Path) -> Result<WordPieces> {
    read(folder, TOKENIZER, |bytes| WordPieces::parse(&decode(bytes)?))
}

fn read<T>(folder: &Path, file: &str, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let bytes = std::fs::read(folder.join(file)).during(file)?;
    parse(&bytes).map_err(|problem| problem.during(file))
}

fn decode(bytes: &[u8]) -> Result<String> {
    text::decode(bytes).ok_or_else(|| Problem::new("it is not text"))
}
