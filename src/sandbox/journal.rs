//! Records what code has changed in granted folders.
//!
//! The guest's broker makes each change and reports it on a channel that the code cannot reach. A
//! record is `+` for a new path or `=` for an existing one, then the path and a zero byte.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::audit::{Change, ChangeKind};
use crate::base::limits::{KIB, MIB};
use crate::os::paths::from_sandbox;

const MOST_BYTES: usize = 4 * MIB;
const LONGEST_RECORD: usize = 8 * KIB;
const BYTES_BESIDE_A_PATH: usize = 64;

#[derive(Default)]
pub struct Journal {
    unfinished: Vec<u8>,
    touched: Touched,
}

#[derive(Default)]
pub struct Touched {
    /// Each path that code touched, with whether it existed before the first change.
    paths: BTreeMap<PathBuf, bool>,
    bytes: usize,
    pub is_incomplete: bool,
}

impl Journal {
    pub fn push(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == 0) {
            self.unfinished.extend_from_slice(piece);
            if let [kind, path @ .., 0] = &self.unfinished[..] {
                self.touched.add(&from_sandbox(path), *kind == b'=');
                self.unfinished.clear();
            }
            self.unfinished.truncate(LONGEST_RECORD);
        }
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.touched.paths.keys().cloned().collect()
    }

    pub fn take(&mut self) -> Touched {
        std::mem::take(&mut self.touched)
    }
}

impl Touched {
    fn add(&mut self, path: &Path, existed: bool) {
        if self.paths.contains_key(path) {
            return;
        }
        self.is_incomplete = self.bytes >= MOST_BYTES;
        if !self.is_incomplete {
            self.bytes += path.as_os_str().len() + BYTES_BESIDE_A_PATH;
            self.paths.insert(path.to_owned(), existed);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Classifies each touched path as created, modified or deleted. This does blocking file I/O.
    pub fn changes(self) -> Vec<Change> {
        let changes = self.paths.into_iter().filter_map(|(path, existed)| {
            let (kind, size) = match (existed, size_without_links(&path)) {
                (false, Some(size)) => (ChangeKind::Created, size),
                (true, Some(size)) => (ChangeKind::Modified, size),
                (true, None) => (ChangeKind::Deleted, 0),
                (false, None) => return None,
            };
            Some(Change { path: path.display().to_string(), kind, size, is_uncertain: false })
        });
        changes.collect()
    }
}

fn size_without_links(path: &Path) -> Option<u64> {
    let parents: Vec<_> = path.ancestors().skip(1).collect();
    if parents.into_iter().rev().any(Path::is_symlink) {
        return None;
    }
    path.symlink_metadata().ok().map(|found| if found.is_dir() { 0 } else { found.len() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_joined_across_reads_and_bounded() {
        let mut journal = Journal::default();
        b"=/gone/a\0+/gone/b\0=/gone/b\0".iter().for_each(|byte| journal.push(&[*byte]));
        let changes = journal.take().changes();
        assert_eq!((changes.len(), &*changes[0].path), (1, "/gone/a"));
        (0..100_000).for_each(|number| journal.push(format!("+/{number}\0").as_bytes()));
        let touched = journal.take();
        assert!(touched.is_incomplete && touched.paths.len() < 100_000);
    }
}
