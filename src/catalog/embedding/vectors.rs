//! Caches the vectors of texts by content hash, in memory and in a file that every bridge appends
//! to. If any part of the file is lost or damaged, those vectors are computed again.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::bert::{from_bytes, to_bytes};
use crate::base::file_lock::FileLock;
use crate::base::files;
use crate::os::Status;

/// The first line of the vector file. Raise its version when the layout of a record changes, or the
/// way in which a text becomes a vector.
const HEADER: &[u8] = b"mcp-bridge vectors 1\n";
const CHECKSUM_BYTES: usize = 8;
/// The cache always has room for this many vectors. When it holds a quarter more, the least
/// recently used are dropped.
pub const MOST_VECTORS: usize = 30_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(pub [u8; 16]);

impl Key {
    pub fn of(text: &str) -> Self {
        let digest = Sha256::digest(text);
        Self(std::array::from_fn(|place| digest[place]))
    }
}

pub type Record = (Key, Vec<f32>);

pub struct Vectors {
    /// Each cached vector, with the value of `time` when it was last used.
    known: HashMap<Key, (Vec<f32>, u64)>,
    time: u64,
    most: usize,
}

impl Vectors {
    pub fn new(most: usize) -> Self {
        Self { known: HashMap::new(), time: 0, most }
    }

    pub fn get(&mut self, key: &Key) -> Option<&[f32]> {
        self.time += 1;
        let (vector, used_at) = self.known.get_mut(key)?;
        *used_at = self.time;
        Some(vector)
    }

    pub fn extend(&mut self, records: impl IntoIterator<Item = Record>) {
        for (key, vector) in records {
            self.time += 1;
            self.known.insert(key, (vector, self.time));
        }
    }

    /// Drops the least recently used vectors if there are too many in memory, or too many `stored`
    /// in the file. It then returns the remaining ones, least recently used first.
    pub fn trim(&mut self, stored: usize) -> Option<Vec<Record>> {
        if stored.max(self.known.len()) <= self.most + self.most / 4 {
            return None;
        }
        let mut known = Vec::from_iter(self.known.drain());
        known.sort_unstable_by_key(|(_, (_, used_at))| *used_at);
        let kept = known.drain(known.len().saturating_sub(self.most)..);
        let kept = Vec::from_iter(kept.map(|(key, (vector, _))| (key, vector)));
        self.extend(kept.iter().cloned());
        Some(kept)
    }
}

/// The file that caches vectors. After its header, each record is a length, a key, that many bytes
/// of vector, and a checksum.
pub struct VectorFile {
    path: PathBuf,
    /// The inode of the file that was last read. `sound_bytes` is where its last intact record
    /// ends.
    inode: u64,
    sound_bytes: u64,
    pub records: usize,
}

impl VectorFile {
    pub fn new(folder: &Path, model_digest: &str) -> Self {
        Self { path: folder.join(model_digest), inode: 0, sound_bytes: 0, records: 0 }
    }

    /// Locks the vector file. A writer holds the lock from `read_on` until it has written.
    pub fn lock(&self) -> io::Result<FileLock> {
        FileLock::exclusive(&self.path.with_extension("lock"))
    }

    /// Reads the records that were appended since the last call, up to the first damaged one.
    pub fn read_on(&mut self) -> Vec<Record> {
        let mut found = Vec::new();
        if let Err(error) = self.read_into(&mut found)
            && error.kind() == io::ErrorKind::NotFound
        {
            (self.sound_bytes, self.records) = (0, 0);
        }
        self.records += found.len();
        found
    }

    fn read_into(&mut self, found: &mut Vec<Record>) -> io::Result<()> {
        let mut file = BufReader::with_capacity(1 << 16, File::open(&self.path)?);
        let status = Status::of(file.get_ref())?;
        if status.inode != self.inode || !(1..=status.size).contains(&self.sound_bytes) {
            let start = if file.fill_buf()?.starts_with(HEADER) { HEADER.len() } else { 0 };
            (self.inode, self.sound_bytes, self.records) = (status.inode, start as u64, 0);
        }
        file.seek(SeekFrom::Start(self.sound_bytes))?;
        while self.sound_bytes > 0 {
            let (mut length, mut key) = ([0; 2], Key([0; 16]));
            file.read_exact(&mut length)?;
            file.read_exact(&mut key.0)?;
            let (mut vector, mut sum) = (vec![0; u16::from_le_bytes(length).into()], [0; _]);
            file.read_exact(&mut vector)?;
            file.read_exact(&mut sum)?;
            if sum != checksum(key, &vector) {
                break;
            }
            self.sound_bytes += (length.len() + key.0.len() + vector.len() + sum.len()) as u64;
            found.push((key, from_bytes(&vector)));
        }
        Ok(())
    }

    /// Appends `records` after the last intact record, overwriting any damage that follows it.
    pub fn append(&mut self, records: &[Record]) -> io::Result<()> {
        if self.sound_bytes == 0 {
            return self.replace(records);
        }
        let (mut file, bytes) = (File::options().write(true).open(&self.path)?, encode(records));
        file.set_len(self.sound_bytes)?;
        file.seek(SeekFrom::End(0))?;
        file.write_all(&bytes)?;
        self.sound_bytes += bytes.len() as u64;
        self.records += records.len();
        Ok(())
    }

    pub fn replace(&mut self, records: &[Record]) -> io::Result<()> {
        let bytes = [HEADER, &encode(records)].concat();
        (self.sound_bytes, self.records) = (0, 0);
        files::write_atomically(&self.path, &bytes, files::PRIVATE)?;
        self.inode = Status::at(&self.path)?.inode;
        (self.sound_bytes, self.records) = (bytes.len() as u64, records.len());
        Ok(())
    }
}

fn encode(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (key, vector) in records {
        let vector = to_bytes(vector);
        let length = (vector.len() as u16).to_le_bytes();
        bytes.extend([&length[..], &key.0, &vector, &checksum(*key, &vector)].concat());
    }
    bytes
}

fn checksum(key: Key, vector: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let digest = Sha256::new_with_prefix(key.0).chain_update(vector).finalize();
    std::array::from_fn(|place| digest[place])
}

/// Removes the cached vectors of every model except the one with `model_digest`.
pub fn remove_others(folder: &Path, model_digest: &str) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.file_stem().is_none_or(|stem| stem != model_digest) {
            let _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(numbers: impl IntoIterator<Item = u8>) -> Vec<Record> {
        numbers.into_iter().map(|number| (Key([number; 16]), vec![number.into(); 3])).collect()
    }

    #[test]
    fn a_reader_follows_appends_and_replacements() {
        let folder = tempfile::tempdir().unwrap();
        let [mut writer, mut reader] = [(); 2].map(|()| VectorFile::new(folder.path(), "model"));
        assert_eq!(reader.read_on(), []);
        writer.append(&records([1, 2])).unwrap();
        assert_eq!(reader.read_on(), records([1, 2]));
        writer.append(&records([3])).unwrap();
        assert_eq!((reader.read_on(), reader.records), (records([3]), 3));
        writer.replace(&records([4, 5, 6, 7])).unwrap();
        assert_eq!((reader.read_on(), reader.records), (records([4, 5, 6, 7]), 4));
    }

    #[test]
    fn damage_at_any_byte_gives_no_wrong_vector_and_is_written_over() {
        let folder = tempfile::tempdir().unwrap();
        let open = || VectorFile::new(folder.path(), "model");
        let sound = [HEADER, &encode(&records([1, 2]))].concat();
        for place in 0..sound.len() {
            let mut flipped = sound.clone();
            flipped[place] ^= 1;
            for damaged in [&flipped, &sound[..place]] {
                fs::write(folder.path().join("model"), damaged).unwrap();
                let mut file = open();
                let kept = records((place >= (HEADER.len() + sound.len()) / 2).then_some(1));
                assert_eq!(file.read_on(), kept, "{place}");
                file.append(&records([3])).unwrap();
                assert_eq!(open().read_on(), [kept, records([3])].concat(), "{place}");
            }
        }
    }

    #[test]
    fn those_unused_for_longest_go_first() {
        let mut vectors = Vectors::new(4);
        vectors.extend(records(1..=5));
        assert_eq!(vectors.trim(5), None);
        vectors.get(&Key([1; 16]));
        vectors.extend(records([6]));
        assert_eq!(vectors.trim(0), Some(records([4, 5, 1, 6])));
        assert_eq!(vectors.get(&Key([2; 16])), None);
        assert_eq!(vectors.trim(6), Some(records([4, 5, 1, 6])));
    }
}
