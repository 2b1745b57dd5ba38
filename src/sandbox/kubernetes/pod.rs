//! One pod, from its creation to its deletion. It belongs to no user until a session adopts it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::DuplexStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::api::{Api, Exec};
use super::cluster::Cluster;
use super::copier::{self, Channels, MOST_REQUESTS};
use super::link::{Link, START_DEADLINE, Status};
use super::messages::ToPod;
use super::status::{self, Start};
use crate::base::limits::KIB;
use crate::base::problem::{Problem, Result};
use crate::base::request::random_id;
use crate::base::secrets::Secrets;
use crate::base::sync::Lock;
use crate::sandbox::copies::{Copies, Notes};
use crate::sandbox::handle::start_failure;
use crate::sandbox::output::Output;
use crate::sandbox::{Exit, KILLED, Launched, Mounts, Process};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long the kubelet gets to report why a pod ended.
const REPORT_DEADLINE: Duration = Duration::from_secs(15);
/// How long a pod that is killed gets to hand over its last changes.
const LAST_CHANGES_DEADLINE: Duration = Duration::from_secs(5);

/// A pod whose interpreter is ready, and which holds nothing of any user's. Dropping it ends it.
pub struct Spare {
    pod: Pod,
    frames: DuplexStream,
    output: Arc<Lock<Arc<Output>>>,
    adoption: oneshot::Sender<Mounts>,
}

struct Pod {
    status: watch::Receiver<Status>,
    to_pod: mpsc::Sender<Vec<u8>>,
    copies: Copies,
    kill: CancellationToken,
    _kill_on_drop: DropGuard,
}

impl Spare {
    /// Starts a pod and waits for its interpreter. A separate task manages the pod, so that it is
    /// deleted even if the caller stops waiting.
    pub async fn start(cluster: Arc<Cluster>) -> Result<Self> {
        let (status_sender, status) = watch::channel(Status::default());
        let (to_pod, queued) = mpsc::channel(4);
        let (copy_sender, copy_requests) = mpsc::channel(1);
        let (request_sender, requests) = mpsc::channel(MOST_REQUESTS);
        let (change_sender, changes) = mpsc::channel(4);
        let (adoption, adopted) = oneshot::channel();
        let (frames, relayed_frames) = tokio::io::duplex(64 * KIB);
        let (kill, notes) = (CancellationToken::new(), Notes::default());
        let output = Arc::new(Lock::new(Arc::new(Output::new(4000, Secrets::configured()))));
        let task = PodTask {
            cluster: cluster.clone(),
            name: format!("mcp-bridge-{}", &random_id()[..12]),
            kill: kill.clone(),
            link: Link {
                status: status_sender,
                output: output.clone(),
                to_pod: to_pod.clone(),
                requests: request_sender,
                changes: change_sender,
                notes: notes.clone(),
            },
        };
        let copies = Copies::new(copy_sender, notes.clone());
        let channels = Channels { to_pod: to_pod.clone(), copy_requests, requests, changes, notes };
        let (connected, connection) = oneshot::channel();
        let task_channels = TaskChannels { queued, frames: relayed_frames, channels, adopted };
        cluster.tasks.spawn(task.run(task_channels, connected));
        let pod = Pod { status, to_pod, copies, _kill_on_drop: kill.clone().drop_guard(), kill };
        connection.await.map_err(|_| Problem::internal("pod"))??;
        pod.drain(0).await;
        let spare = Self { pod, frames, output, adoption };
        if !spare.is_alive() {
            let exit = spare.pod.wait().await;
            return Err(start_failure(&exit, &spare.output.lock()));
        }
        Ok(spare)
    }

    pub fn is_alive(&self) -> bool {
        !self.pod.status.borrow().is_over
    }

    pub fn adopt(self, mounts: &Mounts, output: Arc<Output>) -> Launched {
        *self.output.lock() = output;
        let _ = self.adoption.send(mounts.clone());
        let (from_guest, to_guest) = tokio::io::split(self.frames);
        let (to_guest, from_guest) = (Box::new(to_guest), Box::new(from_guest));
        Launched { to_guest, from_guest, process: Box::new(self.pod), recorder: None }
    }
}

struct PodTask {
    cluster: Arc<Cluster>,
    name: String,
    kill: CancellationToken,
    link: Link,
}

/// The pod task's ends of the channels whose other ends a [`Spare`] holds.
struct TaskChannels {
    queued: mpsc::Receiver<Vec<u8>>,
    frames: DuplexStream,
    channels: Channels,
    adopted: oneshot::Receiver<Mounts>,
}

impl PodTask {
    async fn run(self, task_channels: TaskChannels, connected: oneshot::Sender<Result<()>>) {
        // The create request is never cancelled, or the pod could appear after the request to
        // delete it.
        if let Err(problem) = self.cluster.create(&self.name).await {
            return drop(connected.send(Err(problem)));
        }
        let Self { cluster, name, kill, link } = &self;
        match kill.run_until_cancelled(connect(&cluster.api, name)).await {
            Some(Ok(exec)) => {
                let _ = connected.send(Ok(()));
                let exit = self.serve(exec, task_channels).await;
                link.status.send_modify(|status| status.exit = Some(exit));
            }
            Some(Err(problem)) => drop(connected.send(Err(problem))),
            None => {}
        }
        let Self { cluster, name, link, .. } = self;
        drop(link);
        cluster.delete(&name).await;
    }

    /// Relays the pod's stream and copies its files until it ends. The stream is closed before this
    /// returns, which ends every process in the pod.
    async fn serve(
        &self,
        exec: Exec,
        TaskChannels { queued, frames, channels, adopted }: TaskChannels,
    ) -> Exit {
        let Self { cluster, name, kill, link } = self;
        let is_over = || async { drop(link.status.subscribe().wait_for(|it| it.is_over).await) };
        let copying = async {
            let mounts = tokio::select! {
                mounts = adopted => mounts.ok(),
                () = is_over() => None,
            };
            let Some(mounts) = mounts else { return Ok(()) };
            copier::copy(mounts, channels, is_over()).await
        };
        let killing = async {
            kill.cancelled().await;
            let order = async { link.to_pod.send(ToPod::Kill.encode()).await };
            tokio::join!(
                tokio::time::timeout(LAST_CHANGES_DEADLINE, order),
                sleep(LAST_CHANGES_DEADLINE)
            )
        };
        let copied = tokio::select! {
            biased;
            copied = copying => Some(copied),
            () = link.carry(exec, &cluster.guest, queued, frames) => None,
            _ = killing => None,
        };
        if !matches!(copied, Some(Ok(()))) {
            link.notes.add("The last changes to /projects may not have been kept.".to_owned());
        }
        link.status.send_modify(|status| status.is_over = true);
        let reported = link.status.borrow().reported.clone();
        match (reported, copied) {
            (Some(exit), _) => exit,
            (None, Some(Err(problem))) => Exit::Removed(problem.cause),
            (None, _) => {
                let explaining = kill.run_until_cancelled(explain_end(&cluster.api, name));
                explaining.await.unwrap_or(Exit::Code(KILLED))
            }
        }
    }
}

/// Returns what a starting pod is waiting for, or `None` once it is running.
async fn waiting_reason(api: &Api, name: &str) -> Result<Option<String>> {
    let pod = api.get(name).await?.ok_or_else(|| Problem::new("the pod was deleted"))?;
    match status::of_start(&pod) {
        Start::Failed(problem) => Err(problem),
        Start::Waiting(reason) => Ok(Some(reason)),
        Start::Running => Ok(None),
    }
}

async fn connect(api: &Api, name: &str) -> Result<Exec> {
    let deadline = Instant::now() + START_DEADLINE;

    while let Some(reason) = waiting_reason(api, name).await? {
        if Instant::now() > deadline {
            let cause = format!("the pod did not start in {}s: {reason}", START_DEADLINE.as_secs());
            return Err(Problem::new(cause).hint("try again; `kubectl get events` has the details"));
        }
        sleep(POLL_INTERVAL).await;
    }
    match api.exec(name, &["python3", "-I", "-S", "-c", include_str!("carrier.py")]).await {
        Err(problem) => waiting_reason(api, name).await.and(Err(problem)),
        connected => connected,
    }
}

/// Asks Kubernetes why a pod ended without an exit report from its PID 1, which means that the
/// cause lay outside the pod.
async fn explain_end(api: &Api, name: &str) -> Exit {
    let asking = async {
        loop {
            match api.get(name).await.map(|pod| pod.as_ref().map(status::of_end)) {
                Ok(Some(None)) => sleep(POLL_INTERVAL).await,
                Ok(Some(Some(exit))) => return Some(exit),
                Ok(None) => {
                    return Some(Exit::Removed("the pod was deleted or evicted".to_owned()));
                }
                Err(_) => return None,
            }
        }
    };
    let exit = tokio::time::timeout(REPORT_DEADLINE, asking).await;
    exit.ok().flatten().unwrap_or_else(status::connection_cut)
}

impl Pod {
    /// Waits until the pod's status satisfies `holds`, or the pod ends.
    async fn until(&self, holds: impl Fn(&Status) -> bool) {
        let _ = self.status.clone().wait_for(|status| holds(status) || status.exit.is_some()).await;
    }
}

#[async_trait]
impl Process for Pod {
    async fn interrupt(&self) {
        let earlier = self.status.borrow().interrupts;
        let _ = self.to_pod.send(ToPod::Interrupt.encode()).await;
        self.until(|status| status.interrupts > earlier).await;
    }

    fn kill(&self) {
        self.kill.cancel();
    }

    async fn drain(&self, run: u64) {
        self.until(|status| status.drained_run >= Some(run)).await;
    }

    async fn wait(&self) -> Exit {
        self.until(|_| false).await;
        let exit = self.status.borrow().exit.clone();
        exit.unwrap_or_else(|| Exit::Lost("the bridge is stopping".to_owned()))
    }

    fn copies(&self) -> Copies {
        self.copies.clone()
    }
}
