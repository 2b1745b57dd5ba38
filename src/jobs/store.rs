//! Stores jobs in the database. A job counts as running while its bridge holds its lock file.

use std::fs;

use rusqlite::{Connection, OptionalExtension, params};

use super::{JobRecord, JobSummary};
use crate::base::file_lock::FileLock;
use crate::base::limits::JOBS;
use crate::base::problem::{During, Problem, Result};
use crate::base::text;
use crate::db::{Database, Json, SqlResult, column};

/// Every method blocks.
#[derive(Clone)]
pub struct JobStore(pub Database);

/// Inserts a job's record into the database, or replaces the one that is there.
pub fn save(connection: &Connection, record: &JobRecord) -> SqlResult<()> {
    let sql = "INSERT INTO jobs (id, record, end_order)
               VALUES (?1, ?2, iif(?3, NULL, (SELECT ifnull(max(end_order), 0) + 1 FROM jobs)))
               ON CONFLICT (id) DO UPDATE SET record = ?2, end_order = excluded.end_order";
    let values = params![record.id(), Json(record), record.is_running()];
    connection.prepare(sql)?.execute(values)?;
    Ok(())
}

impl JobStore {
    /// Stores and locks a job that has begun. Beyond the limit, the jobs that ended first are
    /// deleted.
    pub(super) fn begin(&self, record: &JobRecord) -> Result<FileLock> {
        let path = self.0.lock_path("job", record.id());
        let lock = FileLock::exclusive(&path).during(format!("cannot write {}", path.display()))?;
        let stored = self.0.write(|connection| {
            self.make_room(connection)?;
            save(connection, record)
        });
        stored.inspect_err(|_| drop(fs::remove_file(&path)))?;
        self.0.reserve_space();
        Ok(lock)
    }

    fn make_room(&self, connection: &Connection) -> SqlResult<()> {
        let unended: Vec<String> =
            column(connection, "SELECT id FROM jobs WHERE end_order IS NULL", [])?;
        for id in unended.iter().filter(|id| !self.is_owned(id)) {
            save(connection, &read(connection, id)?.without_its_bridge())?;
        }
        let oldest = format!(
            "DELETE FROM jobs WHERE end_order <= (
                 SELECT end_order FROM jobs ORDER BY end_order DESC LIMIT 1 OFFSET {JOBS} - 1
             ) RETURNING id"
        );
        for id in column::<String>(connection, &oldest, [])? {
            let _ = fs::remove_file(self.0.lock_path("job", id));
        }
        Ok(())
    }

    pub(super) fn update(&self, record: &JobRecord) -> Result<()> {
        self.0.write_using_reserve(|connection| save(connection, record))
    }

    pub(super) fn end(&self, mut record: JobRecord) -> Result<()> {
        self.update(&record).or_else(|problem| {
            // Retry without the images: they can be larger than the reserved disk space, and
            // recording the job's writes matters more.
            if std::mem::take(&mut record.outcome.images).is_empty() {
                return Err(problem);
            }
            record.outcome.notes.push(format!("The job's images are lost: {}", problem.cause));
            self.update(&record)
        })
    }

    fn is_owned(&self, id: &str) -> bool {
        // IDs come from models, so one that is not all hex digits must never be used in a path.
        id.bytes().all(|byte| byte.is_ascii_hexdigit())
            && FileLock::is_held_exclusively(&self.0.lock_path("job", id))
    }

    pub fn find(&self, id: &str) -> Result<JobRecord> {
        // Check the lock before reading, since a job's bridge stores its end and only then unlocks
        // it.
        let is_owned = self.is_owned(id);
        let record = self.0.read(|connection| read(connection, id))?;
        Ok(if is_owned { record } else { record.without_its_bridge() })
    }

    /// Lists the stored jobs, in the order in which they became jobs.
    pub fn list(&self) -> Result<Vec<JobSummary>> {
        let sql = "SELECT id FROM jobs ORDER BY start_order";
        let ids: Vec<String> = self.0.read(|connection| column(connection, sql, []))?;
        // A job that has been deleted since the IDs were read is left out.
        Ok(ids.iter().filter_map(|id| self.find(id).ok()).map(JobRecord::into_summary).collect())
    }

    /// Asks the bridge that runs a job to stop it. Returns `false` if the job has already ended.
    pub fn cancel(&self, id: &str) -> Result<bool> {
        let is_running = self.find(id)?.is_running();
        if is_running {
            let sql = "UPDATE jobs SET is_asked_to_stop = TRUE WHERE id = ?1";
            self.0.write_using_reserve(|connection| Ok(connection.execute(sql, [id])?))?;
        }
        Ok(is_running)
    }

    pub fn is_cancelled(&self, id: &str) -> bool {
        let sql = "SELECT 1 FROM jobs WHERE id = ?1 AND is_asked_to_stop";
        self.0.read(|connection| Ok(connection.prepare(sql)?.exists([id])?)) == Ok(true)
    }
}

fn read(connection: &Connection, id: &str) -> SqlResult<JobRecord> {
    let found = connection.query_row("SELECT record FROM jobs WHERE id = ?1", [id], |it| it.get(0));
    let Json(record) = found.optional()?.ok_or_else(|| {
        Problem::new(format!("there is no job '{}'", text::shorten(id, 40))).hint(format!(
            "the latest {JOBS} are kept; `runtime.jobs()` or `mcp-bridge jobs` lists them"
        ))
    })?;
    Ok(record)
}
