//! The handle through which a requester follows a run in progress.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::DropGuard;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Span;

use crate::base::problem::Problem;
use crate::base::request::asking::Question;
use crate::base::request::outcome::{Outcome, Status};
use crate::base::request::{RequestId, Step};
use crate::base::secrets::Secrets;
use crate::base::telemetry::{self, spans};
use crate::jobs::{JobRecord, RunProgress};

/// A handle to a submitted run. Dropping it cancels the run.
pub struct RunHandle {
    pub request_id: RequestId,
    pub(super) span: Span,
    pub(super) secrets: Secrets,
    pub(super) run_progress: Arc<RunProgress>,
    /// The record under which the run is stored if it becomes a job.
    pub(super) record: JobRecord,
    pub(super) session_key: String,
    pub(super) _counted: TaskTrackerToken,
    pub(super) traces_content: bool,
    pub(super) steps: mpsc::Receiver<Step>,
    pub(super) outcome: oneshot::Receiver<Outcome>,
    pub(super) questions: mpsc::Receiver<Question>,
    pub(super) notes: Vec<String>,
    pub(super) advice_on_timeout: Option<String>,
    pub(super) cancel: DropGuard,
}

#[expect(clippy::large_enum_variant, reason = "events are matched at once, and never kept")]
pub enum RunEvent {
    Progress(Step),
    Question(Question),
    Finished(Outcome),
}

impl RunHandle {
    /// Cancels the run. Its outcome is still delivered through [`Self::next`].
    pub fn cancel(&self) {
        self.cancel.token().cancel();
    }

    pub fn add_note(&mut self, note: &str) {
        self.notes.push(note.to_owned());
    }

    /// Waits for the run's next event. It is cancel safe, and must not be called again after
    /// `Finished`.
    pub async fn next(&mut self) -> RunEvent {
        let outcome = tokio::select! {
            biased;
            Some(step) = self.steps.recv() => return RunEvent::Progress(step),
            outcome = &mut self.outcome => outcome,
            Some(question) = self.questions.recv() => return RunEvent::Question(question),
        };
        let mut outcome = outcome.unwrap_or_else(|_| Outcome {
            notes: vec![
                "The session's state may be lost, and the code may have run in part.".to_owned(),
            ],
            ..Outcome::failure(Status::Error, &Problem::internal("session"))
        });
        outcome.notes.append(&mut self.notes);
        outcome.notes.extend(self.advice_on_timeout.take_if(|_| outcome.status == Status::Timeout));
        outcome.redact(&self.secrets);
        if outcome.status != Status::Success {
            // The span gets only the status, since the summary can quote the data that the code
            // handled.
            telemetry::mark_failed(&self.span, "tool_error", outcome.status.name());
        }
        if self.traces_content {
            let stdout = outcome.printed.stdout.as_bytes();
            spans::add_content(&self.span, "gen_ai.tool.call.result", stdout);
        }
        RunEvent::Finished(outcome)
    }
}
