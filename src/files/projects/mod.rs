//! `/projects` as the host sees it: who may write it, how big it is and what a run changed.
//!
//! Sandboxes write here, so the host never follows a link or executes a file in it, and reads files
//! only to copy them.

mod access;
mod ledger;
mod mirror;
mod tree;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, watch};

pub use self::access::Access;
use self::ledger::Ledger;
pub use self::ledger::Recording;
pub use self::mirror::{Content, Item, Mirror};
use crate::base::problem::{During, Result};
use crate::base::sync::{self, Lock, Task};
use crate::base::{files, text};
use crate::os::folder_events::Readiness;

/// The delay before rescanning changed files, which bounds the work that a sandbox can cause by
/// writing constantly.
const PAUSE_BETWEEN_UPDATES: Duration = Duration::from_millis(50);
const PAUSE_BETWEEN_SCANS: Duration = Duration::from_secs(1);

/// The event that `/projects` has grown and is over its size limit.
#[derive(Debug, Clone, Copy, Default)]
pub struct Overflow {
    pub during_a_run: bool,
}

pub struct ProjectsFolder {
    root: PathBuf,
    limit_bytes: u64,
    ledger: Arc<Mutex<Option<Ledger>>>,
    overflows: watch::Sender<Overflow>,
    writes: watch::Sender<()>,
    follower: Lock<Option<Task>>,
    version: AtomicU64,
}

impl ProjectsFolder {
    pub fn new(root: PathBuf, limit_bytes: u64) -> Self {
        let (ledger, overflows, writes, follower, version) = Default::default();
        Self { root, limit_bytes, ledger, overflows, writes, follower, version }
    }

    /// Creates the `/projects` folder, and makes its files writable for a sandbox with this
    /// `access`.
    pub async fn prepare(self: &Arc<Self>, access: Access) -> Result<()> {
        let mut slot = self.ledger.clone().lock_owned().await;
        let store = self.clone();
        let preparing = sync::blocking(move || {
            if !slot.as_ref().is_some_and(|ledger| ledger.is_current(&store.root, access)) {
                files::create_private_dir(&store.root)?;
                let readiness = slot.insert(Ledger::open(&store.root, access)?).readiness();
                *store.follower.lock() =
                    Some(sync::spawn(follow(Arc::downgrade(&store), readiness)));
            }
            std::io::Result::Ok(())
        });
        preparing.await?.during(format_args!("cannot prepare {}", self.root.display()))
    }

    /// Brings the record of `/projects` up to date. With no changes pending, this is one system
    /// call.
    pub async fn update(&self) {
        let mut slot = self.ledger.clone().lock_owned().await;
        if !slot.as_mut().is_some_and(Ledger::has_pending_changes) {
            return;
        }
        self.version.fetch_add(1, Ordering::Relaxed);
        let (limit_bytes, overflows) = (self.limit_bytes, self.overflows.clone());
        let writes = self.writes.clone();
        let updating = sync::blocking(move || {
            let Some(ledger) = slot.as_mut() else { return };
            let bytes_before = ledger.total_bytes();
            if ledger.update() {
                writes.send_replace(());
            }
            // Only growth counts as an overflow, or nobody could clean up a `/projects` that is
            // already too big.
            if ledger.total_bytes() > limit_bytes.max(bytes_before) {
                overflows.send_replace(Overflow { during_a_run: ledger.is_recording() });
            }
        });
        let _ = updating.await;
    }

    /// Returns a number that changes whenever the files in `/projects` do.
    pub async fn version(&self) -> u64 {
        self.update().await;
        self.version.load(Ordering::Relaxed)
    }

    /// Collects the changes to `/projects` from now until the recording is dropped, whoever makes
    /// them.
    pub async fn record(&self) -> Recording {
        self.update().await;
        self.ledger.lock().await.as_mut().map(Ledger::record).unwrap_or_default()
    }

    /// Signals each time that something is found to have been written.
    pub fn writes(&self) -> watch::Receiver<()> {
        self.writes.subscribe()
    }

    pub fn overflows(&self) -> watch::Receiver<Overflow> {
        self.overflows.subscribe()
    }

    pub fn describe_overflow(&self) -> String {
        let limit = text::byte_size(self.limit_bytes);
        format!("/projects grew past its limit of {limit} (MCP_BRIDGE_MAX_STORE)")
    }
}

/// Keeps the ledger up to date between runs: by events while there are any, and then by scanning.
async fn follow(store: Weak<ProjectsFolder>, mut events: Option<Readiness>) {
    let mut pause = PAUSE_BETWEEN_UPDATES;
    loop {
        tokio::time::sleep(pause).await;
        let (Some(store), began) = (store.upgrade(), Instant::now()) else { return };
        store.update().await;
        let is_watched = store.ledger.lock().await.as_ref().is_some_and(Ledger::is_watched);
        drop(store);
        events.take_if(|_| !is_watched);
        let has_event = async { events.as_ref()?.wait().await.ok() };
        if has_event.await.is_none() {
            // A large folder is scanned less often, so that scanning takes little of a core.
            pause = PAUSE_BETWEEN_SCANS.max(20 * began.elapsed());
        }
    }
}
