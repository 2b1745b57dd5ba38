//! The journal of a run's writes, which shows what a run did even if its process was killed.

use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::store::WorkflowStore;
use crate::base::problem::{ProblemKind, Result};
use crate::base::request::RequestId;
use crate::base::text;
use crate::db::Json;
use crate::upstream::ToolResult;

/// How much of one write's arguments is kept.
const ARGUMENT_CHARS: usize = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum WriteState {
    /// The write was about to be sent, and no answer has been seen.
    #[strum(to_string = "outcome unknown")]
    Unknown,
    #[strum(to_string = "completed")]
    Completed,
    #[strum(to_string = "failed")]
    Failed,
    /// The write belongs to a dry run, or its server could not be reached.
    #[strum(to_string = "not sent")]
    NotSent,
}

impl WriteState {
    pub fn after(result: &Result<ToolResult>) -> Self {
        match result.as_ref().map_err(|problem| problem.kind) {
            Ok(ToolResult { is_error: false, .. }) => Self::Completed,
            Ok(ToolResult { is_in_doubt: true, .. }) => Self::Unknown,
            Ok(_) | Err(ProblemKind::Refused { .. }) => Self::Failed,
            Err(ProblemKind::NotSent) => Self::NotSent,
            Err(_) => Self::Unknown,
        }
    }
}

#[derive(Serialize)]
pub struct JournaledWrite {
    pub server: String,
    pub tool: String,
    /// The JSON that was sent, redacted, and cut if it is long.
    pub arguments: String,
    pub state: WriteState,
}

impl std::fmt::Display for JournaledWrite {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { server, tool, arguments, state } = self;
        write!(formatter, "{state}: {server}.{tool} {arguments}")
    }
}

impl WorkflowStore {
    /// Adds a write to a run's journal, and returns its entry's number once that is on the disk.
    pub fn journal_write(&self, run: &RequestId, write: &JournaledWrite) -> Result<i64> {
        let JournaledWrite { server, tool, arguments, state } = write;
        let arguments = self.secrets.redact(arguments);
        let arguments = &*text::excerpt(&arguments, ARGUMENT_CHARS);
        let sql = "INSERT INTO workflow_writes (run_id, server, tool, arguments, state)
                   VALUES (?1, ?2, ?3, ?4, ?5) RETURNING row_id";
        self.database.write_durably(|connection| {
            let values = params![run.as_str(), server, tool, arguments, Json(state)];
            Ok(connection.query_row(sql, values, |row| row.get(0))?)
        })
    }

    pub fn settle_write(&self, entry: i64, state: WriteState) -> Result<()> {
        let sql = "UPDATE workflow_writes SET state = ?2 WHERE row_id = ?1";
        self.database.write_using_reserve(|connection| {
            Ok(connection.execute(sql, params![entry, Json(state)]).map(drop)?)
        })
    }

    pub fn writes_of(&self, run: &RequestId) -> Result<Vec<JournaledWrite>> {
        let sql = "SELECT server, tool, arguments, state FROM workflow_writes
                   WHERE run_id = ?1 ORDER BY row_id";
        self.database.read(|connection| {
            let mut query = connection.prepare(sql)?;
            let rows = query.query_map([run.as_str()], |row| {
                let (server, tool, arguments) = (row.get(0)?, row.get(1)?, row.get(2)?);
                Ok(JournaledWrite { server, tool, arguments, state: row.get::<_, Json<_>>(3)?.0 })
            })?;
            Ok(rows.collect::<rusqlite::Result<_>>()?)
        })
    }
}
