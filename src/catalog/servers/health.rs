//! Records each server's last start and failure, for all bridges that share the state folder. Every
//! function here blocks.

use std::fs;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use crate::base::file_lock::FileLock;
use crate::base::presence::BridgeId;
use crate::base::problem::Problem;
use crate::base::secrets::Secrets;
use crate::base::settings::{Paths, Settings};
use crate::config::discovery::Definition;
use crate::db::{Database, Json, SqlResult, column};

/// Caps the stored health rows, since each edit of a server's entry leaves one behind. The rows
/// that changed longest ago are deleted first.
const MOST_DEFINITIONS: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
pub struct Health {
    pub started_at: Option<Timestamp>,
    /// When and why the server last failed to start or exited unexpectedly.
    pub failure: Option<(Timestamp, Problem)>,
    /// Whether that failure still stands, since no later start has shown it to be over.
    pub is_failing: bool,
    /// The client's bridge that had the failure, or `None` if a command or the console did.
    #[serde(default)]
    pub failed_in: Option<BridgeId>,
}

/// The stored health of one server definition. It is only shown to people, so database errors are
/// ignored.
pub struct HealthRecord {
    database: Database,
    key: String,
    /// Whether a stored failure may quote the server's definition. Users of `serve` may not read
    /// the operator's definitions.
    may_quote_definition: bool,
    secrets: Secrets,
    paths: Paths,
    is_a_command: bool,
}

impl HealthRecord {
    pub fn of(definition: &Definition, database: &Database, settings: &Settings) -> Self {
        Self {
            database: database.clone(),
            key: definition.entry_digest.clone(),
            paths: settings.paths.clone(),
            is_a_command: settings.is_a_command,
            may_quote_definition: settings.principal.may_use_host(),
            secrets: Secrets::of(settings),
        }
    }

    fn read_in(&self, connection: &Connection) -> SqlResult<Health> {
        let sql = "SELECT health FROM server_health WHERE definition = ?1";
        let found = connection.query_row(sql, [&self.key], |row| row.get(0)).optional()?;
        Ok(found.map(|Json(health)| health).unwrap_or_default())
    }

    pub fn read(&self) -> Health {
        self.database.read(|connection| self.read_in(connection)).unwrap_or_default()
    }

    fn update(&self, change: impl FnOnce(Health) -> Health) {
        let _ = self.database.write(|connection| {
            let sql = "REPLACE INTO server_health (definition, health) VALUES (?1, ?2)";
            connection.execute(sql, params![self.key, Json(change(self.read_in(connection)?))])?;
            let oldest = "DELETE FROM server_health WHERE row_id <= (
                     SELECT row_id FROM server_health ORDER BY row_id DESC LIMIT 1 OFFSET ?1
                 ) RETURNING definition";
            for key in column::<String>(connection, oldest, [MOST_DEFINITIONS])? {
                let _ = fs::remove_file(self.database.lock_path("server", key));
            }
            Ok(())
        });
    }

    /// Whether the failure is one that a running bridge other than this one still has.
    pub fn fails_elsewhere(&self, health: &Health) -> bool {
        let is_another = |bridge| Some(bridge) != BridgeId::own(&self.paths);
        health.is_failing
            && health.failed_in.is_some_and(|it| is_another(it) && it.is_running(&self.paths))
    }

    /// Records that the server started. It counts as running for as long as the result is held.
    pub fn note_start(&self) -> Option<FileLock> {
        let started_at = Some(Timestamp::now());
        self.update(|health| Health {
            started_at,
            is_failing: self.fails_elsewhere(&health),
            ..health
        });
        FileLock::shared(&self.database.lock_path("server", &self.key)).ok()
    }

    pub fn note_failure(&self, problem: &Problem) {
        let Problem { cause, hint, .. } =
            if self.may_quote_definition { problem.for_the_user() } else { problem.clone() };
        let mut problem = Problem { hint, ..Problem::new(cause) };
        self.secrets.redact_problem(&mut problem);
        let failure = Some((Timestamp::now(), problem));
        let failed_in = BridgeId::own(&self.paths).filter(|_| !self.is_a_command);
        self.update(|health| match self.is_a_command && self.fails_elsewhere(&health) {
            true => health,
            false => Health { failure, is_failing: true, failed_in, ..health },
        });
    }

    pub fn is_running(&self) -> bool {
        FileLock::is_held(&self.database.lock_path("server", &self.key))
    }
}
