//! Stores on disk the lines that a slow reader has not taken. In memory they would hold the byte
//! budget that other readers' messages need.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::base::limits::{KIB, UNREAD_RESULT_BYTES};
use crate::base::{files, sync};
use crate::os::files::{read_exact_at, write_all_at};

const PIECE_BYTES: u64 = 256 * KIB as u64;

pub struct Spool {
    folder: PathBuf,
    /// The spool's temporary file. It has no name, so nothing is left behind on disk.
    file: Option<Arc<File>>,
    taken: u64,
    stored: u64,
    /// The bytes that come after the file's, kept in memory because the disk or the spool was full.
    held: VecDeque<Bytes>,
}

impl Spool {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), file: None, taken: 0, stored: 0, held: VecDeque::new() }
    }

    pub fn has_room(&self) -> bool {
        self.held.is_empty()
    }

    pub async fn push(&mut self, parts: VecDeque<Bytes>) {
        let end = self.stored + parts.iter().map(|part| part.len() as u64).sum::<u64>();
        if end <= UNREAD_RESULT_BYTES && self.store(parts.clone()).await.is_some() {
            self.stored = end;
        } else {
            self.held = parts;
        }
    }

    async fn store(&mut self, parts: VecDeque<Bytes>) -> Option<()> {
        let (folder, file, mut offset) = (self.folder.clone(), self.file.clone(), self.stored);
        let storing = sync::blocking(move || {
            files::create_private_dir(&folder)?;
            let file = file.map_or_else(|| tempfile::tempfile_in(folder).map(Arc::new), Ok)?;
            for part in parts {
                write_all_at(&file, &part, offset)?;
                offset += part.len() as u64;
            }
            io::Result::Ok(file)
        });
        self.file = Some(storing.await.ok()?.ok()?);
        Some(())
    }

    /// Removes and returns the oldest spooled bytes, or `None` once the spool is empty.
    pub async fn take(&mut self) -> io::Result<Option<Bytes>> {
        let (offset, length) = (self.taken, (self.stored - self.taken).min(PIECE_BYTES));
        let Some(file) = self.file.clone().filter(|_| length > 0) else {
            return Ok(self.held.pop_front());
        };
        self.taken += length;
        let reading = sync::blocking(move || {
            let mut piece = vec![0; length as usize];
            read_exact_at(&file, &mut piece, offset).map(|()| Some(piece.into()))
        });
        reading.await.map_err(|problem| io::Error::other(problem.cause))?
    }
}
