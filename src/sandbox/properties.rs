//! This module's part of `crate::properties`.

use super::kubernetes::messages::FromPod;
use super::packets::{Packet, Packets};

/// However the stream from a container's or a pod's PID 1 is split, it has as many packets.
pub fn check_packets(bytes: &[u8]) {
    let [whole, split] = [bytes.len().max(1), 3].map(|size| {
        let (mut packets, mut count) = (Packets::default(), 0);
        for piece in bytes.chunks(size) {
            packets.push(piece);
            for packet in &mut packets {
                count += 1;
                if let Packet::OfAPod(message) = packet {
                    FromPod::parse(message);
                }
            }
        }
        count
    });
    assert_eq!(whole, split);
}
