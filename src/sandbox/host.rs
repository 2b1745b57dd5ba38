//! What the host lends to every runtime, and the start of a sandbox with it.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::guest::Guest;
use super::handle::Mounted;
use super::time_zone::TimeZone;
use super::{Backend, Sandbox};
use crate::base::files;
use crate::base::problem::{During, Result};
use crate::base::sync::{self, Task};
use crate::process::Reaper;
use crate::request::{Origin, child_span};
use crate::settings::Settings;
use crate::store::Store;
use crate::telemetry;
use crate::wire::Pool;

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
    /// Creates the directories that sandboxes mount read-only, and returns the guest.
    pub(super) async fn prepare_mounts(&self) -> Result<Guest> {
        let settings = self.settings.clone();
        let preparing = sync::blocking(move || {
            files::create_readable_dir(&settings.packages_dir())?;
            Guest::unpack(&settings.cache_dir(), TimeZone::of_the_user(&settings.environment))
        });
        let prepared = preparing
            .await?
            .during(format_args!("cannot write to {}", self.settings.state_dir.display()));
        prepared.map_err(|problem| {
            problem.hint("set MCP_BRIDGE_STATE_DIR to a directory that you can write")
        })
    }

    pub async fn start(&self, backend: &dyn Backend) -> Result<Sandbox> {
        let (max_output_chars, pool) = (self.settings.max_output_chars, self.requests.clone());
        Sandbox::start(backend, self.mounted(), max_output_chars, pool).await
    }

    /// What a sandbox that started now would mount.
    fn mounted(&self) -> Mounted {
        [self.settings.store_dir(), self.settings.packages_dir()]
            .map(|path| path.metadata().ok().map(|found| (found.dev(), found.ino())))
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
            && sandbox.mounted == self.mounted()
        {
            return Ok(sandbox);
        }
        origin.progress.report(format!("Starting a {} sandbox", backend.name()));
        self.start(backend)
            .await
            .inspect_err(|problem| telemetry::mark_failed(&span, "start_failed", &problem.cause))
    }
}
