//! Manages the folders of package installations: each is built aside, linked into place, and
//! removed once no session uses it.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::base::sync::Lock;

const PREFIX: &str = ".install-";

/// Creates a folder for a new installation. Dropping it removes the folder, and [`remove_unused`]
/// does so after a crash.
pub fn new_folder(root: &Path) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix(PREFIX).tempdir_in(root)
}

/// Makes an installation readable by the sandbox's user, whatever the installer's umask was.
pub fn open_to_all(path: &Path) -> io::Result<()> {
    let found = path.symlink_metadata()?;
    if found.is_symlink() {
        return Ok(());
    }
    let is_executable = found.permissions().mode() & 0o100 != 0;
    fs::set_permissions(path, Permissions::from_mode(if is_executable { 0o755 } else { 0o644 }))?;
    if found.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| open_to_all(&entry?.path()))?;
    }
    Ok(())
}

pub fn switch(link: &Path, installation: TempDir) -> io::Result<()> {
    let draft = installation.path().with_extension("link");
    symlink(installation.path().file_name().unwrap_or_default(), &draft)?;
    fs::rename(draft, link)?;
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
    let links = others.iter().filter(|entry| entry.path().is_symlink());
    let linked = links.map(|link| Ok(root.join(fs::read_link(link.path())?)));
    let linked = linked.collect::<io::Result<HashSet<_>>>()?;
    for path in ours.iter().map(|entry| entry.path()).filter(|path| !linked.contains(path)) {
        if path.is_symlink() || File::open(&path)?.try_lock().is_ok() {
            fs::remove_dir_all(path)?;
        }
    }
    Ok(())
}

/// The installations that one session may have imported from. A package loads more of itself as it
/// is used, so each is protected from removal by a shared lock, which other bridges see and which
/// is released if this one dies.
#[derive(Default)]
pub struct Leases(Lock<HashMap<PathBuf, File>>);

impl Leases {
    pub(super) fn add(&self, link: &Path) {
        let (Ok(target), mut held) = (fs::read_link(link), self.0.lock()) else { return };
        if !held.contains_key(&target)
            && let Ok(folder) = File::open(link.with_file_name(&target))
            && folder.try_lock_shared().is_ok()
        {
            held.insert(target, folder);
        }
    }
}
