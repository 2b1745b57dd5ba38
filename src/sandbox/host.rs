//! The host's resources that every runtime uses, and the steps for starting a sandbox.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use super::frames::HostFrame;
use super::guest::Guest;
use super::time_zone::TimeZone;
use super::{Backend, Mounts, Sandbox, StartError};
use crate::base::problem::{During, Result};
use crate::base::process::Reaper;
use crate::base::request::{Origin, child_span};
use crate::base::settings::{RuntimeChoice, Settings};
use crate::base::sync::{self, Task};
use crate::base::telemetry;

#[derive(Clone)]
pub struct Host {
    pub settings: Arc<Settings>,
    pub reaper: Reaper,
    /// Whether this process may start more sessions after its first.
    pub is_long_lived: bool,
    /// Whether this bridge started the Podman machine. It is kept here so that it survives a new
    /// detection of the runtime.
    pub started_machine: Arc<AtomicBool>,
    /// The first runtime that worked, which the bridge keeps for as long as it runs.
    pub chosen_runtime: Arc<OnceLock<RuntimeChoice>>,
}

impl Host {
    pub(super) async fn unpack_guest(&self) -> Result<Guest> {
        let settings = self.settings.clone();
        let preparing = sync::blocking(move || {
            Guest::unpack(&settings.paths.cache_dir(), TimeZone::of_the_user(&settings.environment))
        });
        let prepared = preparing
            .await?
            .during(format_args!("cannot write to {}", self.settings.paths.state_dir.display()));
        prepared.map_err(|problem| {
            problem.hint("set MCP_BRIDGE_STATE_DIR to a directory that you can write")
        })
    }

    /// Starts a sandbox. If the runtime cannot mount some folders safely, the sandbox starts
    /// without them or with them read-only, and a note says so.
    async fn start(&self, backend: &dyn Backend, mounts: &Mounts) -> Result<Sandbox, StartError> {
        let wanted = mounts.mounted(backend).await?;
        let mut folders = wanted.folders.clone();
        loop {
            match Sandbox::start(backend, mounts, wanted.clone(), &folders).await {
                Ok(sandbox) => {
                    folders.notes.iter().for_each(|note| tracing::warn!("{note}"));
                    return Ok(sandbox);
                }
                Err(StartError::Runtime(problem)) => {
                    folders = folders.reduced(backend.name(), &problem).ok_or(problem)?
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn start_spare(&self, backend: &dyn Backend, mounts: &Mounts) -> Result<Sandbox> {
        let sandbox = self.start(backend, mounts).await.map_err(|error| error.problem().clone())?;
        sandbox.send(HostFrame::Preload).await;
        tracing::debug!("A spare sandbox is ready");
        Ok(sandbox)
    }

    pub async fn adopt_or_start(
        &self,
        spare: Option<Task<Result<Sandbox>>>,
        backend: &dyn Backend,
        mounts: &Mounts,
        origin: &Origin,
    ) -> Result<Sandbox, StartError> {
        let span =
            child_span!(origin, "sandbox start", runtime = backend.name(), spare = spare.is_some());
        if let Some(spare) = spare
            && let Ok(Ok(sandbox)) = spare.await
            && sandbox.exit().is_none()
            && sandbox.mounted == mounts.mounted(backend).await?
        {
            return Ok(sandbox);
        }
        origin.progress.report(format!("Starting a {} sandbox", backend.name()));
        self.start(backend, mounts).await.inspect_err(|error| {
            telemetry::mark_failed(&span, "start_failed", &error.problem().cause)
        })
    }
}
