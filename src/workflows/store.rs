//! Stores one user's workflows in their database, which no sandbox can reach.

use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use rusqlite::{Connection, Params, params};

use super::definition::{Version, Workflow};
use super::invocation::arguments_for_handler;
use super::proposal::Proposal;
use super::schedule::Schedule;
use super::scheduler_files::SchedulerFiles;
use super::shares::Shares;
use crate::base::problem::{During, Problem, Result};
use crate::base::request::random_id;
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::base::{alias, files, sync, text};
use crate::db::{Database, Json, SqlResult, Time, column};

/// Every method blocks, except the one that is `async`.
#[derive(Clone)]
pub struct WorkflowStore {
    pub shares: Shares,
    pub scheduler: SchedulerFiles,
    pub(super) database: Database,
    pub(super) secrets: Secrets,
    /// Holds a folder for each workflow. It exists once the user has had one.
    folder: PathBuf,
    person: String,
}

/// Reads the workflows that meet an SQL `condition`, by name.
pub(super) fn select(
    connection: &Connection,
    condition: &str,
    values: impl Params,
) -> SqlResult<Vec<Workflow>> {
    let mut query = connection.prepare(&format!(
        "SELECT id, name, is_paused, is_published, schedule, due_at,
             (SELECT version FROM workflow_versions WHERE workflow_id = id
              ORDER BY number DESC LIMIT 1)
         FROM workflows WHERE {condition} ORDER BY name"
    ))?;
    let rows = query.query_map(values, |row| {
        Ok(Workflow {
            id: row.get(0)?,
            name: row.get(1)?,
            is_paused: row.get(2)?,
            is_published: row.get(3)?,
            schedule: row.get::<_, Option<Json<_>>>(4)?.map(|it| it.0),
            due_at: row.get::<_, Option<Time>>(5)?.map(|it| it.0),
            version: row.get::<_, Json<_>>(6)?.0,
        })
    })?;
    Ok(rows.collect::<rusqlite::Result<_>>()?)
}

pub(super) fn named(connection: &Connection, name: &str) -> SqlResult<Workflow> {
    if let Some(workflow) = select(connection, "name = ?1", [name])?.pop() {
        return Ok(workflow);
    }
    let names: Vec<String> = column(connection, "SELECT name FROM workflows", [])?;
    Err(unknown(name, &names).into())
}

fn unknown(name: &str, names: &[String]) -> Problem {
    let hint = alias::suggest(name, names.iter().map(String::as_str));
    Problem::new(format!("there is no workflow {:?}", text::shorten(name, 80))).hint(
        hint.unwrap_or("`mcp-bridge workflow list` and `runtime.workflows()` list them".into()),
    )
}

impl WorkflowStore {
    pub fn new(database: Database, settings: &Settings) -> Self {
        Self {
            shares: Shares::new(settings),
            scheduler: SchedulerFiles::of(&settings.paths),
            database,
            secrets: Secrets::of(settings),
            folder: settings.paths.workflows_dir(),
            person: settings.person(),
        }
    }

    /// Does blocking `work` with this store, off the runtime's threads.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        sync::blocking(move || work(&store)).await?
    }

    /// Whether the user has ever had a workflow. It costs one system call, and spares everyone
    /// else the database.
    pub fn is_used(&self) -> bool {
        self.folder.exists()
    }

    /// Returns the folder with the workflow's own `/projects` and `/packages`.
    pub fn folder_of(&self, workflow: &Workflow) -> PathBuf {
        self.folder.join(&workflow.id)
    }

    fn matching(&self, condition: &str, values: impl Params) -> Result<Vec<Workflow>> {
        if !self.is_used() {
            return Ok(Vec::new());
        }
        self.database.read(|connection| select(connection, condition, values))
    }

    pub fn all(&self) -> Result<Vec<Workflow>> {
        self.matching("TRUE", [])
    }

    pub fn published(&self) -> Result<Vec<Workflow>> {
        self.matching("is_published AND NOT is_paused", [])
    }

    pub fn get(&self, name: &str) -> Result<Option<Workflow>> {
        Ok(self.matching("name = ?1", [name])?.pop())
    }

    pub fn find(&self, name: &str) -> Result<Workflow> {
        self.database.read(|connection| named(connection, name))
    }

    /// Lists a workflow's versions, oldest first.
    pub fn versions(&self, workflow: &Workflow) -> Result<Vec<Version>> {
        let sql = "SELECT version FROM workflow_versions WHERE workflow_id = ?1 ORDER BY number";
        let rows = self.database.read(|connection| column(connection, sql, [&workflow.id]))?;
        Ok(rows.into_iter().map(|Json(version)| version).collect())
    }

    pub fn version(&self, workflow: &Workflow, number: u32) -> Result<Version> {
        let found = self.versions(workflow)?.into_iter().find(|it| it.number == number);
        found.ok_or_else(|| {
            Problem::new(format!("workflow {} has no version {number}", workflow.name))
                .hint(format!("its versions go from 1 to {}", workflow.version.number))
        })
    }

    /// Puts a proposal into force, which the person has approved.
    pub fn accept(&self, proposal: &Proposal) -> Result<Workflow> {
        self.database.write_durably(|connection| self.accept_in(connection, proposal))
    }

    /// Like [`Self::accept`], within the transaction that stores the person's answer.
    pub fn accept_in(&self, connection: &Connection, proposal: &Proposal) -> SqlResult<Workflow> {
        let Proposal { name, definition, previous, schedule } = proposal;
        let current = select(connection, "name = ?1", [name])?.pop();
        let in_force = current.as_ref().map(|workflow| &workflow.version);
        let is_new = in_force.is_none_or(|version| version.definition != *definition);
        if is_new && in_force != previous.as_ref() {
            let cause = format!("workflow {name} has changed since this version was proposed");
            return Err(Problem::new(cause).hint("propose or add it again").into());
        }
        files::create_private_dir(&self.folder).during(self.folder.display())?;
        let id = current.as_ref().map_or_else(random_id, |workflow| workflow.id.clone());
        let sql = "INSERT INTO workflows (id, name) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        connection.execute(sql, [&id, name])?;
        if is_new {
            let version = Version {
                number: in_force.map_or(1, |version| version.number + 1),
                approved_by: self.person.clone(),
                approved_at: Timestamp::now(),
                definition: definition.clone(),
            };
            let sql = "INSERT INTO workflow_versions VALUES (?1, ?2, ?3)";
            connection.execute(sql, params![id, version.number, Json(&version)])?;
        }
        let mut workflow = named(connection, name)?;
        if schedule.is_some() && *schedule != workflow.schedule {
            workflow.schedule.clone_from(schedule);
            self.reschedule(connection, &mut workflow)?;
        }
        self.shares.renew(&workflow)?;
        Ok(workflow)
    }

    /// Stores the workflow's schedule and pause, and makes it due at its next time from now.
    fn reschedule(&self, connection: &Connection, workflow: &mut Workflow) -> SqlResult<()> {
        let active = workflow.schedule.as_ref().filter(|_| !workflow.is_paused);
        workflow.due_at = active.map(|it| it.next_after(Timestamp::now())).transpose()?.flatten();
        let Workflow { id, is_paused, schedule, due_at, .. } = &*workflow;
        let sql = "UPDATE workflows SET is_paused = ?2, schedule = ?3, due_at = ?4 WHERE id = ?1";
        connection
            .execute(sql, params![id, is_paused, schedule.as_ref().map(Json), due_at.map(Time)])?;
        // A scheduler that sees this reads under the write lock, and so waits for the commit.
        self.scheduler.signal_change();
        Ok(())
    }

    pub fn set_schedule(&self, name: &str, schedule: Option<Schedule>) -> Result<Workflow> {
        self.database.write_durably(|connection| {
            let mut workflow = Workflow { schedule, ..named(connection, name)? };
            check_schedule(connection, &workflow)?;
            self.reschedule(connection, &mut workflow).map(|()| workflow)
        })
    }

    /// Fails if the workflow's schedule does not fit its parameters, or its handler of failures.
    pub fn check_schedule(&self, workflow: &Workflow) -> Result<()> {
        self.database.read(|connection| check_schedule(connection, workflow))
    }

    /// Removes every schedule, and returns how many there were.
    pub fn end_schedules(&self) -> Result<usize> {
        if !self.is_used() {
            return Ok(0);
        }
        self.database.write(|connection| {
            connection.execute(
                "UPDATE workflow_runs SET needs_handler = FALSE WHERE needs_handler",
                [],
            )?;
            let sql = "UPDATE workflows SET schedule = NULL, due_at = NULL WHERE schedule NOT NULL";
            Ok(connection.execute(sql, [])?)
        })
    }

    /// The occurrences that pass during a pause are not made up for.
    pub fn set_paused(&self, name: &str, is_paused: bool) -> Result<Workflow> {
        self.database.write_durably(|connection| {
            let mut workflow = named(connection, name)?;
            if std::mem::replace(&mut workflow.is_paused, is_paused) != is_paused {
                self.reschedule(connection, &mut workflow)?;
            }
            Ok(workflow)
        })
    }

    pub fn set_published(&self, name: &str, is_published: bool) -> Result<Workflow> {
        self.database.write(|connection| {
            let sql = "UPDATE workflows SET is_published = ?2 WHERE name = ?1";
            connection.execute(sql, params![name, is_published])?;
            named(connection, name)
        })
    }

    /// Removes a workflow with its versions, runs, files and share. A run of it stops.
    pub fn remove(&self, name: &str) -> Result<Workflow> {
        let workflow = self.database.write_durably(|connection| {
            let workflow = named(connection, name)?;
            self.shares.withdraw(&workflow)?;
            connection.execute("DELETE FROM workflows WHERE id = ?1", [&workflow.id])?;
            Ok(workflow)
        })?;
        let _ = fs::remove_dir_all(self.folder_of(&workflow));
        Ok(workflow)
    }
}

fn check_schedule(connection: &Connection, workflow: &Workflow) -> SqlResult<()> {
    let Some(Schedule { arguments, on_failure, .. }) = &workflow.schedule else { return Ok(()) };
    let checked = workflow.signature().check(arguments);
    checked.map_err(|it| it.during(format_args!("the schedule does not fit {}", workflow.name)))?;
    let Some(name) = on_failure else { return Ok(()) };
    let handler = named(connection, name)?;
    if handler.id == workflow.id {
        return Err(Problem::new("a workflow cannot handle its own failures")
            .hint("name another, such as one that sends you a message")
            .into());
    }
    let sample = arguments_for_handler(handler.signature(), "", "", "");
    Ok(handler.signature().check(&sample).map_err(|problem| {
        let problem = problem.during(format_args!("{name} cannot handle failures"));
        problem.hint("give it only parameters of type str, or others that have defaults")
    })?)
}
