//! Stores the user's `allow_always` answers, which exempt later calls from the guard.

use std::collections::BTreeSet;
use std::fmt;

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::answer::{Answer, Via};
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::db::{Database, Json, SqlResult};

/// The calls that one `allow_always` answer covers.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Allowance {
    pub server: String,
    pub tool: String,
    /// The targets that the answer allows. If there are none, it covers the calls that have no
    /// target.
    pub targets: BTreeSet<String>,
}

impl fmt::Display for Allowance {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { server, tool, targets } = self;
        if targets.is_empty() {
            return write!(formatter, "every call of {server}/{tool} that names no target");
        }
        let targets = Vec::from_iter(targets.iter().map(String::as_str)).join(", ");
        write!(formatter, "{server}/{tool} with {targets}")
    }
}

pub struct RememberedAnswer {
    pub id: i64,
    pub allowance: Allowance,
    pub answer: Answer,
}

/// Everything that the remembered answers allow for one tool.
#[derive(Debug, Default)]
pub struct Known {
    targets: BTreeSet<String>,
    covers_calls_without_targets: bool,
}

impl Known {
    pub fn has(&self, target: &str) -> bool {
        self.targets.contains(target)
    }

    /// Whether the remembered answers cover a call with these `targets`. A call in which none was
    /// found may have a disguised one, so answers about particular targets do not cover it.
    pub fn covers(&self, targets: &BTreeSet<String>) -> bool {
        if targets.is_empty() {
            self.covers_calls_without_targets
        } else {
            targets.iter().all(|target| self.has(target))
        }
    }
}

/// The remembered answers in the database. Its methods block.
#[derive(Clone)]
pub struct RememberedStore {
    database: Database,
    /// Who gives the answers that this process stores.
    person: String,
}

/// Remembers an answer for each allowance. One that is already remembered keeps its ID and time.
pub(super) fn insert(
    connection: &Connection,
    allowances: &[Allowance],
    answer: &Answer,
) -> SqlResult<()> {
    let mut statement = connection.prepare(
        "INSERT OR IGNORE INTO remembered_answers (server, tool, targets, answer)
         VALUES (?1, ?2, ?3, ?4)",
    )?;
    for Allowance { server, tool, targets } in allowances {
        statement.execute(params![server, tool, Json(targets), Json(answer)])?;
    }
    Ok(())
}

impl RememberedStore {
    pub fn new(database: Database, settings: &Settings) -> Self {
        Self { database, person: settings.person() }
    }

    pub fn add(&self, allowances: &[Allowance], via: Via) -> Result<()> {
        let answer = Answer::now(true, via, &self.person);
        self.database.write(|connection| insert(connection, allowances, &answer))
    }

    pub fn known(&self, server: &str, tool: &str) -> Result<Known> {
        self.database.read(|connection| {
            let sql = "SELECT targets FROM remembered_answers WHERE server = ?1 AND tool = ?2";
            let (mut query, mut known) = (connection.prepare(sql)?, Known::default());
            for row in query.query_map([server, tool], |row| row.get::<_, Json<Vec<String>>>(0))? {
                let Json(targets) = row?;
                known.covers_calls_without_targets |= targets.is_empty();
                known.targets.extend(targets);
            }
            Ok(known)
        })
    }

    /// Lists the remembered answers, oldest first.
    pub fn all(&self) -> Result<Vec<RememberedAnswer>> {
        self.database.read(select_all)
    }

    /// Withdraws the answers that the selectors name, by ID, `SERVER/TOOL` or `SERVER`, or all
    /// answers if there is no selector. If any selector matches nothing, no answer is withdrawn.
    pub fn forget(&self, selectors: &[String]) -> Result<Vec<RememberedAnswer>> {
        // Commit durably, so that a power cut cannot bring a withdrawn answer back.
        self.database.write_durably(|connection| {
            let mut answers = select_all(connection)?;
            let names_none = |selector: &&String| !answers.iter().any(|it| it.is_named(selector));
            if let Some(selector) = selectors.iter().find(names_none) {
                let problem = Problem::new(format!("no remembered answer matches '{selector}'"));
                return Err(problem.hint("`mcp-bridge approvals --remembered` lists them").into());
            }
            answers.retain(|it| selectors.is_empty() || selectors.iter().any(|by| it.is_named(by)));
            for answer in &answers {
                connection.execute("DELETE FROM remembered_answers WHERE id = ?1", [answer.id])?;
            }
            Ok(answers)
        })
    }
}

impl RememberedAnswer {
    fn is_named(&self, selector: &str) -> bool {
        let Allowance { server, tool, .. } = &self.allowance;
        selector.parse() == Ok(self.id)
            || selector == server
            || selector == format!("{server}/{tool}")
    }
}

fn select_all(connection: &Connection) -> SqlResult<Vec<RememberedAnswer>> {
    let sql = "SELECT id, server, tool, targets, answer FROM remembered_answers ORDER BY id";
    let mut query = connection.prepare(sql)?;
    let rows = query.query_map([], |row| {
        let (Json(targets), Json(answer)) = (row.get(3)?, row.get(4)?);
        let allowance = Allowance { server: row.get(1)?, tool: row.get(2)?, targets };
        Ok(RememberedAnswer { id: row.get(0)?, allowance, answer })
    })?;
    Ok(rows.collect::<rusqlite::Result<_>>()?)
}
