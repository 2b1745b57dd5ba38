//! The audit trail: writes records of what happened to files of JSON lines, and reads them back.

pub mod calls;
mod change;
pub mod console_log;
mod growing;
pub mod history;
mod lines;
mod object;
pub mod prune;
pub mod query;
mod queue;
pub mod recent;
mod record;
mod reverse;
pub mod totals;
mod trail;
pub mod unfinished;
mod writer;

pub use self::change::{Change, ChangeKind};
pub use self::lines::time_of;
pub use self::queue::{AuditQueue, Wake};
pub use self::record::{Arguments, Call, CallEnd, Finding, Record};
pub use self::trail::{RunDetails, RunTrail};
