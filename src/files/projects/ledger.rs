//! Tracks the files and sizes in `/projects`, rescanning only the paths that changed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::access::Access;
use super::tree::{self, Entry, Visitor};
use crate::audit::{Change, ChangeKind};
use crate::base::sync::Lock;
use crate::os::directory::Directory;
use crate::os::folder_events::{Events, Readiness};
use crate::os::{FileTime, Kind, Status, paths};

/// The least that a file counts towards the `/projects` limit, so that the limit also bounds the
/// number of files.
pub const SMALLEST_ENTRY: u64 = 4096;
/// The size given to a directory that is too deep to measure, which exceeds any limit.
const UNMEASURABLE: u64 = 1 << 50;

#[derive(Debug, Clone, Copy, PartialEq)]
struct Stamp {
    is_directory: bool,
    shuts_host_out: bool,
    size: u64,
    version: (u64, FileTime),
}

struct Difference {
    at_start: Option<Stamp>,
    now: Option<Stamp>,
    is_uncertain: bool,
}

type Differences = Lock<BTreeMap<PathBuf, Difference>>;

#[derive(Default)]
pub struct Recording(Arc<Differences>);

impl Recording {
    pub fn shuts_host_out(&self) -> bool {
        self.0
            .lock()
            .values()
            .any(|difference| difference.now.is_some_and(|stamp| stamp.shuts_host_out))
    }

    pub fn changes(&self) -> Vec<Change> {
        let differences = self.0.lock();
        let changes = differences.iter().filter_map(|(path, difference)| {
            let file = |stamp: Option<Stamp>| stamp.filter(|stamp| !stamp.is_directory);
            let (kind, size) = match (file(difference.at_start), file(difference.now)) {
                (None, Some(now)) => (ChangeKind::Created, now.size),
                (Some(_), Some(now)) => (ChangeKind::Modified, now.size),
                (Some(_), None) => (ChangeKind::Deleted, 0),
                (None, None) => return None,
            };
            let path = format!("/projects/{}", paths::in_sandbox(path));
            Some(Change { path, kind, size, is_uncertain: difference.is_uncertain })
        });
        changes.collect()
    }
}

pub struct Ledger {
    root: Directory,
    root_inode: u64,
    access: Access,
    events: Option<Events>,
    pending: BTreeSet<PathBuf>,
    stamps: BTreeMap<PathBuf, Stamp>,
    total_bytes: u128,
    /// During the latest update.
    has_changed: bool,
    recordings: Vec<Weak<Differences>>,
}

impl Ledger {
    pub fn open(root: &Path, access: Access) -> io::Result<Self> {
        let root = Directory::trusted(root)?;
        let mut ledger = Self {
            root_inode: root.status(".".as_ref())?.inode,
            root,
            access,
            events: Events::new(),
            pending: BTreeSet::new(),
            stamps: BTreeMap::new(),
            total_bytes: 0,
            has_changed: false,
            recordings: Vec::new(),
        };
        ledger.rescan(Path::new(""));
        Ok(ledger)
    }

    /// Whether this ledger is still valid, which it is not once the user has replaced the directory
    /// or the runtime needs a different access.
    pub fn is_current(&self, root: &Path, access: Access) -> bool {
        self.access == access && Status::at(root).is_ok_and(|found| found.inode == self.root_inode)
    }

    pub fn readiness(&self) -> Option<Readiness> {
        self.events.as_ref()?.readiness()
    }

    pub fn is_watched(&self) -> bool {
        self.events.is_some()
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_bytes.try_into().unwrap_or(u64::MAX)
    }

    pub fn record(&mut self) -> Recording {
        let recording = Recording::default();
        self.recordings.retain(|recording| recording.strong_count() > 0);
        self.recordings.push(Arc::downgrade(&recording.0));
        recording
    }

    pub fn is_recording(&self) -> bool {
        self.recordings.iter().any(|recording| recording.strong_count() > 0)
    }

    pub fn has_pending_changes(&mut self) -> bool {
        match &mut self.events {
            Some(events) => events.drain_into(&mut self.pending),
            None => drop(self.pending.insert(PathBuf::new())),
        }
        !self.pending.is_empty()
    }

    /// Returns whether anything has been written. An event counts even if size and time are the
    /// same as before, since code can set a file's time back.
    pub fn update(&mut self) -> bool {
        self.has_changed = self.events.is_some();
        let mut last_scanned: Option<PathBuf> = None;
        for path in std::mem::take(&mut self.pending) {
            if !last_scanned.as_ref().is_some_and(|scanned| path.starts_with(scanned)) {
                self.rescan(&path);
                last_scanned = Some(path);
            }
        }
        self.has_changed
    }

    fn rescan(&mut self, path: &Path) {
        let is_first = self.stamps.is_empty();
        let mut scan = Walk {
            access: self.access,
            is_first,
            events: &mut self.events,
            found: BTreeMap::new(),
        };
        tree::walk(&self.root, path, &mut scan);
        let found = scan.found;
        let later = self.stamps.range(path.to_owned()..).map(|(known, _)| known);
        let known = later.take_while(|known| known.starts_with(path));
        let gone: Vec<_> = known.filter(|known| !found.contains_key(*known)).cloned().collect();
        gone.into_iter().for_each(|path| self.set(path, None));
        found.into_iter().for_each(|(path, stamp)| self.set(path, Some(stamp)));
    }

    fn set(&mut self, path: PathBuf, now: Option<Stamp>) {
        let before = match now {
            Some(stamp) => self.stamps.insert(path.clone(), stamp),
            None => self.stamps.remove(&path),
        };
        if before == now {
            return;
        }
        self.has_changed = true;
        let weight = |stamp: Option<Stamp>| {
            u128::from(stamp.map_or(0, |stamp| stamp.size.max(SMALLEST_ENTRY)))
        };
        self.total_bytes = self.total_bytes + weight(now) - weight(before);
        let recordings: Vec<_> = self.recordings.iter().filter_map(Weak::upgrade).collect();
        for recording in &recordings {
            let mut differences = recording.lock();
            let at_start = differences.remove(&path).map_or(before, |earlier| earlier.at_start);
            if at_start != now {
                differences.insert(
                    path.clone(),
                    Difference { at_start, now, is_uncertain: recordings.len() > 1 },
                );
            }
        }
    }
}

struct Walk<'a> {
    access: Access,
    is_first: bool,
    events: &'a mut Option<Events>,
    found: BTreeMap<PathBuf, Stamp>,
}

impl Visitor for Walk<'_> {
    fn visit(&mut self, entry: &Entry<'_>) {
        self.access.repair(entry, self.is_first);
        let (status, shuts_host_out) = (&entry.status, self.access.shuts_host_out(entry));
        let stamp = if status.kind == Kind::Directory {
            let size = if entry.path.iter().count() >= tree::DEEPEST { UNMEASURABLE } else { 0 };
            Stamp { is_directory: true, shuts_host_out, size, version: Default::default() }
        } else {
            let version = (status.inode, status.modified);
            Stamp { is_directory: false, shuts_host_out, size: status.size, version }
        };
        self.found.insert(entry.path.to_owned(), stamp);
    }

    fn enter(&mut self, directory: &Directory, path: &Path) {
        // If inotify runs out of watches, fall back to full scans, which are slower but miss
        // nothing.
        self.events.take_if(|events| !events.watch(directory, path));
    }
}

#[cfg(unix)]
#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_recording_holds_net_changes_and_links_are_not_followed() {
        let (store, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let path = |name: &str| store.path().join(name);
        let secret = outside.path().join("secret");
        fs::write(&secret, vec![0; 100_000]).unwrap();
        fs::set_permissions(&secret, fs::Permissions::from_mode(0o666)).unwrap();
        for name in ["edited", "removed", "untouched"] {
            fs::write(path(name), "x").unwrap();
        }
        let mut ledger = Ledger::open(store.path(), Access::HostUser).unwrap();
        let recording = ledger.record();

        fs::write(path("edited"), "xyz").unwrap();
        fs::remove_file(path("removed")).unwrap();
        fs::create_dir(path("new")).unwrap();
        fs::write(path("new/file"), "").unwrap();
        symlink(outside.path(), path("to-directory")).unwrap();
        symlink(&secret, path("to-file")).unwrap();
        assert!(ledger.has_pending_changes());
        ledger.update();

        let changes: Vec<_> = recording
            .changes()
            .iter()
            .map(|change| format!("{:?} {}", change.kind, change.path))
            .collect();
        let expected = [
            "Modified /projects/edited",
            "Created /projects/new/file",
            "Deleted /projects/removed",
            "Created /projects/to-directory",
            "Created /projects/to-file",
        ];
        assert_eq!(changes, expected);
        assert_eq!(ledger.total_bytes(), 7 * SMALLEST_ENTRY);
        assert_eq!(fs::metadata(&secret).unwrap().mode() & 0o777, 0o666);
    }
}
