//! Manages the folders of package installations: each is built aside, linked into place, and
//! removed once no session uses it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use crate::base::file_lock::FileLock;
use crate::base::sync::Lock;
use crate::os::files::{create_pointer, read_pointer, rename, set_mode};
use crate::os::{Kind, LockKind, Status};

const PREFIX: &str = ".install-";

/// Creates a folder for a new installation. Dropping it removes the folder, and [`remove_unused`]
/// does so after a crash.
pub fn new_folder(root: &Path) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix(PREFIX).tempdir_in(root)
}

/// Makes an installation readable by the sandbox's user, whatever the installer's umask was.
pub fn open_to_all(path: &Path) -> io::Result<()> {
    let found = Status::of_entry(path)?;
    if found.kind == Kind::Link {
        return Ok(());
    }
    set_mode(path, if found.mode & 0o100 != 0 { 0o755 } else { 0o644 })?;
    if found.kind == Kind::Directory {
        fs::read_dir(path)?.try_for_each(|entry| open_to_all(&entry?.path()))?;
    }
    Ok(())
}

/// Returns the installation that `link` points to. Without one, nothing is at the result.
pub fn current(link: &Path) -> PathBuf {
    read_pointer(link).map_or(link.to_owned(), |target| link.with_file_name(target))
}

pub fn switch(link: &Path, installation: TempDir) -> io::Result<()> {
    let draft = installation.path().with_extension("link");
    create_pointer(installation.path().file_name().unwrap_or_default().as_ref(), &draft)?;
    rename(&draft, link)?;
    let _ = installation.keep();
    Ok(())
}

/// Removes the installations that are neither linked nor leased. The caller must hold the lock on
/// `root`, or this could remove one that is still being built.
pub fn remove_unused(root: &Path) -> io::Result<()> {
    let entries = fs::read_dir(root)?.collect::<io::Result<Vec<_>>>()?;
    let (ours, others): (Vec<_>, Vec<_>) = entries
        .iter()
        .partition(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()));
    let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
    let linked = HashSet::<_>::from_iter(others.iter().map(|entry| current(&entry.path())));
    for entry in ours.iter().filter(|entry| !linked.contains(&entry.path())) {
        if !is_folder(entry) {
            fs::remove_file(entry.path())?;
        } else if FileLock::try_on_directory(&entry.path(), LockKind::Exclusive)?.is_some() {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

/// The installations that one session may have imported from. A package loads more of itself as it
/// is used, so each is protected from removal by a shared lock, which other bridges see and which
/// is released if this one dies.
#[derive(Default)]
pub struct Leases(Lock<HashMap<PathBuf, FileLock>>);

impl Leases {
    pub(super) fn add(&self, link: &Path) {
        let (Ok(target), mut held) = (read_pointer(link), self.0.lock()) else { return };
        if !held.contains_key(&target)
            && let Ok(Some(lock)) =
                FileLock::try_on_directory(&link.with_file_name(&target), LockKind::Shared)
        {
            held.insert(target, lock);
        }
    }
}
