//! Sandboxes as Podman or Docker containers, through the API that both serve.

mod container;
mod identity;
mod image;
mod machine;
pub mod ownership;
mod podman;
mod socket;
mod spec;

use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use tokio_util::task::TaskTracker;

use self::identity::Identity;
use self::machine::Machine;
use self::ownership::Owner;
use self::podman::PrivateService;
use self::socket::Api;
use self::spec::Spec;
use super::folders::{FolderMounts, Mount};
use super::frames::ObservedLimits;
use super::output::Output;
use super::{Backend, Host, Launched, Mounts, StartError};
use crate::base::problem::{During, Problem, Result};
use crate::base::request::Progress;
use crate::base::settings::{EngineKind, User};
use crate::base::sync;

/// The connection to a container engine, and what keeps it usable. The backend and its containers
/// share it, so that it lasts until the last of them is gone.
struct Attachment {
    api: Api,
    owner: Owner,
    /// The tasks that create, relay and remove containers.
    tasks: TaskTracker,
    _service: Option<PrivateService>,
}

impl Attachment {
    /// Spawns `work`, keeping the engine reachable until it is done. If the bridge exits first, a
    /// private Podman service is left for the reaper to stop: killing it halfway through a removal
    /// would leave the user's Podman unable to list containers.
    fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        let kept_alive = ManuallyDrop::new(self.clone());
        self.tasks.spawn(async move {
            work.await;
            drop(ManuallyDrop::into_inner(kept_alive));
        });
    }
}

pub struct Engine {
    host: Host,
    attachment: Arc<Attachment>,
    machine: Option<Machine>,
    /// Whether the engine accepts a CPU limit, as learned from the first launch. Rootless engines
    /// refuse one unless the CPU cgroup controller is delegated to the user.
    takes_cpu_limit: OnceLock<bool>,
    /// The owner that the host's files have in containers, if a launch has shown that it is not the
    /// one that the kind of engine suggests.
    files_owner: OnceLock<User>,
}

impl Engine {
    /// Connects to the engine, starting a Podman service or machine if needed, and pulls the image
    /// if it is missing.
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
        image::ensure(&api, &host.settings, progress).await?;
        let owner = Owner::claim(api.socket.clone(), host.reaper.clone()).await?;
        let attachment =
            Arc::new(Attachment { api, owner, tasks: TaskTracker::new(), _service: service });
        attachment.spawn(ownership::sweep(attachment.api.docker.clone()));
        let (takes_cpu_limit, files_owner) = Default::default();
        Ok(Self { host, attachment, machine, takes_cpu_limit, files_owner })
    }

    async fn launch_once(
        &self,
        mounts: &Mounts,
        folders: &FolderMounts,
        output: &Arc<Output>,
    ) -> Result<(Launched, Option<User>), StartError> {
        let (Attachment { api, owner, .. }, settings) = (&*self.attachment, &mounts.settings);
        let guest = self.host.unpack_guest().await?;
        let (marker, guest) = sync::blocking(move || (guest.marker(), guest)).await?;
        let marker =
            marker.during(format_args!("cannot write to {}", guest.directory.display()))?;
        let files_owner = self.files_owner.get().copied();
        let identity =
            Identity::choose(api, settings.container_user, files_owner, &folders.folders);
        let cpus = settings.cpus.filter(|_| self.takes_cpu_limit.get() != Some(&false));
        let mut spec = Spec { settings, api, owner, guest, marker, folders, identity, cpus };
        spec.check()?;
        mounts.prepare(spec.identity.access).await?;
        let recorder = || folders.recorder(settings);
        let mut launched =
            container::launch(&self.attachment, spec.body(), recorder(), output).await;
        // Only the first launch is retried without the CPU limit, since that sandbox's limits are
        // then checked and any unenforced one is reported.
        if launched.is_err() && self.takes_cpu_limit.get().is_none() && spec.cpus.take().is_some() {
            launched = container::launch(&self.attachment, spec.body(), recorder(), output).await;
        }
        let launched = launched?;
        self.takes_cpu_limit.get_or_init(|| spec.cpus.is_some());
        Ok(launched)
    }
}

#[async_trait]
impl Backend for Engine {
    fn name(&self) -> &'static str {
        self.attachment.api.kind.name()
    }

    fn describe(&self) -> String {
        let api = &self.attachment.api;
        let mode = if api.is_rootless { "rootless" } else { "rootful" };
        let (socket, image) = (api.socket.display(), &self.host.settings.image);
        format!("version {}, {mode}, at {socket}, image {image}", api.version)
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

    fn admit(&self, folder: &Mount, admitted: &[Mount]) -> Result<()> {
        spec::check_spelling(&self.attachment.api, &folder.path)?;
        identity::admit(&self.attachment.api, folder, admitted)
    }

    async fn launch(
        &self,
        mounts: &Mounts,
        folders: &FolderMounts,
        output: Arc<Output>,
    ) -> Result<Launched, StartError> {
        let (launched, shut_out_by) = self.launch_once(mounts, folders, &output).await?;
        let expected = identity::usual_owner(&self.attachment.api, mounts.settings.container_user);
        let Some(owner) = shut_out_by.filter(|owner| Some(owner.uid) != expected) else {
            return Ok(launched);
        };
        drop(launched);
        self.files_owner.get_or_init(|| owner);
        Ok(self.launch_once(mounts, folders, &output).await?.0)
    }

    async fn rest(&self) -> bool {
        match &self.machine {
            Some(machine) => machine.stop_if_ours_and_unused(&self.attachment.api).await,
            None => false,
        }
    }

    async fn close(&self) {
        self.attachment.tasks.close();
        self.attachment.tasks.wait().await;
    }
}

/// Converts an error to a `Problem` with the engine's own message, without bollard's wrapping text.
fn problem(error: &bollard::errors::Error) -> Problem {
    use bollard::errors::Error::{DockerResponseServerError, DockerStreamError};
    match error {
        DockerResponseServerError { message, .. } | DockerStreamError { error: message } => {
            Problem::new(message.trim())
        }
        other => Problem::from_error(other),
    }
}
