//! What the host lends to every runtime, and the start of a sandbox with it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::{Backend, Sandbox, guest};
use crate::problem::Result;
use crate::process::Reaper;
use crate::request::{Origin, child_span};
use crate::settings::Settings;
use crate::store::Store;
use crate::sync::{self, Task};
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
    pub(super) async fn unpack_guest(&self) -> Result<PathBuf> {
        let cache_dir = self.settings.cache_dir();
        sync::blocking(move || guest::unpack(&cache_dir)).await?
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
