//! Buffers a message that is still arriving, within the byte budget. Lines, events and HTTP bodies
//! are all collected here.

use std::io;
use std::mem::take;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncBufRead, AsyncBufReadExt};

use super::budget::{Pool, Reservation};
use crate::base::limits::{KIB, MESSAGE_BYTES};

/// Messages up to this size skip the byte budget, since limits on their number bound their memory.
pub const SMALL_LINE: usize = 64 * KIB;
/// How much of each end of an oversized message is kept, to find the request that it belongs to.
const KEPT_END: usize = 256;
/// If a peer pauses this long in the middle of a large message, its unused reservation is released.
pub(super) const STALL: Duration = Duration::from_secs(1);

/// One message, whether it came as a line, a server-sent event or an HTTP body.
#[derive(Debug, PartialEq)]
pub enum Line {
    Whole(Bytes),
    Oversized { head: Vec<u8>, tail: Vec<u8> },
}

impl Line {
    fn is_blank(&self) -> bool {
        matches!(self, Self::Whole(bytes) if bytes.trim_ascii().is_empty())
    }
}

pub(super) struct Draft {
    pool: Pool,
    reservation: Reservation,
    bytes: Vec<u8>,
    /// The first bytes of an oversized message whose rest is being skipped. While this is set,
    /// `bytes` holds only the message's tail.
    oversized_head: Option<Vec<u8>>,
}

impl Draft {
    pub fn new(pool: Pool) -> Self {
        Self { pool, reservation: Reservation::default(), bytes: Vec::new(), oversized_head: None }
    }

    /// Waits for the next bytes from `source`, which are empty at its end. It is cancel safe.
    pub async fn wait_for<'a>(
        &mut self,
        source: &'a mut (impl AsyncBufRead + Unpin),
    ) -> io::Result<&'a [u8]> {
        while self.reservation.bytes() > self.bytes.len() {
            match tokio::time::timeout(STALL, source.fill_buf()).await {
                Ok(Ok(_)) => break,
                Ok(Err(error)) => return Err(error),
                Err(_) => self.pool.pause(&mut self.reservation, self.bytes.len()),
            }
        }
        source.fill_buf().await
    }

    /// Appends `part` to the message. It is cancel safe: `part` is added whole or not at all.
    pub async fn extend(&mut self, part: &[u8]) {
        let length = self.bytes.len() + part.len();
        if self.oversized_head.is_none() {
            if length > MESSAGE_BYTES {
                self.oversized_head =
                    Some(self.bytes.iter().chain(part).take(KEPT_END).copied().collect());
                self.bytes = self.bytes[self.bytes.len().saturating_sub(KEPT_END)..].to_vec();
                self.reservation = Reservation::default();
            } else if length > SMALL_LINE {
                self.pool.fill(&mut self.reservation).await;
            }
        }
        self.bytes.extend_from_slice(part);
        if self.oversized_head.is_some() {
            self.bytes.drain(..self.bytes.len().saturating_sub(KEPT_END));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Returns the collected message, or `None` if it is blank, and starts collecting the next one.
    pub fn finish(&mut self) -> Option<Line> {
        Some(self.finish_exactly()).filter(|line| !line.is_blank())
    }

    fn finish_exactly(&mut self) -> Line {
        let (bytes, reservation) = (take(&mut self.bytes), take(&mut self.reservation));
        match self.oversized_head.take() {
            Some(head) => Line::Oversized { head, tail: bytes },
            None => Line::Whole(reservation.hold(bytes)),
        }
    }
}

/// Reads all of `source` as one message. Returns `None` if it is blank.
pub async fn read_body(source: impl AsyncBufRead + Unpin, pool: Pool) -> io::Result<Option<Line>> {
    Ok(Some(read_exact_body(source, pool).await?).filter(|line| !line.is_blank()))
}

/// Like [`read_body`], but keeps a blank body, for content in which white space is data.
pub async fn read_exact_body(
    mut source: impl AsyncBufRead + Unpin,
    pool: Pool,
) -> io::Result<Line> {
    let mut draft = Draft::new(pool);
    while draft.oversized_head.is_none() {
        let part = draft.wait_for(&mut source).await?;
        let length = part.len();
        if length == 0 {
            break;
        }
        draft.extend(part).await;
        source.consume(length);
    }
    Ok(draft.finish_exactly())
}
