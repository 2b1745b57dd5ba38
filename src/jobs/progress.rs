//! A run as it goes: what it has printed and written, and what it waits for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::writes::WriteTally;
use super::{JobRecord, JobStore};
use crate::base::problem::Result;
use crate::base::records::Claim;
use crate::base::request::outcome::{Outcome, Printed, Status};
use crate::base::sync::{self, Lock};
use crate::sandbox::output::Output;

#[derive(Default)]
pub struct RunProgress {
    /// Set while the run's code has the sandbox.
    pub output: Lock<Option<Arc<Output>>>,
    pub writes: WriteTally,
    /// A note on the question that the run waits at.
    pub waiting_for: Lock<Option<String>>,
    /// Cancelled once nobody waits for the run, so that it may wait for the person.
    detached: CancellationToken,
    /// Set once a request has been answered with it.
    job_id: watch::Sender<Option<String>>,
    has_begun: AtomicBool,
    /// `None` unless the run is a job.
    stored: Arc<Mutex<Option<Stored>>>,
}

struct Stored {
    store: JobStore,
    record: JobRecord,
    _claim: Claim,
}

impl RunProgress {
    pub fn begin(&self) {
        self.has_begun.store(true, Ordering::Relaxed);
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::Relaxed)
    }

    pub fn job_id(&self) -> watch::Receiver<Option<String>> {
        self.job_id.subscribe()
    }

    pub fn detach(&self) {
        self.detached.cancel();
    }

    pub fn is_job(&self) -> bool {
        self.detached.is_cancelled()
    }

    pub async fn becomes_a_job(&self) {
        self.detached.cancelled().await;
    }

    /// What a look gets while the run goes on, with the output that `read` picks.
    pub fn outcome(&self, id: &str, read: fn(&Output) -> Printed) -> Outcome {
        Outcome {
            status: Status::Running,
            job: Some(id.to_owned()),
            printed: self.output.lock().as_deref().map(read).unwrap_or_default(),
            writes: self.writes.summary(),
            notes: Vec::from_iter(self.waiting_for.lock().clone()),
            ..Outcome::default()
        }
    }

    /// From now on, [`RunProgress::store_progress`] keeps the record up to date.
    pub async fn store_as(&self, store: JobStore, mut record: JobRecord) -> Result<()> {
        let mut slot = self.stored.clone().lock_owned().await;
        self.job_id.send_replace(Some(record.id().to_owned()));
        record.outcome = self.outcome(record.id(), Output::so_far);
        let storing = sync::blocking(move || {
            let claim = store.claim(record.id())?;
            store.0.write(record.id(), &record)?;
            *slot = Some(Stored { store, record, _claim: claim });
            Ok(())
        });
        storing.await?
    }

    /// Costs nothing unless the run is a job, and something has changed.
    pub async fn store_progress(&self) {
        let mut slot = self.stored.clone().lock_owned().await;
        let Some(Stored { record, .. }) = &mut *slot else { return };
        let outcome = self.outcome(record.id(), Output::so_far);
        if record.outcome != outcome {
            record.outcome = outcome;
            let write =
                move || slot.as_ref().map(|it| it.store.0.write(it.record.id(), &it.record));
            let _ = sync::blocking(write).await;
        }
    }

    /// Stores the job's end, and gives up the claim on it.
    pub async fn store_end(&self, store: JobStore, record: JobRecord) -> Result<()> {
        let stored = self.stored.lock().await.take();
        sync::blocking(move || (store.0.write(record.id(), &record), stored).0).await?
    }
}
