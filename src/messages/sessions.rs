//! Messages for Sessions.

use super::session::QueuedRun;

pub enum SessionsMessage {
    Submit(Box<QueuedRun>),
    /// The named session has answered one of its runs.
    RunFinished(String),
    /// No client can name this session again.
    Abandoned(String),
    IdleTimerFired,
    /// Code left running between runs grew the store past its limit.
    StoreOverflowed,
}
