//! The file calls that undo needs, and that differ by system or have no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::OFlags;

/// Opens whatever has the name, a link itself included, only to examine it or to look inside it.
#[cfg(target_os = "linux")]
pub const WITHOUT_ACCESS: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW);

#[cfg(target_os = "macos")]
pub const WITHOUT_ACCESS: OFlags =
    OFlags::from_bits_retain((libc::O_SYMLINK | libc::O_EVTONLY | libc::O_NONBLOCK) as _);

/// Whether any process has the file open or mapped for writing, or `None` if that cannot be told.
/// `file` must be open for reading only.
#[cfg(target_os = "linux")]
pub fn has_writers(file: &File) -> Option<bool> {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: these commands take an integer, and the descriptor is open while `file` is borrowed.
    let control = |command, argument: libc::c_int| match unsafe {
        libc::fcntl(file.as_raw_fd(), command, argument)
    } {
        -1 => Err(io::Error::last_os_error().kind()),
        _ => Ok(()),
    };
    // The kernel grants a read lease only on a file without writers. One who comes while it is held
    // is announced by a signal, which must be one that is ignored, and not the usual SIGIO.
    control(F_SETSIG, libc::SIGURG).ok()?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => control(libc::F_SETLEASE, libc::F_UNLCK).ok().map(|()| false),
        Err(kind) => (kind == io::ErrorKind::WouldBlock).then_some(true),
    }
}

#[cfg(target_os = "macos")]
pub fn has_writers(_: &File) -> Option<bool> {
    None
}

/// Sets the mode of `name` in `directory`, and never that of a link's target.
pub fn set_mode_without_following(
    directory: BorrowedFd<'_>,
    name: &OsStr,
    mode: u32,
) -> io::Result<()> {
    let (name, flags) = (CString::new(name.as_bytes())?, libc::AT_SYMLINK_NOFOLLOW);
    // SAFETY: `name` is a C string that outlives the call. Only the C library offers this flag on
    // kernels before Linux 6.6.
    match unsafe { libc::fchmodat(directory.as_raw_fd(), name.as_ptr(), mode as _, flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
