//! The `exec` stream to a pod's PID 1, which carries frames, output, interrupts and files.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::timeout;

use super::api::Exec;
use super::messages::{Change, FromPod, STDIN, StorageAction, ToPod};
use crate::base::limits::KIB;
use crate::base::sync::Lock;
use crate::base::text;
use crate::sandbox::Exit;
use crate::sandbox::copies::Notes;
use crate::sandbox::output::Output;
use crate::sandbox::packets::{Packet, Packets};

const STDOUT: u8 = 1;
const STDERR: u8 = 2;
pub const PIECE_BYTES: usize = 32 * KIB;
/// How many bytes of frames may be sent before the interpreter has read them. The pod's PID 1
/// buffers them meanwhile.
const WINDOW_BYTES: usize = 256 * KIB;
/// The time allowed for scheduling a pod and pulling its image. The guest then gets as long again
/// to start.
pub const START_DEADLINE: Duration = Duration::from_secs(120);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// How long a pod may send nothing before its stream counts as lost. `guest/pod/pid1.py` ends the
/// pod after an equally long silence from the host.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Status {
    pub drained_run: Option<u64>,
    pub interrupts: u64,
    /// Whether the interpreter is gone or unreachable, even if the cause is not known yet.
    pub is_over: bool,
    /// The interpreter's exit, as the pod's PID 1 reported it.
    pub reported: Option<Exit>,
    pub exit: Option<Exit>,
}

pub struct Link {
    pub status: watch::Sender<Status>,
    /// Where the pod's output goes. It is replaced by the session's buffer when a session adopts
    /// the pod.
    pub output: Arc<Lock<Arc<Output>>>,
    pub to_pod: mpsc::Sender<Vec<u8>>,
    pub requests: mpsc::Sender<(u64, StorageAction)>,
    pub changes: mpsc::Sender<Change>,
    pub notes: Notes,
}

impl Link {
    /// Relays a pod's `exec` stream: sends the packed `guest`, then the `queued` messages, and
    /// handles what comes back. Returns when the stream ends or stays silent for too long.
    pub async fn carry(
        &self,
        Exec { mut sink, mut stream }: Exec,
        guest: &[u8],
        mut queued: mpsc::Receiver<Vec<u8>>,
        frames: DuplexStream,
    ) {
        let (frames_in, mut frames_out) = tokio::io::split(frames);
        let window = Semaphore::new(WINDOW_BYTES);
        let writing = async {
            for piece in guest.chunks(PIECE_BYTES) {
                sink.send([&[STDIN], piece].concat()).await?;
            }
            while let Some(message) = queued.recv().await {
                sink.send(message).await?;
            }
            Ok::<_, ()>(())
        };
        let reading = async {
            let mut packets = Packets::default();
            while let Ok(Some(message)) = timeout(self.silence_limit(), stream.next()).await {
                match message.split_first() {
                    Some((&STDOUT, data)) => drop(frames_out.write_all(data).await),
                    Some((&STDERR, data)) => packets.push(data),
                    Some((_, [_, ..])) => return,
                    _ => {}
                }
                for packet in &mut packets {
                    self.take(packet, &window).await;
                }
            }
        };
        tokio::select! {
            biased;
            () = reading => {}
            never = self.send_frames(frames_in, &window) => match never {},
            never = self.send_heartbeats() => match never {},
            // Keep reading after a failed write, since the pod's last messages may still be unread.
            () = async { _ = writing.await; std::future::pending().await } => {}
        }
    }

    fn silence_limit(&self) -> Duration {
        if self.status.borrow().drained_run.is_some() { LONGEST_SILENCE } else { START_DEADLINE }
    }

    async fn take(&self, packet: Packet, window: &Semaphore) {
        let status = &self.status;
        match packet {
            Packet::Output(stream, bytes) => self.output.lock().push(stream, &bytes),
            Packet::Drained(run) => status.send_modify(|status| status.drained_run = Some(run)),
            Packet::Interrupted => status.send_modify(|status| status.interrupts += 1),
            Packet::Exited(exit) => {
                status.send_modify(|status| (status.is_over, status.reported) = (true, Some(exit)))
            }
            Packet::Changed(_) | Packet::Intent(_) | Packet::ShutOutBy(_) => {}
            Packet::OfAPod(message) => match FromPod::parse(message) {
                None | Some(FromPod::Heartbeat) => {}
                Some(FromPod::Taken(bytes)) => window.add_permits(
                    (bytes as usize).min(WINDOW_BYTES.saturating_sub(window.available_permits())),
                ),
                Some(FromPod::Stopping) => status.send_modify(|status| status.is_over = true),
                Some(FromPod::Request(id, action)) => drop(self.requests.try_send((id, action))),
                Some(FromPod::Change(change)) => drop(self.changes.send(change).await),
                Some(FromPod::Complaint(why)) => {
                    self.notes.add(format!("The pod could not copy {}.", text::excerpt(&why, 400)))
                }
            },
        }
    }

    async fn send_frames(
        &self,
        mut frames: tokio::io::ReadHalf<DuplexStream>,
        window: &Semaphore,
    ) -> Infallible {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        while let Ok(length @ 1..) = frames.read_buf(&mut piece).await
            && let Ok(room) = window.acquire_many(length as u32).await
        {
            room.forget();
            let _ = self.to_pod.send(ToPod::Frames(&piece).encode()).await;
            piece.clear();
        }
        std::future::pending().await
    }

    async fn send_heartbeats(&self) -> Infallible {
        loop {
            let _ = self.to_pod.send(ToPod::Heartbeat.encode()).await;
            tokio::time::sleep(HEARTBEAT).await;
        }
    }
}
