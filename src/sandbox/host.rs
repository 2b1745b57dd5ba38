//! What the host lends to every runtime, and the start of a sandbox with it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::{Backend, Sandbox, guest};
use crate::problem::{During, Result};
use crate::process::Reaper;
use crate::request::{Origin, child_span};
use crate::settings::Settings;
use crate::store::Store;
use crate::sync::{self, Task};
use crate::wire::Pool;
use crate::{files, telemetry};

#[derive(Clone)]
pub struct Host {
    pub settings: Arc<Settings>,
    pub store: Arc<Store>,
    pub reaper: Reaper,
    pub requests: Pool,
    /// Whether the Podman machine runs because of us, which a new detection must not forget.
    pub started_machine: Arc<AtomicBool>,
}

impl Host {
    /// Creates the directories that sandboxes mount read-only, and returns the guest's.
    pub(super) async fn prepare_mounts(&self) -> Result<PathBuf> {
        let settings = self.settings.clone();
        let preparing = sync::blocking(move || {
            files::create_readable_dir(&settings.packages_dir())?;
            guest::unpack(&settings.cache_dir())
        });
        let prepared = preparing
            .await?
            .during(format_args!("cannot write to {}", self.settings.state_dir.display()));
        prepared.map_err(|problem| {
            problem.hint("set MCP_BRIDGE_STATE_DIR to a directory that you can write")
        })
    }

    pub async fn start(&self, backend: &dyn Backend) -> Result<Sandbox> {
        Sandbox::start(backend, self.settings.max_output_chars, self.requests.clone()).await
    }

    pub async fn adopt_or_start(
        &self,
        spare: Option<Task<Result<Sandbox>>>,
        backend: &dyn Backend,
        origin: &Origin,
    ) -> Result<Sandbox> {
        let span =
            child_span!(origin, "sandbox start", runtime = backend.name(), spare = spare.is_some());
        if let Some(spare) = spare
            && let Ok(Ok(sandbox)) = spare.await
            && sandbox.exit().is_none()
        {
            return Ok(sandbox);
        }
        origin.progress.report(format!("Starting a {} sandbox", backend.name()));
        self.start(backend)
            .await
            .inspect_err(|problem| telemetry::mark_failed(&span, "start_failed", &problem.cause))
    }
}
