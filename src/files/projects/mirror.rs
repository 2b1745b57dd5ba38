//! Keeps a folder in step with its copy in a sandbox that cannot mount it. All of this is blocking
//! I/O.
//!
//! Nothing from the copy is trusted: each path is checked, and opened without following a link.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::ledger::SMALLEST_ENTRY;
use super::tree::{self, Entry, Visitor};
use crate::base::file_lock::FileLock;
use crate::os::directory::Directory;
use crate::os::{Errno, Kind, LockKind, Status};

/// The name prefix of a file that is still being received, which neither side copies.
const DRAFT: &str = ".mcp-bridge-draft";
/// The age at which a partly received file is deleted, as left behind by a bridge that was killed.
const ABANDONED_SECONDS: i64 = 3600;

#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    Absent,
    Directory,
    Link(PathBuf),
    File { size: u64, mode: u32, modified_nanoseconds: i64 },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Item {
    /// The item's path, relative to the mirrored folder.
    pub path: PathBuf,
    pub content: Content,
}

#[derive(Clone, Copy, PartialEq)]
enum Stamp {
    Directory,
    Other { inode: u64, size: u64, modified_nanoseconds: i64 },
}

impl Stamp {
    fn of(status: &Status) -> Self {
        let Status { inode, size, .. } = *status;
        match status.kind {
            Kind::Directory => Self::Directory,
            _ => Self::Other { inode, size, modified_nanoseconds: modified_nanoseconds(status) },
        }
    }

    fn weight(self) -> u64 {
        if let Self::Other { size, .. } = self { size.max(SMALLEST_ENTRY) } else { SMALLEST_ENTRY }
    }
}

fn modified_nanoseconds(Status { modified, .. }: &Status) -> i64 {
    modified.0.saturating_mul(1_000_000_000).saturating_add(modified.1)
}

pub struct Mirror {
    root: Arc<Directory>,
    /// Each path that the copy has, with the host's version of it when it was last copied.
    known: BTreeMap<PathBuf, Stamp>,
    known_bytes: u128,
    most_bytes: u64,
}

impl Mirror {
    /// Opens `root` for mirroring. Changes from the copy may not grow it past `most_bytes`.
    pub fn open(root: &Path, most_bytes: u64) -> io::Result<Self> {
        let root = Directory::trusted(root)?.into();
        Ok(Self { root, known: BTreeMap::new(), known_bytes: 0, most_bytes })
    }

    /// Calls `send` for each change that the copy lacks, with the open file if the item is one.
    pub fn give(
        &mut self,
        mut send: impl FnMut(Item, Option<File>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut scan = Scan::default();
        tree::walk(&self.root, Path::new(""), &mut scan);
        let is_gone = |(path, old): &(&PathBuf, &Stamp)| {
            let is_directory = |stamp: &Stamp| *stamp == Stamp::Directory;
            scan.0.get(*path).is_none_or(|now| is_directory(now) != is_directory(old))
        };
        let gone = self.known.iter().rev().filter(is_gone).map(|(path, _)| path.clone());
        for path in Vec::from_iter(gone) {
            self.remember(&path, None);
            send(Item { path, content: Content::Absent }, None)?;
        }
        for (path, stamp) in scan.0 {
            // A file that has just vanished or cannot be read is skipped, and tried again after the
            // next change.
            if self.known.get(&path) != Some(&stamp)
                && let Ok((content, status, file)) = self.read(&path)
            {
                self.remember(&path, Some(Stamp::of(&status)));
                send(Item { path, content }, file)?;
            }
        }
        Ok(())
    }

    fn read(&self, path: &Path) -> io::Result<(Content, Status, Option<File>)> {
        let (parent, name) = self.parent_of(path, false)?;
        let status = parent.status(name)?;
        match status.kind {
            Kind::Directory => return Ok((Content::Directory, status, None)),
            Kind::Link => return Ok((Content::Link(parent.read_link(name)?.into()), status, None)),
            _ => {}
        }
        let file = parent.open_file(name, false)?;
        let status @ Status { kind: Kind::File, size, mode, .. } = Status::of(&file)? else {
            return Err(Errno::INVAL.into());
        };
        let modified_nanoseconds = modified_nanoseconds(&status);
        Ok((Content::File { size, mode, modified_nanoseconds }, status, Some(file)))
    }

    /// Applies one of the copy's changes to the host's folder. A file appears atomically, once
    /// `pieces` has ended without an error.
    pub fn take(
        &mut self,
        Item { path, content }: &Item,
        pieces: impl Iterator<Item = io::Result<impl AsRef<[u8]>>>,
        is_durable: bool,
    ) -> io::Result<()> {
        let size = match content {
            Content::Absent => return self.remove(path, is_durable),
            Content::File { size, .. } => *size,
            Content::Directory | Content::Link(_) => 0,
        };
        self.admit(path, size)?;
        let (parent, name) = self.parent_of(path, true)?;
        let draft = OsString::from(format!("{DRAFT}-{}", uuid::Uuid::new_v4()));
        let drafted = match *content {
            Content::Link(ref target) => parent.create_link(&draft, target.as_os_str()),
            Content::File { mode, modified_nanoseconds, .. } => {
                write(&parent, &draft, mode, size, pieces).and_then(|file| {
                    let since_1970 = Duration::from_nanos(modified_nanoseconds.max(0) as u64);
                    file.set_modified(SystemTime::UNIX_EPOCH + since_1970)?;
                    if is_durable { file.sync_all() } else { Ok(()) }
                })
            }
            _ => {
                open_directory(&parent, name, true)?;
                self.remember(path, Some(Stamp::Directory));
                return Ok(());
            }
        };
        let placed = drafted.and_then(|()| {
            let status = parent.status(&draft)?;
            parent.rename(&draft, &parent, name).map(|()| status)
        });
        let status = placed.inspect_err(|_| _ = parent.remove(&draft, Kind::File))?;
        self.remember(path, Some(Stamp::of(&status)));
        if is_durable { parent.as_file()?.sync_all() } else { Ok(()) }
    }

    fn admit(&self, path: &Path, size: u64) -> io::Result<()> {
        let new_parents = path.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty());
        let new_parents = new_parents.filter(|it| !self.known.contains_key(*it)).count() as u64;
        let weight =
            u128::from(size.max(SMALLEST_ENTRY)) + u128::from(new_parents * SMALLEST_ENTRY);
        let old = u128::from(self.known.get(path).map_or(0, |stamp| stamp.weight()));
        if weight > old && self.known_bytes + weight - old > self.most_bytes.into() {
            let cause = "there is no room for it (MCP_BRIDGE_MAX_STORE)";
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, cause));
        }
        Ok(())
    }

    /// Deletes a path only if it is still the version that the copy had. A newer file stays, and so
    /// does a folder that is not empty.
    fn remove(&mut self, path: &Path, is_durable: bool) -> io::Result<()> {
        let Some(seen) = self.remember(path, None) else { return Ok(()) };
        let Ok((parent, name)) = self.parent_of(path, false) else { return Ok(()) };
        if let Ok(now) = parent.status(name)
            && Stamp::of(&now) == seen
            && let Err(error) = parent.remove(name, now.kind)
            && !matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::NotFound)
        {
            return Err(error);
        }
        if is_durable { parent.as_file()?.sync_all() } else { Ok(()) }
    }

    /// Tries to take the lock on `subfolder` that a sandbox with a real mount would take. Returns
    /// `None` while somebody else holds it.
    pub fn try_lock(&self, subfolder: &str) -> io::Result<Option<FileLock>> {
        let folder = open_directory(&self.root, subfolder.as_ref(), true);
        // If the subfolder is a link, which is never followed, lock the root instead.
        FileLock::try_on(folder.as_ref().unwrap_or(&self.root).as_file()?, LockKind::Exclusive)
    }

    fn remember(&mut self, path: &Path, stamp: Option<Stamp>) -> Option<Stamp> {
        let old = match stamp {
            Some(stamp) => self.known.insert(path.to_owned(), stamp),
            None => self.known.remove(path),
        };
        let weight = |stamp: Option<Stamp>| u128::from(stamp.map_or(0, Stamp::weight));
        self.known_bytes = self.known_bytes + weight(stamp) - weight(old);
        if let Some(parent) = path.parent().filter(|it| !it.as_os_str().is_empty())
            && stamp.is_some()
            && !self.known.contains_key(parent)
        {
            self.remember(parent, Some(Stamp::Directory));
        }
        old
    }

    fn parent_of<'a>(
        &self,
        path: &'a Path,
        create: bool,
    ) -> io::Result<(Arc<Directory>, &'a OsStr)> {
        let names = path.components().map(|component| match component {
            Component::Normal(name) if !is_draft(name) => Ok(name),
            _ => Err(io::Error::other("that is no path inside the folder")),
        });
        let names = names.collect::<io::Result<Vec<_>>>()?;
        if names.len() >= tree::DEEPEST {
            return Err(io::Error::other("it is nested too deeply"));
        }
        let (name, parents) = names.split_last().ok_or(Errno::INVAL)?;
        let mut parent = self.root.clone();
        for name in parents {
            parent = open_directory(&parent, name, create)?.into();
        }
        Ok((parent, name))
    }
}

fn is_draft(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(DRAFT.as_bytes())
}

fn open_directory(parent: &Directory, name: &OsStr, create: bool) -> io::Result<Directory> {
    match parent.enter(name) {
        Err(error) if create && error.kind() == ErrorKind::NotFound => {
            match parent.create_directory(name, 0o755) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
                _ => parent.enter(name),
            }
        }
        opened => opened,
    }
}

fn write(
    parent: &Directory,
    name: &OsStr,
    mode: u32,
    mut room: u64,
    pieces: impl Iterator<Item = io::Result<impl AsRef<[u8]>>>,
) -> io::Result<File> {
    let mut file = parent.create_file(name, mode & 0o755 | 0o600)?;
    for piece in pieces {
        let piece = piece?;
        room = room.checked_sub(piece.as_ref().len() as u64).ok_or(Errno::FBIG)?;
        file.write_all(piece.as_ref())?;
    }
    Ok(file)
}

#[derive(Default)]
struct Scan(BTreeMap<PathBuf, Stamp>);

impl Visitor for Scan {
    fn visit(&mut self, entry: &Entry<'_>) {
        if is_draft(entry.name) {
            if jiff::Timestamp::now().as_second() - entry.status.changed.0 > ABANDONED_SECONDS {
                let _ = entry.parent.remove(entry.name, Kind::File);
            }
        } else if entry.status.kind != Kind::Special && !entry.path.as_os_str().is_empty() {
            self.0.insert(entry.path.to_owned(), Stamp::of(&entry.status));
        }
    }

    fn enter(&mut self, _: &Directory, _: &Path) {}
}

#[cfg(unix)]
#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    fn take(mirror: &mut Mirror, path: &str, content: Content, data: &str) -> io::Result<()> {
        mirror.take(&Item { path: path.into(), content }, [Ok(data)].into_iter(), false)
    }

    fn file(size: u64) -> Content {
        Content::File { size, mode: 0o6777, modified_nanoseconds: 5 }
    }

    fn given(mirror: &mut Mirror) -> Vec<String> {
        let mut given = Vec::new();
        let note = |Item { path, content }, file: Option<File>| {
            let text = file.map_or(Ok(format!("{content:?}")), io::read_to_string)?;
            given.push(format!("{} {text}", path.display()));
            Ok(())
        };
        mirror.give(note).unwrap();
        given
    }

    #[test]
    fn no_path_or_link_of_the_copy_leads_out() {
        let home = tempfile::tempdir().unwrap();
        let (store, secret) = (home.path().join("store"), home.path().join("secret"));
        fs::create_dir(&store).unwrap();
        fs::write(&secret, "secret").unwrap();
        let mirror = &mut Mirror::open(&store, 1 << 20).unwrap();
        take(mirror, "up", Content::Link("..".into()), "").unwrap();
        take(mirror, "link", Content::Link(secret.clone()), "").unwrap();
        let (absolute, deep) = (secret.to_str().unwrap(), "a/".repeat(64));
        for path in ["../secret", "a/../../secret", "up/secret", "up/a/b", "", ".", absolute, &deep]
        {
            assert!(take(mirror, path, file(1), "x").is_err(), "{path}");
            assert!(take(mirror, path, Content::Directory, "").is_err(), "{path}");
            take(mirror, path, Content::Absent, "").unwrap();
        }
        let links = [format!("link Link({secret:?})"), "up Link(\"..\")".to_owned()];
        assert_eq!(given(&mut Mirror::open(&store, 0).unwrap()), links);
        take(mirror, "link", file(1), "x").unwrap();
        assert_eq!(fs::symlink_metadata(store.join("link")).unwrap().mode() & 0o7022, 0);
        assert_eq!(fs::read_to_string(secret).unwrap(), "secret");
        assert_eq!(fs::read_dir(home.path()).unwrap().count(), 2);
    }

    #[test]
    fn the_copy_cannot_fill_the_disk() {
        let store = tempfile::tempdir().unwrap();
        let mirror = &mut Mirror::open(store.path(), 3 * SMALLEST_ENTRY).unwrap();
        assert!(take(mirror, "huge", file(u64::MAX), "x").is_err());
        assert!(take(mirror, "longer-than-it-said", file(1), "xx").is_err());
        assert!(take(mirror, "a/b/c/d", file(1), "x").is_err());
        assert_eq!(fs::read_dir(store.path()).unwrap().count(), 0);
        take(mirror, "a/b/c", file(1), "x").unwrap();
        assert!(take(mirror, "more", Content::Directory, "").is_err());
        take(mirror, "a/b/c", file(2), "xy").unwrap();
    }

    #[test]
    fn only_changes_are_given_and_a_removal_spares_what_is_newer() {
        let store = tempfile::tempdir().unwrap();
        let mirror = &mut Mirror::open(store.path(), 1 << 20).unwrap();
        for path in ["a/edited", "a/removed", "b"] {
            take(mirror, path, file(1), "x").unwrap();
        }
        assert_eq!(given(mirror), [""; 0]);
        fs::write(store.path().join("a/edited"), "newer").unwrap();
        fs::remove_file(store.path().join("b")).unwrap();
        for path in ["a/edited", "a/removed", "a"] {
            take(mirror, path, Content::Absent, "").unwrap();
        }
        assert_eq!(given(mirror), ["b Absent", "a Directory", "a/edited newer"]);
    }
}
