//! Records one run's start and end in the audit trail, even if the run's actor panics.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::oneshot;

use super::record::FinishedRun;
use super::{AuditQueue, Record};
use crate::audit::Change;
use crate::base::problem::Problem;
use crate::base::request::RequestId;
use crate::base::request::label::Label;
use crate::base::request::outcome::{Outcome, Status};
use crate::base::telemetry::metrics;
use crate::base::text;

/// The audit details that exist only for a run that reached a sandbox.
#[derive(Default)]
pub struct RunDetails {
    pub session_id: Option<String>,
    pub runtime: Option<&'static str>,
    pub changes: Vec<Change>,
    pub tools_used: BTreeSet<String>,
    pub calls: u64,
    pub servers_used: BTreeSet<String>,
    /// The total size of the results that servers returned to the run, as JSON.
    pub tool_bytes: u64,
    pub reply_bytes: u64,
}

pub struct RunTrail {
    audit: Arc<AuditQueue>,
    received: Instant,
    start_written: Option<oneshot::Receiver<()>>,
    /// The record of the run's end, still to be filled in. It is `None` once it has been queued.
    unfinished: Option<Box<FinishedRun>>,
}

impl RunTrail {
    pub async fn begin(
        audit: &Arc<AuditQueue>,
        run: &RequestId,
        code: &str,
        code_label: Label,
        session: &str,
        client: &str,
        session_key: String,
    ) -> Self {
        let (run, client) = (run.clone(), client.to_owned());
        let (start, session) = (text::first_chars(code, 1000).to_owned(), session.to_owned());
        let received =
            Record::RunReceived { run: run.clone(), code: start, session, client: client.clone() };
        let start_written = Some(audit.record_urgently(received).await);
        let (code, began) = (code.to_owned(), Timestamp::now());
        let (duration, outcome, details) = Default::default();
        let unfinished = FinishedRun {
            run,
            code,
            code_label,
            client,
            session_key,
            began,
            duration,
            outcome,
            details,
        };
        Self {
            audit: audit.clone(),
            received: Instant::now(),
            start_written,
            unfinished: Some(Box::new(unfinished)),
        }
    }

    /// Waits until the run's start is in the audit file. The run's code starts only after this, so
    /// that a crash always leaves evidence of the run.
    pub async fn start_is_written(&mut self) {
        if let Some(written) = self.start_written.take() {
            let _ = written.await;
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.received.elapsed()
    }

    pub async fn finish(mut self, outcome: &Outcome, details: RunDetails) {
        let details = RunDetails { reply_bytes: outcome.size(), ..details };
        if let Some(record) = self.complete(outcome.for_the_record(), details) {
            self.audit.record(record).await;
        }
    }

    fn complete(&mut self, outcome: Outcome, details: RunDetails) -> Option<Record> {
        let mut run = self.unfinished.take()?;
        let error_type = (outcome.status != Status::Success).then_some("tool_error");
        let ending = metrics::Conclusion { outcome: outcome.status.name(), error_type };
        metrics::run_finished(&ending, self.elapsed());
        (run.outcome, run.details, run.duration) = (outcome, details, self.elapsed());
        // The record has the code, even if the run never reached a session.
        run.outcome.label.raise(&run.code_label);
        Some(Record::RunFinished(run))
    }
}

impl Drop for RunTrail {
    fn drop(&mut self) {
        let why = "the run was abandoned: it was cancelled, or the bridge stopped or failed";
        let abandoned = || Outcome::failure(Status::Error, &Problem::new(why));
        if self.unfinished.is_some()
            && let Some(record) = self.complete(abandoned(), RunDetails::default())
        {
            self.audit.record_now(record);
        }
    }
}
