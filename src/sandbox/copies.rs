//! The handle to a sandbox's copies of `/projects` and `/packages`, where it cannot mount them.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use crate::base::sync::Lock;
use crate::files::packages::Platform;

const MOST_NOTES: usize = 5;

pub(super) enum CopyTask {
    /// Brings the copies up to date, with the packages of the interpreter that has this tag.
    Send { tag: String },
    /// Stores what the run has changed.
    Fetch,
}

/// Dropping the sender says that the errand is over.
pub(super) type Order = (CopyTask, oneshot::Sender<()>);

/// What the model should know of the copying.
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

/// The default is for a sandbox with mounts, and does nothing.
#[derive(Clone, Default)]
pub struct Copies(Option<(mpsc::Sender<Order>, Notes)>);

impl Copies {
    pub(super) fn new(orders: mpsc::Sender<Order>, notes: Notes) -> Self {
        Self(Some((orders, notes)))
    }

    pub async fn send(&self, platform: &Platform) {
        self.order(|| CopyTask::Send { tag: platform.tag.clone() }).await
    }

    pub async fn fetch(&self) {
        self.order(|| CopyTask::Fetch).await
    }

    pub fn take_notes(&self) -> Vec<String> {
        self.0.iter().flat_map(|(_, notes)| std::mem::take(&mut *notes.0.lock())).collect()
    }

    async fn order(&self, copy_task: impl FnOnce() -> CopyTask) {
        if let Some((orders, _)) = &self.0 {
            let (done, is_done) = oneshot::channel();
            let _ = orders.send((copy_task(), done)).await;
            let _ = is_done.await;
        }
    }
}
