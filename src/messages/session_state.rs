//! A session's sandbox and bookkeeping, from its first run until its variables are lost. Each run
//! borrows it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use crate::audit::{AuditQueue, Record, RunDetails};
use crate::base::request::random_id;
use crate::base::sync::Lock;
use crate::consent::guard::SessionLabels;
use crate::files::grants::{Grant, Grants};
use crate::files::packages::Leases;
use crate::os::paths::in_sandbox;
use crate::sandbox::Sandbox;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum EndReason {
    Manual,
    IdleTimeout,
    #[default]
    ProcessExit,
}

/// The tools and folders that a session's runs have used, from which a proposed workflow's access
/// is suggested.
#[derive(Clone, Default)]
pub struct Usage {
    /// Each as `SERVER/TOOL`.
    pub tools: BTreeSet<String>,
    /// Each with whether a run has changed a file in it.
    pub folders: BTreeMap<PathBuf, bool>,
}

impl Usage {
    /// Adds a run. The host sees no reads of files, so it counts the folders that the code names.
    pub fn add(&mut self, code: &str, run: &RunDetails, grants: &Grants) {
        let new = Vec::from_iter(run.tools_used.difference(&self.tools).cloned());
        self.tools.extend(new);
        for Grant { path, .. } in grants.usable() {
            let is_changed = run.changes.iter().any(|it| Path::new(&it.path).starts_with(path));
            if is_changed || code.contains(&*in_sandbox(path)) || code.contains("runtime.folders(")
            {
                *self.folders.entry(path.clone()).or_default() |= is_changed;
            }
        }
    }
}

/// A session's live state. Dropping it ends the sandbox and records the session's end.
pub struct SessionState {
    pub id: String,
    pub sandbox: Sandbox,
    pub runs: u64,
    /// The generation of the server list from which the guest last built its `mcp_*` proxies.
    pub known_generation: Option<u64>,
    pub leases: Arc<Leases>,
    pub labels: Arc<SessionLabels>,
    pub usage: Arc<Lock<Usage>>,
    started: Instant,
    end_reason: EndReason,
    audit: Arc<AuditQueue>,
}

impl SessionState {
    pub fn new(name: &str, sandbox: Sandbox, audit: Arc<AuditQueue>) -> Self {
        let id = random_id();
        audit.record_now(Record::SessionStarted { session_id: id.clone(), name: name.to_owned() });
        let (started, end_reason) = (Instant::now(), EndReason::ProcessExit);
        let (leases, labels, usage) = Default::default();
        Self {
            id,
            sandbox,
            runs: 0,
            known_generation: None,
            leases,
            labels,
            usage,
            started,
            end_reason,
            audit,
        }
    }

    /// Ends the session, and returns once its sandbox is gone.
    pub async fn end(mut self, reason: EndReason) {
        self.end_reason = reason;
        self.sandbox.end().await;
    }
}

impl Drop for SessionState {
    fn drop(&mut self) {
        self.audit.record_now(Record::SessionEnded {
            session_id: self.id.clone(),
            reason: self.end_reason.into(),
            duration: self.started.elapsed(),
            runs: self.runs,
        });
    }
}
