//! Reads configuration files for discovery. It records every path that it consulted, so that those
//! can be watched, and remembers each file's last good content, so that a half-saved file loses no
//! server.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use indexmap::IndexMap;

use super::document::{Document, Format, has_extension};
use crate::base::limits::CONFIG_FILE_BYTES;
use crate::base::problem::Problem;
use crate::base::text;
use crate::os::{FileTime, Status};

/// How long after a change a file is always reread. File times are coarse, so a file this fresh may
/// change again without its times changing.
const SETTLING_TIME: Duration = Duration::from_millis(50);

/// The files and directories, existing or not, whose change could change the result of a scan.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Footprint {
    pub files: BTreeSet<PathBuf>,
    pub listed_directories: BTreeSet<PathBuf>,
}

#[derive(Default)]
pub struct Files {
    documents: RefCell<HashMap<PathBuf, Cached>>,
    footprint: RefCell<Footprint>,
    /// The problems found in this scan, keyed by cause so that a file read twice is reported once.
    problems: RefCell<IndexMap<String, Problem>>,
}

type Stamp = (u64, u64, FileTime);

#[derive(Default)]
struct Cached {
    stamp: Option<Stamp>,
    /// The project for which Claude Code's state file was parsed, if this is that file.
    project: Option<PathBuf>,
    last_good: Option<Arc<Document>>,
    problem: Option<Problem>,
}

fn stamp(found: Status) -> Option<Stamp> {
    let modified = Duration::new(found.modified.0.max(0).cast_unsigned(), found.modified.1 as u32);
    let age = UNIX_EPOCH.elapsed().ok().and_then(|now| now.checked_sub(modified));
    age.is_none_or(|age| age >= SETTLING_TIME).then_some((found.inode, found.size, found.changed))
}

impl Files {
    /// Ends a scan: returns the paths that it consulted, and drops all other files from the cache.
    pub fn take_footprint(&self) -> Footprint {
        let footprint = self.footprint.take();
        self.documents.borrow_mut().retain(|path, _| footprint.files.contains(path));
        footprint
    }

    pub(super) fn take_problems(&self) -> Vec<Problem> {
        self.problems.take().into_values().collect()
    }

    pub(super) fn report(&self, problem: Problem) {
        self.problems.borrow_mut().entry(problem.cause.clone()).or_insert(problem);
    }

    fn report_if_dangling(&self, path: &Path) {
        if let Ok(target) = path.read_link() {
            let (path, target) = (path.display(), target.display());
            let problem = Problem::new(format!("{path}: it links to {target}, which is missing"));
            self.report(problem.hint("mend the link, or delete it"));
        }
    }

    pub(super) fn require(&self, path: &Path) -> PathBuf {
        if !path.exists() && !path.is_symlink() {
            self.report(
                Problem::new(format!("{}: no such file", path.display()))
                    .hint("check MCP_SERVERS_CONFIG"),
            );
        }
        path.to_owned()
    }

    pub fn text(&self, path: &Path) -> io::Result<String> {
        self.footprint.borrow_mut().files.insert(path.to_owned());
        let metadata = fs::metadata(path)?;
        // Only regular files are read, since a pipe or a device could block indefinitely.
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if metadata.len() > CONFIG_FILE_BYTES as u64 {
            let limit = text::byte_size(CONFIG_FILE_BYTES as u64);
            return Err(io::Error::other(format!("it is over the config file limit of {limit}")));
        }
        text::decode(&fs::read(path)?).ok_or_else(|| {
            io::Error::other("it is not UTF-8, or UTF-16 with a byte-order mark; save it as UTF-8")
        })
    }

    /// Reads a file, or returns `None` if it does not exist. A dangling link is an error instead,
    /// since somebody meant there to be a file.
    pub fn text_if_present(&self, path: &Path) -> Option<Result<String, Problem>> {
        match self.text(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
                    && !path.is_symlink() =>
            {
                None
            }
            text => Some(text.map_err(|error| Problem::from_error(&error))),
        }
    }

    pub(super) fn document(&self, path: &Path, project: &Path) -> Option<Arc<Document>> {
        self.footprint.borrow_mut().files.insert(path.to_owned());
        let stamp = match Status::at(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                self.documents.borrow_mut().remove(path);
                self.report_if_dangling(path);
                return None;
            }
            found => found.ok().and_then(stamp),
        };
        let project = path.ends_with(".claude.json").then_some(project);
        let mut documents = self.documents.borrow_mut();
        let cached = documents.entry(path.to_owned()).or_default();
        if stamp.is_none() || cached.stamp != stamp || cached.project.as_deref() != project {
            cached.project = project.map(Path::to_owned);
            (cached.stamp, cached.problem) = (stamp, None);
            match self.parse(path, project) {
                // An empty file keeps its last good content, since editors truncate a file before
                // writing it.
                Ok(document) if document.is_blank() && cached.last_good.is_some() => {
                    cached.problem = Some(Problem::new(format!("{}: it is empty", path.display())));
                }
                Ok(document) => {
                    cached.last_good = (!document.is_blank()).then(|| Arc::new(document))
                }
                Err(problem) => cached.problem = Some(problem),
            }
        }
        if let Some(problem) = cached.problem.clone() {
            let kept = "its last good servers are kept until it is mended or deleted";
            self.report(if cached.last_good.is_some() { problem.hint(kept) } else { problem });
        }
        cached.last_good.clone()
    }

    /// Whether [`Files::document`] found the file but could not read it, and has no earlier content
    /// for it.
    pub(super) fn is_unreadable(&self, path: &Path) -> bool {
        let is_broken = |cached: &Cached| cached.problem.is_some() && cached.last_good.is_none();
        self.documents.borrow().get(path).is_some_and(is_broken) && path.is_file()
    }

    fn parse(&self, path: &Path, project: Option<&Path>) -> Result<Document, Problem> {
        let text =
            self.text(path).map_err(|error| Problem::from_error(&error).during(path.display()))?;
        Document::parse(&text, Format::of(path), project).map_err(|error| {
            Problem::new(format!("{}:{}: {}", path.display(), error.line, error.cause))
        })
    }

    fn list(&self, directory: &Path) -> BTreeSet<PathBuf> {
        self.footprint.borrow_mut().listed_directories.insert(directory.to_owned());
        let entries = fs::read_dir(directory).inspect_err(|error| {
            if error.kind() == ErrorKind::NotFound {
                self.report_if_dangling(directory);
            }
        });
        let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        // Skip hidden files, such as editors' lock files and macOS's `._` companions.
        paths
            .filter(|path| {
                !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            })
            .collect()
    }

    pub(super) fn files_in(&self, directory: &Path, extension: &str) -> Vec<PathBuf> {
        self.list(directory)
            .into_iter()
            .filter(|path| has_extension(path, extension) && !path.is_dir())
            .collect()
    }

    pub(super) fn folders_in(&self, directory: &Path) -> Vec<PathBuf> {
        self.list(directory).into_iter().filter(|path| path.is_dir()).collect()
    }
}
