//! The builtin sandbox: Linux namespaces around the host's Python, with nothing to install.
//!
//! The bridge runs itself again as a `keeper`, so that nothing forks inside tokio. The keeper's
//! child is `init`, PID 1 of the new namespaces, and its child is the interpreter.

mod blueprint;
mod init;
mod interpreter;
pub mod keeper;
mod process;
mod root;
mod seccomp;
mod sender;
mod signals;
mod watchdog;

use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::net::UnixStream;

use self::blueprint::Blueprint;
use self::interpreter::Interpreter;
use self::process::BuiltinProcess;
use self::sender::FirstSender;
use super::frames::ObservedLimits;
use super::output::Output;
use super::{Backend, Host, Launched, Mounts};
use crate::base::problem::{During, Result};
use crate::process::helper_command;
use crate::store::Access;

pub struct Builtin {
    host: Host,
    interpreter: Interpreter,
}

impl Builtin {
    pub async fn detect(host: Host) -> Result<Self> {
        let guest = host.unpack_guest().await?;
        Ok(Self { interpreter: Interpreter::find(&host.settings, guest.directory).await?, host })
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

    async fn launch(&self, mounts: &Mounts, output: Arc<Output>) -> Result<Launched> {
        let guest = self.host.unpack_guest().await?;
        let blueprint = Blueprint::new(&mounts.settings, &self.interpreter, &guest);
        let access =
            if blueprint.drops_root { Access::Owner(blueprint.user) } else { Access::HostUser };
        mounts.prepare(access).await?;
        start_keeper(&blueprint, output).await.during("cannot start the sandbox")
    }
}

async fn start_keeper(blueprint: &Blueprint, output: Arc<Output>) -> std::io::Result<Launched> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let channel = UnixStream::from_std(ours)?;
    let sender = FirstSender::expect(&channel)?;
    let keeper = helper_command(keeper::ROLE)?
        // Unlike a command line, init's environment is unreadable from inside.
        .env(blueprint::VARIABLE, serde_json::to_string(blueprint)?)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut process = Box::new(BuiltinProcess::watch(keeper, output)?);
    // The first to write is the interpreter, with its greeting, before any user code has run.
    process.interpreter = sender.identify().await?;
    let (from_guest, to_guest) = channel.into_split();
    Ok(Launched { to_guest: Box::new(to_guest), from_guest: Box::new(from_guest), process })
}
