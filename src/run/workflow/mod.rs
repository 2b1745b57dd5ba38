//! Workflows at work: drafting one from its source, running one, and what code may ask about them.

mod drafting;
mod requests;
mod runner;

pub use self::drafting::{Drafter, Inspection};
pub use self::requests::for_search;
pub(super) use self::requests::{ProposalRequest, WorkflowRequests, order_for};
pub use self::runner::WorkflowRunner;
