//! Appends batches of audit records to their files. It blocks, so it runs on the blocking pool.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Record;
use super::lines::{Destination, Lines};
use crate::base::log_file::LogFile;
use crate::base::presence::BridgeId;
use crate::base::secrets::Secrets;
use crate::base::settings::{Paths, Settings};
use crate::base::text;

/// Caps the open audit files. Each session and each day has its own file, so they would pile up.
const MOST_OPEN_FILES: usize = 16;
const PAUSE_BETWEEN_WARNINGS: Duration = Duration::from_mins(1);

pub struct Writer {
    settings: Arc<Settings>,
    files: HashMap<Destination, LogFile>,
    /// The records being lost, for each kind of audit file that cannot be written at present.
    losses: HashMap<Discriminant<Destination>, Loss>,
}

#[derive(Default)]
struct Loss {
    records: usize,
    last_warning: Option<Instant>,
}

impl Destination {
    pub(super) fn path(&self, paths: &Paths) -> PathBuf {
        match self {
            Self::Executions(date) => {
                paths.execution_log_dir.join(format!("executions-{date}.jsonl"))
            }
            Self::Session(id) => paths.execution_log_dir.join(format!("session-{id}.jsonl")),
            Self::Traces => paths.trace_log_path.clone(),
            Self::Files => paths.file_log_path.clone(),
            Self::Scans => paths.log_dir().join("scans.jsonl"),
        }
    }
}

impl Writer {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, files: HashMap::new(), losses: HashMap::new() }
    }

    pub fn write(&mut self, records: &[(Timestamp, Record)], secrets: &Secrets) {
        let Settings { principal, paths, .. } = &*self.settings;
        let mut lines = Lines::new(secrets, principal.user_name(), BridgeId::own(paths));
        records.iter().for_each(|(at, record)| lines.add(*at, record));
        let mut lines = lines.by_destination;
        // Traces are written first, so that a reader who finds a run in another file can also find
        // the run's calls.
        if let Some(traces) = lines.shift_remove(&Destination::Traces) {
            self.append(Destination::Traces, &traces);
        }
        for (destination, lines) in lines {
            self.append(destination, &lines);
        }
    }

    fn append(&mut self, destination: Destination, lines: &str) {
        if self.files.len() >= MOST_OPEN_FILES {
            self.files.clear();
        }
        let settings = &self.settings;
        let file = self.files.entry(destination.clone()).or_insert_with(|| {
            LogFile::new(destination.path(&settings.paths), settings.max_log_bytes)
        });
        let (kind, path) = (discriminant(&destination), || destination.path(&settings.paths));
        if let Err(error) = file.append(lines.as_bytes()) {
            let loss = self.losses.entry(kind).or_default();
            loss.records += lines.lines().count();
            if loss.last_warning.is_none_or(|at| at.elapsed() >= PAUSE_BETWEEN_WARNINGS) {
                loss.last_warning = Some(Instant::now());
                tracing::warn!(
                    "Audit records are being lost, {} so far: cannot write {}: {error}. Runs go on, and so will the log when it can.",
                    loss.records,
                    path().display()
                );
            }
        } else if let Some(loss) = self.losses.remove(&kind) {
            let lost = text::counted(loss.records, "audit record");
            tracing::warn!("{} can be written again, after the loss of {lost}", path().display());
        }
    }
}
