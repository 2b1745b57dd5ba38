//! Lists the entries of a configuration source, and classifies each as defined, skipped or
//! malformed.

use serde_json::Value;

use super::definition::Definition;
use super::dialect::Dialect;
use super::listing::Listing;
use super::scan::Scan;
use super::sources::{Location, Source};
use super::switches::Switches;
use super::variables::VariableScope;
use super::{adopted, claude_desktop, claude_plugins, entry};

pub enum Reading {
    Defined(Box<Definition>),
    /// The entry is left out on purpose, for this reason.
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
            Location::ClaudeCodePlugins => return claude_plugins::plugins(scan),
            Location::ClaudeDesktopExtensions(app) => return claude_desktop::extensions(app, scan),
        };
        paths.iter().filter_map(|path| Self::of_file(path, source, scan)).collect()
    }

    pub fn read(&self, name: &str, entry: &Value, scan: &Scan<'_>) -> Reading {
        let switches = self.switches.get_or_init(|| Switches::read(self.dialect, scan));
        if switches.is_off(name, entry) {
            return Reading::Skipped("it is switched off");
        }
        if let Some(reason) = self.why_nothing_launches(entry) {
            return Reading::Skipped(reason);
        }
        let tool_filter = switches.tool_filter(name, entry);
        let scope = VariableScope::new(self, scan);
        if let Some(doubt) = switches.doubt() {
            scope.obstruct(doubt);
        }
        match entry::read(name, entry, tool_filter, switches.ask_rules(name, entry), scope) {
            Ok(definition) => Reading::Defined(Box::new(definition)),
            Err(cause) => Reading::Malformed(cause),
        }
    }

    fn why_nothing_launches(&self, entry: &Value) -> Option<&'static str> {
        let launches = ["command", "url", "openapi"].iter().any(|key| !entry[key].is_null());
        if !entry.is_object() || launches {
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
}
