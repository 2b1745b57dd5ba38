//! Keeps runs going as jobs after their request is answered, and lets later requests check on them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::handle::{RunEvent, RunHandle};
use crate::base::limits::JOBS;
use crate::base::problem::{Problem, Result};
use crate::base::request::asking::Question;
use crate::base::request::outcome::{Outcome, Status};
use crate::base::sync::{self, Lock};
use crate::db::POLL_INTERVAL;
use crate::jobs::{self, JobRecord, JobStore, RunProgress};
use crate::sandbox::output::Output;

/// How often a job's output is stored, and so how much of it can be missing if the bridge dies.
const STORING_INTERVAL: Duration = Duration::from_millis(250);

/// A job of this bridge. It stays in memory after its end until that has been stored.
struct OwnJob {
    session_key: String,
    run_progress: Arc<RunProgress>,
    /// The job's questions, which wait here until a request that checks on the job can ask the
    /// user.
    questions: Mutex<mpsc::Receiver<Question>>,
    record: watch::Receiver<JobRecord>,
}

pub struct Jobs {
    pub store: JobStore,
    own: Arc<Lock<IndexMap<String, Arc<OwnJob>>>>,
    keepers: TaskTracker,
    shutdown: CancellationToken,
}

impl Jobs {
    pub fn new(store: JobStore, keepers: TaskTracker, shutdown: CancellationToken) -> Self {
        Self { store, own: Arc::default(), keepers, shutdown }
    }

    /// Refuses a run at once if it could start only after a job has ended.
    pub(super) fn check_room_for(&self, session_key: &str, most_sessions: usize) -> Result<()> {
        let own = self.own.lock();
        let mut busy = HashSet::new();
        for (id, job) in own.iter().filter(|(_, job)| job.record.borrow().is_running()) {
            if job.session_key == session_key {
                return Err(jobs::session_is_busy(id));
            }
            busy.insert(&job.session_key);
        }
        if busy.len() < most_sessions {
            return Ok(());
        }
        let cause =
            "the code did not run, because jobs are using every session (MCP_BRIDGE_MAX_SESSIONS)";
        Err(Problem::new(cause)
            .hint("wait for one, or have the user cancel one in the console, or with `mcp-bridge jobs cancel ID`"))
    }

    /// Turns `run` into a job. The job continues even if it cannot be stored, and its replies then
    /// say so.
    pub async fn adopt(&self, mut run: RunHandle) -> JobWatcher {
        let (run_progress, store) = (run.run_progress.clone(), self.store.clone());
        run_progress.detach();
        let id = run.record.id().to_owned();
        let mut record = JobRecord {
            outcome: run_progress.outcome(&id, |_| Default::default()),
            ..run.record.clone()
        };
        let stored = run_progress.store_as(store.clone(), record.clone()).await;
        record.outcome.notes =
            run.notes.iter().cloned().chain(stored.err().map(not_stored)).collect();
        let (publisher, record) = watch::channel(record);
        let questions = Mutex::new(std::mem::replace(&mut run.questions, mpsc::channel(1).1));
        let job = Arc::new(OwnJob {
            session_key: run.session_key.clone(),
            run_progress,
            questions,
            record,
        });
        self.own.lock().insert(id.clone(), job.clone());
        let (own, shutdown) = (self.own.clone(), self.shutdown.clone());
        self.keepers.spawn(async move {
            let mut record = keep(&mut run, &store).await;
            if shutdown.is_cancelled() && record.outcome.status.is_failure() {
                record.outcome.notes.push("The job's bridge was stopped.".to_owned());
            }
            let run_progress = run.run_progress.clone();
            drop(run);
            let mut stored = run_progress.store_end(store.clone(), record.clone()).await;
            let mut published = record.clone();
            published.outcome.notes.extend(stored.clone().err().map(not_stored));
            publisher.send_replace(published);
            // A full disk may have room again before this bridge ends.
            while stored.is_err() && own.lock().len() <= JOBS && !shutdown.is_cancelled() {
                shutdown.run_until_cancelled(sleep(STORING_INTERVAL)).await;
                stored = run_progress.store_end(store.clone(), record.clone()).await;
            }
            own.lock().shift_remove(&id);
        });
        let record = job.record.borrow().clone();
        JobWatcher { record, own: Some(job), store: self.store.clone() }
    }

    /// Starts watching a job, which may belong to any bridge that shares the state folder.
    pub async fn watcher(&self, id: &str) -> Result<JobWatcher> {
        let (own, store) = (self.own.lock().get(id).cloned(), self.store.clone());
        let record = match &own {
            Some(job) => job.record.borrow().clone(),
            None => find(&store, id).await?,
        };
        Ok(JobWatcher { record, own, store })
    }
}

fn not_stored(problem: Problem) -> String {
    format!("Only this bridge knows of the job, which could not be stored: {}", problem.cause)
}

async fn find(store: &JobStore, id: &str) -> Result<JobRecord> {
    let (store, id) = (store.clone(), id.to_owned());
    sync::blocking(move || store.find(&id)).await?
}

/// Follows a job's run to its end, storing its progress and passing on any request to cancel it.
async fn keep(run: &mut RunHandle, store: &JobStore) -> JobRecord {
    let (mut record, mut ticks) = (run.record.clone(), interval(STORING_INTERVAL));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            event = run.next() => if let RunEvent::Finished(outcome) = event {
                let outcome = Outcome { writes: run.run_progress.writes.summary(), is_output_alone: false, ..outcome };
                return JobRecord { outcome, ..record };
            },
            _ = ticks.tick() => {
                run.run_progress.store_progress().await;
                let (store, id) = (store.clone(), record.id().to_owned());
                if sync::blocking(move || store.is_cancelled(&id)).await == Ok(true) {
                    record.was_cancelled = true;
                    run.cancel();
                    // End a run that is still queued now, since it would notice the cancellation
                    // only at its turn.
                    if !run.run_progress.has_begun() {
                        let problem = Problem::new("the run was cancelled before it started");
                        return JobRecord { outcome: Outcome::failure(Status::Error, &problem), ..record };
                    }
                }
            }
        }
    }
}

/// One request's view of a job. Dropping it does not affect the job.
pub struct JobWatcher {
    /// The job's record as this watcher last saw it.
    pub record: JobRecord,
    own: Option<Arc<OwnJob>>,
    store: JobStore,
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
