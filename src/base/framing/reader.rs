//! Reads lines of any length without ever holding more than the message limit.

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use super::budget::Pool;
use super::draft::{Draft, Line};
use crate::base::limits::KIB;

/// The size of the read buffer. It is small because every idle sandbox and server keeps one.
const BUFFER_BYTES: usize = 16 * KIB;

pub struct LineReader<R> {
    source: BufReader<R>,
    line: Draft,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(source: R, pool: Pool) -> Self {
        Self { source: BufReader::with_capacity(BUFFER_BYTES, source), line: Draft::new(pool) }
    }

    /// Returns the next line that is not blank, or `None` once the stream ends or breaks. It is
    /// cancel safe.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            let available = self.line.wait_for(&mut self.source).await.unwrap_or_default();
            if available.is_empty() {
                return self.line.finish();
            }
            let newline = memchr::memchr(b'\n', available);
            let length = newline.unwrap_or(available.len());
            self.line.extend(&available[..length]).await;
            self.source.consume(length + usize::from(newline.is_some()));
            if let Some(line) = newline.and_then(|_| self.line.finish()) {
                return Some(line);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::base::framing::draft::{SMALL_LINE, STALL};
    use crate::base::limits::MESSAGE_BYTES;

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
