//! Queues messages for the client and counts them, so that a client that stops reading costs
//! bounded memory.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use crate::base::limits::{UNREAD_BYTES, UNREAD_MESSAGES};
use crate::base::sync::{self, Task};

/// A client that reads nothing for this long is taken to have stopped reading, not just to be slow.
const STALL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Backlog {
    bytes: usize,
    messages: usize,
    last_moved: Instant,
}

pub struct Outbox {
    lines: mpsc::UnboundedSender<Vec<u8>>,
    backlog: watch::Sender<Backlog>,
}

impl Outbox {
    /// Starts the writing task, which ends once the outbox is dropped and all its messages are
    /// written.
    pub fn spawn(sink: impl AsyncWrite + Unpin + Send + 'static) -> (Self, Task<io::Result<()>>) {
        let (lines, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        let backlog =
            watch::Sender::new(Backlog { bytes: 0, messages: 0, last_moved: Instant::now() });
        let outbox = Self { lines, backlog: backlog.clone() };
        let task = sync::spawn(async move {
            let mut sink = BufWriter::new(sink);
            while let Some(line) = queue.recv().await {
                sink.write_all(&line).await?;
                if queue.is_empty() {
                    sink.flush().await?;
                }
                backlog.send_modify(|backlog| {
                    backlog.bytes -= line.len();
                    (backlog.messages, backlog.last_moved) = (backlog.messages - 1, Instant::now());
                });
            }
            Ok(())
        });
        (outbox, task)
    }

    pub fn push(&self, mut line: Vec<u8>) -> io::Result<()> {
        line.push(b'\n');
        self.backlog.send_modify(|backlog| {
            if backlog.messages == 0 {
                backlog.last_moved = Instant::now();
            }
            backlog.bytes += line.len();
            backlog.messages += 1;
        });
        self.lines.send(line).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    pub fn is_full(&self) -> bool {
        self.backlog.borrow().bytes > UNREAD_BYTES
    }

    /// Waits until more requests may be read, which lets a slow client catch up. A stalled client
    /// may be blocked on writing to us, so its requests are read and refused, until even the
    /// refusals are too many. It is cancel safe.
    pub async fn ready_for_requests(&self) {
        let mut backlogs = self.backlog.subscribe();
        loop {
            let Backlog { messages, last_moved, .. } = *backlogs.borrow_and_update();
            let can_refuse = messages < UNREAD_MESSAGES;
            if can_refuse && (!self.is_full() || last_moved.elapsed() >= STALL) {
                return;
            }
            tokio::select! {
                () = tokio::time::sleep_until(last_moved + STALL), if can_refuse => {}
                _ = backlogs.changed() => {}
                () = self.lines.closed() => return,
            }
        }
    }
}
