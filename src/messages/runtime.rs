//! Messages for the Runtime actor, which starts sandboxes.

use std::sync::Arc;

use super::{Address, Reply};
use crate::base::problem::Result;
use crate::base::request::Origin;
use crate::sandbox::detect::{Findings, Working};
use crate::sandbox::{Backend, Mounts, Sandbox, StartError};

pub struct SandboxOrder {
    pub origin: Origin,
    pub mounts: Mounts,
    /// Whether an attempt to start this sandbox has already failed.
    pub is_retry: bool,
    pub reply: Reply<Sandbox>,
}

pub enum RuntimeMessage {
    Acquire(SandboxOrder),
    /// A run has ended, so the Runtime may start a spare sandbox, and restarts its idle timer.
    Released(Mounts),
    /// The runtime that made a sandbox, such as a container engine, has become unreachable.
    Lost,
    /// Asks what the last detection of runtimes found.
    Describe(Reply<Findings>),
    Detected(Findings, Result<Box<Working>, StartError>),
    /// The backend failed to start this sandbox. The request is retried after detecting runtimes
    /// again.
    Redetect(SandboxOrder),
    IdleTimerFired,
    /// The idle backend was given the chance to shut down. It is handed back if it is still
    /// running.
    Rested(Option<Arc<dyn Backend>>),
}

impl Address<RuntimeMessage> {
    pub async fn acquire(&self, origin: &Origin, mounts: &Mounts) -> Result<Sandbox> {
        let (origin, mounts) = (origin.clone(), mounts.clone());
        self.ask(|reply| {
            RuntimeMessage::Acquire(SandboxOrder { origin, mounts, is_retry: false, reply })
        })
        .await
    }
}
