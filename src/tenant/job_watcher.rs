//! How a request follows a job, whether this bridge runs it or another one does.

use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::sleep;

use super::handle::RunEvent;
use crate::base::problem::Result;
use crate::base::request::asking::Question;
use crate::base::request::outcome::Outcome;
use crate::base::sync;
use crate::db::POLL_INTERVAL;
use crate::jobs::{JobRecord, JobStore, RunProgress};
use crate::sandbox::output::Output;

/// A job that this bridge runs. After its end, it stays in memory until the end has been stored.
pub struct OwnJob {
    pub(super) session_key: String,
    pub(super) run_progress: Arc<RunProgress>,
    /// The job's questions, which wait here until a request that checks on the job can ask the
    /// user.
    pub(super) questions: Mutex<mpsc::Receiver<Question>>,
    pub(super) record: watch::Receiver<JobRecord>,
}

/// One request's view of a job. Dropping it does not affect the job.
pub struct JobWatcher {
    /// The job's record as this watcher last saw it.
    pub record: JobRecord,
    pub(super) own: Option<Arc<OwnJob>>,
    pub(super) store: JobStore,
}

impl JobWatcher {
    /// Waits for the job's next question or its end; it never returns `Progress`. It is cancel
    /// safe.
    pub async fn next(&mut self) -> RunEvent {
        while self.record.is_running() {
            let Some(job) = &self.own else {
                sleep(POLL_INTERVAL).await;
                if let Ok(record) = find(&self.store, self.record.id()).await {
                    self.record = record;
                }
                continue;
            };
            let mut record = job.record.clone();
            let ended = async { record.wait_for(|it| !it.is_running()).await.map(|it| it.clone()) };
            tokio::select! {
                biased;
                ended = ended => match ended {
                    Ok(ended) => self.record = ended,
                    // The job's task has panicked, so read the stored record, which now shows the
                    // job as dead.
                    Err(_) => self.own = None,
                },
                question = job.next_question() => return RunEvent::Question(question),
            }
        }
        RunEvent::Finished(self.record.outcome.clone())
    }

    /// Returns the job's outcome so far, with the output that is new since it was last checked. For
    /// another bridge's job, it has all the output so far.
    pub fn so_far(&self) -> Outcome {
        let mut outcome = self.record.outcome.clone();
        if let Some(job) = &self.own {
            let run_progress = job.run_progress.outcome(self.record.id(), Output::take_unread);
            outcome = Outcome {
                notes: [outcome.notes, run_progress.notes.clone()].concat(),
                ..run_progress
            };
        }
        outcome
    }

    /// Returns the job's notes, including what it is waiting for, without consuming its output.
    pub fn notes(&self) -> Vec<String> {
        let waiting = self.own.iter().filter_map(|job| job.run_progress.waiting_for.lock().clone());
        self.record.outcome.notes.iter().cloned().chain(waiting).collect()
    }
}

impl OwnJob {
    /// Waits for the job's next question, skipping those that were answered in another way.
    async fn next_question(&self) -> Question {
        let mut questions = self.questions.lock().await;
        while let Some(question) = questions.recv().await {
            if !question.reply.is_closed() {
                return question;
            }
        }
        std::future::pending().await
    }
}

pub(super) async fn find(store: &JobStore, id: &str) -> Result<JobRecord> {
    let (store, id) = (store.clone(), id.to_owned());
    sync::blocking(move || store.find(&id)).await?
}
