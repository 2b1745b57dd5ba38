//! Deletes old audit records, when the user asks.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use jiff::Timestamp;

use super::lines::time_of;
use super::query::Kind;
use crate::base::problem::{During, Result};
use crate::base::settings::Paths;
use crate::os;
use crate::os::{LockKind, Status, locks};

/// Deletes the audit records that are older than `cutoff`, and returns how many there were.
pub fn before(paths: &Paths, cutoff: Timestamp) -> Result<usize> {
    let files =
        Kind::ALL.into_iter().flat_map(|kind| kind.files(paths)).filter(|(_, path)| path.is_file());
    files
        .map(|(_, path)| {
            prune(&path, cutoff).during(format_args!("cannot prune {}", path.display()))
        })
        .sum()
}

/// Rewrites one audit file without its old records. Running bridges wait for the file's lock, and
/// then notice that the file was replaced.
fn prune(path: &Path, cutoff: Timestamp) -> io::Result<usize> {
    let path = os::paths::real(path)?;
    let file = File::open(&path)?;
    locks::lock(&file, LockKind::Exclusive)?;
    if Status::at(&path)?.inode != Status::of(&file)?.inode {
        return prune(&path, cutoff);
    }
    let mut draft =
        BufWriter::new(tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("/")))?);
    let (mut deleted, mut kept) = (0, 0);
    for line in BufReader::new(&file).split(b'\n') {
        let line = line?;
        // A line without a date is kept, because its age is unknown.
        let time = serde_json::from_slice(&line).ok().as_ref().and_then(time_of);
        if time.is_some_and(|time| time < cutoff) {
            deleted += 1;
        } else {
            kept += 1;
            draft.write_all(&line).and_then(|()| draft.write_all(b"\n"))?;
        }
    }
    if kept == 0 {
        fs::remove_file(&path)?;
    } else if deleted > 0 {
        let draft = draft.into_inner()?;
        draft.as_file().set_modified(file.metadata()?.modified()?)?;
        draft.as_file().sync_all()?;
        os::files::replace(draft, &path)?;
    }
    Ok(deleted)
}
