//! The builtin sandbox: Linux namespaces around the host's Python, with nothing to install.
//!
//! The bridge runs itself again as a `keeper`, so that nothing forks inside tokio. The keeper's
//! child is `init`, PID 1 of the new namespaces, and its child is the interpreter.

mod init;
mod interpreter;
pub mod keeper;
mod plan;
mod process;
mod root;
mod seccomp;
mod signals;
mod watchdog;

use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::net::UnixStream;

use self::interpreter::Interpreter;
use self::plan::Plan;
use self::process::BuiltinProcess;
use super::output::Output;
use super::{Backend, Launched, guest};
use crate::problem::{During, Result};
use crate::settings::Settings;
use crate::store::{Access, Store};
use crate::{process::helper_command, sync};

pub struct Builtin {
    settings: Arc<Settings>,
    store: Arc<Store>,
    interpreter: Interpreter,
}

impl Builtin {
    pub async fn detect(settings: Arc<Settings>, store: Arc<Store>) -> Result<Self> {
        let interpreter = Interpreter::probe(&settings).await?;
        Ok(Self { settings, store, interpreter })
    }
}

#[async_trait]
impl Backend for Builtin {
    fn name(&self) -> &'static str {
        "builtin"
    }

    async fn launch(&self, output: Arc<Output>) -> Result<Launched> {
        let cache_dir = self.settings.cache_dir();
        let guest_dir = sync::blocking(move || guest::unpack(&cache_dir)).await??;
        let plan = Plan::new(&self.settings, &self.interpreter, guest_dir);
        self.store
            .prepare(if plan.drops_root { Access::Owner(plan.user) } else { Access::HostUser })
            .await?;
        start_keeper(&plan, output).during("cannot start the sandbox")
    }
}

fn start_keeper(plan: &Plan, output: Arc<Output>) -> std::io::Result<Launched> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let keeper = helper_command(keeper::ROLE)?
        // Unlike a command line, init's environment is unreadable from inside.
        .env(plan::VARIABLE, serde_json::to_string(plan)?)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (from_guest, to_guest) = UnixStream::from_std(ours)?.into_split();
    let process = Box::new(BuiltinProcess::watch(keeper, output)?);
    Ok(Launched { to_guest: Box::new(to_guest), from_guest: Box::new(from_guest), process })
}
