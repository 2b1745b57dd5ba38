//! The transport to a local server: one message a line, with arguments and results as bytes.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::maybe_done;
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::io::AsyncRead;
use tokio::sync::Mutex;
use tokio::task::unconstrained;

use super::codec::{Codec, Verbatim};
use crate::base::framing::{LineReader, LineWriter};

pub struct VerbatimTransport {
    codec: Codec,
    reader: LineReader<Box<dyn AsyncRead + Send + Unpin>>,
    /// Locked by each message in turn, in the order in which they were sent.
    writer: Arc<Mutex<LineWriter>>,
    /// The messages from the last line that rmcp has not taken yet, since one line may be a batch.
    unread: VecDeque<ServerJsonRpcMessage>,
}

impl VerbatimTransport {
    pub fn new(
        server: &str,
        reader: LineReader<Box<dyn AsyncRead + Send + Unpin>>,
        writer: LineWriter,
    ) -> Self {
        Self {
            codec: Codec::new(server),
            reader,
            writer: Arc::new(writer.into()),
            unread: VecDeque::new(),
        }
    }
}

impl Transport<RoleClient> for VerbatimTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (line, writer) = (self.codec.encode(&message), self.writer.clone());
        let abandoned = Verbatim::abandonment_of(&message);
        let mut sending = Box::pin(maybe_done(unconstrained(async move {
            let Some(writer) = abandoned.run_until_cancelled(writer.lock()).await else {
                return Ok(());
            };
            writer.send_unless(abandoned, line).await
        })));
        // rmcp gives each of these futures a task, and several threads run tasks in no fixed order.
        // The first poll is what takes the message's place in line, so it happens here.
        (&mut sending).now_or_never();
        async move {
            (&mut sending).await;
            sending.as_mut().take_output().unwrap_or(Ok(()))
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        while self.unread.is_empty() {
            let line = self.reader.next().await?;
            self.unread = self.codec.decode(line, None).into();
        }
        self.unread.pop_front()
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
