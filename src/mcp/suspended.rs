//! Holds runs that asked a question, until a modern client calls again with the user's answer.

use std::sync::{Arc, Weak};
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::base::limits::WAITING_RUNS;
use crate::base::request::{RequestId, random_id};
use crate::base::sync::{self, Lock, Task};
use crate::tenant::{JobWatcher, RunEvent, RunHandle};

/// How long after its question expires a run's outcome can still be collected. Without it, the
/// model would never learn what the run had already written.
const KEPT_AFTER_EXPIRY: Duration = Duration::from_secs(3600);

/// The run or job that a request is waiting on.
pub enum Followed {
    Run(RunHandle),
    Job(JobWatcher),
}

impl Followed {
    pub async fn next(&mut self) -> RunEvent {
        match self {
            Self::Run(run) => run.next().await,
            Self::Job(watcher) => watcher.next().await,
        }
    }

    pub fn request_id(&self) -> &RequestId {
        match self {
            Self::Run(run) => &run.request_id,
            Self::Job(watcher) => &watcher.record.request_id,
        }
    }
}

struct SuspendedRun {
    run: Followed,
    /// Where the user's answer is sent. It is `None` once the question has expired.
    reply: Option<oneshot::Sender<Value>>,
    _expiry: Task,
}

#[derive(Default)]
pub struct SuspendedRuns(Arc<Lock<IndexMap<String, SuspendedRun>>>);

impl SuspendedRuns {
    /// Suspends a run, and returns the unguessable, single-use ticket with which the client resumes
    /// it.
    pub fn suspend(
        &self,
        run: Followed,
        reply: oneshot::Sender<Value>,
        patience: Duration,
    ) -> String {
        let ticket = random_id();
        let expiry = sync::spawn(expire(Arc::downgrade(&self.0), ticket.clone(), patience));
        let mut runs = self.0.lock();
        if runs.len() >= WAITING_RUNS {
            runs.shift_remove_index(0);
        }
        runs.insert(ticket.clone(), SuspendedRun { run, reply: Some(reply), _expiry: expiry });
        ticket
    }

    pub fn resume(&self, ticket: &str, answer: Value) -> Option<Followed> {
        let SuspendedRun { mut run, reply, .. } = self.0.lock().shift_remove(ticket)?;
        if reply.is_none_or(|reply| reply.send(answer).is_err())
            && let Followed::Run(run) = &mut run
        {
            run.add_note("The answer came after its question had expired, so it was not used.");
        }
        Some(run)
    }
}

async fn expire(
    suspended: Weak<Lock<IndexMap<String, SuspendedRun>>>,
    ticket: String,
    patience: Duration,
) {
    tokio::time::sleep(patience).await;
    if let Some(expired) = suspended
        .upgrade()
        .as_deref()
        .map(Lock::lock)
        .as_mut()
        .and_then(|runs| runs.get_mut(&ticket))
    {
        // No request is following the run, so cancel it before its code goes on to other things.
        if let Followed::Run(run) = &expired.run {
            run.cancel();
        }
        expired.reply = None;
    }
    tokio::time::sleep(KEPT_AFTER_EXPIRY).await;
    suspended.upgrade().and_then(|suspended| suspended.lock().shift_remove(&ticket));
}
