//! Where processes meet: a folder of versioned records, each with an owner that may have died.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::problem::{During, Problem, Result};
use super::{files, json};

const FORMAT_VERSION: u32 = 1;
/// How often a process looks for another's answer. It looks only while it waits for one.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    record: T,
}

/// Sole ownership of a file, which ends with this value or with its process.
pub struct Claim(pub File);

impl Claim {
    /// `None` if somebody else has it.
    pub fn try_take(file: File) -> io::Result<Option<Self>> {
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// A shared lock, so that two who ask at once do not take each other for the owner.
    pub fn is_held(path: &Path) -> bool {
        let probe = File::open(path).map(Self);
        probe.is_ok_and(|it| matches!(it.0.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

impl Drop for Claim {
    /// Closing is not enough while a child that has just forked holds a copy.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

pub fn check_version(version: u32) -> Result<()> {
    let newer = || Problem::new("it was written by a newer mcp-bridge").hint("upgrade this one");
    (version <= FORMAT_VERSION).then_some(()).ok_or_else(newer)
}

/// Every method blocks.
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

    /// IDs come from models, so anything but hex digits names no file.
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
        let damaged = format!("{} is damaged", path.display());
        let stored: Versioned<&RawValue> = serde_json::from_slice(&content).during(&damaged)?;
        check_version(stored.version).map_err(|problem| problem.during(path.display()))?;
        serde_json::from_str(stored.record.get()).during(&damaged)
    }

    /// Readers see the old record or the new. It outlives the process, but not always a power cut.
    pub fn write(&self, id: &str, record: &T) -> Result<()> {
        let writing = || {
            files::create_private_dir(&self.folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            draft.write_all(&json::encode_bytes(&Versioned { version: FORMAT_VERSION, record }))?;
            io::Result::Ok(draft.persist(self.path(id, "json"))?)
        };
        writing().map(drop).during(format_args!("cannot write to {}", self.folder.display()))
    }

    /// Keeps other processes from changing the shelf until the result is dropped.
    pub fn lock(&self) -> Result<Claim> {
        let locking = files::lock(&self.folder.join(".lock")).map(Claim);
        locking.during(format_args!("cannot write to {}", self.folder.display()))
    }
}
