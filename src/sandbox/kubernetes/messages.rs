//! The messages between the host and a pod's PID 1, other than frames and the packets that
//! containers also send.
//!
//! Each message starts with a letter. The host's messages continue with a four-byte length, and the
//! pod's arrive inside a packet. `guest/pod/pid1.py` and `guest/pod/mirror.py` are the other end.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes};

use crate::files::projects::{Content, Item};
use crate::os::paths;

/// The number of the `exec` channel that is the command's stdin.
pub const STDIN: u8 = 0;

pub enum ToPod<'a> {
    /// Frame bytes for PID 1 to pass to the interpreter.
    Frames(&'a [u8]),
    Interrupt,
    Heartbeat,
    /// Ends the interpreter, and leaves PID 1 to hand over the last changes.
    Kill,
    /// Asks the pod to send what has changed in its `/projects`.
    Collect,
    /// Acknowledges one piece of a file, so that the pod may send another.
    Received,
    /// An item to put in the given folder. A file's entry is followed by its pieces and
    /// `EndOfFile`.
    Entry(&'a Path, &'a Item),
    Piece(&'a [u8]),
    EndOfFile {
        is_whole: bool,
    },
    /// Answers the storage request with this ID. The text is the reason for a failure, or empty.
    Answer(u64, &'a str),
}

impl ToPod<'_> {
    /// Encodes this as one WebSocket message on the stdin channel.
    pub fn encode(self) -> Vec<u8> {
        let built;
        let (letter, data): (u8, &[u8]) = match self {
            Self::Frames(data) => (b'F', data),
            Self::Interrupt => (b'I', &[]),
            Self::Heartbeat => (b'H', &[]),
            Self::Kill => (b'K', &[]),
            Self::Collect => (b'C', &[]),
            Self::Received => (b'P', &[]),
            Self::Entry(folder, item) => {
                built = encode_item(folder, item);
                (b'E', &built)
            }
            Self::Piece(data) => (b'D', data),
            Self::EndOfFile { is_whole } => (if is_whole { b'Z' } else { b'A' }, &[]),
            Self::Answer(request, failure) => {
                built = [&request.to_be_bytes(), failure.as_bytes()].concat();
                (b'R', &built)
            }
        };
        [&[STDIN, letter][..], &(data.len() as u32).to_be_bytes(), data].concat()
    }
}

#[derive(Debug, PartialEq)]
pub enum FromPod {
    Heartbeat,
    /// The interpreter has read this many more bytes of frames, so the host may send as many again.
    Taken(u32),
    /// Kubernetes is ending the pod.
    Stopping,
    Request(u64, StorageAction),
    /// Names a file that the pod could not copy, and says why.
    Complaint(String),
    Change(Change),
}

/// What the guest's memory and saved-tool helpers ask the host to do with `/projects`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StorageAction {
    Refresh,
    /// Takes the host's lock on this folder of `/projects`.
    Lock(&'static str),
    Unlock,
}

/// One part of the pod's answer to [`ToPod::Collect`].
#[derive(Debug, PartialEq)]
pub enum Change {
    Entry(Item),
    Piece(Bytes),
    EndOfFile { is_whole: bool },
    NoMore,
}

impl FromPod {
    pub fn parse(mut data: Bytes) -> Option<Self> {
        Some(match data.try_get_u8().ok()? {
            b'H' => Self::Heartbeat,
            b'T' => Self::Taken(data.try_get_u32().ok()?),
            b'S' => Self::Stopping,
            b'Q' => {
                let request = data.try_get_u64().ok()?;
                let action = match &data[..] {
                    b"r" => StorageAction::Refresh,
                    b"p" => StorageAction::Lock("."),
                    b"m" => StorageAction::Lock("memory"),
                    b"u" => StorageAction::Unlock,
                    _ => return None,
                };
                Self::Request(request, action)
            }
            b'N' => Self::Complaint(String::from_utf8_lossy(&data).into_owned()),
            b'E' => Self::Change(Change::Entry(parse_item(&data)?)),
            b'D' => Self::Change(Change::Piece(data)),
            letter @ (b'Z' | b'A') => Self::Change(Change::EndOfFile { is_whole: letter == b'Z' }),
            b'C' => Self::Change(Change::NoMore),
            _ => return None,
        })
    }
}

/// Encodes an item as its kind, mode, modification time, size and path, then a zero byte and the
/// target if it is a link.
fn encode_item(folder: &Path, Item { path, content }: &Item) -> Vec<u8> {
    let (kind, mode, modified, size, target) = match *content {
        Content::Absent => (b'x', 0, 0, 0, Path::new("")),
        Content::Directory => (b'd', 0, 0, 0, Path::new("")),
        Content::Link(ref target) => (b'l', 0, 0, 0, &**target),
        Content::File { size, mode, modified_nanoseconds } => {
            (b'f', mode, modified_nanoseconds, size, Path::new(""))
        }
    };
    let mut data = vec![kind];
    data.put_u32(mode);
    data.put_i64(modified);
    data.put_u64(size);
    data.extend([&folder.join(path), target].map(|it| it.as_os_str().as_encoded_bytes()).join(&0));
    data
}

/// Parses an item from the pod, rejecting any outside `/projects`. `Mirror` checks the rest of the
/// path.
fn parse_item(mut data: &[u8]) -> Option<Item> {
    let (kind, mode) = (data.try_get_u8().ok()?, data.try_get_u32().ok()?);
    let (modified_nanoseconds, size) = (data.try_get_i64().ok()?, data.try_get_u64().ok()?);
    let parts = data.strip_prefix(b"/projects/")?.splitn(2, |byte| *byte == 0);
    let mut paths = parts.map(paths::from_bytes);
    let path = paths.next()?;
    let content = match kind {
        b'x' => Content::Absent,
        b'd' => Content::Directory,
        b'l' => Content::Link(paths.next()?),
        b'f' => Content::File { size, mode, modified_nanoseconds },
        _ => return None,
    };
    Some(Item { path, content })
}

#[cfg(unix)]
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_items_of_projects_come_back() {
        let item = Item { path: "a/b".into(), content: Content::Link("../c".into()) };
        let data = encode_item(Path::new("/projects"), &item);
        assert_eq!(parse_item(&encode_item(Path::new("/packages"), &item)), None);
        assert_eq!(parse_item(&data), Some(item));
        assert!((0..data.len() - "../c".len()).all(|length| parse_item(&data[..length]).is_none()));
    }
}
