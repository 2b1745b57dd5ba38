//! Workflows: scripts that a person has approved, with their versions, schedules and runs.
//!
//! This module has their model and their storage. `run::workflow` runs one, and
//! `tenant::scheduler` starts those that are due.

mod access;
mod definition;
mod invocation;
mod journal;
mod occurrences;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod proposal;
mod runs;
mod schedule;
mod scheduler_files;
pub mod service;
mod shares;
mod signature;
mod store;

pub use self::access::{Access, AllowedTool};
pub use self::definition::{Definition, Version, Workflow, check_name, normalize_source};
pub use self::invocation::{Invocation, SESSION_PREFIX, Trigger};
pub use self::journal::{JournaledWrite, WriteState};
pub use self::proposal::Proposal;
pub use self::runs::{RunRecord, RunState};
pub use self::schedule::Schedule;
pub use self::scheduler_files::SchedulerFiles;
pub use self::shares::{Audience, Share};
pub use self::signature::{Arguments, Signature, Type};
pub use self::store::WorkflowStore;
