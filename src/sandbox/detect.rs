//! Chooses the runtime, and starts sandboxes on it.

use std::sync::Arc;

use tracing::Instrument;

use super::{Backend, Sandbox};
use crate::problem::{Problem, Result};
use crate::process::Reaper;
use crate::request::{Origin, child_span};
use crate::settings::Settings;
use crate::store::Store;
use crate::sync::Task;
use crate::telemetry;
use crate::wire::Pool;

#[derive(Clone)]
pub struct Launcher {
    pub settings: Arc<Settings>,
    pub store: Arc<Store>,
    pub reaper: Reaper,
    pub requests: Pool,
}

impl Launcher {
    /// A runtime counts as working once a sandbox has started on it, so that one is returned too.
    pub async fn detect(&self, origin: &Origin) -> Result<(Arc<dyn Backend>, Sandbox)> {
        let span = child_span!(origin, "runtime detection");
        let backend = self.builtin().instrument(span).await?;
        let sandbox = self.adopt_or_start(None, &*backend, origin).await?;
        Ok((backend, sandbox))
    }

    async fn builtin(&self) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(
            super::builtin::Builtin::detect(self.settings.clone(), self.store.clone()).await?,
        ))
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
        self.start(backend).await.inspect_err(|problem: &Problem| {
            telemetry::mark_failed(&span, "start_failed", &problem.cause)
        })
    }
}
