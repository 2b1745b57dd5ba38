//! Stores the plans that all of one user's bridges share. Every function here blocks.

use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode};
use serde::Serialize;

use super::journal::{self, OpenPlan};
use super::state::{Plan, PlannedWrite, Progress};
use crate::base::file_lock::FileLock;
use crate::base::limits::PLANS;
use crate::base::problem::{During, Problem, Result};
use crate::base::text;
use crate::db::{Database, SqlResult, column};

/// How long to wait for a plan's lock. A run that has just ended may still be writing an event.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct PlanSummary {
    pub id: u64,
    pub state: &'static str,
    pub session: String,
    pub created_at: String,
    pub total: usize,
    pub completed: usize,
    pub failed: usize,
    pub unknown: usize,
    pub skipped: usize,
    pub pending: usize,
}

impl PlanSummary {
    pub fn of(plan: &Plan) -> Self {
        Self {
            id: plan.id,
            state: plan.state(),
            session: plan.session.clone(),
            created_at: plan.created_at.clone(),
            total: plan.writes().len(),
            completed: plan.count(Progress::Completed),
            failed: plan.count(Progress::Failed),
            unknown: plan.count(Progress::Unknown),
            skipped: plan.count(Progress::Skipped),
            pending: plan.count(Progress::Pending),
        }
    }
}

#[derive(Clone)]
pub struct PlanStore(pub Database);

/// Returns the IDs of the stored plans, oldest first.
fn ids(connection: &Connection) -> SqlResult<Vec<u64>> {
    column(connection, "SELECT id FROM plans ORDER BY id", [])
}

impl PlanStore {
    pub fn create(&self, session: &str) -> Result<u64> {
        self.0.write(|connection| {
            self.make_room(connection)?;
            let sql = "INSERT INTO plans (session, created_at) VALUES (?1, ?2) RETURNING id";
            let values = [session, &text::time(Timestamp::now())];
            Ok(connection.query_row(sql, values, |row| row.get(0))?)
        })
    }

    /// Deletes an old plan if the limit is reached, preferring finished plans to unsent ones. A
    /// plan that is half applied, damaged, in use or waiting for approval is never deleted.
    fn make_room(&self, connection: &Connection) -> SqlResult<()> {
        let ids = ids(connection)?;
        if ids.len() < PLANS {
            return Ok(());
        }
        let is_spent: fn(&Plan) -> bool = |plan| matches!(plan.state(), "finished" | "abandoned");
        for may_go in [is_spent, |plan| !plan.is_half_applied()] {
            for id in &ids {
                if self.remove_if(connection, *id, may_go)? {
                    return Ok(());
                }
            }
        }
        let cause = format!(
            "the limit of {PLANS} half-applied plans is reached, counting those that wait for approval"
        );
        let hint = "runtime.plans() lists them; finish one, or drop its remaining writes";
        Err(Problem::new(cause).hint(hint).into())
    }

    fn remove_if(
        &self,
        connection: &Connection,
        id: u64,
        may_go: fn(&Plan) -> bool,
    ) -> SqlResult<bool> {
        let Ok(Some(_lock)) = self.try_lock(id) else { return Ok(false) };
        if !journal::replay(connection, id).is_ok_and(|plan| may_go(&plan)) {
            return Ok(false);
        }
        match connection.execute("DELETE FROM plans WHERE id = ?1", [id]) {
            // The plan cannot be deleted, because an open approval request refers to it.
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
                return Ok(false);
            }
            deleted => deleted?,
        };
        let _ = fs::remove_file(self.0.lock_path("plan", id));
        Ok(true)
    }

    fn try_lock(&self, id: u64) -> Result<Option<FileLock>> {
        let path = self.0.lock_path("plan", id);
        FileLock::try_exclusive(&path).during(format_args!("cannot lock {}", path.display()))
    }

    /// Reads a plan's current state, even while a run is applying it.
    pub fn read(&self, id: u64) -> Result<Plan> {
        self.0.read(|connection| journal::replay(connection, id))
    }

    /// Reads a plan for someone who will see each write's state, and records that a write of
    /// unknown outcome was shown. Nothing is recorded while a run holds the plan, as that write is
    /// just in flight.
    pub fn read_and_report(&self, id: u64) -> Result<Plan> {
        let plan = self.read(id)?;
        if let Some(event) = plan.report_of_unknown()
            && let Ok(Some(lock)) = self.try_lock(id)
        {
            // A failure is harmless: the next `apply` only reports the write once more.
            let _ = OpenPlan::new(id, self.0.clone(), lock).and_then(|mut it| it.append(event));
        }
        Ok(plan)
    }

    pub fn is_in_use(&self, id: u64) -> bool {
        FileLock::is_held_exclusively(&self.0.lock_path("plan", id))
    }

    pub fn open(&self, id: u64) -> Result<OpenPlan> {
        // Check that the plan exists before locking it, so that a made-up ID leaves no lock file
        // behind.
        if !self.0.read(ids)?.contains(&id) {
            self.read(id)?;
        }
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while Instant::now() < deadline {
            match self.try_lock(id)? {
                Some(lock) => return OpenPlan::new(id, self.0.clone(), lock),
                None => std::thread::sleep(Duration::from_millis(20)),
            }
        }
        let problem = Problem::new(format!("plan {id} is being applied by another run"));
        Err(problem.hint("wait for that run to end; runtime.plans() shows its progress"))
    }

    /// Reads every plan, oldest first. One that cannot be read gives an error in its place.
    pub fn all(&self) -> Result<impl Iterator<Item = Result<Plan>>> {
        Ok(self.0.read(ids)?.into_iter().map(|id| self.read(id)))
    }

    /// Returns a warning if another, unfinished plan has already completed some of `plan`'s writes.
    pub fn warning_of_repeats(&self, plan: &Plan) -> Option<String> {
        let key = |it: &PlannedWrite| {
            let mut key = serde_json::json!([it.write.server, it.write.tool, it.write.arguments]);
            key.sort_all_objects();
            key.to_string()
        };
        let others =
            self.all().ok()?.flatten().filter(|it| it.id != plan.id && it.is_half_applied());
        let repeats = others.map(|other| {
            let completed = other.writes().iter().filter(|it| it.progress == Progress::Completed);
            let completed: HashSet<_> = completed.map(key).collect();
            (other.id, plan.remaining().filter(|it| completed.contains(&key(it))).count())
        });
        let (other, count) =
            repeats.filter(|(_, count)| *count > 0).max_by_key(|(_, count)| *count)?;
        let (id, writes) = (plan.id, text::counted(count, "write"));
        Some(format!(
            "Plan {id} repeats {writes} that unfinished plan {other} has completed. Go on with runtime.plan({other}), or drop them from this one."
        ))
    }
}
