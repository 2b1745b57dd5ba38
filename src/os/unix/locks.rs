//! Advisory locks, which hinder only other locks and end when their file is closed.
#![allow(unsafe_code, clippy::disallowed_methods)]

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use crate::os::LockKind;

pub fn lock(file: &File, kind: LockKind) -> io::Result<()> {
    if kind == LockKind::Shared { file.lock_shared() } else { file.lock() }
}

/// Returns `false` if somebody else's lock is in the way.
pub fn try_lock(file: &File, kind: LockKind) -> io::Result<bool> {
    match if kind == LockKind::Shared { file.try_lock_shared() } else { file.try_lock() } {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub fn unlock(file: &File) -> io::Result<()> {
    file.unlock()
}

/// Opens the file whose lock stands for an existing directory.
pub fn open_directory(path: &Path) -> io::Result<File> {
    // The trailing slash makes the open fail unless the path names a directory.
    File::open(path.join(""))
}

/// Locks one byte of a file, and returns whether that was possible.
pub fn try_lock_byte(file: &File, offset: i64) -> bool {
    control(file, libc::F_OFD_SETLK, offset).is_some()
}

pub fn is_byte_locked(file: &File, offset: i64) -> bool {
    let found = control(file, libc::F_OFD_GETLK, offset);
    found.is_some_and(|lock| libc::c_int::from(lock.l_type) != libc::c_int::from(libc::F_UNLCK))
}

fn control(file: &File, command: libc::c_int, offset: i64) -> Option<libc::flock> {
    let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
    let mut lock = libc::flock { l_type, l_whence, l_start: offset, l_len: 1, l_pid: 0 };
    // SAFETY: both commands take a pointer to a `flock`, and this one outlives the call.
    (unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } == 0).then_some(lock)
}
