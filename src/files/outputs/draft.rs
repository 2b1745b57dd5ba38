//! A file that is being delivered to the outputs folder. It gets its real name only once it is
//! complete.

use std::fs::{self, DirEntry, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::name::Name;
use super::version;
use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Problem, Result};
use crate::base::request::outcome::DeliveredFile;
use crate::os;
use crate::os::{LockKind, locks};

const PREFIX: &str = ".draft-";

/// A delivered file that is still being written. Dropping it deletes the file.
pub struct Draft {
    /// The temporary file. It is locked, which distinguishes it from one that a killed bridge left
    /// behind.
    file: NamedTempFile,
    folder: PathBuf,
    name: Name,
    size: u64,
    written: u64,
    hasher: Sha256,
}

/// A draft that is complete and synced to disk.
pub struct Sealed {
    draft: Draft,
    free_number: u32,
}

impl Draft {
    pub(super) fn create(folder: &Path, name: Name, size: u64) -> io::Result<Self> {
        let file = tempfile::Builder::new().prefix(PREFIX).tempfile_in(folder)?;
        locks::lock(file.as_file(), LockKind::Exclusive)?;
        file.as_file().set_len(size)?;
        Ok(Self { file, folder: folder.to_owned(), name, size, written: 0, hasher: Sha256::new() })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.written += bytes.len() as u64;
        if self.written > self.size {
            return Err(self.wrong_size());
        }
        self.hasher.update(bytes);
        self.file.write_all(bytes).during(format_args!("cannot save {}", self.name))
    }

    pub fn seal(self) -> Result<Sealed> {
        if self.written != self.size {
            return Err(self.wrong_size());
        }
        self.file.as_file().sync_all().during(format_args!("cannot save {}", self.name))?;
        let is_free = |number: &u32| {
            self.folder.join(self.name.numbered(*number).to_string()).symlink_metadata().is_err()
        };
        Ok(Sealed { free_number: (1..).find(is_free).unwrap_or(1), draft: self })
    }

    fn wrong_size(&self) -> Problem {
        Problem::new(format!("{} changed its size while it was being delivered", self.name))
            .hint("close the file before you deliver it")
    }
}

impl Sealed {
    /// Gives the file its final, unused name. This is only a rename and is not async, so a caller
    /// cannot be cancelled between publishing a file and reporting it.
    pub fn publish(self) -> Result<DeliveredFile> {
        let Self { draft: Draft { mut file, folder, name, size, hasher, .. }, mut free_number } =
            self;
        loop {
            let name = name.numbered(free_number);
            let path = folder.join(name.to_string());
            match os::files::publish(file, &path) {
                Ok(()) => {
                    return Ok(DeliveredFile {
                        name: name.to_string(),
                        path: path.display().to_string(),
                        url: None,
                        size,
                        mime_type: name.mime_type().to_owned(),
                        digest: Some(version::digest_of(hasher)),
                    });
                }
                Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => {
                    (file, free_number) = (taken.file, free_number + 1);
                }
                Err(failed) => return Err(failed.error).during(format_args!("cannot save {name}")),
            }
        }
    }
}

pub(super) fn is_draft(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
}

/// Deletes a draft whose writer is gone, and returns whether the draft still exists.
pub(super) fn survives_sweep(draft: &DirEntry) -> bool {
    let lock = File::open(draft.path()).and_then(|it| FileLock::try_on(it, LockKind::Exclusive));
    let is_abandoned = matches!(lock, Ok(Some(_)));
    !(is_abandoned && fs::remove_file(draft.path()).is_ok())
}
