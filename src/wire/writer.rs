//! Writes whole lines from many senders, none of whom can tear one by being cancelled.

use std::io;

use bytes::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::base::sync::{self, Task};

const QUEUED_LINES: usize = 64;

struct Queued {
    parts: Vec<Bytes>,
    withdrawn: Option<CancellationToken>,
}

#[derive(Clone)]
pub struct LineWriter(mpsc::Sender<Queued>);

impl LineWriter {
    /// The task ends, and closes `sink`, once every writer is dropped and the queue is written.
    pub fn spawn(sink: impl AsyncWrite + Unpin + Send + 'static) -> (Self, Task<io::Result<()>>) {
        let (sender, mut lines) = mpsc::channel::<Queued>(QUEUED_LINES);
        let task = sync::spawn(async move {
            let mut sink = BufWriter::new(sink);
            while let Some(Queued { parts, withdrawn }) = lines.recv().await {
                if !withdrawn.is_some_and(|withdrawn| withdrawn.is_cancelled()) {
                    for part in parts {
                        sink.write_all(&part).await?;
                    }
                    sink.write_all(b"\n").await?;
                }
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
        self.queue(Queued { parts, withdrawn: None }).await
    }

    /// A line that is `withdrawn` before its turn is never written, nor kept for a peer that hangs.
    pub async fn send_unless(
        &self,
        withdrawn: CancellationToken,
        parts: Vec<Bytes>,
    ) -> io::Result<()> {
        withdrawn
            .run_until_cancelled(self.queue(Queued { parts, withdrawn: Some(withdrawn.clone()) }))
            .await
            .unwrap_or(Ok(()))
    }

    async fn queue(&self, line: Queued) -> io::Result<()> {
        self.0.send(line).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
