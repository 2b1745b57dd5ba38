//! Reads lines of any length without ever holding more than the message limit.

use std::mem::take;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use super::budget::{Pool, Reservation};
use crate::limits::{KIB, MESSAGE_BYTES};

/// Lines up to this size are bounded by their number, and skip the budget.
const SMALL_LINE: usize = 64 * KIB;
/// How much of each end of an oversized line is kept, to find the request that it belongs to.
const KEPT_END: usize = 256;
/// A peer that pauses this long inside a large line gives back the room it is not using.
const STALL: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub enum Line {
    Whole(Bytes),
    Oversized { head: Vec<u8>, tail: Vec<u8> },
}

pub struct LineReader<R> {
    source: BufReader<R>,
    pool: Pool,
    reservation: Reservation,
    line: Vec<u8>,
    /// Set while the rest of an oversized line is being skipped; `line` then holds its tail.
    oversized_head: Option<Vec<u8>>,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(source: R, pool: Pool) -> Self {
        Self {
            source: BufReader::with_capacity(SMALL_LINE, source),
            pool,
            reservation: Reservation::default(),
            line: Vec::new(),
            oversized_head: None,
        }
    }

    /// The next line that is not blank, or `None` once the stream ends or breaks. Cancel safe.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            let at_end = !self.wait_for_data().await;
            if !at_end && !self.consume_up_to_newline().await {
                continue;
            }
            let (line, reservation) = (take(&mut self.line), take(&mut self.reservation));
            if let Some(head) = self.oversized_head.take() {
                return Some(Line::Oversized { head, tail: line });
            }
            if !line.trim_ascii().is_empty() {
                return Some(Line::Whole(reservation.hold(line)));
            }
            if at_end {
                return None;
            }
        }
    }

    async fn wait_for_data(&mut self) -> bool {
        while self.reservation.bytes() > self.line.len()
            && tokio::time::timeout(STALL, self.source.fill_buf()).await.is_err()
        {
            self.pool.pause(&mut self.reservation, self.line.len());
        }
        self.source.fill_buf().await.is_ok_and(|data| !data.is_empty())
    }

    /// Moves buffered data into the line, and says whether the line is complete.
    async fn consume_up_to_newline(&mut self) -> bool {
        let newline = memchr::memchr(b'\n', self.source.buffer());
        let length = newline.unwrap_or(self.source.buffer().len());
        if self.oversized_head.is_none() {
            if self.line.len() + length > MESSAGE_BYTES {
                self.oversized_head = Some(self.line[..KEPT_END].to_vec());
                self.line = self.line[self.line.len() - KEPT_END..].to_vec();
                self.reservation = Reservation::default();
            } else if self.line.len() + length > SMALL_LINE {
                self.pool.fill(&mut self.reservation).await;
            }
        }
        self.line.extend_from_slice(&self.source.buffer()[..length]);
        self.source.consume(length + usize::from(newline.is_some()));
        if self.oversized_head.is_some() {
            self.line.drain(..self.line.len().saturating_sub(KEPT_END));
        }
        newline.is_some()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    fn filler(length: usize) -> impl AsyncRead + Unpin {
        tokio::io::repeat(b'x').take(length as u64)
    }

    #[tokio::test]
    async fn blank_lines_are_skipped_and_the_last_needs_no_newline() {
        let mut reader = LineReader::new(&b"\n \r\none\n\ntwo"[..], Pool::default());
        assert_eq!(reader.next().await, Some(Line::Whole("one".into())));
        assert_eq!(reader.next().await, Some(Line::Whole("two".into())));
        assert_eq!(reader.next().await, None);
    }

    #[tokio::test]
    async fn an_oversized_line_costs_only_itself() {
        let source = b"head".chain(filler(MESSAGE_BYTES)).chain(&b"tail\nnext\n"[..]);
        let mut reader = LineReader::new(source, Pool::default());
        let Some(Line::Oversized { head, tail }) = reader.next().await else {
            panic!("the line was not refused");
        };
        assert!(head.starts_with(b"headx") && tail.ends_with(b"xtail"));
        assert_eq!(reader.next().await, Some(Line::Whole("next".into())));
    }

    #[tokio::test(start_paused = true)]
    async fn peers_that_pause_inside_large_lines_all_get_to_finish() {
        let pool = Pool::default();
        let readers = (0..3).map(|_| {
            let (mut peer, rest) = tokio::io::duplex(1);
            tokio::spawn(async move {
                tokio::time::sleep(10 * STALL).await;
                peer.write_all(b"x\n").await
            });
            let mut reader =
                LineReader::new(filler(MESSAGE_BYTES * 2 / 3).chain(rest), pool.clone());
            async move { matches!(reader.next().await, Some(Line::Whole(_))) }
        });
        let reading = tokio::time::timeout(100 * STALL, futures::future::join_all(readers));
        assert_eq!(reading.await, Ok(vec![true; 3]));
    }

    #[tokio::test(start_paused = true)]
    async fn peers_that_hang_inside_large_lines_leave_room_for_others() {
        let pool = Pool::default();
        let (_peers, hanging): (Vec<_>, Vec<_>) = (0..3).map(|_| tokio::io::duplex(1)).unzip();
        for rest in hanging {
            let mut reader = LineReader::new(filler(2 * SMALL_LINE).chain(rest), pool.clone());
            tokio::spawn(async move { reader.next().await });
        }
        tokio::task::yield_now().await;
        let mut reader = LineReader::new(filler(2 * SMALL_LINE), pool);
        assert!(tokio::time::timeout(100 * STALL, reader.next()).await.is_ok());
    }

    #[tokio::test]
    async fn a_large_line_waits_until_another_is_dropped() {
        let pool = Pool::default();
        let reader = || LineReader::new(filler(MESSAGE_BYTES / 2 + 1), pool.clone());
        let held = [reader().next().await, reader().next().await];
        let mut third = reader();
        assert!(tokio::task::unconstrained(third.next()).now_or_never().is_none());
        drop(held);
        assert!(
            matches!(third.next().await, Some(Line::Whole(line)) if line.len() == MESSAGE_BYTES / 2 + 1)
        );
    }
}
