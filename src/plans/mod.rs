//! Plans: writes that are recorded to be sent later, and the progress of sending them. The host
//! journals each plan, so that no crash of a sandbox or a bridge can make a write repeat.

mod journal;
pub mod numbers;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod state;
mod store;

pub use self::journal::{OpenPlan, import_journal};
pub use self::state::{Choice, Description, Event, Plan, PlannedWrite, Progress, Write};
pub use self::store::{PlanStore, PlanSummary};
