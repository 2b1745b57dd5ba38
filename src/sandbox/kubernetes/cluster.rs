//! The connection to a Kubernetes cluster: creates pods from one spec, and deletes finished ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio_util::task::TaskTracker;

use super::api::Api;
use super::{spec, status};
use crate::base::problem::{ProblemKind, Result};
use crate::base::settings::Settings;
use crate::base::{json, sync};
use crate::sandbox::guest::GuestFiles;
use crate::sandbox::time_zone::TimeZone;

/// The delay before each attempt to delete a pod. If all fail, the periodic sweep deletes it later.
const SECONDS_BEFORE_DELETIONS: [u64; 5] = [0, 2, 4, 8, 16];

pub struct Cluster {
    pub api: Api,
    /// The packed guest files, which are the first thing that `waiting.py` reads in a new pod.
    pub guest: Vec<u8>,
    /// The tasks that create, serve and delete pods.
    pub tasks: TaskTracker,
    pod: Value,
}

impl Cluster {
    pub async fn new(settings: Arc<Settings>) -> Result<Self> {
        let api = Api::new(settings.kubernetes.namespace.as_deref()).await?;
        let packing = sync::blocking(move || {
            let guest_files = GuestFiles::new(TimeZone::of_the_user(&settings.environment));
            spec::pod(&settings, &guest_files.environment).map(|pod| (pod, pack(&guest_files)))
        });
        let (pod, guest) = packing.await??;
        Ok(Self { api, guest, tasks: TaskTracker::new(), pod })
    }

    pub async fn create(&self, name: &str) -> Result<()> {
        let mut pod = self.pod.clone();
        pod["metadata"]["name"] = name.into();
        self.api.create(&pod).await
    }

    pub async fn delete(&self, name: &str) {
        for seconds in SECONDS_BEFORE_DELETIONS {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            let Err(problem) = self.api.delete(name).await else { return };
            tracing::warn!("Pod {name} is left for now: {}", problem.cause);
            if matches!(problem.kind, ProblemKind::Refused { code: 401 | 403 }) {
                return;
            }
        }
    }

    /// Deletes the finished pods that no bridge needs. Kubernetes keeps such pods, and a bridge
    /// that was killed could not delete its own.
    pub async fn sweep(&self) -> Result<()> {
        let ours = format!("{}={}", spec::LABEL.0, spec::LABEL.1);
        let (pods, now) =
            (self.api.list(&ours, "status.phase!=Running").await?, jiff::Timestamp::now());
        for pod in pods.iter().filter(|pod| status::can_be_deleted(pod, now)) {
            self.api.delete(pod["metadata"]["name"].as_str().unwrap_or_default()).await?;
        }
        Ok(())
    }
}

/// Packs the guest's files for a pod: a four-byte length, then a JSON object from path to content,
/// with each byte written as a Latin-1 character.
fn pack(guest_files: &GuestFiles) -> Vec<u8> {
    let as_text = |content: &[u8]| String::from_iter(content.iter().copied().map(char::from));
    let files = guest_files.files.iter().map(|(name, content)| (name, as_text(content)));
    let files = json::encode(&BTreeMap::from_iter(files));
    [&(files.len() as u32).to_be_bytes(), files.as_bytes()].concat()
}
