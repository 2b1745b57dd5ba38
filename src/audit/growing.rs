//! Keeps what has been learned from audit files, so that only their new ends are read again.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::SystemTime;

use crate::base::limits::KIB;
use crate::os::Status;

/// For each file, how much has been read, and the summary of that. Files are known by inode and
/// time of birth, which stay the same when a file is rotated and change when it is pruned.
#[derive(Default)]
pub struct GrowingFiles<Summary>(HashMap<(u64, Option<SystemTime>), (u64, Summary)>);

impl<Summary: Default> GrowingFiles<Summary> {
    /// Passes each new line of `paths` to `add`, forgets all other files, and returns the
    /// summaries. It blocks.
    pub fn catch_up(
        &mut self,
        paths: impl IntoIterator<Item = PathBuf>,
        add: impl Fn(&mut Summary, &[u8]),
    ) -> impl Iterator<Item = &Summary> {
        let mut earlier = std::mem::take(&mut self.0);
        for path in paths {
            let Ok((found, file)) = File::open(path).and_then(|it| Ok((Status::of(&it)?, it)))
            else {
                continue;
            };
            let key = (found.inode, found.born);
            let known = earlier.remove(&key).filter(|(read, _)| *read <= found.size);
            let (mut read, mut summary) = known.unwrap_or_default();
            if read < found.size {
                let _ = read_on(file, &mut read, |line| add(&mut summary, line));
            }
            self.0.insert(key, (read, summary));
        }
        self.0.values().map(|(_, summary)| summary)
    }
}

fn read_on(mut file: File, read: &mut u64, mut add: impl FnMut(&[u8])) -> io::Result<()> {
    file.seek(SeekFrom::Start(*read))?;
    let (mut reader, mut line) = (BufReader::with_capacity(64 * KIB, file), Vec::new());
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        add(&line);
        *read += line.len() as u64;
        line.clear();
    }
    Ok(())
}
