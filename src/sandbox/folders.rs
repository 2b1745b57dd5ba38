//! Decides how one sandbox mounts the folders that the user has granted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Backend;
use super::guest::Guest;
use crate::base::fault;
use crate::base::problem::Problem;
use crate::base::settings::{Settings, User};
use crate::files::grants::{Grant, Grants, exceptions, git};
use crate::files::undo::{Recorder, UndoStore};
use crate::os::paths::in_sandbox;
use crate::os::{Kind, Status};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    /// The folder's path on the host.
    pub path: PathBuf,
    pub write: bool,
    pub owner: User,
    inode: u64,
}

impl Mount {
    fn of(path: &Path, write: bool) -> Option<Self> {
        let found = Status::of_entry(path).ok()?;
        let owner = User { uid: found.owner.0, gid: found.owner.1 };
        let mount = Self { path: path.to_owned(), write, owner, inode: found.inode };
        matches!(found.kind, Kind::Directory | Kind::File).then_some(mount)
    }

    /// Whether another folder has taken this path, while the mount still shows the original one.
    /// This does blocking file I/O.
    pub fn is_replaced(&self) -> bool {
        Self::of(&self.path, self.write).is_some_and(|now| now.inode != self.inode)
    }
}

/// What exists on disk for a set of grants.
pub struct Found {
    folders: Vec<Mount>,
    /// The paths that git owns in the granted folders, each with a read-only mount if it exists as
    /// a file or a directory.
    of_git: BTreeMap<PathBuf, Option<Mount>>,
}

impl Found {
    /// Looks up the granted folders on disk. This does blocking file I/O.
    pub fn of(grants: &Grants) -> Self {
        let places = grants.usable().flat_map(|grant| git::own_places(&grant.path));
        Self {
            folders: grants.usable().filter_map(|it| Mount::of(&it.path, it.write)).collect(),
            of_git: places.map(|place| (place.clone(), Mount::of(&place, false))).collect(),
        }
    }
}

#[derive(Debug, Default, Clone, PartialEq)]
pub struct FolderMounts {
    /// The folders to mount, with each parent before the folders inside it.
    pub folders: Vec<Mount>,
    /// The user's grants, mounted or not.
    listed: Vec<Grant>,
    /// The read-only grants that lie inside writable ones but could not be mounted, for example
    /// because the folder is missing.
    absent: Vec<Grant>,
    /// The paths that git owns in the writable folders, whether or not they exist.
    protected: Vec<PathBuf>,
    /// Read-only mounts over the `protected` paths that exist, which also stop changes of file
    /// mode.
    seals: Vec<Mount>,
    /// Notes that say which grants this sandbox lacks or has only read-only, and why.
    pub notes: Vec<String>,
}

impl FolderMounts {
    pub fn choose(grants: &Grants, found: Found, backend: &dyn Backend) -> Self {
        let mut chosen = Self::default();
        let refusals = grants.listed.iter().filter_map(|listed| listed.problem.as_ref());
        chosen.notes.extend(grants.problem.iter().chain(refusals).map(left_out));
        for mut folder in found.folders {
            let name = folder.path.display().to_string();
            let mut admitted = backend.admit(&folder, &chosen.folders);
            if let (Err(problem), true) = (&admitted, folder.write) {
                let note = only_readable(&problem.clone().during(&name));
                folder.write = false;
                admitted =
                    backend.admit(&folder, &chosen.folders).map(|()| chosen.notes.push(note));
            }
            match admitted {
                Ok(()) => chosen.folders.push(folder),
                Err(problem) => chosen.notes.push(left_out(&problem.during(name))),
            }
        }
        let is_absent = |grant: &&Grant| {
            let holder = chosen.folders.iter().rfind(|it| grant.path.starts_with(&it.path));
            !grant.write && holder.is_some_and(|holder| holder.write)
        };
        let listed = Vec::from_iter(grants.listed.iter().map(|listed| listed.grant.clone()));
        chosen.absent = listed.iter().filter(is_absent).cloned().collect();
        // Without a folder, the grants make no difference to a sandbox.
        if !chosen.folders.is_empty() {
            chosen.listed = listed;
        }
        chosen.protect(found.of_git);
        chosen
    }

    fn protect(&mut self, places: BTreeMap<PathBuf, Option<Mount>>) {
        for (place, mount) in places {
            let is_covered = self.protected.iter().any(|outer| place.starts_with(outer));
            let holder = self.folders.iter().rfind(|folder| place.starts_with(&folder.path));
            let is_writable = holder.is_some_and(|folder| folder.write);
            let holds_writable =
                self.folders.iter().any(|it| it.write && it.path.starts_with(&place));
            if is_covered || !(is_writable || holds_writable) {
                continue;
            }
            let is_folder = self.folders.iter().any(|folder| folder.path == place);
            self.seals.extend(mount.filter(|_| is_writable && !is_folder));
            self.protected.push(place);
        }
    }

    /// Returns the mounts to try after a start failed with `problem`: first all folders read-only,
    /// then no folders. Returns `None` when there is nothing left to drop.
    pub fn reduced(&self, runtime: &str, problem: &Problem) -> Option<Self> {
        let is_lost = |folder: &&Mount| folder.write || self.folders.iter().all(|it| !it.write);
        let names = self.folders.iter().filter(is_lost).map(|it| it.path.display().to_string());
        let names = names.collect::<Vec<_>>().join(", ");
        let problem = Problem::new(format!("{names}, on the {runtime} runtime: {}", problem.cause));
        let (folders, note) = match &self.folders[..] {
            [] => return None,
            folders if folders.iter().all(|it| !it.write) => (Vec::new(), left_out(&problem)),
            folders => {
                let read_only = folders.iter().map(|it| Mount { write: false, ..it.clone() });
                (read_only.collect(), only_readable(&problem))
            }
        };
        Some(Self { folders, listed: self.listed.clone(), notes: vec![note], ..Self::default() })
    }

    /// Returns every mount, including those that protect git's paths, in the order in which to
    /// mount them.
    pub fn all(&self) -> Vec<Mount> {
        let mut all = [&self.folders[..], &self.seals].concat();
        all.sort_by(|one, other| one.path.cmp(&other.path));
        all
    }

    fn mounted_grants(&self) -> Vec<Grant> {
        self.folders.iter().map(|it| Grant::new(&it.path, it.write)).collect()
    }

    /// Returns every grant that decides what code may change, mounted or not, with each parent
    /// before the folders inside it.
    pub fn grants(&self) -> Vec<Grant> {
        let mut grants = [self.mounted_grants(), self.absent.clone()].concat();
        grants.sort_by(|one, other| one.path.cmp(&other.path));
        grants
    }

    /// Returns the user's grants that this sandbox can see into, each with the access that it has
    /// there.
    pub fn terms(&self) -> Vec<Grant> {
        let access = self.grants();
        let with_access = |grant: &Grant| {
            let holder = access.iter().rfind(|it| grant.path.starts_with(&it.path))?;
            Some(Grant { write: holder.write, ..grant.clone() })
        };
        self.listed.iter().filter_map(with_access).collect()
    }

    /// Lists the mounted folders in which old versions are kept.
    fn recorded(&self) -> impl Iterator<Item = &Mount> {
        let has_undo =
            |it: &&Mount| self.listed.iter().any(|grant| grant.path == it.path && grant.undo);
        self.folders.iter().filter(|folder| folder.write).filter(has_undo)
    }

    /// Makes the recorder for a sandbox with these folders, if any of them has undo.
    pub fn recorder(&self, settings: &Settings) -> Option<Arc<Recorder>> {
        let folders = Vec::from_iter(self.recorded().map(|it| (it.path.clone(), it.inode)));
        (!folders.is_empty()).then(|| Recorder::new(UndoStore::new(settings), folders).into())
    }

    /// Returns the environment variable that describes the folders to the guest, if there are any.
    pub fn variable(&self, guest: &Guest) -> Option<(String, String)> {
        let text = |path: &Path| in_sandbox(path).into_owned();
        let for_the_guest =
            |grants: Vec<Grant>| Vec::from_iter(grants.iter().map(Grant::in_sandbox));
        // From the inode of `/ipc`, the guest learns whether its mounts number files as we do.
        let inodes = self.all().into_iter().map(|it| (text(&it.path), it.inode));
        let inodes = inodes.chain([("/ipc".to_owned(), guest.inode)]);
        let is_foreign = fault::is_on("FOREIGN_MOUNTS");
        let inodes = inodes.map(|(path, inode)| (path, inode ^ u64::from(is_foreign)));
        let with_exceptions = self.terms().into_iter().filter(|it| !it.except.is_empty());
        let exceptions =
            with_exceptions.map(|it| (text(&it.path), exceptions::expressions(&it.except)));
        let order = json!({
            "exceptions": BTreeMap::from_iter(exceptions),
            "recorded": Vec::from_iter(self.recorded().map(|it| text(&it.path))),
            "folders": for_the_guest(self.mounted_grants()),
            "access": for_the_guest(self.grants()),
            "inodes": BTreeMap::from_iter(inodes),
            "leaves_out_rules_for_mounts": is_foreign,
            "protected": self.protected.iter().map(|path| text(path)).collect::<Vec<_>>(),
            "newest_landlock": crate::os::confinement::newest_landlock(),
        });
        (!self.folders.is_empty()).then(|| ("MCP_BRIDGE_FOLDERS".to_owned(), order.to_string()))
    }
}

pub(super) fn left_out(problem: &Problem) -> String {
    note("A granted folder is not in this session", problem)
}

fn only_readable(problem: &Problem) -> String {
    note("A folder granted with --write is read-only in this session", problem)
}

fn note(what: &str, Problem { cause, hint, .. }: &Problem) -> String {
    let hint = hint.as_ref().map(|hint| format!(" The user can {hint}.")).unwrap_or_default();
    format!("{what}: {cause}.{hint}")
}
