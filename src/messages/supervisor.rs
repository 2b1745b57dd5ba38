//! Messages for the Supervisor.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Child {
    Audit,
    Runtime,
    Registry,
    ConfigWatcher,
    Sessions,
}

pub enum SupervisorMessage {
    /// A failed child's backoff is over.
    Restart(Child),
}
