//! A plan's journal, which is its events in the database, in order. Every function here blocks.

use rusqlite::{Connection, OptionalExtension, params};

use super::state::{Event, Plan};
use crate::base::file_lock::FileLock;
use crate::base::limits::PLANS;
use crate::base::problem::{Problem, Result};
use crate::db::{Database, Json, SqlResult, column};

const INSERT_EVENT: &str = "INSERT INTO plan_events (plan_id, event) VALUES (?1, ?2)";

/// Rebuilds a plan's state by replaying its journal.
pub(super) fn replay(connection: &Connection, id: u64) -> SqlResult<Plan> {
    let header = "SELECT session, created_at FROM plans WHERE id = ?1";
    let plan = connection
        .query_row(header, [id.cast_signed()], |row| Ok(Plan::new(id, row.get(0)?, row.get(1)?)));
    let mut plan = plan.optional()?.ok_or_else(|| {
        Problem::new(format!("there is no plan {id}")).hint(format!(
            "the latest {PLANS} are kept; `runtime.plans()` or `mcp-bridge plans` lists them"
        ))
    })?;
    let events = "SELECT event FROM plan_events WHERE plan_id = ?1 ORDER BY id";
    for (number, event) in (1..).zip(column::<String>(connection, events, [id])?) {
        plan.replay(event.as_bytes()).map_err(|problem| {
            let hint = "the user can read which writes were sent in the database's `plan_events`";
            problem
                .during(format!("the journal of plan {id} is damaged at event {number}"))
                .hint(hint)
        })?;
    }
    Ok(plan)
}

fn insert(connection: &Connection, plan: u64, event: &Event) -> SqlResult<()> {
    connection.prepare(INSERT_EVENT)?.execute(params![plan, Json(event)])?;
    Ok(())
}

/// Imports the events of an older release's journal file, one on each line, into the plan `id`.
pub fn import_journal(connection: &Connection, id: u64, lines: &[u8]) -> SqlResult<()> {
    let mut is_torn = false;
    for line in lines.split_inclusive(|byte| *byte == b'\n') {
        match line.strip_suffix(b"\n").map(String::from_utf8_lossy) {
            // Events are imported unchecked, so that a damaged journal is kept as it is and still
            // stops its plan.
            Some(event) => drop(connection.execute(INSERT_EVENT, params![id, event])?),
            None => is_torn = true,
        }
    }
    let Ok(plan) = replay(connection, id) else { return Ok(()) };
    let last = match plan.next_write(usize::MAX) {
        // Nobody can tell how much of a truncated file was lost, so the next write may have been
        // sent.
        Ok(next) => next.filter(|_| is_torn).map(|next| Event::Torn(next.number)),
        // Mark a write of unknown outcome as reported: journal files did not record that, and their
        // release allowed `skip` and `retry` without it.
        Err(_) => plan.report_of_unknown(),
    };
    last.map_or(Ok(()), |event| insert(connection, id, &event))
}

/// A plan that is locked, so that only one run can change it until this value is dropped.
pub struct OpenPlan {
    plan: Plan,
    database: Database,
    _lock: FileLock,
}

impl OpenPlan {
    pub(super) fn new(id: u64, database: Database, lock: FileLock) -> Result<Self> {
        let plan = database.read(|connection| replay(connection, id))?;
        Ok(Self { plan, database, _lock: lock })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Journals an event and applies it. Nothing changes if the event is not allowed in the plan's
    /// state, or cannot be written.
    pub fn append(&mut self, event: Event) -> Result<()> {
        self.plan.check(&event)?;
        let inserting = |connection: &Connection| insert(connection, self.plan.id, &event);
        let inserted = match event {
            // Only the intent to send is synced, so each write costs one sync. That sync also makes
            // the previous write's outcome durable.
            Event::Sending(_) => self.database.write_durably(inserting),
            _ => self.database.write(inserting),
        };
        inserted.map_err(|problem| {
            let fix = problem.hint.clone().unwrap_or("remove the cause".into());
            let hint = format!("no write is sent until it can be journaled; {fix}, and go on");
            problem.during("cannot write the journal").hint(hint)
        })?;
        self.plan.apply(event);
        Ok(())
    }
}
