//! The folders that the user has granted to the sandbox. Only `<state>/folders.toml` grants one.

pub mod exceptions;
pub mod file;
pub mod git;
pub mod paths;
mod refusal;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use self::refusal::Limits;
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::sync::{self, Lock};
use crate::base::text;
use crate::config::discovery::Files;
use crate::os::paths::in_sandbox;
use crate::os::{FileTime, Status};

/// The wait before rereading a grants file that has become empty or broken. It may be in the middle
/// of a save, and believing it would end sessions.
const REREAD_DELAY: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub path: PathBuf,
    #[serde(default)]
    pub write: bool,
    /// The users of `serve` who get this folder, or `*` for all. If empty, the grant is only for
    /// stdio.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<String>,
    /// The patterns of the files that code can neither read nor change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<String>,
    /// Whether old versions are kept, so that changes can be undone.
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    pub undo: bool,
}

fn yes() -> bool {
    true
}

impl Grant {
    pub fn new(path: impl Into<PathBuf>, write: bool) -> Self {
        Self { path: path.into(), write, users: Vec::new(), except: Vec::new(), undo: true }
    }

    /// Returns the folder's path and access as the guest is told of them.
    pub fn in_sandbox(&self) -> Self {
        Self::new(&*in_sandbox(&self.path), self.write)
    }

    /// Returns its exceptions as they apply to `folder`, which are none unless that lies in it.
    fn exceptions_in(&self, folder: &Path) -> Vec<String> {
        match folder.starts_with(&self.path) {
            true => exceptions::inherited(&self.except, &self.path, folder),
            false => Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Listed {
    #[serde(flatten)]
    pub grant: Grant,
    /// Why this grant is refused, so that sandboxes do not get the folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Grants {
    /// The grants, with each parent folder before the folders inside it.
    pub listed: Vec<Listed>,
    /// The error in `folders.toml`, if any, in which case nothing is granted.
    pub problem: Option<Problem>,
}

impl Grants {
    /// Reads the grants that apply to the user whose `settings` these are.
    pub fn read(settings: &Settings, files: &Files) -> Self {
        let principal = &settings.principal;
        let names_them =
            |grant: &Grant| grant.users.iter().any(|it| Some(&**it) == principal.user_name());
        let own = |mut all: Vec<Grant>| {
            all.retain(|grant| principal.may_use_grant_for(&grant.users));
            // A grant that names the user takes the place of one to everybody for the same folder.
            let is_replaced = |grant: &Grant| {
                !names_them(grant) && all.iter().any(|it| it.path == grant.path && names_them(it))
            };
            let own = all.iter().filter(|grant| !is_replaced(grant));
            // No grant lifts the exceptions of another that covers its folder.
            let with_all_exceptions = |grant: &Grant| {
                let except = all.iter().flat_map(|it| it.exceptions_in(&grant.path));
                let except = Vec::from_iter(IndexSet::<_>::from_iter(except));
                Grant { users: Vec::new(), except, ..grant.clone() }
            };
            own.map(with_all_exceptions).collect()
        };
        Self::checked(file::read(settings, files).map(own), settings)
    }

    pub fn of_everyone(settings: &Settings) -> Self {
        Self::checked(file::read(settings, &Files::default()), settings)
    }

    /// Sorts the grants and checks each against the limits. Of two for one folder, the read-only
    /// one counts, or else the one with undo.
    fn checked(grants: Result<Vec<Grant>>, settings: &Settings) -> Self {
        let mut grants = match grants {
            Ok(grants) if grants.is_empty() => return Self::default(),
            Ok(grants) => grants,
            Err(problem) => return Self { listed: Vec::new(), problem: Some(problem) },
        };
        grants.sort_by_key(|it| (it.path.clone(), it.users.clone(), it.write, !it.undo));
        grants.dedup_by(|later, earlier| {
            (&later.path, &later.users) == (&earlier.path, &earlier.users)
        });
        let limits = Limits::of(settings);
        let listed = grants.into_iter().map(|mut grant| {
            grant.write &= !settings.read_only;
            Listed { problem: limits.check(&grant).err(), grant }
        });
        Self { listed: listed.collect(), problem: None }
    }

    pub fn usable(&self) -> impl Iterator<Item = &Grant> {
        self.listed.iter().filter(|listed| listed.problem.is_none()).map(|listed| &listed.grant)
    }

    /// Fails unless `path` is a granted folder, and writable if `write` is set.
    pub fn check_covers(&self, path: &Path, write: bool) -> Result<()> {
        let (name, option) = (path.display(), if write { " --write" } else { "" });
        let cause = match self.usable().find(|grant| grant.path == path) {
            Some(grant) if grant.write || !write => return Ok(()),
            Some(_) => format!("the folder {name} is not granted for writing"),
            None => format!("the folder {name} is not granted"),
        };
        Err(Problem::new(cause).hint(format!("`mcp-bridge folders add {name}{option}` grants it")))
    }

    /// Keeps the grants of the `approved` folders and those inside them, writable only where both
    /// say so.
    fn limit_to(&mut self, approved: &BTreeMap<PathBuf, bool>) {
        self.listed.retain_mut(|Listed { grant, .. }| {
            let nearest = approved.iter().rfind(|(path, _)| grant.path.starts_with(path));
            nearest.inspect(|(_, write)| grant.write &= **write).is_some()
        });
    }

    /// Returns a test of whether code could change or move a path under these grants. The test
    /// does blocking file I/O.
    pub fn changeable(&self) -> impl Fn(&Path) -> bool + use<> {
        let of_git = Vec::from_iter(self.usable().flat_map(|grant| git::own_places(&grant.path)));
        let with_matcher = |it: &Listed| (it.clone(), exceptions::matcher(&it.grant.except));
        let grants = Vec::from_iter(self.listed.iter().map(with_matcher));
        move |path| {
            let holder = grants.iter().rfind(|(it, _)| path.starts_with(&it.grant.path));
            let Some((Listed { grant, problem: None }, is_excepted)) = holder else { return false };
            let is_gits_own = path.iter().any(|name| name.eq_ignore_ascii_case(".git"))
                || of_git.iter().any(|place| path.starts_with(place));
            // Moving a directory also moves what code may not touch inside it.
            let holds_more = || {
                let is_left_out = |it: &Path| it.strip_prefix(&grant.path).is_ok_and(is_excepted);
                grants.iter().any(|(it, _)| it.grant.path.starts_with(path))
                    || (!grant.except.is_empty() && paths::any_at_or_below(path, &is_left_out))
            };
            grant.write && !is_gits_own && (path == grant.path || !holds_more())
        }
    }

    /// Says which of a sandbox's `held` grants has been withdrawn or narrowed, if any. A folder
    /// that has vanished from disk still counts as granted.
    pub fn withdrawn_from(&self, held: &[Grant]) -> Option<String> {
        let grants = || self.listed.iter().map(|listed| &listed.grant);
        if let Some(gone) = held.iter().find(|held| grants().all(|now| now.path != held.path)) {
            return Some(match &self.problem {
                Some(problem) => format!("no folder is granted any more ({})", problem.cause),
                None => format!("the user took back the folder {}", gone.path.display()),
            });
        }
        grants().find_map(|now| {
            let held = held.iter().rfind(|held| now.path.starts_with(&held.path))?;
            let (folder, known) = (now.path.display(), held.exceptions_in(&now.path));
            if held.write && !now.write {
                Some(format!("the user made the folder {folder} read-only"))
            } else if now.except.iter().any(|pattern| !known.contains(pattern)) {
                Some(format!("the user took back files in the folder {folder}"))
            } else {
                let lacks_undo = held.write && now.undo && !held.undo;
                lacks_undo.then(|| format!("the user turned on undo for the folder {folder}"))
            }
        })
    }
}

type Stamp = Option<(u64, u64, FileTime)>;

/// One user's grants as last read, with notification when they change.
pub struct Folders {
    settings: Arc<Settings>,
    grants: watch::Sender<Arc<Grants>>,
    /// A lock that is held while reading the grants, so that an older reading cannot replace a
    /// newer one.
    reading: Lock<()>,
    stamp: Lock<Stamp>,
    /// For a workflow, the folders that were approved for it, and whether for writing.
    approved: Option<BTreeMap<PathBuf, bool>>,
}

impl Folders {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            grants: watch::Sender::default(),
            reading: Lock::default(),
            stamp: Lock::default(),
            approved: None,
        }
    }

    pub fn limited_to(self, approved: BTreeMap<PathBuf, bool>) -> Self {
        Self { approved: Some(approved), ..self }
    }

    pub fn latest(&self) -> Arc<Grants> {
        self.grants.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Grants>> {
        self.grants.subscribe()
    }

    /// Rereads the grants and publishes any change. This does blocking file I/O.
    pub fn reload(&self, files: &Files) -> Arc<Grants> {
        let _turn = self.reading.lock();
        let read = || {
            let (stamp, mut grants) = (self.stamp_on_disk(), Grants::read(&self.settings, files));
            self.approved.iter().for_each(|approved| grants.limit_to(approved));
            (stamp, grants)
        };
        let (mut stamp, mut grants) = read();
        let is_doubtful = grants.listed.is_empty() && !self.latest().listed.is_empty();
        if is_doubtful {
            std::thread::sleep(REREAD_DELAY);
            (stamp, grants) = read();
        }
        if *self.latest() != grants {
            let count = text::counted(grants.usable().count(), "folder");
            tracing::info!(target: "bridge:folders", "New sessions get {count}");
            self.grants.send_replace(Arc::new(grants));
        }
        *self.stamp.lock() = stamp;
        self.latest()
    }

    /// Reloads the file if it has changed, for callers that must not wait for the watcher.
    pub async fn catch_up(self: &Arc<Self>) -> Result<()> {
        let folders = self.clone();
        sync::blocking(move || {
            drop(folders.is_outdated().then(|| folders.reload(&Files::default())))
        })
        .await
    }

    /// Whether the grants file has changed since it was read. This makes one blocking system call.
    pub fn is_outdated(&self) -> bool {
        let on_disk = self.stamp_on_disk();
        *self.stamp.lock() != on_disk
    }

    fn stamp_on_disk(&self) -> Stamp {
        let found = Status::at(&self.settings.paths.folders_path()).ok()?;
        Some((found.inode, found.size, found.changed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grants(list: &[(&str, bool)]) -> Vec<Grant> {
        list.iter().map(|(path, write)| Grant::new(path, *write)).collect()
    }

    #[test]
    fn only_less_access_is_a_withdrawal() {
        let withdrawn = |held, now| {
            let listed = grants(now).into_iter().map(|grant| Listed { grant, problem: None });
            Grants { listed: listed.collect(), problem: None }.withdrawn_from(&grants(held))
        };
        let nested = [("/a", true), ("/a/b", false)];
        assert_eq!(withdrawn(&[("/a", false)], &[("/a", true), ("/b", false)]), None);
        assert_eq!(withdrawn(&nested, &nested), None);
        assert_eq!(withdrawn(&[("/a", false)], &[]).unwrap(), "the user took back the folder /a");
        assert_eq!(
            withdrawn(&[("/a", true)], &nested).unwrap(),
            "the user made the folder /a/b read-only"
        );
    }
}
