//! A folder of small versioned JSON files, one for each record.

use std::fs;
use std::io::{ErrorKind, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::file_lock::FileLock;
use super::problem::{During, Problem, Result};
use super::{files, json};
use crate::os;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    record: T,
}

pub fn check_version(version: u32, path: &Path) -> Result<()> {
    let cause = format!("{}: it was written by a newer mcp-bridge", path.display());
    (version <= FORMAT_VERSION)
        .then_some(())
        .ok_or_else(|| Problem::new(cause).hint("upgrade this one"))
}

pub fn encode(record: &impl Serialize) -> bytes::Bytes {
    json::encode_bytes(&Versioned { version: FORMAT_VERSION, record })
}

/// Parses a versioned record from `content`. `path` is used only in errors.
pub fn decode<T: DeserializeOwned>(content: &[u8], path: &Path) -> Result<T> {
    let damaged = format!("{} is damaged", path.display());
    let stored: Versioned<&RawValue> = serde_json::from_slice(content).during(&damaged)?;
    check_version(stored.version, path)?;
    serde_json::from_str(stored.record.get()).during(&damaged)
}

/// A folder with one JSON file for each record. Every method blocks on file operations.
pub struct RecordFolder<T> {
    folder: PathBuf,
    records: PhantomData<fn() -> T>,
}

impl<T> Clone for RecordFolder<T> {
    fn clone(&self) -> Self {
        Self { folder: self.folder.clone(), records: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> RecordFolder<T> {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, records: PhantomData }
    }

    /// Returns the path of a record's file. IDs come from models, so an ID that is not all hex
    /// digits gets a path that never exists.
    pub fn path(&self, id: &str, extension: &str) -> PathBuf {
        let is_id = (1..=32).contains(&id.len()) && id.bytes().all(|it| it.is_ascii_hexdigit());
        self.folder.join(format!("{}.{extension}", if is_id { id } else { "none" }))
    }

    pub fn ids(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter_map(|name| Some(name.strip_suffix(".json")?.to_owned())).collect()
    }

    pub fn read(&self, id: &str) -> Result<Option<T>> {
        let path = self.path(id, "json");
        let content = match fs::read(&path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            content => content.during(path.display())?,
        };
        decode(&content, &path)
    }

    /// Replaces a record atomically. The write survives the end of the process, but not always a
    /// power cut.
    pub fn write(&self, id: &str, record: &T) -> Result<()> {
        let writing = || {
            files::create_private_dir(&self.folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            draft.write_all(&encode(record))?;
            os::files::replace(draft, &self.path(id, "json"))
        };
        writing().during(format_args!("cannot write to {}", self.folder.display()))
    }

    /// Removes a record, if it exists.
    pub fn remove(&self, id: &str) -> Result<()> {
        let path = self.path(id, "json");
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.during(format_args!("cannot remove {}", path.display())),
        }
    }

    /// Keeps other processes from changing the folder's records until the result is dropped.
    pub fn lock(&self) -> Result<FileLock> {
        let locking = FileLock::exclusive(&self.folder.join(".lock"));
        locking.during(format_args!("cannot write to {}", self.folder.display()))
    }
}
