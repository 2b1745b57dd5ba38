//! How each server has fared in any bridge that shares the state folder. Everything here blocks.

use std::fs::File;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::problem::Problem;
use crate::base::records::{Claim, RecordFolder};
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::base::{files, text};

#[derive(Default, Serialize, Deserialize)]
pub struct Health {
    pub started_at: Option<Timestamp>,
    /// The last time that it did not start, or ended unasked.
    pub failure: Option<(Timestamp, Problem)>,
}

impl Health {
    pub fn is_failing(&self) -> bool {
        self.failure.as_ref().is_some_and(|(time, _)| Some(*time) >= self.started_at)
    }
}

/// It is only for people to read, so what cannot be written is left out.
pub struct HealthFile {
    records: RecordFolder<Health>,
    id: String,
    /// A member may not read the operator's definitions.
    may_quote_definition: bool,
    secrets: Secrets,
}

impl HealthFile {
    pub fn of(server: &str, settings: &Settings) -> Self {
        Self {
            records: RecordFolder::new(settings.cache_dir().join("health")),
            id: text::digest(server, 16),
            may_quote_definition: settings.member().is_none(),
            secrets: Secrets::of(settings),
        }
    }

    pub fn read(&self) -> Health {
        self.records.read(&self.id).ok().flatten().unwrap_or_default()
    }

    /// The server counts as running for as long as the result is held.
    pub fn note_start(&self) -> Option<Claim> {
        let presence =
            files::open_private_for_append(&self.records.path(&self.id, "running")).ok()?;
        presence.lock_shared().ok()?;
        let _ = self
            .records
            .write(&self.id, &Health { started_at: Some(Timestamp::now()), ..self.read() });
        Some(Claim(presence))
    }

    pub fn note_failure(&self, problem: &Problem) {
        let Problem { cause, hint, .. } =
            if self.may_quote_definition { problem.for_the_user() } else { problem.clone() };
        let mut problem = Problem { hint, ..Problem::new(cause) };
        self.secrets.redact_problem(&mut problem);
        let failure = Some((Timestamp::now(), problem));
        let _ = self.records.write(&self.id, &Health { failure, ..self.read() });
    }

    pub fn is_running(&self) -> bool {
        matches!(
            File::open(self.records.path(&self.id, "running")).and_then(Claim::try_take),
            Ok(None)
        )
    }
}
