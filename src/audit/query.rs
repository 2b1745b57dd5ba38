//! Finds records in the audit files, newest first. Malformed lines are skipped.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use memchr::memmem::Finder;
use serde_json::Value;

use super::calls;
use super::lines::{Destination, time_of};
use super::reverse::ReverseLines;
use crate::base::alias::alias_of;
use crate::base::log_file;
use crate::base::search_words::Words;
use crate::base::settings::Paths;

const MOST_SCANS_OF_A_RUN: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    Executions,
    Sessions,
    Files,
    Scans,
    Calls,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Executions, Self::Sessions, Self::Files, Self::Scans, Self::Calls];

    /// Lists the audit files of this kind and their rotated parts, most recently written first.
    pub fn files(self, paths: &Paths) -> Vec<(SystemTime, PathBuf)> {
        let named = |prefix: &str| {
            let entries =
                std::fs::read_dir(&paths.execution_log_dir).into_iter().flatten().flatten();
            let is_ours = |name: &str| {
                name.starts_with(prefix)
                    && name
                        .trim_end_matches(|last: char| last.is_ascii_digit())
                        .trim_end_matches('.')
                        .ends_with(".jsonl")
            };
            entries
                .filter(|entry| entry.file_name().to_str().is_some_and(is_ours))
                .map(|entry| entry.path())
                .collect()
        };
        let paths: Vec<PathBuf> = match self {
            Self::Executions => named("executions-"),
            Self::Sessions => named("session-"),
            Self::Files => parts(&Destination::Files.path(paths)),
            Self::Scans => parts(&Destination::Scans.path(paths)),
            Self::Calls => parts(&Destination::Traces.path(paths)),
        };
        let mut files: Vec<_> = paths
            .into_iter()
            .filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)))
            .collect();
        files.sort_by_key(|(modified, _)| Reverse(*modified));
        files
    }
}

/// Returns the paths of a log file and of its rotated parts, newest first.
pub fn parts(path: &Path) -> Vec<PathBuf> {
    [path.to_owned()]
        .into_iter()
        .chain(log_file::rotated(path).into_iter().rev().map(|(_, part)| part))
        .collect()
}

pub fn lines_from_the_end(path: &Path) -> impl Iterator<Item = Vec<u8>> + use<> {
    ReverseLines::open(path).into_iter().flatten()
}

/// Parses a file's records, last first. Lines without `needle` are skipped without being parsed.
fn records_from_the_end<'a>(path: &Path, needle: &'a str) -> impl Iterator<Item = Value> + use<'a> {
    let (mut file, needle) = (ReverseLines::open(path).ok(), Finder::new(needle));
    let lines = std::iter::from_fn(move || file.as_mut()?.next_containing(&needle));
    lines.filter_map(|line| serde_json::from_slice(&line).ok().filter(Value::is_object))
}

#[derive(Default)]
pub struct Filter {
    pub failed: bool,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub path: Option<String>,
    pub operation: Option<String>,
    /// Keeps records whose request, session or scan ID starts with this text.
    pub id: Option<String>,
    pub session_key: Option<String>,
    /// Keeps records that involve the server with this name or alias.
    pub server: Option<String>,
    pub status: Option<String>,
    pub client: Words,
    /// Keeps runs that have these words in their code, output, error, ID, client or servers.
    pub text: Words,
}

impl Filter {
    /// Stops reading `records`, which come newest first, once they are too old to match `since`.
    fn recent(&self, records: impl Iterator<Item = Value>) -> impl Iterator<Item = Value> {
        // A run is logged when it ends, under the time when it began, so records are only roughly
        // in order. Reading therefore goes on for a day past `since`.
        let is_recent_enough = |record: &Value| {
            let times = self.since.and_then(|since| Some((time_of(record)?, since)));
            times.is_none_or(|(time, since)| time.as_second() + 86_400 >= since.as_second())
        };
        records.take_while(is_recent_enough)
    }

    pub fn matches(&self, record: &Value) -> bool {
        let text = |key: &str| record[key].as_str().unwrap_or_default();
        let has_failed = record["success"] == false
            || record["safe"] == false
            || record["timed_out"] == true
            || !matches!(state_of(record), "" | "success" | "running" | "cancelled");
        let mentions = |path: &String| {
            text("path").contains(path)
                || [&record["artifacts"], &record["threats"]]
                    .iter()
                    .any(|list| list.to_string().contains(path))
        };
        let performs = |operation: &String| {
            let artifacts = match operation.as_str() {
                "create" => "created",
                "modify" => "modified",
                "delete" => "deleted",
                other => other,
            };
            [text("operation"), text("type")].contains(&operation.as_str())
                || !record["artifacts"][artifacts][0].is_null()
        };
        (has_failed || !self.failed)
            && self.since.is_none_or(|since| time_of(record) >= Some(since))
            && self.until.is_none_or(|until| time_of(record) < Some(until))
            && self.path.as_ref().is_none_or(mentions)
            && self.operation.as_ref().is_none_or(performs)
            && self.server.as_ref().is_none_or(|wanted| {
                let of_a_run = record["servers"].as_array().into_iter().flatten();
                let mut names = of_a_run.filter_map(Value::as_str).chain([text("server")]);
                names.any(|name| wanted == name || *wanted == alias_of(name))
            })
            && self.session_key.as_ref().is_none_or(|key| key == text("session_key"))
            && self.status.as_ref().is_none_or(|status| status == state_of(record))
            && self.client.are_in(|| text("client"))
            && self.text.are_in(|| {
                let keys = ["code", "stdout", "stderr", "error", "execution_id", "client"];
                format!("{}\n{}", keys.map(text).join("\n"), record["servers"])
            })
            && self.id.as_ref().is_none_or(|id| {
                ["execution_id", "session_id", "trace_id", "scan_id"]
                    .iter()
                    .any(|key| text(key).starts_with(id))
            })
    }
}

/// Returns a record's `status`, or `cancelled` for a run whose error is only that.
pub fn state_of(record: &Value) -> &str {
    if record["cancelled"] == true {
        "cancelled"
    } else {
        record["status"].as_str().unwrap_or_default()
    }
}

/// Returns when a record was logged: its start time plus its duration. A long run's record comes
/// after those of shorter runs that began later.
fn end_of(record: &Value) -> Option<Timestamp> {
    let took = record["duration_ms"].as_f64().unwrap_or(0.0).ceil() as u64;
    time_of(record)?.checked_add(Duration::from_millis(took)).ok()
}

/// Returns the newest `limit` records that match `filter`, oldest first.
pub fn newest(paths: &Paths, kind: Kind, filter: &Filter, limit: usize) -> Vec<Value> {
    let needle = filter.id.as_deref().or(filter.session_key.as_deref()).unwrap_or_default();
    if kind == Kind::Calls {
        // All parts of the trace log are read as one stream, since a rotation can come between a
        // call's start and its end.
        let files = parts(&paths.trace_log_path).into_iter();
        let events = files.flat_map(|path| records_from_the_end(&path, needle));
        let calls = filter.recent(calls::from_events(events)).filter(|call| filter.matches(call));
        let mut found: Vec<_> = calls.take(limit).collect();
        found.reverse();
        return found;
    }
    // The files of different sessions overlap in time, so their records are merged by timestamp.
    let (mut found, mut read_before) = (BTreeMap::new(), 0..);
    for (modified, path) in kind.files(paths) {
        let oldest_found = found.keys().next().filter(|_| found.len() == limit);
        let oldest_wanted = oldest_found.and_then(|(time, _)| *time).or(filter.since);
        let is_too_old = |(modified, oldest): (Timestamp, Timestamp)| {
            modified.as_second() + 1 < oldest.as_second()
        };
        if Timestamp::try_from(modified).ok().zip(oldest_wanted).is_some_and(is_too_old) {
            break;
        }
        // Only runs are logged out of order. For other records, a file's last `limit` matches are
        // its newest, so reading can stop there.
        let mut places =
            if kind == Kind::Executions && filter.id.is_none() { usize::MAX } else { limit };
        for record in filter.recent(records_from_the_end(&path, needle)) {
            let oldest_kept = found.keys().next().filter(|_| found.len() == limit);
            if oldest_kept.is_some_and(|(oldest, _)| end_of(&record) <= *oldest) {
                break;
            }
            if filter.matches(&record) {
                found.insert((time_of(&record), Reverse(read_before.next())), record);
                places = places.saturating_sub(1);
            }
            if found.len() > limit {
                found.pop_first();
            }
            if places == 0 {
                break;
            }
        }
    }
    found.into_values().collect()
}

/// Everything that the audit files hold about one run.
#[derive(serde::Serialize)]
pub struct RecordedRun {
    /// The run's execution record, or `None` if the run's end was not recorded.
    pub execution: Option<Value>,
    /// The run's trace events, oldest first. There is always at least one.
    pub events: Vec<Value>,
    pub scans: Vec<Value>,
}

/// Finds the newest run whose ID starts with `id`.
pub fn run(paths: &Paths, id: &str) -> Option<RecordedRun> {
    let events = trace(paths, id);
    let first = events.first()?;
    let since = time_of(first).and_then(|start| start.checked_sub(Duration::from_secs(1)).ok());
    let filter =
        Filter { id: first["trace_id"].as_str().map(Into::into), since, ..Filter::default() };
    let execution = newest(paths, Kind::Executions, &filter, 1).pop();
    Some(RecordedRun {
        execution,
        scans: newest(paths, Kind::Scans, &filter, MOST_SCANS_OF_A_RUN),
        events,
    })
}

fn trace(paths: &Paths, id: &str) -> Vec<Value> {
    let records =
        parts(&paths.trace_log_path).into_iter().flat_map(|path| records_from_the_end(&path, id));
    let mut events: Vec<Value> = Vec::new();
    for event in
        records.filter(|event| event["trace_id"].as_str().is_some_and(|full| full.starts_with(id)))
    {
        if events.first().is_none_or(|last| last["trace_id"] == event["trace_id"]) {
            let is_first = event["event"] == "message_received";
            events.push(event);
            if is_first {
                break;
            }
        }
    }
    events.reverse();
    events
}
