//! The bridge's side of a running builtin sandbox: signals, output and the exit.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process, pidfd_send_signal};
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::sync::watch;

use super::spec::EXIT_OUT_OF_MEMORY;
use crate::base::limits::{KIB, MIB};
use crate::base::sync::{self, Lock, Task};
use crate::os::process::shell_code;
use crate::sandbox::output::{Output, Stream};
use crate::sandbox::{Exit, Process};

/// The largest capacity that an unprivileged process can give a pipe.
const LARGEST_PIPE: usize = MIB;

pub struct BuiltinProcess {
    keeper: Pid,
    /// The interpreter's pidfd, once it has started. Interrupts go straight to it, because a signal
    /// relayed by the keeper could arrive late, during another run.
    pub interpreter: Option<OwnedFd>,
    exit: watch::Receiver<Option<Exit>>,
    pipes: Vec<Arc<Pipe>>,
    _readers: Vec<Task>,
    /// Answers the broker's announcements of changes.
    _answering: Option<Task<io::Result<()>>>,
}

impl BuiltinProcess {
    pub fn watch(
        mut keeper: Child,
        journal: Option<OwnedFd>,
        answering: Option<Task<io::Result<()>>>,
        output: Arc<Output>,
    ) -> io::Result<Self> {
        let missing = || io::Error::other("the keeper has no pipes");
        let stdout = keeper.stdout.take().ok_or_else(missing)?.into_owned_fd()?;
        let stderr = keeper.stderr.take().ok_or_else(missing)?.into_owned_fd()?;
        let mut pipes = vec![
            Pipe::new(stdout, |output, bytes| output.push(Stream::Stdout, bytes), &output)?,
            Pipe::new(stderr, |output, bytes| output.push(Stream::Stderr, bytes), &output)?,
        ];
        if let Some(journal) = journal {
            pipes.push(Pipe::new(
                journal,
                |output, bytes| output.journal.lock().push(bytes),
                &output,
            )?);
        }
        let pid = keeper.id().and_then(|id| Pid::from_raw(id as i32)).ok_or_else(missing)?;
        let (exited, exit) = watch::channel(None);
        tokio::spawn(async move {
            exited.send_replace(Some(match keeper.wait().await.map(shell_code) {
                Ok(EXIT_OUT_OF_MEMORY) => Exit::OutOfMemory,
                Ok(code) => Exit::Code(code),
                Err(error) => Exit::Lost(format!("the sandbox could not be watched: {error}")),
            }));
        });
        let readers = pipes
            .iter()
            .cloned()
            .map(|pipe| sync::spawn(async move { pipe.follow().await }))
            .collect();
        Ok(Self {
            keeper: pid,
            interpreter: None,
            exit,
            pipes,
            _readers: readers,
            _answering: answering,
        })
    }
}

#[async_trait]
impl Process for BuiltinProcess {
    async fn interrupt(&self) {
        if let Some(interpreter) = &self.interpreter {
            let _ = pidfd_send_signal(interpreter, Signal::INT);
        }
    }

    fn kill(&self) {
        // Signal the keeper only while it lives: once it is reaped, another process may have its
        // ID.
        if self.exit.borrow().is_none() {
            let _ = kill_process(self.keeper, Signal::TERM);
        }
    }

    async fn drain(&self, _run: u64) {
        for pipe in &self.pipes {
            let _ = pipe.read_available();
        }
    }

    async fn wait(&self) -> Exit {
        let exit =
            self.exit.clone().wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone());
        self.drain(0).await;
        exit.unwrap_or_else(|| Exit::Lost("the bridge is stopping".to_owned()))
    }
}

impl Drop for BuiltinProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

type Sink = fn(&Output, &[u8]);

struct Pipe {
    descriptor: pipe::Receiver,
    sink: Sink,
    output: Arc<Output>,
    /// Held from a read until its bytes are in the output. A drain on another thread would
    /// otherwise overtake those bytes, or return without them.
    reading: Lock<()>,
}

enum PipeState {
    HasMore,
    Closed,
}

impl Pipe {
    fn new(descriptor: OwnedFd, sink: Sink, output: &Arc<Output>) -> io::Result<Arc<Self>> {
        let descriptor = pipe::Receiver::from_owned_fd(descriptor)?;
        Ok(Arc::new(Self { descriptor, sink, output: output.clone(), reading: Lock::default() }))
    }

    /// Reads all that the pipe held when called. It stops after one full pipe's worth, so that an
    /// endless writer cannot keep it busy.
    fn read_available(&self) -> io::Result<PipeState> {
        const CHUNK: usize = 64 * KIB;
        let mut buffer = [std::mem::MaybeUninit::uninit(); CHUNK];
        let (_reading, mut total) = (self.reading.lock(), 0);
        while total < LARGEST_PIPE {
            match rustix::io::read(&self.descriptor, &mut buffer)? {
                ([], _) => return Ok(PipeState::Closed),
                (bytes, _) => {
                    (self.sink)(&self.output, bytes);
                    total += bytes.len();
                }
            }
        }
        Ok(PipeState::HasMore)
    }

    async fn follow(&self) {
        while self.descriptor.readable().await.is_ok() {
            match self.descriptor.try_io(|| self.read_available()) {
                Ok(PipeState::HasMore) => tokio::task::yield_now().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(PipeState::Closed) | Err(_) => return,
            }
        }
    }
}
