//! Writes whole lines from many senders, none of whom can tear one by being cancelled.

use std::io;

use bytes::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;

use crate::sync::{self, Task};

const QUEUED_LINES: usize = 64;

#[derive(Clone)]
pub struct LineWriter(mpsc::Sender<Vec<Bytes>>);

impl LineWriter {
    /// The task ends, and closes `sink`, once every writer is dropped and the queue is written.
    pub fn spawn(sink: impl AsyncWrite + Unpin + Send + 'static) -> (Self, Task<io::Result<()>>) {
        let (sender, mut lines) = mpsc::channel::<Vec<Bytes>>(QUEUED_LINES);
        let task = sync::spawn(async move {
            let mut sink = BufWriter::new(sink);
            while let Some(parts) = lines.recv().await {
                for part in parts {
                    sink.write_all(&part).await?;
                }
                sink.write_all(b"\n").await?;
                if lines.is_empty() {
                    sink.flush().await?;
                }
            }
            Ok(())
        });
        (Self(sender), task)
    }

    /// Queues `parts` as one line. In parts, a large payload is passed on without a copy.
    pub async fn send(&self, parts: Vec<Bytes>) -> io::Result<()> {
        self.0.send(parts).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
