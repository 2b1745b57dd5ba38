//! Locks on files, which show other processes that their holder is alive.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::base::files;
use crate::os::LockKind::{self, Exclusive, Shared};
use crate::os::locks;

/// A lock on a file, which is released when this value is dropped or its process ends.
pub struct FileLock(File);

impl FileLock {
    /// Takes the exclusive lock on `path`, waiting for any holder. Like the other functions that
    /// take a lock by path, it creates the file if it is missing.
    pub fn exclusive(path: &Path) -> io::Result<Self> {
        Self::on(files::open_private_for_append(path)?, Exclusive)
    }

    /// Takes the exclusive lock on `path`, or returns `None` if somebody else holds a lock on it.
    pub fn try_exclusive(path: &Path) -> io::Result<Option<Self>> {
        Self::try_on(files::open_private_for_append(path)?, Exclusive)
    }

    /// Takes a shared lock on `path`, which any number of holders can have at once.
    pub fn shared(path: &Path) -> io::Result<Self> {
        Self::on(files::open_private_for_append(path)?, Shared)
    }

    /// Takes the exclusive lock on an existing directory, waiting for any holder.
    pub fn on_directory(path: &Path) -> io::Result<Self> {
        Self::on(locks::open_directory(path)?, Exclusive)
    }

    pub fn try_on_directory(path: &Path, kind: LockKind) -> io::Result<Option<Self>> {
        Self::try_on(locks::open_directory(path)?, kind)
    }

    fn on(file: File, kind: LockKind) -> io::Result<Self> {
        locks::lock(&file, kind).map(|()| Self(file))
    }

    pub fn try_on(file: File, kind: LockKind) -> io::Result<Option<Self>> {
        Ok(locks::try_lock(&file, kind)?.then(|| Self(file)))
    }

    /// Whether somebody holds the exclusive lock on `path`. It probes with a shared lock, so that
    /// two processes that ask at once do not take each other for a holder.
    pub fn is_held_exclusively(path: &Path) -> bool {
        matches!(File::open(path).and_then(|file| Self::try_on(file, Shared)), Ok(None))
    }

    /// Whether somebody holds any lock on `path`. Two processes that ask at once can take each
    /// other for a holder, but a real holder is never missed.
    pub fn is_held(path: &Path) -> bool {
        matches!(File::open(path).and_then(|file| Self::try_on(file, Exclusive)), Ok(None))
    }
}

impl Drop for FileLock {
    /// Unlocks explicitly, since closing the file is not enough while a newly forked child holds a
    /// copy of the descriptor.
    fn drop(&mut self) {
        let _ = locks::unlock(&self.0);
    }
}
