//! Messages for the Sessions actor, which routes runs to their sessions.

use super::session::QueuedRun;

pub enum SessionsMessage {
    Submit(Box<QueuedRun>),
    /// The named session has answered one of its runs.
    RunFinished(String),
    /// No client can reach this session again, because the MCP session that it belonged to has
    /// closed.
    Abandoned(String),
    IdleTimerFired,
    /// Code that was left running between runs grew `/projects` past its size limit.
    StoreOverflowed,
}
