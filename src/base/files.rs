//! File helpers for private permissions, atomic replacement, locking and finding programs.

use std::env;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub const PRIVATE: u32 = 0o600;

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Creates a world-readable folder to mount in a sandbox, whose user is often not the folder's
/// owner. Missing parent folders are created private.
pub fn create_readable_dir(path: &Path) -> io::Result<()> {
    create_private_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_private_dir(parent)?;
    Ok(parent)
}

/// Replaces the file at `path` so that readers see the old content or the new, even after a crash.
pub fn write_atomically(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(create_parent(path)?)?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}

pub fn open_private_for_append(path: &Path) -> io::Result<File> {
    create_parent(path)?;
    OpenOptions::new().read(true).append(true).create(true).mode(PRIVATE).open(path)
}

/// Blocks until it holds the exclusive lock on `path`. The lock lasts until the returned file is
/// closed.
pub fn lock(path: &Path) -> io::Result<File> {
    let file = open_private_for_append(path)?;
    file.lock()?;
    Ok(file)
}

/// Finds `command` as a shell would, given the value of `PATH`.
pub fn find_program(command: &Path, search_path: &str) -> Option<PathBuf> {
    // Relative and empty `PATH` entries are skipped, since they would run whatever a cloned
    // repository put in the working directory.
    let entries = env::split_paths(search_path).filter(|entry| entry.is_absolute());
    let entries = env::join_paths(entries).ok().filter(|entries| !entries.is_empty());
    which::which_in(command, entries, env::current_dir().ok()?).ok()
}

pub fn private_temp_dir() -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix("mcp-bridge-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
}
