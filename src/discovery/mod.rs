//! Finds the user's MCP servers: configuration files in, definitions and diagnostics out.

mod definition;
pub mod dialect;
pub mod document;
mod entry;
mod env_file;
mod files;
pub mod self_reference;
pub mod sources;
#[cfg(test)]
mod tests;
pub mod trust;
mod variables;
pub mod watch;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Serialize;

pub use self::definition::*;
use self::dialect::{Candidate, Surroundings};
pub use self::files::{Files, Footprint};
use self::sources::{Location, Source};
use self::trust::Trust;
use crate::problem::Problem;
use crate::settings::Settings;

#[derive(Debug, Default, PartialEq)]
pub struct Discovery {
    pub servers: IndexMap<String, Definition>,
    /// Entries that were left out on purpose.
    pub skipped: Vec<Skipped>,
    /// Files and entries that are broken, each with its path, line and cause.
    pub diagnostics: Vec<Problem>,
    /// Every usable entry of the working directory's project files, trusted or not.
    pub project_entries: Vec<trust::ProjectEntry>,
}

impl Discovery {
    pub fn register_secrets(&self) {
        crate::telemetry::secrets::register(self.servers.values().flat_map(Definition::secrets));
    }
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Skipped {
    pub name: String,
    pub source: PathBuf,
    pub reason: String,
}

pub fn discover(settings: &Settings, files: &Files) -> Discovery {
    if settings.environment.get(NESTING_MARKER).is_some() && !settings.allow_self_server {
        let problem = Problem::new(
            "this bridge was started by another as one of its servers, so it loads none itself",
        );
        return Discovery {
            diagnostics: vec![problem.hint("set MCP_BRIDGE_ALLOW_SELF_SERVER=1 to allow that")],
            ..Default::default()
        };
    }
    let mut collector = Collector {
        settings,
        files,
        trust: None,
        found: Discovery::default(),
        untrusted: Vec::new(),
    };
    for source in sources::all(settings) {
        let paths = match &source.location {
            Location::File(path) => vec![path.clone()],
            Location::Required(path) => vec![files.require(path)],
            Location::JsonFilesIn(directory) => files.json_files_in(directory),
            Location::InEachFolderOf(directory, name) => {
                files.folders_in(directory).iter().map(|folder| folder.join(name)).collect()
            }
        };
        paths.iter().for_each(|path| collector.read(&source, path));
    }
    // Last, so that they hide nothing.
    for definition in std::mem::take(&mut collector.untrusted) {
        collector.add(definition);
    }
    collector.found.diagnostics.extend(files.take_problems());
    collector.found
}

struct Collector<'a> {
    settings: &'a Settings,
    files: &'a Files,
    /// Loaded at the first project entry.
    trust: Option<Trust>,
    found: Discovery,
    untrusted: Vec<Definition>,
}

impl Collector<'_> {
    fn read(&mut self, source: &Source, path: &Path) {
        let environment = &self.settings.environment;
        let Some(document) = self.files.document(path, &environment.working_dir) else { return };
        let surroundings =
            Surroundings { environment, files: self.files, path, dialect: source.dialect };
        let candidates =
            dialect::candidates(&document.value, &surroundings).unwrap_or_else(|problem| {
                self.found.diagnostics.push(problem.during(path.display()));
                Vec::new()
            });
        for candidate in candidates {
            if let Err(cause) = self.consider(&candidate, source, &surroundings) {
                let line = document
                    .line_of(&candidate.key_path)
                    .map(|line| format!(":{line}"))
                    .unwrap_or_default();
                let cause = format!(
                    "{}{line}: server '{}' is skipped: {cause}",
                    path.display(),
                    candidate.name
                );
                self.found.diagnostics.push(Problem::new(cause));
            }
        }
    }

    fn consider(
        &mut self,
        candidate: &Candidate<'_>,
        source: &Source,
        surroundings: &Surroundings<'_>,
    ) -> Result<(), String> {
        let (name, path) = (candidate.name, surroundings.path);
        if let Some(reason) = candidate.reason_to_skip {
            self.skip(name, path, reason.to_owned());
            return Ok(());
        }
        let mut definition = entry::read(candidate, surroundings)?;
        if !self.settings.allow_self_server
            && self_reference::is_the_bridge(&definition, surroundings.environment)
        {
            self.skip(
                name,
                path,
                "it is this bridge (MCP_BRIDGE_ALLOW_SELF_SERVER=1 allows that)".to_owned(),
            );
            return Ok(());
        }
        if source.is_project {
            let entry = trust::ProjectEntry::new(name, path, candidate.entry);
            let is_trusted = self
                .trust
                .get_or_insert_with(|| Trust::load(self.settings, self.files))
                .covers(&entry);
            self.found.project_entries.push(entry);
            if !is_trusted {
                definition.launch.endpoint =
                    Endpoint::Unusable(trust::refusal(&surroundings.environment.working_dir));
                definition.description = "From an untrusted project file".to_owned();
                self.untrusted.push(definition);
                return Ok(());
            }
        }
        self.add(definition);
        Ok(())
    }

    fn add(&mut self, definition: Definition) {
        match self.found.servers.get(&definition.name) {
            Some(first) => {
                let reason = format!("the definition in {} comes first", first.source.display());
                self.skip(&definition.name, &definition.source, reason);
            }
            None => drop(self.found.servers.insert(definition.name.clone(), definition)),
        }
    }

    fn skip(&mut self, name: &str, source: &Path, reason: String) {
        self.found.skipped.push(Skipped {
            name: name.to_owned(),
            source: source.to_owned(),
            reason,
        });
    }
}

/// Reads `bytes` as every kind of file, for property tests and fuzzing. Returns how many entries
/// were found.
#[cfg(any(test, fuzzing))]
pub fn read_in_every_dialect(bytes: &[u8]) -> usize {
    use self::document::{Document, Format};
    let Some(text) = crate::text::decode(bytes) else { return 0 };
    env_file::parse(&text);
    let environment = crate::settings::Environment {
        home: "/nowhere".into(),
        working_dir: "/nowhere".into(),
        ..Default::default()
    };
    let (files, path) = (Files::default(), Path::new("/nowhere/config"));
    let mut entries = 0;
    for document in [Format::Json, Format::Toml]
        .into_iter()
        .filter_map(|format| Document::parse(&text, format, path).ok())
    {
        for dialect in sources::of_other_clients(&environment)
            .iter()
            .map(|source| source.dialect)
            .chain([dialect::Dialect::Bridge])
        {
            let surroundings =
                Surroundings { environment: &environment, files: &files, path, dialect };
            for candidate in dialect::candidates(&document.value, &surroundings).unwrap_or_default()
            {
                entries += 1;
                match entry::read(&candidate, &surroundings) {
                    Ok(definition) => drop((
                        definition.secrets(),
                        self_reference::is_the_bridge(&definition, &environment),
                    )),
                    Err(_) => drop(document.line_of(&candidate.key_path)),
                }
            }
        }
    }
    entries
}
