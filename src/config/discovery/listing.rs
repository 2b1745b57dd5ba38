//! The server entries found in one configuration file.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::bundle::Bundle;
use super::dialect::{self, Dialect};
use super::document::Document;
use super::scan::Scan;
use super::sources::Source;
use super::switches::Switches;

pub struct Listing {
    pub file: PathBuf,
    pub dialect: Dialect,
    pub entries: Map<String, Value>,
    pub(super) needs_trust: bool,
    /// The file that the entries were written for: `file`, unless they were adopted.
    pub(super) origin: PathBuf,
    /// The parsed content of `origin`, for the settings in it that apply to all its servers.
    pub(super) document: Option<Arc<Document>>,
    pub(super) bundle: Option<Bundle>,
    /// The client's settings that disable servers and tools. They are read when the first entry is,
    /// so that a client with no servers costs nothing.
    pub(super) switches: OnceCell<Switches>,
    lines: OnceCell<HashMap<String, usize>>,
}

impl Listing {
    pub(super) fn of_file(path: &Path, source: &Source, scan: &Scan<'_>) -> Option<Self> {
        let document = scan.document(path)?;
        let entries = dialect::entries(&document.value, source.dialect, scan.project())
            .map_err(|problem| scan.files.report(problem.during(path.display())))
            .ok()?;
        let listing = Self::new(path, source.dialect, entries);
        Some(Self { needs_trust: source.is_project, document: Some(document), ..listing })
    }

    pub(super) fn new(file: &Path, dialect: Dialect, entries: Map<String, Value>) -> Self {
        Self {
            file: file.to_owned(),
            dialect,
            entries,
            needs_trust: false,
            origin: file.to_owned(),
            document: None,
            bundle: None,
            switches: OnceCell::new(),
            lines: OnceCell::new(),
        }
    }

    /// Returns an entry's location for messages: its file and, if known, its line.
    pub(super) fn place_of(&self, name: &str, scan: &Scan<'_>) -> String {
        let lines = self.lines.get_or_init(|| match &self.document {
            Some(document) if self.origin == self.file => {
                document.lines_of_keys(&self.dialect.section(&document.value, scan.project()))
            }
            _ => HashMap::new(),
        });
        let line = lines.get(name).map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}", self.file.display())
    }
}
