//! Messages for the Runtime.

use std::sync::Arc;

use super::Reply;
use crate::problem::Result;
use crate::request::Origin;
use crate::sandbox::{Backend, Sandbox};

pub enum RuntimeMessage {
    /// A sandbox is wanted.
    Acquire(Origin, Reply<Sandbox>),
    /// A run or a session has ended: a good time to start a spare, and to count idle time from.
    Released,
    /// The runtime that made a sandbox has gone away.
    Lost,
    /// Detection ends with the sandbox that proves the backend works.
    Detected(Result<(Arc<dyn Backend>, Sandbox)>),
    /// The backend failed this request, which gets one more try after a new detection.
    Redetect(Origin, Reply<Sandbox>),
    IdleTimerFired,
}
