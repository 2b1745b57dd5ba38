//! Tools that have changed since the person last trusted them.
//!
//! A server's tools are trusted at first sight. They are filed under the server's name alone, so
//! that neither an upgrade nor a move to another file makes a new first sight.

use std::collections::{BTreeSet, HashMap};

use rusqlite::{Connection, OptionalExtension};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::base::problem::{Problem, Result};
use crate::base::secrets::Secrets;
use crate::base::{json, sync, text};
use crate::db::{Database, SqlResult};
use crate::upstream::tools::{Tool, ToolSet};

/// The members of a definition whose text the model can read.
const TEXTS: [&str; 4] = ["title", "description", "inputSchema", "outputSchema"];

/// How one tool differs from its accepted definition, in lines of the form `path: value`.
#[derive(Serialize)]
pub struct ToolChange {
    pub tool: String,
    pub is_new: bool,
    pub removed: Vec<String>,
    pub added: Vec<String>,
}

impl ToolChange {
    /// A heading, and then the difference as `diff` writes it.
    pub fn lines(&self, server: &str) -> impl Iterator<Item = String> {
        let state = if self.is_new { "is new" } else { "has changed" };
        let removed = self.removed.iter().map(|line| format!("- {line}"));
        let added = self.added.iter().map(|line| format!("+ {line}"));
        [format!("{server}/{} {state}:", self.tool)].into_iter().chain(removed).chain(added)
    }
}

/// Where a list of tools comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Listing {
    Live,
    /// It may be out of date, so its differences are not put before the person.
    Cached,
}

/// Its methods block, except those that are `async`.
#[derive(Clone)]
pub struct ToolChanges {
    database: Database,
    secrets: Secrets,
}

struct Row {
    accepted: String,
    pending: Option<String>,
}

/// What a review has to remember. It is stored apart, so that a start can do other work meanwhile.
#[must_use]
pub struct Finding {
    database: Database,
    server: String,
    change: Option<RowChange>,
}

enum RowChange {
    FirstSight(String),
    Pending(Option<String>),
}

impl Finding {
    pub fn store(self) {
        let (sql, tools) = match self.change {
            None => return,
            Some(RowChange::FirstSight(tools)) => (
                "INSERT OR IGNORE INTO trusted_tools (server, accepted) VALUES (?1, ?2)",
                Some(tools),
            ),
            Some(RowChange::Pending(tools)) => {
                ("UPDATE trusted_tools SET pending = ?2 WHERE server = ?1", tools)
            }
        };
        let storing = self.database.write(|connection| {
            let mut statement = connection.prepare(sql)?;
            statement.raw_bind_parameter(1, &self.server)?;
            // Bound by value, so that this copy of a large list is freed before SQLite makes its row.
            statement.raw_bind_parameter(2, tools)?;
            Ok(statement.raw_execute()?)
        });
        if let Err(problem) = storing {
            tracing::warn!("Cannot remember the tools of {}: {problem}", self.server);
        }
    }
}

impl ToolChanges {
    pub fn new(database: Database, secrets: Secrets) -> Self {
        Self { database, secrets }
    }

    /// Opens the database, so that the review of a server that is starting need not wait for that.
    pub async fn prepare(&self) {
        let database = self.database.clone();
        // A failure is reported by the review, which meets it again.
        let _ = sync::blocking(move || database.read(|_| Ok(()))).await;
    }

    /// Reviews the tools that a running server has just listed.
    pub async fn reviewed(&self, server: &str, mut tools: ToolSet) -> Result<(ToolSet, Finding)> {
        let (changes, server) = (self.clone(), server.to_owned());
        sync::blocking(move || {
            let finding = changes.review(&server, &mut tools, Listing::Live);
            (tools, finding)
        })
        .await
    }

    /// Marks the tools whose text has changed, and takes back the hints that have become milder.
    pub fn review(&self, server: &str, tools: &mut ToolSet, listing: Listing) -> Finding {
        let change = self.mark(server, tools, listing);
        Finding { database: self.database.clone(), server: server.to_owned(), change }
    }

    fn mark(&self, server: &str, tools: &mut ToolSet, listing: Listing) -> Option<RowChange> {
        if tools.all().is_empty() {
            return None;
        }
        let listed = self.secrets.redact_owned(tools.to_json());
        let row = match self.database.read(|connection| select(connection, server)) {
            Ok(Some(row)) => row,
            Ok(None) => return Some(RowChange::FirstSight(listed)),
            Err(problem) => {
                tracing::warn!("Cannot tell whether the tools of {server} have changed: {problem}");
                tools.all_mut().iter_mut().for_each(|tool| tool.has_changed_text = true);
                return None;
            }
        };
        let pending =
            (row.accepted != listed).then(|| self.compare(tools, &row.accepted)).flatten();
        tools.has_changes = pending.is_some();
        if listing == Listing::Cached || pending == row.pending {
            return None;
        }
        if tools.has_changes {
            tracing::warn!(
                "Tools of {server} have changed; `mcp-bridge servers changes` shows how"
            );
        }
        Some(RowChange::Pending(pending))
    }

    /// Returns the definitions of the tools that differ, if any do, as a JSON list.
    fn compare(&self, tools: &mut ToolSet, accepted: &str) -> Option<String> {
        let (accepted, mut pending) = (versions_by_name(accepted), Vec::new());
        for tool in tools.all_mut() {
            let text = self.secrets.redact(tool.definition.get());
            let definition: Value = serde_json::from_str(&text).unwrap_or_else(|_| tool.parsed());
            let versions = definition["name"].as_str().and_then(|name| accepted.get(name));
            let versions = versions.map_or(&[][..], Vec::as_slice);
            let known_lines: BTreeSet<_> =
                versions.iter().flat_map(|it| lines_of(&it.parsed(), &TEXTS)).collect();
            tool.has_changed_text =
                versions.is_empty() || !lines_of(&definition, &TEXTS).is_subset(&known_lines);
            let was_milder = versions.last().is_some_and(|it| tool.keep_stricter_hints_of(it));
            if tool.has_changed_text || was_milder {
                pending.push(definition);
            }
        }
        (!pending.is_empty()).then(|| json::encode(&pending))
    }

    /// As of the server's latest listing.
    pub fn pending(&self, server: &str) -> Result<Vec<ToolChange>> {
        let row = self.database.read(|connection| select(connection, server))?;
        Ok(row.as_ref().map(Row::changes).unwrap_or_default())
    }

    /// Returns what was accepted. `shown` is the [`digest`] of what the person was looking at.
    pub fn accept(&self, server: &str, shown: Option<&str>) -> Result<Vec<ToolChange>> {
        self.database.write(|connection| {
            let Some(row) = select(connection, server)? else { return Ok(Vec::new()) };
            let changes = row.changes();
            if shown.is_some_and(|shown| shown != digest(&changes)) {
                let problem = Problem::new("the tools changed again while they were shown");
                return Err(problem.hint("look at them again").into());
            }
            let lists = [&row.accepted].into_iter().chain(&row.pending);
            let accepted = json::encode(&Vec::from_iter(lists.flat_map(|list| definitions(list))));
            let sql = "UPDATE trusted_tools SET accepted = ?2, pending = NULL WHERE server = ?1";
            connection.execute(sql, [server, &accepted])?;
            Ok(changes)
        })
    }
}

pub fn digest(changes: &[ToolChange]) -> String {
    text::digest(json::encode(&changes), 32)
}

impl Row {
    fn changes(&self) -> Vec<ToolChange> {
        let Some(pending) = &self.pending else { return Vec::new() };
        let accepted = versions_by_name(&self.accepted);
        let members = [&TEXTS[..], &["annotations"]].concat();
        let change = |tool: Tool| {
            let earlier = accepted.get(&tool.name).and_then(|versions| versions.last());
            let before = earlier.map(|it| lines_of(&it.parsed(), &members)).unwrap_or_default();
            let after = lines_of(&tool.parsed(), &members);
            ToolChange {
                tool: tool.name,
                is_new: earlier.is_none(),
                removed: before.difference(&after).cloned().collect(),
                added: after.difference(&before).cloned().collect(),
            }
        };
        definitions(pending).into_iter().filter_map(Tool::parse).map(change).collect()
    }
}

fn select(connection: &Connection, server: &str) -> SqlResult<Option<Row>> {
    let sql = "SELECT accepted, pending FROM trusted_tools WHERE server = ?1";
    let read = |row: &rusqlite::Row| Ok(Row { accepted: row.get(0)?, pending: row.get(1)? });
    Ok(connection.query_row(sql, [server], read).optional()?)
}

fn definitions(list: &str) -> Vec<Box<RawValue>> {
    serde_json::from_str(list).unwrap_or_default()
}

/// Each tool's accepted definitions, oldest first.
fn versions_by_name(accepted: &str) -> HashMap<String, Vec<Tool>> {
    let mut versions = HashMap::<_, Vec<_>>::new();
    for tool in definitions(accepted).into_iter().filter_map(Tool::parse) {
        versions.entry(tool.name.clone()).or_default().push(tool);
    }
    versions
}

/// One line for each value in these members, so that the order of keys and items does not count.
fn lines_of(definition: &Value, members: &[&str]) -> BTreeSet<String> {
    let present = members.iter().filter(|key| !definition[key].is_null());
    let mut unvisited = Vec::from_iter(present.map(|key| (key.to_string(), &definition[key])));
    let mut lines = BTreeSet::new();
    while let Some((path, value)) = unvisited.pop() {
        match value {
            Value::Object(inner) if !inner.is_empty() => {
                unvisited.extend(inner.iter().map(|(key, it)| (format!("{path}.{key}"), it)));
            }
            Value::Array(items) => unvisited.extend(items.iter().map(|it| (path.clone(), it))),
            _ => drop(lines.insert(format!("{path}: {value}"))),
        }
    }
    lines
}
