//! Tracks runs whose replies have not reached their client, so that a later reply can report their
//! writes.
//!
//! A run is listed from its submission until a reply about it is sent. So nothing has to detect how
//! a reply was lost, whether by a cancellation, a dropped stream or a task that nobody fetched.

use std::sync::Arc;

use indexmap::IndexMap;
use tokio::time::Instant;

use crate::base::request::RequestId;
use crate::base::request::outcome::{Outcome, Writes};
use crate::base::sync::Lock;
use crate::jobs::RunProgress;

const MOST_RUNS: usize = 1024;
const NOTE: &str = "An earlier run was cancelled or its reply was lost, after it had sent the \
    earlier writes listed here. Check them before you run its code again.";

struct Run {
    id: RequestId,
    /// The key of the run's session, or `None` once no client can reach that session again.
    session: Option<String>,
    submitted: Instant,
    run_progress: Arc<RunProgress>,
}

impl Run {
    /// Whether the run has ended. Whatever executes it or waits for it holds its `RunProgress`, so
    /// it has ended when this is the last reference.
    fn is_over(&self) -> bool {
        Arc::strong_count(&self.run_progress) == 1
    }

    fn has_written(&self) -> bool {
        !self.run_progress.writes.summary().is_empty()
    }
}

#[derive(Default)]
pub struct UnreportedRuns(Lock<Vec<Run>>);

/// The runs whose writes one reply accounts for.
pub struct Report(Vec<Run>);

impl UnreportedRuns {
    pub(super) fn add(&self, id: RequestId, session: String, run_progress: Arc<RunProgress>) {
        let mut runs = self.0.lock();
        if runs.len() >= MOST_RUNS {
            let harmless = runs.iter().position(|run| run.is_over() && !run.has_written());
            runs.remove(harmless.unwrap_or(0));
        }
        runs.push(Run { id, session: Some(session), submitted: Instant::now(), run_progress });
    }

    /// Marks a session as unreachable, so that the next reply in any session reports its runs'
    /// writes.
    pub(super) fn abandon(&self, session: &str) {
        for run in self.0.lock().iter_mut() {
            run.session.take_if(|own| own == session);
        }
    }

    /// Adds the writes of earlier runs to `reply`, which is about to be sent for the run `id`.
    /// Returns what to restore if this reply is lost too, or `None` if that would hide no write.
    pub fn report(&self, id: &RequestId, reply: &mut Outcome) -> Option<Report> {
        let mut runs = self.0.lock();
        let position = runs.iter().position(|run| run.id == *id)?;
        let own = runs.remove(position);
        // A session runs its code in order, so once this run has begun, earlier counts are final.
        let is_earlier = |run: &mut Run| match &run.session {
            Some(_) if run.session != own.session => false,
            Some(_) if own.run_progress.has_begun() => run.submitted <= own.submitted,
            _ => run.is_over(),
        };
        let mut reported: Vec<_> = runs.extract_if(.., is_earlier).collect();
        reported.retain(Run::has_written);
        reply.earlier_writes = total(&reported);
        reply.notes.extend((!reported.is_empty()).then(|| NOTE.to_owned()));
        reported.extend((own.has_written() || reply.job.is_some()).then_some(own));
        (!reported.is_empty()).then_some(Report(reported))
    }

    /// Lists a report's runs again, because the reply that reported them turned out to be unread.
    pub fn restore(&self, report: Report) {
        self.0.lock().extend(report.0);
    }
}

fn total(runs: &[Run]) -> Vec<Writes> {
    let mut by_tool = IndexMap::<_, Writes>::new();
    for writes in runs.iter().flat_map(|run| run.run_progress.writes.summary()) {
        let add = |sum: &mut Writes| {
            sum.completed += writes.completed;
            sum.in_flight += writes.in_flight;
            sum.failed += writes.failed;
        };
        let tool = (writes.server.clone(), writes.tool.clone());
        by_tool.entry(tool).and_modify(add).or_insert(writes);
    }
    by_tool.into_values().collect()
}
