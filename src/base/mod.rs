//! What any part may use, and what knows of no other part.

pub mod backoff;
pub mod files;
pub mod json;
pub mod limits;
pub mod log_file;
pub mod problem;
pub mod shelf;
pub mod sync;
pub mod text;
pub mod words;
