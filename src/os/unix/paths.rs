//! How paths and variables are spelt on this machine, and in a sandbox.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// What separates the folders in `PATH`.
pub const LIST_SEPARATOR: char = ':';

/// Returns the path without links, spelt as other programs expect it.
#[allow(clippy::disallowed_methods)]
pub fn real(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize()
}

/// Returns the plain spelling of a path, without touching it, or `None` if touching it would reach
/// another machine.
pub fn local(path: &Path) -> Option<PathBuf> {
    Some(path.to_owned())
}

/// Gives a path whose last part is no link the spelling that the disk has, where the system has
/// several names for one file.
pub fn respell(_: &mut PathBuf) {}

pub fn from_bytes(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Returns the path at which a sandbox has one of this machine's granted folders.
pub fn in_sandbox(path: &Path) -> Cow<'_, str> {
    path.to_string_lossy()
}

/// The inverse of [`in_sandbox`].
pub fn from_sandbox(path: &[u8]) -> PathBuf {
    from_bytes(path)
}

/// Says why this system's files cannot have `name`, which has no slash or control character.
pub fn fault_in_name(_: &str) -> Option<&'static str> {
    None
}

/// Finds a program by its name in `folders`, or else checks the one at a path.
pub fn find_program(command: &Path, folders: &[PathBuf]) -> Option<PathBuf> {
    let folders = std::env::join_paths(folders).ok().filter(|folders| !folders.is_empty());
    which::which_in(command, folders, std::env::current_dir().ok()?).ok()
}

/// Returns the one spelling by which we know an environment variable.
pub fn variable_name(name: &str) -> Cow<'_, str> {
    name.into()
}
