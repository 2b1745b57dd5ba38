//! Parses the packets that PID 1 of a container or a pod sends on stderr. Each has a byte for its
//! kind, a four-byte length, and the data.

use bytes::{Buf, Bytes, BytesMut};

use crate::base::limits::KIB;
use crate::base::settings::User;
use crate::sandbox::Exit;
use crate::sandbox::output::Stream;

const HEADER: usize = 5;
const LONGEST_DATA: usize = 64 * KIB;

#[derive(Debug, PartialEq)]
pub enum Packet {
    Output(Stream, Bytes),
    /// All output up to the end of the run with this number has been sent.
    Drained(u64),
    Exited(Exit),
    /// A SIGINT was passed on to the interpreter.
    Interrupted,
    /// Records for the journal of changes in granted folders.
    Changed(Bytes),
    /// A message about a change in a folder with undo.
    Intent(Bytes),
    /// A container's first packet. If its user may not enter `/projects`, this has the owner that
    /// the host's files appear to have there.
    ShutOutBy(Option<User>),
    /// One of the messages that only a pod's PID 1 sends.
    OfAPod(Bytes),
}

#[derive(Default)]
pub struct Packets(BytesMut);

impl Packets {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }
}

impl Iterator for Packets {
    type Item = Packet;

    /// Returns the next complete packet. Bytes that are not a packet are returned as plain stderr,
    /// such as Python's error when it cannot start.
    fn next(&mut self) -> Option<Packet> {
        let kind = *self.0.first()?;
        let length = if (1..=9).contains(&kind) {
            self.0.get(1..HEADER)?.get_u32() as usize
        } else {
            usize::MAX
        };
        if length > LONGEST_DATA {
            return Some(Packet::Output(Stream::Stderr, self.0.split().freeze()));
        }
        if self.0.len() < HEADER + length {
            return None;
        }
        self.0.advance(HEADER);
        let data = self.0.split_to(length).freeze();
        let number = || str::from_utf8(&data).ok()?.parse::<u32>().ok();
        Some(match kind {
            1 => Packet::Output(Stream::Stdout, data),
            2 => Packet::Output(Stream::Stderr, data),
            3 => Packet::Drained(number().unwrap_or(0).into()),
            4 => Packet::Exited(number().map_or(Exit::OutOfMemory, |code| Exit::Code(code as i32))),
            5 => Packet::Interrupted,
            6 => Packet::Changed(data),
            8 => Packet::Intent(data),
            9 => Packet::ShutOutBy(owner(&data)),
            _ => Packet::OfAPod(data),
        })
    }
}

fn owner(data: &[u8]) -> Option<User> {
    let (uid, gid) = str::from_utf8(data).ok()?.split_once(':')?;
    Some(User { uid: uid.parse().ok()?, gid: gid.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_are_put_together_across_chunks() {
        let mut packets = Packets::default();
        let mut seen = Vec::new();
        for byte in b"\x01\0\0\0\x02hi\x03\0\0\0\x017!\x05\0\0\0\0\x04\0\0\0\x06memory" {
            packets.push(&[*byte]);
            seen.extend(&mut packets);
        }
        let expected = [
            Packet::Output(Stream::Stdout, "hi".into()),
            Packet::Drained(7),
            Packet::Output(Stream::Stderr, "!".into()),
            Packet::Interrupted,
            Packet::Exited(Exit::OutOfMemory),
        ];
        assert_eq!(seen, expected);
    }
}
