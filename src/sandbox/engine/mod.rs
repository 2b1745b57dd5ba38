//! Sandboxes as Podman or Docker containers, through the API that both serve.

mod container;
mod image;
mod machine;
pub mod ownership;
mod podman;
mod records;
mod socket;
mod spec;

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tokio_util::task::TaskTracker;

use self::machine::Machine;
use self::ownership::Owner;
use self::podman::PrivateService;
use self::socket::Api;
use self::spec::Spec;
use super::frames::ObservedLimits;
use super::output::Output;
use super::{Backend, Host, Launched};
use crate::base::problem::{Problem, Result};
use crate::request::Progress;
use crate::settings::EngineKind;

/// Containers share it with the backend, so that it lasts until the last of them is gone.
struct Connection {
    api: Api,
    owner: Owner,
    /// The tasks that create, relay and remove containers.
    lives: TaskTracker,
    _service: Option<PrivateService>,
}

impl Connection {
    /// If the bridge exits before `work` is done, a private service is left to the reaper. Killed
    /// halfway through a removal, it would leave the user's Podman unable to list containers.
    fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        let kept_alive = ManuallyDrop::new(self.clone());
        self.lives.spawn(async move {
            work.await;
            drop(ManuallyDrop::into_inner(kept_alive));
        });
    }
}

pub struct Engine {
    host: Host,
    connection: Arc<Connection>,
    machine: Option<Machine>,
    /// Rootless engines refuse a CPU limit unless that controller is delegated to the user.
    refuses_cpu_limit: AtomicBool,
}

impl Engine {
    /// Reaches the engine, starting what that needs, and makes sure that it has the image.
    pub async fn detect(
        host: Host,
        kind: EngineKind,
        program: &std::path::Path,
        progress: &Progress,
    ) -> Result<Self> {
        let (api, service, machine) = match kind {
            EngineKind::Docker => {
                (socket::find_docker(&host.settings.environment).await?, None, None)
            }
            EngineKind::Podman => podman::find(&host, program, progress).await?,
        };
        image::ensure(&api, &host.settings.image, progress).await?;
        let owner = Owner::claim(&api, &host.reaper)?;
        let connection =
            Arc::new(Connection { api, owner, lives: TaskTracker::new(), _service: service });
        connection.spawn(ownership::sweep(connection.api.docker.clone()));
        Ok(Self { host, connection, machine, refuses_cpu_limit: AtomicBool::new(false) })
    }
}

#[async_trait]
impl Backend for Engine {
    fn name(&self) -> &'static str {
        self.connection.api.kind.name()
    }

    fn describe(&self) -> String {
        let api = &self.connection.api;
        let mode = if api.is_rootless { "rootless" } else { "rootful" };
        format!(
            "version {}, {mode}, at {}, image {}",
            api.version,
            api.socket.display(),
            self.host.settings.image
        )
    }

    fn unenforced(&self, observed: &ObservedLimits) -> Vec<&'static str> {
        let settings = &self.host.settings;
        let holds =
            |observed: Option<u64>, wanted| observed.is_some_and(|observed| observed <= wanted);
        let limits = [
            ("MCP_BRIDGE_MEMORY", holds(observed.memory_bytes, settings.memory_bytes)),
            ("MCP_BRIDGE_PIDS", holds(observed.pids, settings.pids)),
            ("MCP_BRIDGE_CPUS", settings.cpus.is_none() || observed.cpu_quota.is_some()),
        ];
        limits.into_iter().filter(|(_, holds)| !holds).map(|(name, _)| name).collect()
    }

    async fn launch(&self, output: Arc<Output>) -> Result<Launched> {
        let Connection { api, owner, .. } = &*self.connection;
        let settings = &self.host.settings;
        let mut spec = Spec::new(settings, api, owner, self.host.prepare_mounts().await?)?;
        self.host.store.prepare(spec.access).await?;
        spec.cpus = settings.cpus.filter(|_| !self.refuses_cpu_limit.load(Ordering::Relaxed));
        let mut launched = container::launch(&self.connection, spec.body(), &output).await;
        if spec.cpus.take().is_some()
            && launched.as_ref().is_err_and(|problem| problem.cause.to_lowercase().contains("cpu"))
        {
            self.refuses_cpu_limit.store(true, Ordering::Relaxed);
            launched = container::launch(&self.connection, spec.body(), &output).await;
        }
        launched
    }

    async fn rest(&self) -> bool {
        match &self.machine {
            Some(machine) => machine.stop_if_ours_and_unused(&self.connection.api).await,
            None => false,
        }
    }

    async fn close(&self) {
        self.connection.lives.close();
        self.connection.lives.wait().await;
    }
}

/// The engine's own words, without bollard's around them.
fn problem(error: &bollard::errors::Error) -> Problem {
    use bollard::errors::Error::{DockerResponseServerError, DockerStreamError};
    match error {
        DockerResponseServerError { message, .. } | DockerStreamError { error: message } => {
            Problem::new(message.trim())
        }
        other => Problem::from_error(other),
    }
}
