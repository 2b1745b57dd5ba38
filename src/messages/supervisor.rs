//! Messages for a Supervisor.

pub enum SupervisorMessage {
    /// The backoff of the child at this position is over.
    Restart(usize),
}
