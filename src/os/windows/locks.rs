//! Advisory locks. Windows lets nobody else read or write a locked range, so a file's lock is on
//! one byte far beyond its end.

use std::fs::File;
use std::io;
use std::os::windows::io::AsRawHandle;
use std::path::Path;

use windows_sys::Win32::Foundation::ERROR_LOCK_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{
    LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
};
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::check;
use crate::os::LockKind;

const BEYOND_THE_END: i64 = 1 << 62;

pub fn lock(file: &File, kind: LockKind) -> io::Result<()> {
    lock_byte(file, BEYOND_THE_END, kind, 0)
}

pub fn try_lock(file: &File, kind: LockKind) -> io::Result<bool> {
    try_byte(file, BEYOND_THE_END, kind)
}

pub fn unlock(file: &File) -> io::Result<()> {
    unlock_byte(file, BEYOND_THE_END)
}

/// A directory cannot be locked, so a file in it is.
pub fn open_directory(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(path.join(".lock"))
}

pub fn try_lock_byte(file: &File, offset: i64) -> bool {
    try_byte(file, offset, LockKind::Exclusive).unwrap_or(false)
}

pub fn is_byte_locked(file: &File, offset: i64) -> bool {
    let is_free = try_byte(file, offset, LockKind::Shared).unwrap_or(true);
    let _ = unlock_byte(file, offset);
    !is_free
}

fn try_byte(file: &File, offset: i64, kind: LockKind) -> io::Result<bool> {
    match lock_byte(file, offset, kind, LOCKFILE_FAIL_IMMEDIATELY) {
        Err(error) if error.raw_os_error() == Some(ERROR_LOCK_VIOLATION.cast_signed()) => Ok(false),
        locked => locked.map(|()| true),
    }
}

fn lock_byte(file: &File, offset: i64, kind: LockKind, flags: u32) -> io::Result<()> {
    let flags = if kind == LockKind::Exclusive { flags | LOCKFILE_EXCLUSIVE_LOCK } else { flags };
    let mut place = OVERLAPPED::default();
    place.Anonymous.Anonymous.Offset = offset as u32;
    place.Anonymous.Anonymous.OffsetHigh = (offset >> 32) as u32;
    // SAFETY: the handle is synchronous, so the call is done with `place` when it returns.
    check(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &raw mut place) })
}

fn unlock_byte(file: &File, offset: i64) -> io::Result<()> {
    // SAFETY: the handle is open while `file` is borrowed, and the other arguments are numbers.
    check(unsafe { UnlockFile(file.as_raw_handle(), offset as u32, (offset >> 32) as u32, 1, 0) })
}
