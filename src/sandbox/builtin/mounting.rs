//! Helpers shared by the code that makes the builtin sandbox's mounts.

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Adds `path` to the message of `result`'s error.
pub fn at<T>(path: impl AsRef<Path>, result: io::Result<T>) -> io::Result<T> {
    result.map_err(|error| {
        io::Error::new(error.kind(), format!("{}: {error}", path.as_ref().display()))
    })
}

pub fn create_mount_point(source: &Path, target: &Path) -> io::Result<()> {
    if source.is_dir() {
        return fs::create_dir_all(target);
    }
    if !target.exists() {
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create(target)?;
    }
    Ok(())
}
