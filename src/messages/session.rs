//! Messages for a Session actor, which keeps one sandbox between runs.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Span;

use crate::audit::RunTrail;
use crate::base::request::Origin;
use crate::base::request::asking::{ApprovalPage, Question};
use crate::base::request::label::Label;
use crate::base::request::outcome::Outcome;
use crate::consent::guard::Conversation;
use crate::jobs::RunProgress;
use crate::messages::session_state::{EndReason, SessionState};
use crate::workflows::Invocation;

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

/// A script to run, with who asked for it and the channels back to them.
pub struct Submission {
    pub origin: Origin,
    pub script: Script,
    /// Set if the script is a workflow's source.
    pub workflow: Option<Arc<Invocation>>,
    /// The key under which the Sessions actor finds the run's session.
    pub session_key: String,
    pub client: String,
    pub conversation: Arc<Conversation>,
    /// What the model had been shown when it submitted the code.
    pub code_label: Label,
    pub is_at_a_terminal: bool,
    pub run_progress: Arc<RunProgress>,
    pub cancel: CancellationToken,
    pub questions: mpsc::Sender<Question>,
    pub approval_page: Option<ApprovalPage>,
    /// Why the session's earlier state is gone, if no reply has said so yet.
    pub untold_loss: Option<String>,
}

pub struct QueuedRun {
    pub submission: Submission,
    pub trail: RunTrail,
    pub reply: oneshot::Sender<Outcome>,
    /// The run's slot among the waiting runs, and the span that times the wait. Both are dropped
    /// when the run starts.
    pub _waiting: (DropGuard, Span),
}

pub enum SessionMessage {
    Enqueue(Box<QueuedRun>),
    /// A run has ended, and returns the session's state to it, unless that state was lost.
    Executed {
        session: Option<Box<SessionState>>,
        untold_loss: Option<String>,
    },
    /// The run that is executing has become a job.
    BecameJob,
    /// Ends the session. It is sent only to a session that has no unfinished runs.
    End(EndReason),
}
