//! Locks on files, which show other processes that their holder is alive.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use crate::base::files;

/// A lock on a file, which is released when this value is dropped or its process ends.
pub struct FileLock(File);

impl FileLock {
    /// Takes the exclusive lock on `path`, waiting for any holder. Like the other functions that
    /// take a lock by path, it creates the file if it is missing.
    pub fn exclusive(path: &Path) -> io::Result<Self> {
        files::lock(path).map(Self)
    }

    /// Takes the exclusive lock on `path`, or returns `None` if somebody else holds a lock on it.
    pub fn try_exclusive(path: &Path) -> io::Result<Option<Self>> {
        Self::try_exclusive_on(files::open_private_for_append(path)?)
    }

    pub fn try_exclusive_on(file: File) -> io::Result<Option<Self>> {
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Takes a shared lock on `path`, which any number of holders can have at once.
    pub fn shared(path: &Path) -> io::Result<Self> {
        let file = files::open_private_for_append(path)?;
        file.lock_shared().map(|()| Self(file))
    }

    /// Whether somebody holds the exclusive lock on `path`. It probes with a shared lock, so that
    /// two processes that ask at once do not take each other for a holder.
    pub fn is_held_exclusively(path: &Path) -> bool {
        let probe = File::open(path).map(Self);
        probe.is_ok_and(|it| matches!(it.0.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Whether somebody holds any lock on `path`. Two processes that ask at once can take each
    /// other for a holder, but a real holder is never missed.
    pub fn is_held(path: &Path) -> bool {
        let probe = File::open(path).map(Self);
        probe.is_ok_and(|it| matches!(it.0.try_lock(), Err(TryLockError::WouldBlock)))
    }
}

impl Drop for FileLock {
    /// Unlocks explicitly, since closing the file is not enough while a newly forked child holds a
    /// copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
