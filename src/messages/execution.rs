//! Messages for an Execution.

use crate::outcome::Outcome;
use crate::session_state::SessionState;

pub enum ExecutionMessage {
    Finished(Box<Outcome>, Option<Box<SessionState>>),
    Panicked,
}
