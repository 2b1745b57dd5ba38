//! A file that holds disk space, so that a job's end can still be recorded when the disk is full.

use std::fs;
use std::path::Path;

use crate::base::limits::MIB;

const RESERVED_BYTES: usize = MIB;

pub fn fill(path: &Path) {
    if fs::metadata(path).is_ok_and(|file| file.len() == RESERVED_BYTES as u64) {
        return;
    }
    // Fill the file with random bytes, since a compressing file system would store zeros in no
    // space.
    let filler = std::iter::repeat_with(|| uuid::Uuid::new_v4().into_bytes()).flatten();
    if fs::write(path, Vec::from_iter(filler.take(RESERVED_BYTES))).is_err() {
        let _ = fs::remove_file(path);
    }
}
