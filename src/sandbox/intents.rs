//! Answers the broker, which announces each change in a folder with undo and waits for leave to
//! make it. `guest/folders/intents.py` is the other end.
//!
//! A message is a verb and up to two paths, with a zero byte between them. An answer is one byte.

use crate::base::fault;
use crate::files::undo::{Intent, Kind, Recorder, Refusal};
use crate::os::paths::from_sandbox;

/// Acts on one message, and returns its answer if it needs one. This blocks.
pub fn answer(message: &[u8], recorder: &Recorder) -> Option<u8> {
    fault::exit_point();
    let mut parts = message.split(|byte| *byte == 0);
    let verb = parts.next()?;
    let paths: Vec<_> = parts.map(from_sandbox).collect();
    let intent = match (verb, &paths[..]) {
        (b"made" | b"failed", []) => {
            recorder.conclude(verb == b"made");
            return None;
        }
        (b"write", [path]) => Intent::Write(path),
        (b"alter", [path]) => Intent::Alter(path),
        (b"create", [path]) => Intent::Create(path, Kind::File),
        (b"mkdir", [path]) => Intent::Create(path, Kind::Directory),
        (b"symlink", [path]) => Intent::Create(path, Kind::Link),
        (b"remove", [path]) => Intent::Remove(path),
        (b"link", [old, new]) => Intent::Link(old, new),
        (b"move", [old, new]) => Intent::Move(old, new),
        (b"exchange", [one, other]) => Intent::Exchange(one, other),
        _ => return Some(b'!'),
    };
    let prepared = recorder.prepare(intent);
    fault::exit_point();
    Some(match prepared {
        Ok(()) => b'+',
        Err(Refusal::Missing) => b'M',
        Err(Refusal::Exists) => b'E',
        Err(Refusal::OverTheLimit) => b'L',
        Err(Refusal::DiskFull) => b'F',
        Err(Refusal::Other) => b'!',
    })
}
