//! File helpers for private permissions, atomic replacement and finding programs.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::os;
pub use crate::os::files::create_private_dir;

pub const PRIVATE: u32 = 0o600;

/// Creates a world-readable folder to mount in a sandbox, whose user is often not the folder's
/// owner. Missing parent folders are created private.
pub fn create_readable_dir(path: &Path) -> io::Result<()> {
    create_private_dir(path)?;
    os::files::set_mode(path, 0o755)
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_private_dir(parent)?;
    Ok(parent)
}

/// Replaces the file at `path` so that readers see the old content or the new, even after a crash.
pub fn write_atomically(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(create_parent(path)?)?;
    os::files::set_mode(draft.path(), mode)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    os::files::replace(draft, path)
}

pub fn open_private_for_append(path: &Path) -> io::Result<File> {
    create_parent(path)?;
    os::files::open_private(File::options().read(true).append(true).create(true), path)
}

/// Finds `command` as a shell would, given the value of `PATH`.
pub fn find_program(command: &Path, search_path: &str) -> Option<PathBuf> {
    // Relative and empty `PATH` entries are skipped, since they would run whatever a cloned
    // repository put in the working directory.
    let entries = env::split_paths(search_path).filter(|entry| entry.is_absolute());
    os::paths::find_program(command, &Vec::from_iter(entries))
}

pub fn private_temp_dir() -> io::Result<tempfile::TempDir> {
    os::files::private_temp_dir(tempfile::Builder::new().prefix("mcp-bridge-"))
}
