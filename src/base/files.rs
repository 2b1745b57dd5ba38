//! File operations with the care that the user's own files and ours deserve.

use std::env;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub const PRIVATE: u32 = 0o600;

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// For a mount, whose reader is often not the owner. Missing parents are private.
pub fn create_readable_dir(path: &Path) -> io::Result<()> {
    create_private_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_private_dir(parent)?;
    Ok(parent)
}

/// Replaces `path` so that a reader, or a crash, sees the old content or the new.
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

/// Blocks until this process alone holds `path`'s lock, which lasts as long as the file.
pub fn lock(path: &Path) -> io::Result<File> {
    let file = open_private_for_append(path)?;
    file.lock()?;
    Ok(file)
}

/// Finds `command` as a shell would, given the value of `PATH`.
pub fn find_program(command: &Path, search_path: &str) -> Option<PathBuf> {
    // A relative or empty entry would run whatever a cloned repository put there.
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
