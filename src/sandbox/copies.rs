//! The handle to a sandbox's copies of `/projects` and `/packages`, where it cannot mount them.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use crate::base::sync::Lock;
use crate::files::packages::Platform;

const MOST_NOTES: usize = 5;

pub(super) enum CopyTask {
    /// Updates the sandbox's copies, including the packages for the interpreter with this platform
    /// tag.
    Send { tag: String },
    /// Saves to the host what the run has changed in its copy of `/projects`.
    Fetch,
}

/// A copy task, with a sender that is dropped to signal that the task has finished.
pub(super) type CopyRequest = (CopyTask, oneshot::Sender<()>);

/// Notes for the model about problems in copying files to or from a sandbox.
#[derive(Clone, Default)]
pub(super) struct Notes(Arc<Lock<Vec<String>>>);

impl Notes {
    pub fn add(&self, note: String) {
        let mut notes = self.0.lock();
        if notes.len() < MOST_NOTES && !notes.contains(&note) {
            notes.push(note);
        }
    }
}

/// The handle for copying files to and from a sandbox. The default value, which a sandbox with real
/// mounts uses, does nothing.
#[derive(Clone, Default)]
pub struct Copies(Option<(mpsc::Sender<CopyRequest>, Notes)>);

impl Copies {
    pub(super) fn new(copy_requests: mpsc::Sender<CopyRequest>, notes: Notes) -> Self {
        Self(Some((copy_requests, notes)))
    }

    pub fn are_in_use(&self) -> bool {
        self.0.is_some()
    }

    pub async fn send(&self, platform: &Platform) {
        self.request(|| CopyTask::Send { tag: platform.tag.clone() }).await
    }

    pub async fn fetch(&self) {
        self.request(|| CopyTask::Fetch).await
    }

    pub fn take_notes(&self) -> Vec<String> {
        self.0.iter().flat_map(|(_, notes)| std::mem::take(&mut *notes.0.lock())).collect()
    }

    async fn request(&self, copy_task: impl FnOnce() -> CopyTask) {
        if let Some((copy_requests, _)) = &self.0 {
            let (done, is_done) = oneshot::channel();
            let _ = copy_requests.send((copy_task(), done)).await;
            let _ = is_done.await;
        }
    }
}
