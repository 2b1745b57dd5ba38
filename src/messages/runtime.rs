//! Messages for the Runtime.

use std::sync::Arc;

use super::Reply;
use crate::base::problem::Result;
use crate::request::Origin;
use crate::sandbox::detect::{Findings, Working};
use crate::sandbox::{Backend, Sandbox};

pub enum RuntimeMessage {
    /// A sandbox is wanted.
    Acquire(Origin, Reply<Sandbox>),
    /// A run has ended: a good time to start a spare, and to count idle time from.
    Released,
    /// The runtime that made a sandbox has gone away.
    Lost,
    /// What the last detection found.
    Describe(Reply<Findings>),
    Detected(Findings, Result<Box<Working>>),
    /// The backend failed this request, which gets one more try after a new detection.
    Redetect(Origin, Reply<Sandbox>),
    IdleTimerFired,
    /// The backend comes back unless it shut down.
    Rested(Option<Arc<dyn Backend>>),
}
