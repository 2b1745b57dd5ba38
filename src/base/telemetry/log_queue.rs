//! Queues log lines for a thread of their own to write. If a client never reads stderr, or another
//! process holds the log's lock, lines are dropped and the bridge does not hang.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::base::limits::MIB;

const QUEUED_BYTES: usize = 4 * MIB;
const LINES_IN_A_WRITE: usize = 256;
/// How long the writing thread pauses after a write, so that it is not woken for every line.
const PAUSE_AFTER_WRITE: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct LogQueue {
    queue: Sender<Queued>,
    queued_bytes: Arc<AtomicUsize>,
    writer: Thread,
}

enum Queued {
    Line(String),
    /// A request to flush. Its sender is dropped once the lines queued before it are written.
    Flush {
        _done: Sender<()>,
    },
}

impl LogQueue {
    pub fn spawn(mut write: impl FnMut(&[u8]) + Send + 'static) -> Self {
        let (queue, queued) = mpsc::channel();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let unwritten_bytes = queued_bytes.clone();
        let writer = thread::spawn(move || {
            for first in &queued {
                let rest = queued.try_iter().take(LINES_IN_A_WRITE);
                let batch: Vec<_> = [first].into_iter().chain(rest).collect();
                let lines: String = batch.iter().map(Queued::text).collect();
                if !lines.is_empty() {
                    write(lines.as_bytes());
                }
                unwritten_bytes.fetch_sub(lines.len(), Ordering::Relaxed);
                let has_caught_up = batch.len() <= LINES_IN_A_WRITE;
                drop(batch);
                if has_caught_up {
                    thread::park_timeout(PAUSE_AFTER_WRITE);
                }
            }
        });
        Self { queue, queued_bytes, writer: writer.thread().clone() }
    }

    pub fn write(&self, line: String) {
        if self.queued_bytes.load(Ordering::Relaxed) < QUEUED_BYTES {
            self.queued_bytes.fetch_add(line.len(), Ordering::Relaxed);
            let _ = self.queue.send(Queued::Line(line));
        }
    }

    pub fn flush(&self, patience: Duration) {
        let (done, flushed) = mpsc::channel();
        let _ = self.queue.send(Queued::Flush { _done: done });
        self.writer.unpark();
        let _ = flushed.recv_timeout(patience);
    }
}

impl Queued {
    fn text(&self) -> &str {
        if let Self::Line(line) = self { line } else { "" }
    }
}
