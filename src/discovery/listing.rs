//! The entries that a source holds, and what each of them amounts to.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::bundle::Bundle;
use super::definition::Definition;
use super::dialect::{self, Dialect};
use super::document::Document;
use super::scan::Scan;
use super::sources::{Location, Source};
use super::variables::Surroundings;
use super::{adopted, claude_code, claude_desktop, entry};

/// The entries of one file.
pub struct Listing {
    pub file: PathBuf,
    pub dialect: Dialect,
    pub entries: Map<String, Value>,
    pub(super) needs_trust: bool,
    /// The file that the entries were written for: `file`, unless they were adopted.
    pub(super) origin: PathBuf,
    /// The content of `origin`, for what it says about all its servers.
    pub(super) document: Option<Arc<Document>>,
    pub(super) bundle: Option<Bundle>,
    lines: OnceCell<HashMap<String, usize>>,
}

pub enum Reading {
    Defined(Box<Definition>),
    /// Left out on purpose, for this reason.
    Skipped(&'static str),
    Malformed(String),
}

impl Listing {
    pub fn all_of(source: &Source, scan: &Scan<'_>) -> Vec<Self> {
        let paths = match &source.location {
            Location::File(path) => vec![path.clone()],
            Location::Required(path) => vec![scan.files.require(path)],
            Location::JsonFilesIn(directory) => scan.files.files_in(directory, "json"),
            Location::InEachFolderOf(directory, name) => {
                scan.files.folders_in(directory).iter().map(|folder| folder.join(name)).collect()
            }
            Location::Adopted(client) => return adopted::listings(client, source.dialect, scan),
            Location::ClaudeCodePlugins => return claude_code::plugins(scan),
            Location::ClaudeDesktopExtensions(app) => return claude_desktop::extensions(app, scan),
        };
        paths.iter().filter_map(|path| Self::of_file(path, source, scan)).collect()
    }

    fn of_file(path: &Path, source: &Source, scan: &Scan<'_>) -> Option<Self> {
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
            lines: OnceCell::new(),
        }
    }

    pub fn read(&self, name: &str, entry: &Value, scan: &Scan<'_>) -> Reading {
        let switches = scan.switches(self.dialect);
        if switches.is_off(name, entry) {
            return Reading::Skipped("it is switched off");
        }
        if let Some(reason) = self.why_nothing_launches(entry) {
            return Reading::Skipped(reason);
        }
        let tool_filter = switches.tool_filter(name, entry);
        let surroundings = Surroundings::new(self, scan);
        if let Some(doubt) = switches.doubt() {
            surroundings.obstruct(doubt);
        }
        match entry::read(name, entry, tool_filter, surroundings) {
            Ok(definition) => Reading::Defined(Box::new(definition)),
            Err(cause) => Reading::Malformed(cause),
        }
    }

    fn why_nothing_launches(&self, entry: &Value) -> Option<&'static str> {
        if !entry.is_object() || !entry["command"].is_null() || !entry["url"].is_null() {
            return None;
        }
        match self.dialect {
            Dialect::Zed if entry.get("settings").is_some() => {
                Some("it belongs to a Zed extension, so there is nothing to launch")
            }
            Dialect::Codex | Dialect::OpenCode if self.needs_trust => {
                Some("it only adjusts a server that another file defines")
            }
            _ => None,
        }
    }

    /// The file and, where it is known, the line of an entry.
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
