//! Messages for an Execution.

use crate::messages::session_state::SessionState;
use crate::request::outcome::Outcome;

pub enum ExecutionMessage {
    Finished(Box<Outcome>, Option<Box<SessionState>>),
    Panicked,
}
