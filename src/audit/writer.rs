//! Appends batches of audit records to their files. It blocks, so it runs on the blocking pool.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde_json::Value;

use super::Record;
use super::lines::{Destination, Lines};
use crate::base::log_file::LogFile;
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::base::{json, text};

/// Caps the open audit files. Each session and each day has its own file, so they would pile up.
const MOST_OPEN_FILES: usize = 16;

pub struct Writer {
    settings: Arc<Settings>,
    files: HashMap<Destination, LogFile>,
    has_warned: bool,
}

impl Destination {
    pub(super) fn path(&self, settings: &Settings) -> PathBuf {
        match self {
            Self::Executions(date) => {
                settings.execution_log_dir.join(format!("executions-{date}.jsonl"))
            }
            Self::Session(id) => settings.execution_log_dir.join(format!("session-{id}.jsonl")),
            Self::Traces => settings.trace_log_path.clone(),
            Self::Files => settings.file_log_path.clone(),
            Self::Scans => settings.log_dir().join("scans.jsonl"),
        }
    }
}

impl Writer {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, files: HashMap::new(), has_warned: false }
    }

    pub fn write(&mut self, records: &[(Timestamp, Record)], secrets: &Secrets) {
        let mut lines: IndexMap<Destination, Vec<Value>> = IndexMap::new();
        for (at, record) in records {
            Lines::write(*at, record, secrets, &mut |destination, line| {
                lines.entry(destination).or_default().push(line);
            });
        }
        // Traces are written first, so that a reader who finds a run in another file can also find
        // the run's calls.
        if let Some(traces) = lines.shift_remove(&Destination::Traces) {
            self.append(Destination::Traces, traces);
        }
        for (destination, lines) in lines {
            self.append(destination, lines);
        }
    }

    fn encode(&self, lines: Vec<Value>) -> String {
        let mut encoded = String::new();
        for mut line in lines {
            if let Some(user) = self.settings.member() {
                line["user"] = user.into();
            }
            encoded.extend([&*text::escape_controls(&json::encode(&line)), "\n"]);
        }
        encoded
    }

    fn append(&mut self, destination: Destination, lines: Vec<Value>) {
        let lines = self.encode(lines);
        if self.files.len() >= MOST_OPEN_FILES {
            self.files.clear();
        }
        let settings = &self.settings;
        let file = self
            .files
            .entry(destination.clone())
            .or_insert_with(|| LogFile::new(destination.path(settings), settings.max_log_bytes));
        if let Err(error) = file.append(lines.as_bytes())
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let path = destination.path(settings);
            tracing::warn!(
                "Audit records are being lost: cannot write {}: {error}. Runs go on, and so will the log when it can.",
                path.display()
            );
        }
    }
}
