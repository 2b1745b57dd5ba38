//! What passes between a run and whoever asked for it: its ID, progress, questions and outcome.

pub mod asking;
pub mod clock;
pub mod image;
pub mod label;
mod origin;
pub mod outcome;

pub(crate) use self::origin::child_span;
pub use self::origin::{Origin, Progress, RequestId, Step, random_id};
