//! Locks on files, which show other processes that their holder is alive.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use crate::base::files;

/// A lock that ends with this value or with its process.
pub struct FileLock(File);

impl FileLock {
    /// Waits until nobody else holds it. Creates the file if need be, as the others here do.
    pub fn exclusive(path: &Path) -> io::Result<Self> {
        files::lock(path).map(Self)
    }

    /// `None` if somebody else holds it.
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

    /// One of any number of holders.
    pub fn shared(path: &Path) -> io::Result<Self> {
        let file = files::open_private_for_append(path)?;
        file.lock_shared().map(|()| Self(file))
    }

    /// Probes with a shared lock, so that two who ask at once do not take each other for a holder.
    pub fn is_held_exclusively(path: &Path) -> bool {
        let probe = File::open(path).map(Self);
        probe.is_ok_and(|it| matches!(it.0.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Two who ask at once can take each other for a holder, but a holder is never missed.
    pub fn is_held(path: &Path) -> bool {
        let probe = File::open(path).map(Self);
        probe.is_ok_and(|it| matches!(it.0.try_lock(), Err(TryLockError::WouldBlock)))
    }
}

impl Drop for FileLock {
    /// Closing the file is not enough while a child that has just forked holds a copy of it.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
