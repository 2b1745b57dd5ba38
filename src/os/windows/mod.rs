//! Windows. `unix` describes each function.
#![allow(unsafe_code)]

pub mod account;
pub mod directory;
pub mod files;
pub mod locks;
pub mod paths;
pub mod process;
pub mod signals;
pub mod sockets;
pub mod stdio;
pub mod storage;
pub mod time_zone;

use std::ffi::OsStr;
use std::io;
use std::os::windows::ffi::OsStrExt;

use windows_sys::Win32::Foundation::{
    ERROR_ALREADY_EXISTS, ERROR_DISK_FULL, ERROR_FILE_NOT_FOUND, ERROR_FILE_TOO_LARGE,
    ERROR_INVALID_PARAMETER,
};

/// The system's errors that the bridge raises itself, by their Unix names.
pub struct Errno(u32);

impl Errno {
    pub const EXIST: Self = Self(ERROR_ALREADY_EXISTS);
    pub const FBIG: Self = Self(ERROR_FILE_TOO_LARGE);
    pub const INVAL: Self = Self(ERROR_INVALID_PARAMETER);
    pub const NOENT: Self = Self(ERROR_FILE_NOT_FOUND);
    pub const NOSPC: Self = Self(ERROR_DISK_FULL);
}

impl From<Errno> for io::Error {
    fn from(Errno(code): Errno) -> Self {
        Self::from_raw_os_error(code.cast_signed())
    }
}

/// Turns the `BOOL` that a system call has just returned into a result.
fn check(has_succeeded: i32) -> io::Result<()> {
    if has_succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Returns a text as system calls take it: in UTF-16, with a zero at its end.
fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}
