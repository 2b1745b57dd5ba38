//! Foundations that any other module may use, and that depend on none but `os`.

pub mod alias;
pub mod backoff;
pub mod browser;
pub mod fault;
pub mod file_lock;
pub mod files;
pub mod framing;
pub mod json;
pub mod limits;
pub mod log_file;
pub mod presence;
pub mod problem;
pub mod process;
pub mod records;
pub mod request;
pub mod search_words;
pub mod secrets;
pub mod settings;
pub mod sync;
pub mod telemetry;
pub mod text;
pub mod words;
