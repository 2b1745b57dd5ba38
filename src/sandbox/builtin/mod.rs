//! The builtin sandbox: Linux namespaces around the host's Python, with nothing to install.
//!
//! The bridge runs itself again as a `keeper`, so that nothing forks inside tokio. The keeper's
//! child is `init`, PID 1 of the new namespaces, and its child is the interpreter.

mod folders;
mod fork;
mod init;
mod intent_socket;
mod interpreter;
pub mod keeper;
mod mounting;
mod process;
mod root;
mod seccomp;
mod sender;
mod signals;
mod spec;
mod watchdog;

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::OptionFuture;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use self::interpreter::Interpreter;
use self::process::BuiltinProcess;
use self::sender::FirstSender;
use self::spec::SandboxSpec;
use super::folders::{FolderMounts, Mount};
use super::frames::ObservedLimits;
use super::guest::Guest;
use super::output::Output;
use super::{Backend, Host, Launched, Mounts, StartError};
use crate::base::problem::{During, Problem, Result};
use crate::base::sync::{Lock, Task};
use crate::files::projects::Access;
use crate::files::undo::Recorder;
use crate::os::process::helper_command;

pub struct Builtin {
    host: Host,
    interpreter: Interpreter,
    /// The guest that detection unpacked, which the first launch reuses.
    unpacked: Lock<Option<Guest>>,
    /// The task that compiles that guest, until it is known to have ended.
    compiling: Mutex<Option<Task>>,
}

impl Builtin {
    pub async fn detect(host: Host) -> Result<Self> {
        let guest = host.unpack_guest().await?;
        let (interpreter, compiling) =
            Interpreter::find(&host.settings, guest.directory.clone()).await?;
        Ok(Self {
            host,
            interpreter,
            unpacked: Lock::new(Some(guest)),
            compiling: compiling.into(),
        })
    }

    async fn finish_compiling(&self) {
        let mut compiling = self.compiling.lock().await;
        OptionFuture::from(compiling.as_mut()).await;
        *compiling = None;
    }
}

#[async_trait]
impl Backend for Builtin {
    fn name(&self) -> &'static str {
        "builtin"
    }

    fn describe(&self) -> String {
        format!("Linux namespaces around {}", self.interpreter.executable.display())
    }

    fn unenforced(&self, _: &ObservedLimits) -> Vec<&'static str> {
        Vec::from_iter(self.host.settings.cpus.map(|_| "MCP_BRIDGE_CPUS"))
    }

    fn admit(&self, folder: &Mount, _: &[Mount]) -> Result<()> {
        let Interpreter { executable, library_dirs, site_dirs } = &self.interpreter;
        let overlaps =
            |own: &&PathBuf| own.starts_with(&folder.path) || folder.path.starts_with(own);
        let cause = if let Some(own) = library_dirs.iter().chain([executable]).find(overlaps) {
            format!("it would cover the sandbox's Python, {}", own.display())
        } else if let Some(own) = site_dirs.iter().find(overlaps).filter(|_| folder.write) {
            format!("code could change {}, which the host's Python loads", own.display())
        } else {
            return Ok(());
        };
        Err(Problem::new(cause).hint("name a Python outside the folder in MCP_BRIDGE_PYTHON"))
    }

    async fn launch(
        &self,
        mounts: &Mounts,
        folders: &FolderMounts,
        output: Arc<Output>,
    ) -> Result<Launched, StartError> {
        let unpacked = self.unpacked.lock().take();
        let guest = match unpacked {
            Some(guest) => guest,
            None => {
                // Unpacking would discard bytecode that has no digest yet.
                self.finish_compiling().await;
                self.host.unpack_guest().await?
            }
        };
        let spec = SandboxSpec::new(&mounts.settings, &self.interpreter, &guest, folders);
        let access = if spec.drops_root { Access::Owner(spec.user) } else { Access::HostUser };
        mounts.prepare(access).await?;
        let launched = start_keeper(&spec, folders.recorder(&mounts.settings), output).await;
        Ok(launched.during("cannot start the sandbox")?)
    }

    async fn close(&self) {
        self.finish_compiling().await;
    }
}

async fn start_keeper(
    spec: &SandboxSpec,
    recorder: Option<Arc<Recorder>>,
    output: Arc<Output>,
) -> std::io::Result<Launched> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let (intents, answering) = recorder.clone().map(intent_socket::open).transpose()?.unzip();
    let journal = spec.has_broker().then(|| send_journal(&ours, intents)).transpose()?;
    ours.set_nonblocking(true)?;
    let channel = UnixStream::from_std(ours)?;
    let sender = FirstSender::expect(&channel)?;
    let keeper = helper_command(keeper::ROLE)?
        // The spec travels in the environment, since sandboxed code can read init's command line
        // but not its environment.
        .env(spec::VARIABLE, serde_json::to_string(spec)?)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut process = Box::new(BuiltinProcess::watch(keeper, journal, answering, output)?);
    // The first process to write to the channel is the interpreter, which sends its greeting before
    // any user code has run.
    process.interpreter = sender.identify().await?;
    let (from_guest, to_guest) = channel.into_split();
    Ok(Launched {
        to_guest: Box::new(to_guest),
        from_guest: Box::new(from_guest),
        process,
        recorder,
    })
}

/// Creates the pipe on which the broker reports file changes, and returns the reading end. The
/// writing end is sent over `channel` with the socket for `intents`, and the broker takes them
/// before the interpreter exists.
fn send_journal(channel: impl AsFd, intents: Option<OwnedFd>) -> std::io::Result<OwnedFd> {
    let (ours, theirs) = std::io::pipe()?;
    let descriptors =
        Vec::from_iter([theirs.as_fd()].into_iter().chain(intents.as_ref().map(AsFd::as_fd)));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(channel, &[IoSlice::new(b".")], &mut ancillary, SendFlags::empty())?;
    Ok(ours.into())
}
