//! Writes recorded for later, and how far their sending has come. The host keeps each plan in a
//! journal, so that nothing that happens to a sandbox or a bridge can make a write repeat.

mod journal;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod state;
mod store;

pub use self::journal::{OpenPlan, import_journal};
pub use self::state::{Choice, Event, Plan, PlannedWrite, Progress, Write};
pub use self::store::{PlanStore, PlanSummary};
