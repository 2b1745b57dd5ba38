//! Walks a directory tree that somebody hostile may be changing, without following a link.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, openat, statat};

/// The deepest level that a walk enters. It is limited because each level holds a descriptor open.
pub const DEEPEST: usize = 64;

pub struct Entry<'a> {
    pub parent: BorrowedFd<'a>,
    pub name: &'a OsStr,
    /// The entry's path relative to the root of the walk, whose own path is empty.
    pub path: &'a Path,
    pub stat: Stat,
}

impl Entry<'_> {
    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }
}

pub trait Visitor {
    fn visit(&mut self, entry: &Entry<'_>);

    /// Called for a directory after `visit` and before its entries are listed.
    fn enter(&mut self, directory: BorrowedFd<'_>, path: &Path);
}

fn open_directory(parent: impl AsFd, name: &OsStr) -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(parent, name, flags, Mode::empty()).ok()
}

/// Visits `path` and everything below it, skipping entries that vanish during the walk.
pub fn walk(root: BorrowedFd<'_>, path: &Path, visitor: &mut impl Visitor) {
    let mut parent: Option<OwnedFd> = None;
    for name in path.parent().into_iter().flatten() {
        parent = open_directory(parent.as_ref().map_or(root, AsFd::as_fd), name);
        if parent.is_none() {
            return;
        }
    }
    let name = path.file_name().unwrap_or(OsStr::new("."));
    walk_entry(parent.as_ref().map_or(root, AsFd::as_fd), name, path, visitor);
}

fn walk_entry(parent: BorrowedFd<'_>, name: &OsStr, path: &Path, visitor: &mut impl Visitor) {
    let Ok(stat) = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) else { return };
    let entry = Entry { parent, name, path, stat };
    visitor.visit(&entry);
    if entry.file_type() != FileType::Directory || path.iter().count() >= DEEPEST {
        return;
    }
    let Some(directory) = open_directory(parent, name) else { return };
    visitor.enter(directory.as_fd(), path);
    for child in Dir::read_from(&directory).into_iter().flatten().map_while(Result::ok) {
        let name = OsStr::from_bytes(child.file_name().to_bytes());
        if name != "." && name != ".." {
            walk_entry(directory.as_fd(), name, &path.join(name), visitor);
        }
    }
}
