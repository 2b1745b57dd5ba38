//! One container, from its creation to its removal.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{AttachContainerOptions, CreateContainerOptions};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Attachment, ownership};
use crate::base::limits::KIB;
use crate::base::problem::{Problem, Result};
use crate::base::request::random_id;
use crate::base::settings::User;
use crate::base::sync;
use crate::files::undo::Recorder;
use crate::sandbox::output::Output;
use crate::sandbox::packets::{Packet, Packets};
use crate::sandbox::{Exit, KILLED, Launched, Process, intents};

/// How long a run's reply waits for a container engine that may no longer be answering.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(3);

type Stdin = Box<dyn AsyncWrite + Send + Unpin>;

#[derive(Clone, Default)]
struct Status {
    /// What PID 1 has reported in [`Packet::ShutOutBy`], once it has.
    shut_out_by: Option<Option<User>>,
    drained_run: Option<u64>,
    interrupts: u64,
    exit: Option<Exit>,
}

struct Container {
    attachment: Arc<Attachment>,
    name: String,
    status: watch::Receiver<Status>,
    kill: CancellationToken,
    _kill_on_drop: DropGuard,
}

/// Creates and starts a container. A separate task manages it, so that the container is removed
/// even if the caller stops waiting. If the container's user may not enter `/projects`, the owner
/// that the host's files have in there is returned too.
pub(super) async fn launch(
    attachment: &Arc<Attachment>,
    body: ContainerCreateBody,
    recorder: Option<Arc<Recorder>>,
    output: &Arc<Output>,
) -> Result<(Launched, Option<User>)> {
    let (name, kill) = (format!("mcp-bridge-{}", &random_id()[..12]), CancellationToken::new());
    let (status_sender, status) = watch::channel(Status::default());
    let (frames, from_guest) = tokio::io::duplex(256 * KIB);
    let (answers, unsent_answers) = mpsc::channel(1);
    let task = ContainerTask {
        attachment: attachment.clone(),
        name: name.clone(),
        output: output.clone(),
        status: status_sender,
        frames,
        recorder: recorder.clone(),
        answers,
    };
    let (started, start) = oneshot::channel();
    attachment.spawn(task.run(body, started, kill.clone()));
    let container = Container {
        attachment: attachment.clone(),
        name,
        status,
        _kill_on_drop: kill.clone().drop_guard(),
        kill,
    };
    let mut to_guest = start.await.map_err(|_| Problem::internal("container"))??;
    if recorder.is_some() {
        let (writer, frames) = tokio::io::duplex(64 * KIB);
        let stdin = std::mem::replace(&mut to_guest, Box::new(writer));
        attachment.spawn(share_stdin(stdin, frames, unsent_answers));
    }
    // A warning from the image's Python can make the `ShutOutBy` packet after it pass for plain text,
    // so the wait also ends once the interpreter is ready.
    container.until(|status| status.shut_out_by.is_some() || status.drained_run.is_some()).await;
    let shut_out_by = container.status.borrow().shut_out_by.flatten();
    let (from_guest, process) = (Box::new(from_guest), Box::new(container));
    Ok((Launched { to_guest, from_guest, process, recorder }, shut_out_by))
}

/// Sends the broker's answers between the frames, since stdin is the only way into a container that
/// every engine has. `guest/system/shared_stdin.py` tells the two apart.
async fn share_stdin(mut stdin: Stdin, mut frames: DuplexStream, mut answers: mpsc::Receiver<u8>) {
    let mut chunk = Vec::with_capacity(64 * KIB);
    loop {
        chunk.clear();
        tokio::select! {
            biased;
            answer = answers.recv() => chunk.extend(answer.into_iter().flat_map(|answer| [0, answer])),
            _ = frames.read_buf(&mut chunk) => {}
        }
        if chunk.is_empty() || stdin.write_all(&chunk).await.and(stdin.flush().await).is_err() {
            return;
        }
    }
}

struct ContainerTask {
    attachment: Arc<Attachment>,
    name: String,
    output: Arc<Output>,
    status: watch::Sender<Status>,
    frames: DuplexStream,
    recorder: Option<Arc<Recorder>>,
    answers: mpsc::Sender<u8>,
}

impl ContainerTask {
    async fn run(
        mut self,
        body: ContainerCreateBody,
        started: oneshot::Sender<Result<Stdin>>,
        kill: CancellationToken,
    ) {
        let exit = match self.start(body).await {
            Ok(AttachContainerResults { input, output }) => {
                let _ = started.send(Ok(Box::new(input)));
                kill.run_until_cancelled(self.relay(output)).await
            }
            Err(error) => {
                let _ =
                    started.send(Err(super::problem(&error).during("cannot start a container")));
                None
            }
        };
        let Self { attachment, name, status, .. } = self;
        let mut removal = std::pin::pin!(ownership::remove(&attachment.api.docker, &name));
        let is_removed = timeout(ENGINE_TIMEOUT, &mut removal).await.is_ok();
        status.send_modify(|status| status.exit = Some(exit.unwrap_or(Exit::Code(KILLED))));
        if !is_removed {
            removal.await;
        }
    }

    /// Creates and starts the container, attaching to it before the start so that no output is
    /// missed.
    async fn start(
        &self,
        body: ContainerCreateBody,
    ) -> Result<AttachContainerResults, bollard::errors::Error> {
        let docker = &self.attachment.api.docker;
        let turn = self.attachment.api.turn_to_create().await;
        let options =
            CreateContainerOptions { name: Some(self.name.clone()), ..Default::default() };
        docker.create_container(Some(options), body).await?;
        drop(turn);
        let everything = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout: true,
            stderr: true,
            ..Default::default()
        };
        let attached = docker.attach_container(&self.name, Some(everything)).await?;
        docker.start_container(&self.name, None).await?;
        Ok(attached)
    }

    async fn relay(
        &mut self,
        mut chunks: impl Stream<Item = Result<LogOutput, bollard::errors::Error>> + Unpin,
    ) -> Exit {
        let mut packets = Packets::default();
        while let Some(Ok(chunk)) = chunks.next().await {
            match chunk {
                LogOutput::StdOut { message } => drop(self.frames.write_all(&message).await),
                other => packets.push(other.as_ref()),
            }
            for packet in &mut packets {
                match packet {
                    Packet::Output(stream, bytes) => self.output.push(stream, &bytes),
                    Packet::Drained(run) => {
                        self.status.send_modify(|status| status.drained_run = Some(run))
                    }
                    Packet::Interrupted => self.status.send_modify(|status| status.interrupts += 1),
                    Packet::Changed(bytes) => self.output.journal.lock().push(&bytes),
                    Packet::Intent(message) => self.answer(message).await,
                    Packet::Exited(exit) => return exit,
                    Packet::ShutOutBy(owner) => self
                        .status
                        .send_modify(|status| _ = status.shut_out_by.get_or_insert(owner)),
                    Packet::OfAPod(_) => {}
                }
            }
        }
        self.explain_silent_end().await
    }

    async fn answer(&self, message: Bytes) {
        let Some(recorder) = self.recorder.clone() else { return };
        if let Ok(Some(answer)) = sync::blocking(move || intents::answer(&message, &recorder)).await
        {
            let _ = self.answers.send(answer).await;
        }
    }

    /// Finds out why a container ended without an exit report from its PID 1, which means that the
    /// cause lay outside the container.
    async fn explain_silent_end(&self) -> Exit {
        let api = &self.attachment.api;
        let state = timeout(ENGINE_TIMEOUT, api.docker.inspect_container(&self.name, None)).await;
        match state.ok().and_then(|details| details.ok()?.state) {
            Some(state) if state.oom_killed == Some(true) => Exit::OutOfMemory,
            _ => Exit::Lost(format!(
                "{} stopped or restarted, or the container was ended from outside",
                api.kind.name()
            )),
        }
    }
}

impl Container {
    /// Waits until the container's status satisfies `holds`, or the container ends.
    async fn until(&self, holds: impl Fn(&Status) -> bool) {
        let _ = self.status.clone().wait_for(|status| holds(status) || status.exit.is_some()).await;
    }
}

#[async_trait]
impl Process for Container {
    async fn interrupt(&self) {
        let earlier = self.status.borrow().interrupts;
        // The engine signals PID 1, so wait until PID 1 confirms that it has passed the signal on.
        if ownership::signal(&self.attachment.api.docker, &self.name, "SIGINT").await {
            self.until(|status| status.interrupts > earlier).await;
        }
    }

    fn kill(&self) {
        self.kill.cancel();
    }

    async fn drain(&self, run: u64) {
        self.until(|status| status.drained_run >= Some(run)).await;
    }

    async fn wait(&self) -> Exit {
        self.until(|status| status.exit.is_some()).await;
        let exit = self.status.borrow().exit.clone();
        exit.unwrap_or_else(|| Exit::Lost("the bridge is stopping".to_owned()))
    }
}
