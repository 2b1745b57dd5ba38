//! The property checks for sandboxes, which `crate::properties` runs.

use super::kubernetes::messages::FromPod;
use super::output::Stream;
use super::packets::{Packet, Packets};
use super::screen::Screen;
use crate::base::secrets::Secrets;

/// Checks that the stream from a container's or a pod's PID 1 parses to the same packets however it
/// is split into pieces.
pub fn check_packets(bytes: &[u8]) {
    let [whole, split] = [bytes.len().max(1), 3].map(|size| {
        let (mut packets, mut seen) = (Packets::default(), Vec::new());
        for piece in bytes.chunks(size) {
            packets.push(piece);
            seen.extend(&mut packets);
        }
        for packet in &seen {
            if let Packet::OfAPod(message) = packet {
                FromPod::parse(message.clone());
            }
        }
        // Compare only up to the first stderr packet, since stray bytes become stderr up to the end
        // of whichever piece they arrived in.
        Vec::from_iter(
            seen.into_iter().take_while(|it| !matches!(it, Packet::Output(Stream::Stderr, _))),
        )
    });
    assert_eq!(whole, split);
}

/// Checks that a sandbox's output is redrawn to the same text however it is split into pieces.
pub fn check_screen(bytes: &[u8]) {
    let [whole, split] = [bytes.len().max(1), 3].map(|size| {
        let mut screen = Screen::default();
        let pieces = bytes.chunks(size).flat_map(|it| screen.push(it, &Secrets::configured()));
        [Vec::from_iter(pieces), screen.take()].concat()
    });
    assert_eq!(String::from_utf8_lossy(&whole), String::from_utf8_lossy(&split));
}
