//! Writes whole lines from many senders. Cancelling a sender never leaves half a line written.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::spool::Spool;
use crate::base::sync::{self, Task};

const QUEUED_LINES: usize = 64;
/// How long a reader may take to accept one line before the remaining output is spooled to disk.
const PATIENCE: Duration = Duration::from_millis(500);

struct Queued {
    parts: Vec<Bytes>,
    withdrawn: Option<CancellationToken>,
}

impl Queued {
    fn into_unsent(self) -> VecDeque<Bytes> {
        if self.withdrawn.is_some_and(|withdrawn| withdrawn.is_cancelled()) {
            return VecDeque::new();
        }
        self.parts.into_iter().chain([Bytes::from_static(b"\n")]).collect()
    }
}

#[derive(Clone)]
pub struct LineWriter(mpsc::Sender<Queued>);

impl LineWriter {
    /// Starts the writing task. It ends and closes `sink` once every `LineWriter` is dropped and
    /// all queued lines are written.
    pub fn spawn(sink: impl AsyncWrite + Unpin + Send + 'static) -> (Self, Task<io::Result<()>>) {
        Self::start(sink, None)
    }

    /// Like [`Self::spawn`], for a reader that may stop reading. Its lines then wait on disk in
    /// `folder`.
    pub fn spawn_with_spool(
        sink: impl AsyncWrite + Unpin + Send + 'static,
        folder: PathBuf,
    ) -> (Self, Task<io::Result<()>>) {
        Self::start(sink, Some(folder))
    }

    fn start(
        sink: impl AsyncWrite + Unpin + Send + 'static,
        spool_folder: Option<PathBuf>,
    ) -> (Self, Task<io::Result<()>>) {
        let (sender, mut lines) = mpsc::channel::<Queued>(QUEUED_LINES);
        let task = sync::spawn(async move {
            let mut sink = BufWriter::new(sink);
            while let Some(line) = lines.recv().await {
                let mut unsent = line.into_unsent();
                let writing = write(&mut sink, &mut unsent, lines.is_empty());
                match &spool_folder {
                    None => writing.await?,
                    Some(folder) => match timeout(PATIENCE, writing).await {
                        Ok(written) => written?,
                        Err(_) => {
                            catch_up(&mut sink, unsent, &mut lines, Spool::new(folder)).await?
                        }
                    },
                }
            }
            Ok(())
        });
        (Self(sender), task)
    }

    /// Queues `parts` as one line. Taking parts lets a large payload be passed on without a copy.
    pub async fn send(&self, parts: Vec<Bytes>) -> io::Result<()> {
        self.queue(Queued { parts, withdrawn: None }).await
    }

    /// Queues a line that is dropped if `withdrawn` is cancelled before the line's turn. The line
    /// is then neither written nor kept waiting for a peer that hangs.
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

/// Writes the parts in `unsent`. It is cancel safe, since `unsent` keeps whatever is not written.
async fn write(
    sink: &mut (impl AsyncWrite + Unpin),
    unsent: &mut VecDeque<Bytes>,
    flushes: bool,
) -> io::Result<()> {
    while let Some(part) = unsent.front_mut() {
        sink.write_all_buf(part).await?;
        unsent.pop_front();
    }
    if flushes { sink.flush().await } else { Ok(()) }
}

/// Passes `unsent` and all later lines through `spool`, until the reader has had them all.
async fn catch_up(
    sink: &mut (impl AsyncWrite + Unpin),
    unsent: VecDeque<Bytes>,
    lines: &mut mpsc::Receiver<Queued>,
    mut spool: Spool,
) -> io::Result<()> {
    spool.push(unsent).await;
    let mut piece = VecDeque::new();
    loop {
        tokio::select! {
            written = write(sink, &mut piece, true) => {
                written?;
                let Some(next) = spool.take().await? else { return Ok(()) };
                piece.push_back(next);
            }
            Some(line) = lines.recv(), if spool.has_room() => spool.push(line.into_unsent()).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_late_reader_gets_every_line_in_order_with_or_without_a_disk() {
        let folder = tempfile::tempdir().unwrap();
        for folder in [folder.path(), "/dev/null/none".as_ref()] {
            let (sink, mut reader) = tokio::io::duplex(100);
            let (writer, _task) = LineWriter::spawn_with_spool(sink, folder.into());
            let lines = ["a", "b", "c", "d"].map(|letter| letter.repeat(100_000));
            for line in lines.clone() {
                writer.send(vec![line.into()]).await.unwrap();
                tokio::time::sleep(2 * PATIENCE).await;
            }
            drop(writer);
            let mut read = String::new();
            reader.read_to_string(&mut read).await.unwrap();
            assert!(read == lines.join("\n") + "\n");
        }
    }
}
