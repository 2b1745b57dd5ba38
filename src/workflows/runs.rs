//! The history of each workflow's runs.

use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use rusqlite::{Connection, Params, params};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::definition::Workflow;
use super::invocation::{Invocation, Trigger};
use super::store::WorkflowStore;
use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Problem, Result};
use crate::base::request::RequestId;
use crate::base::request::label::Label;
use crate::base::request::outcome::{Outcome, Status};
use crate::base::text;
use crate::db::{Json, SqlResult, column};

/// How many ended runs of one workflow are kept.
const KEPT_RUNS: usize = 100;
/// The most JSON that is kept of a run's arguments, and of its result.
const KEPT_VALUE_CHARS: usize = 24_000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RunState {
    Running,
    Success,
    Failed,
    /// The process that ran it ended first.
    Died,
    Cancelled,
    /// It was due while an earlier run was still going.
    Skipped,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RunRecord {
    pub id: RequestId,
    pub workflow: String,
    pub version: u32,
    pub trigger: Trigger,
    pub is_dry_run: bool,
    pub arguments: Value,
    pub due_at: Option<Timestamp>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub state: RunState,
    pub outcome: Outcome,
    pub result: Value,
}

impl RunRecord {
    pub fn short_id(&self) -> &str {
        text::first_chars(self.id.as_str(), 12)
    }

    /// A dry run is a trial, so its errors are nobody's concern afterwards.
    pub fn has_failed(&self) -> bool {
        matches!(self.state, RunState::Failed | RunState::Died) && !self.is_dry_run
    }

    /// Returns the run as lists show it, without its output.
    pub fn to_json(&self) -> Value {
        json!({
            "id": self.short_id(),
            "status": self.state,
            "version": self.version,
            "trigger": self.trigger,
            "dry_run": self.is_dry_run,
            "due_at": self.due_at.map(text::time),
            "started_at": text::time(self.started_at),
            "ended_at": self.ended_at.map(text::time),
            "error": self.error(),
        })
    }

    /// Returns why the run did not succeed, if it has ended and did not.
    pub fn error(&self) -> Option<String> {
        let cause = self.outcome.error.as_ref().map(|problem| problem.cause.clone());
        self.outcome.status.is_failure().then(|| cause.unwrap_or_else(|| self.outcome.summary()))
    }
}

impl Workflow {
    /// Returns the workflow as lists show it, without its code.
    pub fn to_json(&self, last_run: Option<&RunRecord>) -> Value {
        let mut row = self.version.definition.to_json(&self.name);
        (row["status"], row["version"]) = ("approved".into(), self.version.number.into());
        (row["paused"], row["published"]) = (self.is_paused.into(), self.is_published.into());
        (row["schedule"], row["next_run"]) =
            (json!(self.schedule), json!(self.due_at.map(text::time)));
        row["last_run"] = json!(last_run.map(RunRecord::to_json));
        row
    }
}

pub(super) fn select(
    connection: &Connection,
    condition: &str,
    values: impl Params,
) -> SqlResult<Vec<RunRecord>> {
    let sql = format!("SELECT record FROM workflow_runs WHERE {condition}");
    Ok(column(connection, &sql, values)?.into_iter().map(|Json(record)| record).collect())
}

impl WorkflowStore {
    fn lock_path(&self, run: &RequestId) -> PathBuf {
        self.database.lock_path("workflow-run", run)
    }

    fn kept(&self, mut value: Value) -> Value {
        self.secrets.redact_tree(&mut value);
        match value.to_string() {
            json if json.len() > KEPT_VALUE_CHARS => text::excerpt(&json, KEPT_VALUE_CHARS).into(),
            _ => value,
        }
    }

    /// Stores that a run begins, unless a scheduler did so when it claimed the run.
    pub fn begin_run(&self, invocation: &Invocation) -> Result<()> {
        if invocation.lock.lock().is_none() {
            self.database.write(|connection| self.begin_in(connection, invocation))?;
        }
        self.database.reserve_space();
        Ok(())
    }

    pub(super) fn begin_in(
        &self,
        connection: &Connection,
        invocation: &Invocation,
    ) -> SqlResult<()> {
        let (workflow, path) = (&invocation.workflow, self.lock_path(&invocation.id));
        let lock =
            FileLock::exclusive(&path).during(format_args!("cannot lock {}", path.display()))?;
        let record = RunRecord {
            id: invocation.id.clone(),
            workflow: workflow.name.clone(),
            version: workflow.version.number,
            trigger: invocation.trigger,
            is_dry_run: invocation.is_dry_run,
            arguments: self.kept(invocation.arguments.clone().into()),
            due_at: invocation.due_at,
            started_at: Timestamp::now(),
            ended_at: None,
            state: RunState::Running,
            outcome: Outcome {
                status: Status::Running,
                label: invocation.label.clone(),
                ..Outcome::default()
            },
            result: Value::Null,
        };
        let sql = "INSERT INTO workflow_runs (id, workflow_id, is_running, record)
                   VALUES (?1, ?2, TRUE, ?3)";
        connection.execute(sql, params![record.id.as_str(), workflow.id, Json(&record)])?;
        let oldest = "DELETE FROM workflow_runs
                      WHERE workflow_id = ?1 AND NOT is_running AND NOT needs_handler AND row_id < (
                          SELECT row_id FROM workflow_runs WHERE workflow_id = ?1
                          ORDER BY row_id DESC LIMIT 1 OFFSET ?2
                      )";
        connection.execute(oldest, params![workflow.id, KEPT_RUNS])?;
        *invocation.lock.lock() = Some(lock);
        Ok(())
    }

    /// Stores a run's end. It does nothing for a run that never began, or that has ended already.
    pub fn end_run(&self, invocation: &Invocation, outcome: &Outcome) -> Result<()> {
        let Some(_lock) = invocation.lock.lock().take() else { return Ok(()) };
        let mut outcome = Outcome { images: Vec::new(), ..outcome.clone() };
        outcome.redact(&self.secrets);
        let result = self.kept(invocation.result.lock().clone());
        self.database.write_using_reserve(|connection| {
            let state = match outcome.status {
                Status::Success => RunState::Success,
                _ if is_asked_to_stop(connection, &invocation.id)? => RunState::Cancelled,
                _ => RunState::Failed,
            };
            self.end_in(connection, &invocation.id, state, outcome.clone(), result.clone())
        })
    }

    pub(super) fn end_in(
        &self,
        connection: &Connection,
        run: &RequestId,
        state: RunState,
        mut outcome: Outcome,
        result: Value,
    ) -> SqlResult<()> {
        let _ = fs::remove_file(self.lock_path(run));
        let Some(begun) = select(connection, "id = ?1", [run.as_str()])?.pop() else {
            return Ok(());
        };
        outcome.label.raise(&begun.outcome.label);
        let record =
            RunRecord { ended_at: Some(Timestamp::now()), state, outcome, result, ..begun };
        // The model has seen the failure of its own call, unless the bridge died with it.
        let is_untold =
            record.has_failed() && (record.trigger != Trigger::Model || state == RunState::Died);
        let needs_handler = record.has_failed() && record.trigger == Trigger::Schedule;
        let sql = "UPDATE workflow_runs
                   SET is_running = FALSE, is_untold = ?2, needs_handler = ?3, record = ?4
                   WHERE id = ?1";
        connection.execute(sql, params![run.as_str(), is_untold, needs_handler, Json(&record)])?;
        if needs_handler {
            self.scheduler.signal_change();
        }
        Ok(())
    }

    fn dead_runs(&self, connection: &Connection) -> SqlResult<Vec<RunRecord>> {
        let mut running = select(connection, "is_running", [])?;
        running.retain(|run| !FileLock::is_held_exclusively(&self.lock_path(&run.id)));
        Ok(running)
    }

    /// Ends the runs whose processes have died. The caller must hold the write lock, so that a run
    /// which is just storing its end is not taken for one of them.
    pub(super) fn end_dead_runs(&self, connection: &Connection) -> SqlResult<()> {
        for run in self.dead_runs(connection)? {
            let problem = Problem::new("the bridge that ran it died, so it may have run in part")
                .hint("check its writes before you run it again");
            // Nothing says what the session had read, and its writes' arguments may quote that.
            let outcome =
                Outcome { label: Label::unrecorded(), ..Outcome::failure(Status::Error, &problem) };
            self.end_in(connection, &run.id, RunState::Died, outcome, Value::Null)?;
        }
        Ok(())
    }

    fn current_runs(&self, condition: &str, values: impl Params) -> Result<Vec<RunRecord>> {
        if !self.database.read(|connection| self.dead_runs(connection))?.is_empty() {
            self.database.write_using_reserve(|connection| self.end_dead_runs(connection))?;
        }
        self.database.read(|connection| select(connection, condition, values))
    }

    /// Lists a workflow's latest runs, newest first.
    pub fn runs_of(&self, workflow: &Workflow, limit: usize) -> Result<Vec<RunRecord>> {
        let condition = "workflow_id = ?1 ORDER BY row_id DESC LIMIT ?2";
        self.current_runs(condition, params![workflow.id, limit.min(2 * KEPT_RUNS)])
    }

    pub fn run(&self, id: &RequestId) -> Result<Option<RunRecord>> {
        Ok(self.current_runs("id = ?1", [id.as_str()])?.pop())
    }

    /// Returns the latest run that was neither a trial nor skipped.
    pub fn last_run(&self, workflow: &Workflow) -> Result<Option<RunRecord>> {
        let condition = "workflow_id = ?1 AND record ->> 'state' != 'skipped'
                         AND NOT record ->> 'is_dry_run' ORDER BY row_id DESC LIMIT 1";
        Ok(self.current_runs(condition, [&workflow.id])?.pop())
    }

    /// Returns the latest failed run, unless a later one has succeeded. Trials do not count.
    pub fn standing_failure(&self, workflow: &Workflow) -> Result<Option<RunRecord>> {
        // A run that has died is stored as running, so the states are compared after loading.
        let condition = "workflow_id = ?1 AND NOT record ->> 'is_dry_run' AND row_id > (
                             SELECT ifnull(max(row_id), 0) FROM workflow_runs
                             WHERE workflow_id = ?1 AND record ->> 'state' = 'success'
                                 AND NOT record ->> 'is_dry_run')
                         ORDER BY row_id DESC";
        Ok(self.current_runs(condition, [&workflow.id])?.into_iter().find(RunRecord::has_failed))
    }

    /// Returns the failures that no reply has reported, oldest first, and counts them as reported.
    pub fn take_untold_failures(&self) -> Result<Vec<RunRecord>> {
        if self.current_runs("is_untold LIMIT 1", [])?.is_empty() {
            return Ok(Vec::new());
        }
        self.database.write(|connection| {
            let failures = select(connection, "is_untold ORDER BY row_id", [])?;
            connection.execute("UPDATE workflow_runs SET is_untold = FALSE WHERE is_untold", [])?;
            Ok(failures)
        })
    }

    /// Asks a workflow's runs to stop, whichever process has them. Returns how many there are.
    pub fn cancel_runs(&self, workflow: &Workflow) -> Result<usize> {
        self.database.write_using_reserve(|connection| {
            self.end_dead_runs(connection)?;
            let sql = "UPDATE workflow_runs SET is_asked_to_stop = TRUE
                       WHERE workflow_id = ?1 AND is_running";
            Ok(connection.execute(sql, [&workflow.id])?)
        })
    }

    /// Whether the run was cancelled, or its workflow removed.
    pub fn must_stop(&self, invocation: &Invocation) -> Result<bool> {
        let has_begun = invocation.lock.lock().is_some();
        Ok(has_begun && self.database.read(|it| is_asked_to_stop(it, &invocation.id))?)
    }
}

fn is_asked_to_stop(connection: &Connection, run: &RequestId) -> SqlResult<bool> {
    let sql = "SELECT 1 FROM workflow_runs WHERE id = ?1 AND NOT is_asked_to_stop";
    Ok(!connection.prepare(sql)?.exists([run.as_str()])?)
}
