//! All that differs between Linux, macOS and Windows, apart from the builtin sandbox.
//!
//! `unix` and `windows` have modules of the same names with the same functions, which are described
//! in `unix`. Other folders have no `cfg` for a system. Where only a fact differs, such as the place
//! of a client's file, they ask [`SYSTEM`].

pub mod allocator;
pub mod confinement;
pub mod folder_events;
#[cfg(target_os = "linux")]
pub mod seccomp;
mod status;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::io;

pub use self::status::{FileTime, Kind, Status};
#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum System {
    Linux,
    MacOs,
    Windows,
}

pub const SYSTEM: System = match (cfg!(windows), cfg!(target_os = "macos")) {
    (true, _) => System::Windows,
    (_, true) => System::MacOs,
    _ => System::Linux,
};

#[derive(Clone, Copy, PartialEq)]
pub enum LockKind {
    Exclusive,
    Shared,
}

/// A request to stop, with the number that it has as a Unix signal.
#[derive(Clone, Copy)]
pub enum Signal {
    Hangup = 1,
    Interrupt = 2,
    Terminate = 15,
}

/// The system's error behind the connection's last I/O failure.
#[expect(unsafe_code, reason = "rusqlite does not wrap `sqlite3_system_errno`")]
pub fn last_error_of(connection: &rusqlite::Connection) -> Option<io::Error> {
    // SAFETY: the handle is valid while `connection` is borrowed, and the call only reads a field.
    let code = unsafe { rusqlite::ffi::sqlite3_system_errno(connection.handle()) };
    (code != 0).then(|| io::Error::from_raw_os_error(code))
}
