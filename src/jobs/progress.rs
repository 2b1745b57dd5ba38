//! The live progress of a run: what it has printed and written, and what it is waiting for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::writes::WriteTally;
use super::{JobRecord, JobStore};
use crate::base::file_lock::FileLock;
use crate::base::problem::Result;
use crate::base::request::label::{Label, SharedLabel};
use crate::base::request::outcome::{DeliveredFile, Outcome, Printed, Status};
use crate::base::sync::{self, Lock};
use crate::sandbox::output::Output;

#[derive(Default)]
pub struct RunProgress {
    /// The sandbox's output. It is set only while the run's code is executing.
    pub output: Lock<Option<Arc<Output>>>,
    pub writes: WriteTally,
    /// What the run's session holds or, until it has one, the label of its code.
    label: Lock<SharedLabel>,
    pub files: Lock<Vec<DeliveredFile>>,
    /// A note that describes the approval that the run is waiting for, if any.
    pub waiting_for: Lock<Option<String>>,
    /// This token is cancelled when the run becomes a job. No request waits for it then, so it may
    /// wait for the user's approval.
    detached: CancellationToken,
    /// The run's job ID, which is set once a request has been answered with it.
    job_id: watch::Sender<Option<String>>,
    has_begun: AtomicBool,
    /// The job's stored record, which is `None` unless the run is a job.
    stored: Arc<Mutex<Option<Stored>>>,
}

struct Stored {
    store: JobStore,
    record: JobRecord,
    _lock: FileLock,
}

impl RunProgress {
    pub fn new(code_label: Label) -> Self {
        Self { label: Lock::new(Arc::new(Lock::new(code_label))), ..Self::default() }
    }

    pub fn label(&self) -> Label {
        self.label.lock().lock().clone()
    }

    pub fn share_label(&self, of_its_session: &SharedLabel) {
        *self.label.lock() = of_its_session.clone();
    }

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

    /// Returns what a request sees of the job while it is still running. `read` selects the output.
    pub fn outcome(&self, id: &str, read: fn(&Output) -> Printed) -> Outcome {
        Outcome {
            status: Status::Running,
            job: Some(id.to_owned()),
            printed: self.output.lock().as_deref().map(read).unwrap_or_default(),
            writes: self.writes.summary(),
            label: self.label(),
            notes: Vec::from_iter(self.waiting_for.lock().clone()),
            ..Outcome::default()
        }
    }

    /// Stores the run as a job. From then on, [`RunProgress::store_progress`] keeps its record
    /// current.
    pub async fn store_as(&self, store: JobStore, mut record: JobRecord) -> Result<()> {
        let mut slot = self.stored.clone().lock_owned().await;
        self.job_id.send_replace(Some(record.id().to_owned()));
        record.outcome = self.outcome_to_store(record.id());
        let storing = sync::blocking(move || {
            let lock = store.begin(&record)?;
            *slot = Some(Stored { store, record, _lock: lock });
            Ok(())
        });
        storing.await?
    }

    /// Returns the job's outcome so far, for storing. It includes the delivered files, which
    /// replies list only at the end, so that a job whose bridge dies still lists them.
    fn outcome_to_store(&self, id: &str) -> Outcome {
        Outcome { files: self.files.lock().clone(), ..self.outcome(id, Output::so_far) }
    }

    /// Updates the job's stored record. It writes nothing unless the run is a job and has changed.
    pub async fn store_progress(&self) {
        let mut slot = self.stored.clone().lock_owned().await;
        let Some(Stored { record, .. }) = &*slot else { return };
        let outcome = self.outcome_to_store(record.id());
        if record.outcome != outcome {
            let record = JobRecord { outcome, ..record.clone() };
            let storing = sync::blocking(move || {
                if let Some(stored) = slot.as_mut().filter(|it| it.store.update(&record).is_ok()) {
                    stored.record = record;
                }
            });
            let _ = storing.await;
        }
    }

    /// Stores the job's end and unlocks the job. If storing fails, the job stays locked, so that
    /// other processes do not think it dead, and this can be called again.
    pub async fn store_end(&self, store: JobStore, record: JobRecord) -> Result<()> {
        let mut slot = self.stored.clone().lock_owned().await;
        sync::blocking(move || store.end(record).map(|()| *slot = None)).await?
    }
}
