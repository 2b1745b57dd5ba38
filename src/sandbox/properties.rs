//! This module's part of `crate::properties`.

use super::kubernetes::messages::FromPod;
use super::output::Stream;
use super::packets::{Packet, Packets};

/// However the stream from a container's or a pod's PID 1 is split, it has the same packets.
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
        // Stray bytes count as stderr, and reach to the end of whichever piece they came in.
        Vec::from_iter(
            seen.into_iter().take_while(|it| !matches!(it, Packet::Output(Stream::Stderr, _))),
        )
    });
    assert_eq!(whole, split);
}
