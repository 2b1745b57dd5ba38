//! Marks which bridge owns each container, so that the containers of dead bridges are removed and
//! those of live bridges are never touched.
//!
//! A container's label is the path of a directory that its bridge holds locked. Unlike a process
//! ID, a lock cannot be reused, and the kernel releases it however the bridge dies.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error::{self, DockerResponseServerError};
use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};
use bollard::query_parameters::{
    KillContainerOptions, ListContainersOptions, RemoveContainerOptions,
};
use futures::future::join_all;

use super::socket;
use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Result};
use crate::base::process::Reaper;
use crate::base::process::reaper::CleanUpTarget;
use crate::base::sync;
use crate::os::LockKind;

pub const LABEL: &str = "mcp-bridge.owner";

const REAPING_DEADLINE: Duration = Duration::from_secs(30);
const NEVER_STARTED_SECONDS: i64 = 600;

pub struct Owner {
    pub label: String,
    _lock: FileLock,
}

impl Owner {
    /// Creates and locks the directory that labels this bridge's containers. The directory stays
    /// until the bridge exits, even if the `Owner` is dropped: unlocked, it marks leftover
    /// containers as abandoned.
    pub async fn claim(socket: PathBuf, reaper: Reaper) -> Result<Self> {
        let claim = move || {
            reaper.ensure_running()?;
            let directory = crate::base::files::private_temp_dir()?.keep();
            let lock = FileLock::on_directory(&directory)?;
            let label = directory.display().to_string();
            reaper
                .guard(CleanUpTarget::Containers { socket, owner: label.clone() })
                .keep_until_exit();
            reaper.guard(CleanUpTarget::Directory(directory)).keep_until_exit();
            std::io::Result::Ok(Self { label, _lock: lock })
        };
        sync::blocking(claim).await?.during("cannot mark containers as ours")
    }
}

/// Removes the containers labelled with `owner`. The reaper calls this after the bridge has exited.
pub async fn remove_after_exit(socket: &Path, owner: &str) {
    let Ok(docker) = socket::client(socket) else { return };
    let remove_all = || remove_where(&docker, format!("{LABEL}={owner}"), |_| true);
    let until_none_is_left = async {
        let _ = remove_all().await;
        loop {
            // Retry, since the engine may still be creating a container, and Podman cannot list
            // containers while it removes one.
            tokio::time::sleep(Duration::from_secs(1)).await;
            if !matches!(remove_all().await, Ok(1..) | Err(DockerResponseServerError { .. })) {
                return;
            }
        }
    };
    let _ = tokio::time::timeout(REAPING_DEADLINE, until_none_is_left).await;
}

pub async fn sweep(docker: Docker) {
    let _ = remove_where(&docker, LABEL.to_owned(), is_abandoned).await;
}

fn is_abandoned(container: &ContainerSummary) -> bool {
    let Some(owner) = container.labels.as_ref().and_then(|labels| labels.get(LABEL)) else {
        return false;
    };
    match FileLock::try_on_directory(owner.as_ref(), LockKind::Shared) {
        Ok(lock) => lock.is_some(),
        // The owner's directory was lost in a reboot, or is in a file system that we cannot see.
        // The owner may be alive, so only a stopped container is safe to remove.
        Err(error) => {
            let age = jiff::Timestamp::now().as_second() - container.created.unwrap_or(0);
            let has_stopped = match container.state {
                Some(ContainerSummaryStateEnum::CREATED) => age > NEVER_STARTED_SECONDS,
                state => state == Some(ContainerSummaryStateEnum::EXITED),
            };
            error.kind() == ErrorKind::NotFound && has_stopped
        }
    }
}

/// Removes the containers with `label` that the predicate selects, and returns how many it
/// selected.
async fn remove_where(
    docker: &Docker,
    label: String,
    should_remove: fn(&ContainerSummary) -> bool,
) -> Result<usize, Error> {
    let filters = HashMap::from([("label".to_owned(), vec![label])]);
    let listing = docker.list_containers(Some(ListContainersOptions {
        all: true,
        filters: Some(filters),
        ..Default::default()
    }));
    let mut containers = listing.await?;
    let choosing = sync::blocking(move || {
        containers.retain(should_remove);
        containers
    });
    let selected = choosing.await.unwrap_or_default();
    let ids = selected.iter().filter_map(|container| container.id.as_deref());
    Ok(join_all(ids.map(|id| remove(docker, id))).await.len())
}

/// Sends `signal` to a container, and returns whether the engine accepted the request.
pub async fn signal(docker: &Docker, id: &str, signal: &str) -> bool {
    let options = KillContainerOptions { signal: signal.to_owned() };
    docker.kill_container(id, Some(options)).await.is_ok()
}

pub async fn remove(docker: &Docker, id: &str) {
    // Kill the container first, or Podman's forced removal would wait ten seconds for a clean stop.
    signal(docker, id, "SIGKILL").await;
    let _ = docker
        .remove_container(id, Some(RemoveContainerOptions { force: true, v: true, link: false }))
        .await;
}
