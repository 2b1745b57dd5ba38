//! Reads a file's lines from last to first, loading only as much of the file as is needed.

use std::fs::File;
use std::path::Path;

use memchr::memmem::Finder;

use crate::base::limits::{KIB, MIB};
use crate::os::files::read_exact_at;

const BLOCK: usize = 64 * KIB;
/// No audit record is this long, so a longer line is damage and is not kept in memory.
const LONGEST_LINE: usize = 8 * MIB;

pub struct ReverseLines {
    file: File,
    /// The offset in the file at which `buffer` starts.
    position: u64,
    buffer: Vec<u8>,
}

impl ReverseLines {
    pub fn open(path: &Path) -> std::io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { position: file.metadata()?.len(), file, buffer: Vec::new() })
    }

    /// Returns the next line that contains `needle`. For speed, it skips whole blocks that lack the
    /// needle without splitting them into lines.
    pub fn next_containing(&mut self, needle: &Finder<'_>) -> Option<Vec<u8>> {
        loop {
            if needle.find(&self.buffer).is_none() {
                let first_line = memchr::memchr(b'\n', &self.buffer);
                self.buffer.truncate(first_line.unwrap_or(self.buffer.len()));
            }
            let line = self.next()?;
            if needle.find(&line).is_some() {
                return Some(line);
            }
        }
    }
}

impl Iterator for ReverseLines {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        loop {
            if let Some(newline) = memchr::memrchr(b'\n', &self.buffer) {
                let line = self.buffer.split_off(newline + 1);
                self.buffer.pop();
                return Some(line);
            }
            if self.position == 0 {
                return Some(std::mem::take(&mut self.buffer)).filter(|first| !first.is_empty());
            }
            if self.buffer.len() > LONGEST_LINE {
                self.buffer.clear();
            }
            let length = self.position.min(BLOCK.max(self.buffer.len()) as u64);
            self.position -= length;
            let mut block = vec![0; length as usize];
            read_exact_at(&self.file, &mut block, self.position).ok()?;
            block.append(&mut self.buffer);
            self.buffer = block;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_huge_file_is_read_without_the_rest() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let long = "x".repeat(3 * BLOCK);
        let end = format!("\n{long}\nlast");
        crate::os::files::write_all_at(file.as_file(), end.as_bytes(), 1 << 30).unwrap();
        let mut lines = ReverseLines::open(file.path()).unwrap();
        assert_eq!([lines.next().unwrap(), lines.next().unwrap()], [b"last", long.as_bytes()]);
        assert!(lines.position > (1 << 30) - MIB as u64);
    }
}
