//! Ties a sandbox to the grants that it started with, and ends it when the user withdraws one.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use super::folders::{FolderMounts, Mount, left_out};
use super::mounts::Mounted;
use super::{Exit, Process};
use crate::base::problem::Problem;
use crate::base::sync::{self, Lock, Task};
use crate::files::grants::{Folders, Grant};

const HOW_TO_GET_IT: &str =
    "To get it, use a new `session`, or run `runtime.reset()`, which drops the variables.";

pub struct Lease {
    folders: Arc<Folders>,
    held: Vec<Grant>,
    /// The mounted folders that have not been replaced on the host since the sandbox started.
    current: Lock<Vec<Mount>>,
    /// The grants in force when the sandbox started, including any that it could not mount.
    offered: Vec<Grant>,
    pending_notes: Lock<Vec<String>>,
    reported_grants: Lock<Vec<Grant>>,
}

impl Lease {
    pub fn new(
        folders: Arc<Folders>,
        wanted: &Mounted,
        got: &FolderMounts,
        closed: &[String],
    ) -> Self {
        let fallback = got.notes.iter().filter(|_| *got != wanted.folders);
        let closed = closed.iter().map(|path| {
            left_out(&Problem::new(format!("{path}: the sandbox's user may not read it here")))
        });
        let notes = wanted.folders.notes.iter().chain(fallback).cloned().chain(closed);
        Self {
            folders,
            held: got.terms(),
            current: Lock::new(got.folders.clone()),
            offered: wanted.grants.usable().cloned().collect(),
            pending_notes: Lock::new(notes.collect()),
            reported_grants: Lock::default(),
        }
    }

    /// Wraps `process` so that it is killed when one of its folders' grants is withdrawn.
    pub fn bind(&self, process: Box<dyn Process>) -> Box<dyn Process> {
        if self.held.is_empty() {
            return process;
        }
        let (process, reason) = (Arc::<dyn Process>::from(process), Arc::<OnceLock<_>>::default());
        let (mut grants, held) = (self.folders.subscribe(), self.held.clone());
        let (weak_process, shared_reason) = (Arc::downgrade(&process), reason.clone());
        let watch = sync::spawn(async move {
            let why = loop {
                let withdrawn = grants.borrow_and_update().withdrawn_from(&held);
                match withdrawn {
                    Some(why) => break why,
                    None if grants.changed().await.is_err() => return,
                    None => {}
                }
            };
            let _ = shared_reason.set(why);
            weak_process.upgrade().inspect(|process| process.kill());
        });
        Box::new(Leased { process, reason, _watch: watch })
    }

    /// Returns the reason if one of the sandbox's grants has been withdrawn. It rereads the grants
    /// file, so that no run starts after an edit that the file watcher has not reported yet.
    pub async fn why_it_ended(&self) -> Option<String> {
        let _ = self.folders.catch_up().await;
        self.note_replaced_folders().await;
        self.folders.latest().withdrawn_from(&self.held)
    }

    async fn note_replaced_folders(&self) {
        let mut mounts = self.current.lock().clone();
        if mounts.is_empty() {
            return;
        }
        let looking = sync::blocking(move || {
            mounts.retain(Mount::is_replaced);
            mounts
        });
        for mount in looking.await.unwrap_or_default() {
            self.current.lock().retain(|current| *current != mount);
            let path = mount.path.display();
            let note = format!(
                "{path} was replaced after this session began, which still sees the old one. {HOW_TO_GET_IT}"
            );
            self.pending_notes.lock().push(note);
        }
    }

    /// Returns the user's current grants as the guest is told of them, and so without the names of
    /// other users who share them.
    pub fn latest_grants(&self) -> Vec<Grant> {
        self.folders.latest().usable().map(Grant::in_sandbox).collect()
    }

    /// Takes the pending notes about folders, each of which is given once. A grant made after the
    /// sandbox started is also mentioned after every failed run, since it may explain the failure.
    pub fn take_notes(&self, has_failed: bool) -> Vec<String> {
        let mut notes = std::mem::take(&mut *self.pending_notes.lock());
        let is_new = |now: &&Grant| {
            !self.offered.iter().any(|old| old.path == now.path && old.write >= now.write)
        };
        let newer: Vec<_> = self.folders.latest().usable().filter(is_new).cloned().collect();
        let reported_grants = std::mem::replace(&mut *self.reported_grants.lock(), newer.clone());
        for grant in newer.iter().filter(|grant| has_failed || !reported_grants.contains(grant)) {
            let (path, how) = (grant.path.display(), if grant.write { " for writing" } else { "" });
            notes.push(format!(
                "The user granted {path}{how} after this session began. {HOW_TO_GET_IT}"
            ));
        }
        notes
    }
}

struct Leased {
    process: Arc<dyn Process>,
    reason: Arc<OnceLock<String>>,
    _watch: Task,
}

#[async_trait]
impl Process for Leased {
    async fn interrupt(&self) {
        self.process.interrupt().await
    }

    fn kill(&self) {
        self.process.kill()
    }

    async fn drain(&self, run: u64) {
        self.process.drain(run).await
    }

    async fn wait(&self) -> Exit {
        let exit = self.process.wait().await;
        self.reason.get().cloned().map_or(exit, Exit::Revoked)
    }
}
