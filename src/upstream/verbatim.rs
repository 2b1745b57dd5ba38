//! The transport to a local server: one message a line, with arguments and results as bytes.

use std::collections::VecDeque;
use std::io;

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::io::AsyncRead;

use super::codec::{Codec, Verbatim};
use crate::base::framing::{LineReader, LineWriter};

pub struct VerbatimTransport {
    codec: Codec,
    reader: LineReader<Box<dyn AsyncRead + Send + Unpin>>,
    writer: LineWriter,
    /// What is left of the last line, which may be a batch.
    unread: VecDeque<ServerJsonRpcMessage>,
}

impl VerbatimTransport {
    pub fn new(
        server: &str,
        reader: LineReader<Box<dyn AsyncRead + Send + Unpin>>,
        writer: LineWriter,
    ) -> Self {
        Self { codec: Codec::new(server), reader, writer, unread: VecDeque::new() }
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
        async move { writer.send_unless(abandoned, line).await }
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
