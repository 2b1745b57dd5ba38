//! The actor that finds a sandbox runtime on first need, starts sandboxes on it, and keeps a spare.

use std::sync::Arc;
use std::time::Instant;

use ractor::{Actor, ActorRef};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Handled, Ref, Restartable, fault, remind, report_to};
use crate::base::problem::Result;
use crate::base::sync::{self, Task};
use crate::messages::Address;
use crate::messages::runtime::{RuntimeMessage, SandboxOrder};
use crate::sandbox::detect::{self, Findings, Working};
use crate::sandbox::{Backend, Host, Mounts, Sandbox, StartError};

#[derive(Clone)]
pub struct Runtime {
    pub address: Address<RuntimeMessage>,
    pub host: Host,
    pub keeps_a_spare: bool,
    pub shutdown: CancellationToken,
}

enum Phase {
    Unknown,
    Detecting {
        /// The mounts of the trial sandbox that the detection is starting.
        mounts: Mounts,
        _detection: Task,
    },
    Ready(Arc<dyn Backend>),
    /// The idle runtime is being given the chance to shut down.
    Resting {
        _rest: Task,
    },
}

pub struct State {
    myself: ActorRef<RuntimeMessage>,
    host: Host,
    phase: Phase,
    findings: Findings,
    /// Requests that wait for the phase to become `Ready`.
    waiters: Vec<SandboxOrder>,
    /// Requests whose sandboxes are starting.
    starting: JoinSet<()>,
    spare: Option<Task<Result<Sandbox>>>,
    last_used: Instant,
    idle_timer: Option<Task>,
}

impl Restartable for Runtime {
    fn close(&self) {
        self.address.close();
    }
}

impl Actor for Runtime {
    type Msg = RuntimeMessage;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: Ref<Self>, (): ()) -> Handled<State> {
        self.address.bind(myself.clone());
        Ok(State {
            myself,
            host: self.host.clone(),
            phase: Phase::Unknown,
            findings: Findings::default(),
            waiters: Vec::new(),
            starting: JoinSet::new(),
            spare: None,
            last_used: Instant::now(),
            idle_timer: None,
        })
    }

    async fn handle(&self, _: Ref<Self>, message: Self::Msg, state: &mut State) -> Handled {
        fault::point("runtime");
        while state.starting.try_join_next().is_some() {}
        match message {
            RuntimeMessage::Acquire(order) => state.acquire(order),
            RuntimeMessage::Released(mounts) => {
                state.last_used = Instant::now();
                state.watch_idleness();
                if self.keeps_a_spare && !self.shutdown.is_cancelled() {
                    state.start_spare(mounts);
                }
            }
            RuntimeMessage::Lost => state.forget_backend(),
            RuntimeMessage::Describe(reply) => drop(reply.send(Ok(state.findings.clone()))),
            RuntimeMessage::Redetect(order) => {
                state.forget_backend();
                state.acquire(order);
            }
            RuntimeMessage::Detected(findings, result) => {
                state.findings = findings;
                state.on_detected(result);
            }
            RuntimeMessage::IdleTimerFired => state.on_idle_timer(),
            RuntimeMessage::Rested(still_running) => {
                state.phase = still_running.map_or(Phase::Unknown, Phase::Ready);
                state.watch_idleness();
                state.serve_waiters();
            }
        }
        Ok(())
    }

    async fn post_stop(&self, _: Ref<Self>, state: &mut State) -> Handled {
        state.starting.abort_all();
        discard(state.spare.take().filter(|spare| spare.is_finished())).await;
        if let Phase::Ready(backend) = &state.phase {
            backend.close().await;
        }
        Ok(())
    }
}

impl State {
    fn acquire(&mut self, order: SandboxOrder) {
        self.last_used = Instant::now();
        let (host, myself) = (self.host.clone(), self.myself.clone());
        match &self.phase {
            Phase::Ready(backend) => {
                let (backend, spare) = (backend.clone(), self.spare.take());
                self.starting.spawn(async move {
                    match host.adopt_or_start(spare, &*backend, &order.mounts, &order.origin).await {
                        Ok(sandbox) => drop(order.reply.send(Ok(sandbox))),
                        Err(StartError::Runtime(problem)) if !order.is_retry => {
                            tracing::warn!(parent: &order.origin.span, "The {} runtime failed: {}", backend.name(), problem.cause);
                            let _ = myself.send_message(RuntimeMessage::Redetect(SandboxOrder { is_retry: true, ..order }));
                        }
                        Err(error) => drop(order.reply.send(Err(error.problem().clone()))),
                    }
                });
            }
            Phase::Unknown => {
                let (origin, tried) = (order.origin.clone(), order.mounts.clone());
                let mounts = tried.clone();
                self.waiters.push(order);
                let detection = report_to(&myself, async move {
                    let (findings, result) = detect::detect(&host, &tried, &origin).await;
                    RuntimeMessage::Detected(findings, result.map(Box::new))
                });
                self.phase = Phase::Detecting { mounts, _detection: detection };
            }
            Phase::Detecting { .. } | Phase::Resting { .. } => {
                self.waiters.retain(|order| !order.reply.is_closed());
                self.waiters.push(order);
            }
        }
    }

    fn on_detected(&mut self, result: Result<Box<Working>, StartError>) {
        let Phase::Detecting { mounts, .. } = std::mem::replace(&mut self.phase, Phase::Unknown)
        else {
            return;
        };
        self.waiters.retain(|order| !order.reply.is_closed());
        match result.map(|working| *working) {
            Ok((backend, sandbox)) => {
                self.phase = Phase::Ready(backend);
                match self.waiters.iter().position(|order| sandbox.is_for(&order.mounts)) {
                    Some(first) => drop(self.waiters.remove(first).reply.send(Ok(sandbox))),
                    None => self.spare = Some(sync::spawn(async { Ok(sandbox) })),
                }
                self.watch_idleness();
            }
            Err(error) => {
                let is_affected = |order: &mut SandboxOrder| match error {
                    StartError::Runtime(_) => true,
                    StartError::Tenant(_) => order.mounts.is_of_the_same_tenant(&mounts),
                };
                for order in self.waiters.extract_if(.., is_affected) {
                    let _ = order.reply.send(Err(error.problem().clone()));
                }
            }
        }
        self.serve_waiters();
    }

    fn serve_waiters(&mut self) {
        std::mem::take(&mut self.waiters).into_iter().for_each(|order| self.acquire(order));
    }

    fn forget_backend(&mut self) {
        if matches!(self.phase, Phase::Ready(_)) {
            (self.phase, self.spare) = (Phase::Unknown, None);
        }
    }

    fn start_spare(&mut self, mounts: Mounts) {
        if let (Phase::Ready(backend), None) = (&self.phase, &self.spare)
            && !backend.keeps_spares()
        {
            let (host, backend) = (self.host.clone(), backend.clone());
            self.spare =
                Some(sync::spawn(async move { host.start_spare(&*backend, &mounts).await }));
        }
    }

    fn watch_idleness(&mut self) {
        if let (Phase::Ready(_), Some(timeout), None) =
            (&self.phase, self.host.settings.runtime_idle_timeout, &self.idle_timer)
        {
            self.idle_timer = Some(remind(&self.myself, timeout, RuntimeMessage::IdleTimerFired));
        }
    }

    fn on_idle_timer(&mut self) {
        let timeout = self.host.settings.runtime_idle_timeout.unwrap_or_default();
        let remaining = timeout.checked_sub(self.last_used.elapsed());
        self.idle_timer = remaining
            .map(|remaining| remind(&self.myself, remaining, RuntimeMessage::IdleTimerFired));
        if let (Phase::Ready(backend), None) = (&self.phase, remaining) {
            let (backend, spare) = (backend.clone(), self.spare.take());
            let rest = report_to(&self.myself, async move {
                discard(spare).await;
                RuntimeMessage::Rested((!backend.rest().await).then_some(backend))
            });
            self.phase = Phase::Resting { _rest: rest };
        }
    }
}

async fn discard(spare: Option<Task<Result<Sandbox>>>) {
    if let Some(spare) = spare
        && let Ok(Ok(sandbox)) = spare.await
    {
        sandbox.end().await;
    }
}
