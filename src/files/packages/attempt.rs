//! Records package installs in the audit trail.

use super::Package;
use crate::audit::{AuditQueue, Record};

/// An install in progress. If it is dropped without [`Attempt::succeeded`], as when its run is
/// cancelled, it records a failure.
pub struct Attempt<'a> {
    audit: &'a AuditQueue,
    session_id: &'a str,
    names: Vec<String>,
}

impl<'a> Attempt<'a> {
    pub fn new(
        audit: &'a AuditQueue,
        session_id: &'a str,
        names: impl Iterator<Item = String>,
    ) -> Self {
        Self { audit, session_id, names: names.collect() }
    }

    pub fn succeeded(mut self, installed: &[Package]) {
        self.record(installed);
    }

    fn record(&mut self, installed: &[Package]) {
        for name in self.names.drain(..) {
            let version = installed.iter().find(|it| it.name == name).map(|it| it.version.clone());
            let session_id = self.session_id.to_owned();
            self.audit.record_now(Record::PackageInstalled { session_id, name, version });
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.record(&[]);
    }
}
