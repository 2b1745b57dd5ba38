//! Hands each due occurrence to one scheduler.
//!
//! One transaction stores the run and moves the workflow's due time past the present, and it is on
//! the disk before the run starts. So no kill, second scheduler or clock that is set back can
//! repeat an occurrence, and all that were missed become one run.

use jiff::Timestamp;
use rusqlite::{Connection, params};
use serde_json::Value;

use super::definition::Workflow;
use super::invocation::{Invocation, Trigger, arguments_for_handler};
use super::runs::{self, RunRecord, RunState};
use super::store::{self, WorkflowStore};
use crate::base::problem::{Problem, Result};
use crate::base::request::outcome::{Outcome, Status};
use crate::db::{SqlResult, Time};

/// Each claimed run keeps a file open, so beyond this many running ones, the rest stay due.
const MOST_RUNNING: usize = 32;

impl WorkflowStore {
    /// Returns when there is next something to claim, which may be in the past.
    pub fn next_due(&self) -> Result<Option<Timestamp>> {
        if !self.is_used() {
            return Ok(None);
        }
        self.database.write(|connection| {
            self.end_dead_runs(connection)?;
            let sql = "SELECT iif(
                           EXISTS (SELECT 1 FROM workflow_runs WHERE needs_handler), 0,
                           (SELECT min(due_at) FROM workflows WHERE due_at NOT NULL)
                       )";
            let due: Option<Time> = connection.query_row(sql, [], |row| row.get(0))?;
            Ok(due.map(|Time(due)| due))
        })
    }

    /// Claims what is due at `now`: occurrences, and the handlers of failures. The caller must run
    /// each of them.
    pub fn claim_due(&self, now: Timestamp) -> Result<Vec<Invocation>> {
        self.database.write_durably(|connection| {
            self.end_dead_runs(connection)?;
            let room =
                MOST_RUNNING.saturating_sub(runs::select(connection, "is_running", [])?.len());
            let mut claimed = Vec::new();
            for failure in
                runs::select(connection, "needs_handler ORDER BY row_id LIMIT ?1", [room])?
            {
                claimed.extend(self.claim_handler(connection, &failure)?);
            }
            let due =
                "id IN (SELECT id FROM workflows WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2)";
            for workflow in
                store::select(connection, due, params![Time(now), room - claimed.len()])?
            {
                claimed.extend(self.claim_occurrence(connection, workflow, now)?);
            }
            Ok(claimed)
        })
    }

    fn claim_occurrence(
        &self,
        connection: &Connection,
        workflow: Workflow,
        now: Timestamp,
    ) -> SqlResult<Option<Invocation>> {
        let Some(schedule) = workflow.schedule.clone() else { return Ok(None) };
        let next = schedule
            .next_after(now)
            .map_err(|problem| problem.during("the schedule has stopped, and must be set again"));
        let due_at = next.clone().ok().flatten().map(Time);
        connection.execute(
            "UPDATE workflows SET due_at = ?2 WHERE id = ?1",
            params![workflow.id, due_at],
        )?;
        let running = runs::select(connection, "workflow_id = ?1 AND is_running", [&workflow.id])?;
        let invocation = Invocation {
            due_at: workflow.due_at,
            ..Invocation::unchecked(workflow, schedule.arguments, Trigger::Schedule)
        };
        self.begin_in(connection, &invocation)?;
        if let Some(earlier) = running.iter().find(|run| !run.is_dry_run) {
            let problem = Problem::new(format!("run {} was still going", earlier.short_id()));
            return self.end_unstarted(connection, &invocation, RunState::Skipped, &problem);
        }
        match next.and_then(|_| invocation.check()) {
            Ok(()) => Ok(Some(invocation)),
            Err(problem) => self.end_unstarted(connection, &invocation, RunState::Failed, &problem),
        }
    }

    fn claim_handler(
        &self,
        connection: &Connection,
        failure: &RunRecord,
    ) -> SqlResult<Option<Invocation>> {
        let sql = "UPDATE workflow_runs SET needs_handler = FALSE WHERE id = ?1";
        connection.execute(sql, [failure.id.as_str()])?;
        let handler = "name = (SELECT schedule ->> 'on_failure' FROM workflows WHERE name = ?1)";
        let Some(handler) = store::select(connection, handler, [&failure.workflow])?.pop() else {
            return Ok(None);
        };
        let (run, error) = (failure.short_id(), failure.error().unwrap_or_default());
        let arguments = arguments_for_handler(handler.signature(), &failure.workflow, run, &error);
        let invocation = Invocation {
            label: failure.outcome.label.clone(),
            ..Invocation::unchecked(handler, arguments, Trigger::Failure)
        };
        self.begin_in(connection, &invocation)?;
        match invocation.check() {
            Ok(()) => Ok(Some(invocation)),
            Err(problem) => self.end_unstarted(connection, &invocation, RunState::Failed, &problem),
        }
    }

    fn end_unstarted(
        &self,
        connection: &Connection,
        invocation: &Invocation,
        state: RunState,
        why: &Problem,
    ) -> SqlResult<Option<Invocation>> {
        let outcome = Outcome::failure(Status::Error, why);
        self.end_in(connection, &invocation.id, state, outcome, Value::Null).map(|()| None)
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::json;

    use super::*;
    use crate::base::settings::{Environment, Settings};
    use crate::db::{Database, Imported};
    use crate::workflows::{Arguments, Definition, Proposal, Schedule};

    /// Berlin's rule. In 2031 the clocks go forward on 30 March, and back on 26 October, at 01:00 UTC.
    const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

    /// Two schedulers' connections to one database, whose workflow is first due after `start`.
    struct Schedulers {
        stores: [WorkflowStore; 2],
        _home: tempfile::TempDir,
    }

    fn at(time: &str) -> Timestamp {
        format!("2031-{time}Z").parse().expect("a time")
    }

    impl Schedulers {
        fn new(cron: &str, start: Timestamp) -> Result<Self> {
            let home = tempfile::tempdir().expect("a folder");
            let settings =
                Settings::read(Environment { home: home.path().into(), ..Default::default() })?;
            let stores = [(); 2].map(|()| {
                let imported =
                    |_: &mut _, _: &_| Ok(Imported { is_complete: true, ..Imported::default() });
                WorkflowStore::new(
                    Database::new(settings.paths.state_dir.clone(), imported),
                    &settings,
                )
            });
            let signature = json!({"description": "", "parameters": []});
            let signature = serde_json::from_value(signature).expect("a signature");
            let definition = Definition {
                source: String::new(),
                signature,
                access: Default::default(),
                shared_by: None,
            };
            let schedule =
                Schedule::new(cron, Some(BERLIN), Arguments::new(), &settings.environment)?;
            let due_at = schedule.next_after(start)?.map(Time);
            stores[0].accept(&Proposal {
                schedule: Some(schedule),
                ..Proposal::new("report", definition, None)
            })?;
            stores[0]
                .database
                .write(|it| Ok(it.execute("UPDATE workflows SET due_at = ?1", [due_at])?))?;
            Ok(Self { stores, _home: home })
        }

        /// Lets both look at each of the times, and returns the times at which a run started.
        fn starts(&self, times: impl IntoIterator<Item = Timestamp>) -> Result<Vec<Timestamp>> {
            let mut starts = Vec::new();
            for now in times {
                for store in &self.stores {
                    for invocation in store.claim_due(now)? {
                        store.end_run(&invocation, &Outcome::default())?;
                        starts.push(now);
                    }
                }
            }
            Ok(starts)
        }
    }

    fn starts_between(cron: &str, start: &str, end: &str) -> Result<Vec<Timestamp>> {
        let times = at(start).series(SignedDuration::from_mins(15).try_into().expect("a span"));
        Schedulers::new(cron, at(start))?.starts(times.take_while(|time| *time <= at(end)))
    }

    #[test]
    fn a_time_that_the_clocks_skip_runs_once_when_they_have_changed() -> Result<()> {
        for cron in ["30 2 * * *", "15,30 2 * * *"] {
            let starts = starts_between(cron, "03-29T22:00", "03-30T05:00")?;
            assert_eq!(starts, [at("03-30T01:00")], "{cron}");
        }
        let starts = starts_between("0 8 * * *", "03-29T00:00", "03-30T12:00")?;
        assert_eq!(starts, [at("03-29T07:00"), at("03-30T06:00")]);
        Ok(())
    }

    #[test]
    fn a_time_that_the_clocks_repeat_runs_once_and_an_hourly_schedule_keeps_its_pace() -> Result<()>
    {
        for cron in ["30 2 * * *", "30 2,14 * * *"] {
            let starts = starts_between(cron, "10-25T22:00", "10-26T05:00")?;
            assert_eq!(starts, [at("10-26T00:30")], "{cron}");
        }
        let hourly = starts_between("0 * * * *", "10-25T23:30", "10-26T02:30")?;
        assert_eq!(hourly, ["10-26T00:00", "10-26T01:00", "10-26T02:00"].map(at));
        Ok(())
    }

    #[test]
    fn waking_in_the_repeated_hour_runs_its_time_only_once() -> Result<()> {
        let schedulers = Schedulers::new("30 2 * * *", at("10-25T22:00"))?;
        let times = ["10-26T01:10", "10-26T01:30", "10-26T02:30"].map(at);
        assert_eq!(schedulers.starts(times)?, [at("10-26T01:10")]);
        Ok(())
    }

    #[test]
    fn missed_times_become_one_run_and_a_clock_that_is_set_back_repeats_none() -> Result<()> {
        let schedulers = Schedulers::new("0 8 * * *", at("01-01T00:00"))?;
        let times = ["01-20T12:00", "01-20T12:01", "01-20T06:59", "01-20T07:00", "01-21T07:00"];
        assert_eq!(schedulers.starts(times.map(at))?, [at("01-20T12:00"), at("01-21T07:00")]);
        Ok(())
    }
}
