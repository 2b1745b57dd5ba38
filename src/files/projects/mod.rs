//! `/projects` as the host sees it: who may write it, how big it is and what a run changed.
//!
//! Sandboxes write here, so nothing in it is ever followed or executed, or read but to be copied.

mod access;
mod events;
mod ledger;
mod mirror;
mod tree;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, watch};

pub use self::access::Access;
use self::ledger::Ledger;
pub use self::ledger::Recording;
pub use self::mirror::{Content, Item, Mirror};
use crate::base::problem::{During, Result};
use crate::base::sync::{self, Lock, Task};
use crate::base::{files, text};

/// Bounds the work that a sandbox can cause by writing constantly.
const PAUSE_BETWEEN_UPDATES: Duration = Duration::from_millis(50);

/// The store grew while it was over its limit.
#[derive(Debug, Clone, Copy, Default)]
pub struct Overflow {
    pub during_a_run: bool,
}

pub struct ProjectsFolder {
    root: PathBuf,
    limit_bytes: u64,
    ledger: Arc<Mutex<Option<Ledger>>>,
    overflows: watch::Sender<Overflow>,
    follower: Lock<Option<Task>>,
    version: AtomicU64,
}

impl ProjectsFolder {
    pub fn new(root: PathBuf, limit_bytes: u64) -> Self {
        let (ledger, overflows, follower, version) = Default::default();
        Self { root, limit_bytes, ledger, overflows, follower, version }
    }

    /// Creates the store, and makes what is in it writable for a sandbox with this `access`.
    pub async fn prepare(self: &Arc<Self>, access: Access) -> Result<()> {
        let mut slot = self.ledger.clone().lock_owned().await;
        if slot.as_ref().is_some_and(|ledger| ledger.is_current(&self.root, access)) {
            return Ok(());
        }
        let root = self.root.clone();
        let (slot, readiness) = sync::blocking(move || {
            files::create_private_dir(&root)?;
            let readiness = slot.insert(Ledger::open(&root, access)?).readiness();
            std::io::Result::Ok((slot, readiness))
        })
        .await?
        .during(format_args!("cannot prepare {}", self.root.display()))?;
        *self.follower.lock() =
            readiness.map(|readiness| sync::spawn(follow(Arc::downgrade(self), readiness)));
        drop(slot);
        Ok(())
    }

    /// Takes in the changes made so far. With none pending, this is one system call.
    pub async fn update(&self) {
        let mut slot = self.ledger.clone().lock_owned().await;
        if !slot.as_mut().is_some_and(Ledger::has_pending_changes) {
            return;
        }
        self.version.fetch_add(1, Ordering::Relaxed);
        let (limit_bytes, overflows) = (self.limit_bytes, self.overflows.clone());
        let updating = sync::blocking(move || {
            let Some(ledger) = slot.as_mut() else { return };
            let bytes_before = ledger.total_bytes();
            ledger.update();
            // A store that is too big may shrink, or nobody could clean it up.
            if ledger.total_bytes() > limit_bytes.max(bytes_before) {
                overflows.send_replace(Overflow { during_a_run: ledger.is_recording() });
            }
        });
        let _ = updating.await;
    }

    /// A number that stays the same only while the files do.
    pub async fn version(&self) -> u64 {
        self.update().await;
        self.version.load(Ordering::Relaxed)
    }

    /// Collects the changes from now until the recording is dropped, whoever makes them.
    pub async fn record(&self) -> Recording {
        self.update().await;
        self.ledger.lock().await.as_mut().map(Ledger::record).unwrap_or_default()
    }

    pub fn overflows(&self) -> watch::Receiver<Overflow> {
        self.overflows.subscribe()
    }

    pub fn describe_overflow(&self) -> String {
        let limit = text::byte_size(self.limit_bytes);
        format!("/projects grew past its limit of {limit} (MCP_BRIDGE_MAX_STORE)")
    }
}

async fn follow(store: Weak<ProjectsFolder>, events: std::os::fd::OwnedFd) {
    let Ok(events) = tokio::net::unix::pipe::Receiver::from_owned_fd_unchecked(events) else {
        return;
    };
    while events.readable().await.is_ok() {
        // The ledger does the reading, so readiness is cleared here to wait for the next event.
        let _ = events.try_io(|| Err::<(), _>(std::io::ErrorKind::WouldBlock.into()));
        tokio::time::sleep(PAUSE_BETWEEN_UPDATES).await;
        let Some(store) = store.upgrade() else { return };
        store.update().await;
    }
}
