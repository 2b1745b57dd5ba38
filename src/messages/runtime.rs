//! Messages for the Runtime.

use std::sync::Arc;

use super::{Address, Reply};
use crate::base::problem::Result;
use crate::base::request::Origin;
use crate::sandbox::detect::{Findings, Working};
use crate::sandbox::{Backend, Mounts, Sandbox, StartError};

pub struct SandboxOrder {
    pub origin: Origin,
    pub mounts: Mounts,
    /// Whether a start has failed for this order already.
    pub is_retry: bool,
    pub reply: Reply<Sandbox>,
}

pub enum RuntimeMessage {
    Acquire(SandboxOrder),
    /// A run has ended: a good time to start a spare, and to count idle time from.
    Released(Mounts),
    /// The runtime that made a sandbox has gone away.
    Lost,
    /// What the last detection found.
    Describe(Reply<Findings>),
    Detected(Findings, Result<Box<Working>, StartError>),
    /// The backend failed this request, which gets one more try after a new detection.
    Redetect(SandboxOrder),
    IdleTimerFired,
    /// The backend comes back unless it shut down.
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
