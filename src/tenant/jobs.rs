//! The actor that keeps runs going as jobs after their request has been answered, until their end
//! is stored.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use ractor::Actor;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::handle::{RunEvent, RunHandle};
use super::job_watcher::{JobWatcher, OwnJob, find};
use crate::actors::{Handled, Ref, Restartable, report_to};
use crate::base::fault;
use crate::base::limits::JOBS;
use crate::base::problem::{Problem, Result};
use crate::base::request::outcome::Outcome;
use crate::base::sync::{self, Task};
use crate::jobs::{self, JobRecord, JobStore};
use crate::messages::{Address, Reply};

/// How often a job's progress is stored, and so how much of it can be missing if the bridge dies.
const STORING_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub enum Phase {
    Running,
    /// The job has ended with this record, which could not be stored. Storing is retried, since a
    /// full disk may get room again.
    Unstored(Arc<JobRecord>),
    /// The job's end is in the database, so the actor forgets the job.
    Stored,
}

pub enum JobsMessage {
    Entered(Arc<OwnJob>, Phase, Reply<()>),
    /// A retry has stored the ends of the jobs with these IDs.
    Retried(Vec<String>),
}

#[derive(Clone)]
pub struct Jobs {
    pub store: JobStore,
    address: Address<JobsMessage>,
    /// This bridge's jobs by ID. Only the actor changes the list, which outlasts the actor's
    /// restarts.
    listed: watch::Sender<IndexMap<String, (Arc<OwnJob>, Phase)>>,
    /// The bridge waits for these tasks, so that a job's end is stored even during a shutdown.
    pub(super) tasks: TaskTracker,
    shutdown: CancellationToken,
}

impl Restartable for Jobs {
    fn close(&self) {
        self.address.close();
    }
}

impl Actor for Jobs {
    type Msg = JobsMessage;
    /// The pending retry of storing the job ends that could not be stored.
    type State = Option<Task>;
    type Arguments = ();

    async fn pre_start(&self, myself: Ref<Self>, (): ()) -> Handled<Self::State> {
        self.address.bind(myself.clone());
        Ok(self.retry_later(&myself))
    }

    async fn handle(
        &self,
        myself: Ref<Self>,
        message: Self::Msg,
        retry: &mut Self::State,
    ) -> Handled {
        fault::point("jobs");
        match message {
            JobsMessage::Entered(job, phase, reply) => {
                let id = job.record.borrow().id().to_owned();
                self.listed.send_modify(|listed| match phase {
                    Phase::Unstored(_) if listed.len() > JOBS => drop(listed.shift_remove(&id)),
                    Phase::Running | Phase::Unstored(_) => drop(listed.insert(id, (job, phase))),
                    Phase::Stored => drop(listed.shift_remove(&id)),
                });
                let _ = reply.send(Ok(()));
            }
            JobsMessage::Retried(stored) => {
                self.listed.send_modify(|listed| listed.retain(|id, _| !stored.contains(id)));
                *retry = None;
            }
        }
        *retry = retry.take().or_else(|| self.retry_later(&myself));
        Ok(())
    }

    async fn post_stop(&self, _: Ref<Self>, _: &mut Self::State) -> Handled {
        self.store_unstored().await;
        Ok(())
    }
}

impl Jobs {
    pub fn new(store: JobStore, tasks: TaskTracker, shutdown: CancellationToken) -> Self {
        let (address, listed) = (Address::new("list of jobs"), watch::Sender::default());
        Self { store, address, listed, tasks, shutdown }
    }

    /// Refuses a run at once if it could start only after a job has ended.
    pub(super) fn check_room_for(&self, session_key: &str, most_sessions: usize) -> Result<()> {
        let own = self.listed.borrow();
        let mut busy = HashSet::new();
        for (id, (job, _)) in own.iter().filter(|(_, (job, _))| job.record.borrow().is_running()) {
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
        let outcome = run_progress.outcome(run.record.id(), |_| Default::default());
        let mut record = JobRecord { outcome, ..run.record.clone() };
        let stored = run_progress.store_as(store.clone(), record.clone()).await;
        record.outcome.notes =
            run.notes.iter().cloned().chain(stored.err().map(not_stored)).collect();
        let (publisher, published) = watch::channel(record.clone());
        let questions = Mutex::new(std::mem::replace(&mut run.questions, mpsc::channel(1).1));
        let session_key = run.session_key.clone();
        let job = Arc::new(OwnJob { session_key, run_progress, questions, record: published });
        let (jobs, own, (listed, is_listed)) =
            (self.clone(), Some(job.clone()), oneshot::channel());
        self.tasks.spawn(async move {
            jobs.report(&job, Phase::Running).await;
            let _ = listed.send(());
            let phase = jobs.finish(run, publisher).await;
            jobs.report(&job, phase).await;
        });
        let _ = is_listed.await;
        JobWatcher { record, own, store }
    }

    /// Starts watching a job, which may belong to any bridge that shares the state folder.
    pub async fn watcher(&self, id: &str) -> Result<JobWatcher> {
        let own = self.listed.borrow().get(id).map(|(job, _)| job.clone());
        let record = match &own {
            Some(job) => job.record.borrow().clone(),
            None => find(&self.store, id).await?,
        };
        Ok(JobWatcher { record, own, store: self.store.clone() })
    }

    /// Tells the actor of a job's new phase, repeating the message if a panic loses it.
    async fn report(&self, job: &Arc<OwnJob>, phase: Phase) {
        let message = |reply| JobsMessage::Entered(job.clone(), phase.clone(), reply);
        while self.address.ask(message).await.is_err() && !self.address.is_closed() {}
    }

    /// Waits for the run's end, stores and publishes it, and returns the job's next phase.
    async fn finish(&self, mut run: RunHandle, publisher: watch::Sender<JobRecord>) -> Phase {
        let mut record = follow(&mut run, &self.store).await;
        if self.shutdown.is_cancelled() && record.outcome.status.is_failure() {
            record.outcome.notes.push("The job's bridge was stopped.".to_owned());
        }
        let stored = run.run_progress.store_end(self.store.clone(), record.clone()).await;
        let phase =
            if stored.is_ok() { Phase::Stored } else { Phase::Unstored(record.clone().into()) };
        record.outcome.notes.extend(stored.err().map(not_stored));
        publisher.send_replace(record);
        phase
    }

    fn retry_later(&self, myself: &Ref<Self>) -> Option<Task> {
        self.listed.borrow().values().find(|(_, phase)| matches!(phase, Phase::Unstored(_)))?;
        let jobs = self.clone();
        Some(report_to(myself, async move {
            sleep(STORING_INTERVAL).await;
            JobsMessage::Retried(jobs.store_unstored().await)
        }))
    }

    /// Retries storing the ends of the unstored jobs, and returns the IDs of those that succeeded.
    async fn store_unstored(&self) -> Vec<String> {
        let (listed, mut stored) = (self.listed.borrow().clone(), Vec::new());
        for (id, (job, phase)) in listed {
            if let Phase::Unstored(record) = phase
                && job.run_progress.store_end(self.store.clone(), (*record).clone()).await.is_ok()
            {
                stored.push(id);
            }
        }
        stored
    }
}

fn not_stored(problem: Problem) -> String {
    format!("Only this bridge knows of the job, which could not be stored: {}", problem.cause)
}

/// Follows a job's run to its end, storing its progress and passing on any request to cancel it.
async fn follow(run: &mut RunHandle, store: &JobStore) -> JobRecord {
    let (mut record, mut ticks) = (run.record.clone(), interval(STORING_INTERVAL));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            event = run.next() => if let RunEvent::Finished(outcome) = event {
                let outcome = Outcome { label: run.run_progress.label(), writes: run.run_progress.writes.summary(), is_output_alone: false, ..outcome };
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
                                                let outcome = Outcome { label: run.run_progress.label(), ..Outcome::cancelled_before_its_start() };
                        return JobRecord { outcome, ..record };
                    }
                }
            }
        }
    }
}
