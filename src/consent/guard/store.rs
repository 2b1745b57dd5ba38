//! The labels that are kept in the database.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use crate::base::problem::Result;
use crate::base::request::label::Label;
use crate::db::{Database, Json, SqlResult, Time};

/// How long a client may be idle before its label lapses.
pub(super) const CLIENT_LIFETIME: Duration = Duration::from_secs(12 * 3600);

#[derive(Clone)]
pub enum Holder {
    Projects,
    /// The `/projects` of the workflow with this ID.
    Workflow(String),
    /// A client of `serve`, by its name.
    Client(String),
}

impl Holder {
    fn key(&self) -> String {
        match self {
            Self::Projects => "projects".to_owned(),
            Self::Workflow(id) => format!("workflow:{id}"),
            Self::Client(name) => format!("client:{name}"),
        }
    }
}

/// Every method blocks.
#[derive(Clone)]
pub struct LabelStore(pub Database);

impl LabelStore {
    pub fn read(&self, holder: &Holder) -> Result<Label> {
        self.0.read(|connection| read(connection, holder))
    }

    /// Raises the stored label to `label` and returns it. A client's idle time starts again.
    pub(super) fn raise(&self, holder: &Holder, label: &Label) -> Result<Label> {
        self.0.write_using_reserve(|connection| {
            let mut raised = read(connection, holder)?;
            raised.raise(label);
            if !raised.is_nothing() {
                let lapses_at = matches!(holder, Holder::Client(_))
                    .then(|| Time(Timestamp::now() + CLIENT_LIFETIME));
                connection
                    .execute("DELETE FROM guard_labels WHERE lapses_at <= ?1", [Time::now()])?;
                let sql =
                    "REPLACE INTO guard_labels (holder, label, lapses_at) VALUES (?1, ?2, ?3)";
                connection.execute(sql, params![holder.key(), Json(&raised), lapses_at])?;
            }
            Ok(raised)
        })
    }

    pub fn clear(&self, holder: &Holder) -> Result<()> {
        let sql = "DELETE FROM guard_labels WHERE holder = ?1";
        self.0.write(|connection| Ok(connection.execute(sql, [holder.key()])?)).map(drop)
    }
}

fn read(connection: &Connection, holder: &Holder) -> SqlResult<Label> {
    let sql = "SELECT label FROM guard_labels WHERE holder = ?1 AND ifnull(lapses_at > ?2, TRUE)";
    let found = connection.query_row(sql, params![holder.key(), Time::now()], |row| row.get(0));
    Ok(found.optional()?.map(|Json(label)| label).unwrap_or_default())
}
