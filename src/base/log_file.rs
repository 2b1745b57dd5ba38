//! A log that several bridges append to at once, and that rotates by size.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::files;
use crate::os::{self, LockKind, Status, locks};

pub struct LogFile {
    path: PathBuf,
    max_bytes: u64,
    file: Option<File>,
}

impl LogFile {
    /// Prepares to append to the log at `path`. The file is not created until the first line.
    pub fn new(path: PathBuf, max_bytes: u64) -> Self {
        Self { path, max_bytes, file: None }
    }

    /// Appends whole `lines` under the file's lock. After an error the file is closed, which
    /// releases the lock too.
    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        loop {
            let mut file = match self.file.take() {
                Some(file) => file,
                None => files::open_private_for_append(&self.path)?,
            };
            locks::lock(&file, LockKind::Exclusive)?;
            let opened = Status::of(&file)?;
            if !Status::at(&self.path).is_ok_and(|named| named.inode == opened.inode) {
                // Another bridge rotated the file, or the user removed it, so open the path again.
                continue;
            }
            if opened.size >= self.max_bytes {
                let number = rotated(&self.path).last().map_or(0, |(number, _)| *number) + 1;
                fs::rename(&self.path, self.path.with_added_extension(number.to_string()))?;
                continue;
            }
            // A crash or a full disk can leave half a line. End it, so that the next line stays
            // readable.
            let mut last_byte = [b'\n'];
            if let Some(offset) = opened.size.checked_sub(1) {
                os::files::read_exact_at(&file, &mut last_byte, offset)?;
            }
            if last_byte != [b'\n'] {
                file.write_all(b"\n")?;
            }
            file.write_all(lines)?;
            locks::unlock(&file)?;
            self.file = Some(file);
            return Ok(());
        }
    }
}

/// Iterates over the lines that are added to a log from now on, across rotations. It blocks until
/// there is a new line.
pub struct Follower {
    path: PathBuf,
    reader: Option<BufReader<File>>,
}

impl Follower {
    const PAUSE: Duration = Duration::from_millis(100);

    pub fn from_the_end(path: PathBuf) -> Self {
        let at_the_end = |mut file: File| file.seek(SeekFrom::End(0)).map(|_| BufReader::new(file));
        Self { reader: File::open(&path).and_then(at_the_end).ok(), path }
    }

    fn is_replaced(&self) -> bool {
        let opened = self.reader.as_ref().and_then(|reader| Status::of(reader.get_ref()).ok());
        Status::at(&self.path)
            .is_ok_and(|named| opened.is_none_or(|file| file.inode != named.inode))
    }
}

impl Iterator for Follower {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let mut line = Vec::new();
        loop {
            // Check for rotation before reading, so that the old file's last lines are read before
            // switching to the new file.
            let is_replaced = self.is_replaced();
            if let Some(reader) = &mut self.reader {
                reader.read_until(b'\n', &mut line).ok()?;
            }
            if let Some(whole) = line.strip_suffix(b"\n") {
                return Some(String::from_utf8_lossy(whole).into_owned());
            } else if is_replaced {
                self.reader = File::open(&self.path).ok().map(BufReader::new);
            } else {
                std::thread::sleep(Self::PAUSE);
            }
        }
    }
}

/// Lists the rotated parts of the log at `path` (`<path>.1`, `<path>.2` and so on), oldest first.
pub fn rotated(path: &Path) -> Vec<(u64, PathBuf)> {
    let siblings = path.parent().and_then(|parent| fs::read_dir(parent).ok()).into_iter().flatten();
    let mut parts: Vec<_> = siblings
        .filter_map(|entry| Some(entry.ok()?.path()))
        .filter(|sibling| sibling.file_stem() == path.file_name())
        .filter_map(|part| Some((part.extension()?.to_str()?.parse().ok()?, part)))
        .collect();
    parts.sort();
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_follow_each_others_rotation_and_mend_torn_lines() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.log");
        fs::write(&path, "torn").unwrap();
        let [mut first, mut second] = [(); 2].map(|()| LogFile::new(path.clone(), 8));
        first.append(b"one\n").unwrap();
        second.append(b"two\n").unwrap();
        first.append(b"three\n").unwrap();
        assert_eq!(fs::read_to_string(&rotated(&path)[0].1).unwrap(), "torn\none\n");
        assert_eq!(fs::read_to_string(&path).unwrap(), "two\nthree\n");
    }
}
