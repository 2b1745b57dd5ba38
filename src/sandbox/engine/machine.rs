//! The virtual machine in which Podman runs where the host is not Linux.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;
use tokio::process::Command;

use super::socket::Api;
use crate::base::problem::{During, Problem, Result};
use crate::base::process::output_of;
use crate::base::request::Progress;
use crate::os::{SYSTEM, System, paths};
use crate::sandbox::Host;

const QUICK: Duration = Duration::from_secs(30);
const BOOT: Duration = Duration::from_secs(300);
/// The time allowed for creating a Podman machine, which includes downloading its disk image.
const CREATION: Duration = Duration::from_secs(1800);

pub struct Machine {
    program: PathBuf,
    name: String,
    is_ours_to_stop: Arc<AtomicBool>,
}

impl Machine {
    /// Creates and starts the Podman machine as needed, and connects to it. An existing machine's
    /// settings, such as whether it is rootful, are never changed.
    pub async fn bring_up(
        program: PathBuf,
        host: &Host,
        progress: &Progress,
    ) -> Result<(Self, Api)> {
        let mut machine =
            Self { program, name: String::new(), is_ours_to_stop: host.started_machine.clone() };
        let guest_dir = host.unpack_guest().await?.directory;
        let state_dir = host.settings.paths.state_dir.display().to_string();
        if machine.choose().await?.is_none() {
            progress.report("Creating a Podman machine; the first time takes some minutes");
            // Naming any volume replaces Podman's default ones, so the home directory, which users
            // rely on, is named again.
            let home = &host.settings.environment.home;
            let volumes = [
                format!("--volume={0}:{0}", home.display()),
                format!("--volume={state_dir}:{state_dir}"),
            ];
            // On Windows, a machine has every drive.
            let is_shared =
                SYSTEM == System::Windows || host.settings.paths.state_dir.starts_with(home);
            let volumes = if is_shared { &[][..] } else { &volumes };
            machine
                .run(
                    &[&["init"], &volumes.iter().map(String::as_str).collect::<Vec<_>>()[..]]
                        .concat(),
                    CREATION,
                )
                .await?;
        }
        machine.name = machine
            .choose()
            .await?
            .ok_or_else(|| Problem::new("`podman machine init` made no machine"))?;
        if machine.inspect().await?["State"] != "running" {
            progress.report(format!("Starting Podman machine {}", machine.name));
            machine.run(&["start", &machine.name], BOOT).await?;
            machine.is_ours_to_stop.store(true, Ordering::Relaxed);
        }
        // The path is quoted because `podman machine ssh` hands its arguments to a shell.
        let probe = shlex::try_quote(&paths::in_sandbox(&guest_dir))
            .during("the state directory's path is unusable")?
            .into_owned();
        machine.run(&["ssh", &machine.name, &format!("test -d {probe}")], QUICK).await.map_err(|_| {
            Problem::new(format!("Podman machine {} does not share {state_dir}", machine.name)).hint(
                "set MCP_BRIDGE_STATE_DIR to a folder that it shares, or recreate it with `podman machine init --volume DIR:DIR`",
            )
        })?;
        let details = machine.inspect().await?;
        let kind = if SYSTEM == System::Windows { "PodmanPipe" } else { "PodmanSocket" };
        let socket = details["ConnectionInfo"][kind]["Path"].as_str();
        let socket =
            socket.ok_or_else(|| Problem::new("`podman machine inspect` names no socket"))?;
        let api =
            Api { is_rootless: details["Rootful"] != true, ..Api::connect(socket.as_ref()).await? };
        Ok((machine, api))
    }

    pub async fn stop_if_ours_and_unused(&self, api: &Api) -> bool {
        if !self.is_ours_to_stop.load(Ordering::Relaxed)
            || !api.docker.list_containers(None).await.is_ok_and(|running| running.is_empty())
        {
            return false;
        }
        match self.run(&["stop", &self.name], BOOT).await {
            Ok(_) => tracing::info!("Stopped the idle Podman machine {}", self.name),
            Err(problem) => {
                tracing::warn!("Could not stop Podman machine {}: {}", self.name, problem.cause)
            }
        }
        self.is_ours_to_stop.store(false, Ordering::Relaxed);
        true
    }

    async fn run(&self, arguments: &[&str], patience: Duration) -> Result<Vec<u8>> {
        output_of(Command::new(&self.program).arg("machine").args(arguments), patience).await
    }

    async fn query(&self, arguments: &[&str]) -> Result<Vec<Value>> {
        let answer: Option<_> = serde_json::from_slice(&self.run(arguments, QUICK).await?)
            .during("Podman's answer is unreadable")?;
        Ok(answer.unwrap_or_default())
    }

    async fn inspect(&self) -> Result<Value> {
        Ok(self.query(&["inspect", &self.name]).await?.pop().unwrap_or_default())
    }

    /// Picks the Podman machine to use. Only one can run at a time, so a running machine is
    /// preferred to the default one.
    async fn choose(&self) -> Result<Option<String>> {
        let machines = self.query(&["list", "--format=json"]).await?;
        let best = machines
            .iter()
            .min_by_key(|machine| (machine["Running"] != true, machine["Default"] != true));
        Ok(best
            .and_then(|machine| machine["Name"].as_str())
            .map(|name| name.trim_end_matches('*').to_owned()))
    }
}
