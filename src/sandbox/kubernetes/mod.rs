//! Sandboxes as Kubernetes pods, which mount nothing and are reached through one `exec` each.

mod api;
mod cluster;
mod copier;
mod link;
pub(super) mod messages;
mod pod;
mod spares;
mod spec;
mod status;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::cluster::Cluster;
use self::spares::Spares;
use super::folders::{FolderMounts, Mount};
use super::frames::ObservedLimits;
use super::output::Output;
use super::{Backend, Host, Launched, Mounts, StartError};
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::sync::{self, Lock, Task};
use crate::os::{SYSTEM, System};

pub const NAME: &str = "kubernetes";
pub const NO_FOLDERS: &str = "host folders do not apply to a pod";

const REFILL_INTERVAL: Duration = Duration::from_secs(15);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct Kubernetes {
    settings: Arc<Settings>,
    cluster: Arc<Cluster>,
    spares: Arc<Spares>,
    /// The task that refills the pool of spare pods. It runs from the first successful launch until
    /// the spares are dropped for lack of use.
    refilling: Lock<Option<Task>>,
    _sweeping: Task,
}

impl Kubernetes {
    pub async fn detect(Host { settings, is_long_lived, .. }: Host) -> Result<Self> {
        if SYSTEM == System::Windows {
            return Err(Problem::new("it is not supported on Windows").hint("use Docker or Podman"));
        }
        let cluster = Arc::new(Cluster::new(settings.clone()).await?);
        let size = if is_long_lived { settings.kubernetes.spares } else { 0 };
        let spares = Arc::new(Spares::new(cluster.clone(), size));
        let sweeping = sync::spawn(keep_sweeping(cluster.clone()));
        Ok(Self { settings, cluster, spares, refilling: Lock::default(), _sweeping: sweeping })
    }

    fn drop_spares(&self) {
        self.refilling.lock().take();
        self.spares.clear();
    }
}

async fn keep_sweeping(cluster: Arc<Cluster>) {
    loop {
        // The sweep is a tracked task, so that a failed start or a short-lived command waits for it
        // to finish.
        let _ = cluster.tasks.spawn(sweep(cluster.clone())).await;
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}

async fn sweep(cluster: Arc<Cluster>) {
    if let Err(problem) = cluster.sweep().await {
        tracing::warn!("Finished pods were not collected: {}", problem.cause);
    }
}

async fn keep_filling(spares: Arc<Spares>) {
    loop {
        spares.fill();
        tokio::time::sleep(REFILL_INTERVAL).await;
    }
}

#[async_trait]
impl Backend for Kubernetes {
    fn name(&self) -> &'static str {
        NAME
    }

    fn describe(&self) -> String {
        let (api, settings) = (&self.cluster.api, &self.settings);
        let class = settings.kubernetes.runtime_class.as_ref();
        let class = class.map(|class| format!(", runtime class {class}")).unwrap_or_default();
        format!("namespace {} at {}{class}, image {}", api.namespace, api.address, settings.image)
    }

    fn unenforced(&self, observed: &ObservedLimits) -> Vec<&'static str> {
        // Only the process limit is checked. The kubelet enforces the other limits, even where a
        // runtime class hides the cgroup.
        let holds = observed.pids.is_some_and(|pids| pids <= self.settings.pids);
        if holds { Vec::new() } else { vec!["MCP_BRIDGE_PIDS"] }
    }

    fn admit(&self, _: &Mount, _: &[Mount]) -> Result<()> {
        Err(Problem::new(NO_FOLDERS).hint("give its files to an MCP server"))
    }

    async fn launch(
        &self,
        mounts: &Mounts,
        _: &FolderMounts,
        output: Arc<Output>,
    ) -> Result<Launched, StartError> {
        mounts.prepare(crate::files::projects::Access::HostUser).await?;
        let spare = self.spares.take().await?;
        *self.refilling.lock() = Some(sync::spawn(keep_filling(self.spares.clone())));
        Ok(spare.adopt(mounts, output))
    }

    fn start_deadline(&self) -> Duration {
        // Allow for two whole starts, since a spare pod that fails is followed by a new pod.
        4 * link::START_DEADLINE
    }

    fn keeps_spares(&self) -> bool {
        true
    }

    async fn rest(&self) -> bool {
        if !self.settings.principal.shares_the_bridge() {
            self.drop_spares();
        }
        false
    }

    async fn close(&self) {
        self.drop_spares();
        self.cluster.tasks.close();
        self.cluster.tasks.wait().await;
    }
}
