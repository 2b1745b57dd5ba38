//! Undo of what code changes in granted folders.
//!
//! A sandbox's broker announces each change to its [`Recorder`], and makes it only once the old
//! version is in the [`UndoStore`] and the step is in the run's log. An [`Undo`] compares that log
//! with the disk and puts things back, recording its own changes in the same way.

mod changes;
mod disk;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod recorder;
mod recording;
mod request;
mod restore;
mod store;
mod survey;
mod tasks;
mod tree;

pub use self::changes::{ChangeKind, Versions};
pub use self::disk::Kind;
pub use self::recorder::{Recorder, Refusal};
pub use self::recording::Intent;
pub use self::request::{Authority, Report, Undo};
pub use self::store::{StoredRun, UndoStore};
