//! Semantic search: an optional embedding model, and the separate process that runs it.

mod bert;
mod embedder;
mod hub;
mod installation;
mod model;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod protocol;
mod vectors;
mod word_pieces;
pub mod worker;

pub use self::embedder::{Corpus, Embedder};
pub use self::installation::{DEFAULT_MODEL, DEFAULT_MODEL_SIZE, Installation};
pub use self::vectors::Key;
