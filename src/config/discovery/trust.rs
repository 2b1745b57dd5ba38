//! Which entries of project files the user has agreed to run.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::Files;
use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::{Paths, Settings};
use crate::base::{files, text};

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ProjectEntry {
    pub name: String,
    pub source: PathBuf,
    pub entry: Value,
}

impl ProjectEntry {
    pub fn new(name: &str, source: &Path, entry: &Value) -> Self {
        Self { name: name.to_owned(), source: source.to_owned(), entry: entry.clone() }
    }

    /// Returns a digest of the entry, its name and its file, which ignores whitespace and key
    /// order.
    fn fingerprint(&self) -> String {
        let mut entry = self.entry.clone();
        entry.sort_all_objects();
        text::digest(
            crate::base::json::encode(&(self.source.to_string_lossy(), &self.name, entry)),
            64,
        )
    }
}

#[derive(Default, Serialize, Deserialize)]
struct TrustFile {
    version: u32,
    /// The fingerprints of the trusted entries, by project directory.
    projects: BTreeMap<String, BTreeSet<String>>,
}

/// The project entries that the user has trusted in the working directory or in a folder above it,
/// whose files apply here too.
pub struct Trust(BTreeSet<String>);

fn path(paths: &Paths) -> PathBuf {
    paths.state_dir.join("trust/projects.json")
}

fn read(settings: &Settings, files: &Files) -> Result<TrustFile> {
    let path = path(&settings.paths);
    let file: TrustFile = match files.text(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(TrustFile::default()),
        text => serde_json::from_str(&text.during(path.display())?)
            .during(path.display())
            .map_err(|problem| problem.hint("delete it, and trust your projects again"))?,
    };
    if file.version > FORMAT_VERSION {
        return Err(Problem::new(format!("{} was written by a newer mcp-bridge", path.display()))
            .hint("upgrade this one"));
    }
    Ok(file)
}

impl Trust {
    /// Loads the entries trusted for the working directory. If the trust file is unreadable, none
    /// is trusted.
    pub(super) fn load(settings: &Settings, files: &Files) -> Self {
        let mut file = read(settings, files).unwrap_or_else(|problem| {
            files.report(problem);
            TrustFile::default()
        });
        let folders = settings.environment.working_dir.ancestors();
        let trusted = folders.filter_map(|folder| file.projects.remove(&*folder.to_string_lossy()));
        Self(trusted.flatten().collect())
    }

    pub fn covers(&self, entry: &ProjectEntry) -> bool {
        self.0.contains(&entry.fingerprint())
    }
}

/// Records `entries` as the only trusted ones for the working directory.
pub fn save(settings: &Settings, entries: &[ProjectEntry]) -> Result<()> {
    let project = settings.environment.working_dir.to_string_lossy().into_owned();
    let fingerprints = entries.iter().map(ProjectEntry::fingerprint).collect();
    update(settings, |file| drop(file.projects.insert(project, fingerprints)))
}

/// Withdraws trust from the working directory, and from any of `entries` that were trusted in a
/// folder above it.
pub fn revoke(settings: &Settings, entries: &[ProjectEntry]) -> Result<()> {
    let here = &settings.environment.working_dir;
    let revoked: BTreeSet<_> = entries.iter().map(ProjectEntry::fingerprint).collect();
    update(settings, |file| {
        file.projects.remove(&*here.to_string_lossy());
        for (_, trusted) in file.projects.iter_mut().filter(|(above, _)| here.starts_with(above)) {
            trusted.retain(|fingerprint| !revoked.contains(fingerprint));
        }
    })
}

fn update(settings: &Settings, change: impl FnOnce(&mut TrustFile)) -> Result<()> {
    let path = path(&settings.paths);
    let _lock = FileLock::exclusive(&path.with_extension("lock")).during(path.display())?;
    let mut file = TrustFile { version: FORMAT_VERSION, ..read(settings, &Files::default())? };
    change(&mut file);
    file.projects.retain(|_, fingerprints| !fingerprints.is_empty());
    files::write_atomically(&path, crate::base::json::encode(&file).as_bytes(), files::PRIVATE)
        .during(path.display())
}

pub(super) fn refusal(project: &Path) -> Problem {
    Problem::new(
        "it comes from a project file, and is new or changed since the project was last trusted",
    )
    .hint(format!(
        "the user can review the file, then run `mcp-bridge trust` in {}",
        project.display()
    ))
}
