//! Messages for a Session.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Span;

use crate::audit::RunTrail;
use crate::base::request::Origin;
use crate::base::request::asking::Question;
use crate::base::request::outcome::Outcome;
use crate::jobs::RunProgress;
use crate::messages::session_state::{EndReason, SessionState};

pub const DEFAULT_SESSION: &str = "default";

/// The validated arguments of `run_python`.
#[derive(Debug, Clone, PartialEq)]
pub struct Script {
    pub code: String,
    pub servers: Vec<String>,
    pub timeout_seconds: u64,
    /// Whether the caller asked for a longer timeout than is allowed.
    pub is_timeout_clamped: bool,
    pub session: String,
    pub is_background: bool,
}

/// A script, and who wants it run.
pub struct Submission {
    pub origin: Origin,
    pub script: Script,
    /// The key of its session.
    pub session_key: String,
    pub client: String,
    pub is_at_a_terminal: bool,
    pub run_progress: Arc<RunProgress>,
    pub cancel: CancellationToken,
    pub questions: mpsc::Sender<Question>,
    /// Why the session's earlier state is gone, if no reply has said so yet.
    pub untold_loss: Option<String>,
}

pub struct QueuedRun {
    pub submission: Submission,
    pub trail: RunTrail,
    pub reply: oneshot::Sender<Outcome>,
    /// Its place among the waiting runs and the span that times the wait, dropped when it starts.
    pub _waiting: (DropGuard, Span),
}

pub enum SessionMessage {
    Enqueue(Box<QueuedRun>),
    /// The execution hands back what it was lent, unless that state was lost.
    Executed {
        session: Option<Box<SessionState>>,
        untold_loss: Option<String>,
    },
    /// The run that is executing has become a job.
    BecameJob,
    /// Sent only to a session without runs.
    End(EndReason),
}
