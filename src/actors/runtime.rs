//! Finds a runtime on first need, starts sandboxes on it, and keeps one spare.

use std::sync::Arc;
use std::time::Instant;

use ractor::{Actor, ActorRef};
use tokio::task::JoinSet;

use super::{Handled, remind, report_to};
use crate::context::Context;
use crate::messages::Reply;
use crate::messages::runtime::RuntimeMessage;
use crate::problem::Result;
use crate::request::Origin;
use crate::sandbox::detect::Launcher;
use crate::sandbox::{Backend, Sandbox};
use crate::sync::{self, Task};

pub struct Runtime(pub Arc<Context>);

pub struct State {
    backend: Option<Arc<dyn Backend>>,
    detecting: Option<Task>,
    /// Requests that wait for detection.
    waiters: Vec<(Origin, Reply<Sandbox>)>,
    /// Requests whose sandboxes are starting.
    starting: JoinSet<()>,
    spare: Option<Task<Result<Sandbox>>>,
    last_used: Instant,
    idle_timer: Option<Task>,
}

impl Actor for Runtime {
    type Msg = RuntimeMessage;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Self::Msg>, (): ()) -> Handled<State> {
        self.0.runtime.bind(myself);
        Ok(State {
            backend: None,
            detecting: None,
            waiters: Vec::new(),
            starting: JoinSet::new(),
            spare: None,
            last_used: Instant::now(),
            idle_timer: None,
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        message: Self::Msg,
        state: &mut State,
    ) -> Handled {
        while state.starting.try_join_next().is_some() {}
        match message {
            RuntimeMessage::Acquire(origin, reply) => self.acquire(origin, reply, &myself, state),
            RuntimeMessage::Released => self.on_released(&myself, state),
            RuntimeMessage::Lost => (state.backend, state.spare) = (None, None),
            RuntimeMessage::Redetect(origin, reply) => {
                (state.backend, state.spare) = (None, None);
                self.acquire(origin, reply, &myself, state);
            }
            RuntimeMessage::Detected(result) => self.on_detected(result, &myself, state),
            RuntimeMessage::IdleTimerFired => self.on_idle_timer(&myself, state),
        }
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<Self::Msg>, state: &mut State) -> Handled {
        if let Some(spare) = state.spare.take().filter(|spare| spare.is_finished())
            && let Ok(Ok(sandbox)) = spare.await
        {
            sandbox.process.kill();
            sandbox.process.wait().await;
        }
        Ok(())
    }
}

impl Runtime {
    fn launcher(&self) -> Launcher {
        let context = &self.0;
        Launcher {
            settings: context.settings.clone(),
            store: context.store.clone(),
            reaper: context.reaper.clone(),
            requests: context.budget.requests.clone(),
        }
    }

    fn acquire(
        &self,
        origin: Origin,
        reply: Reply<Sandbox>,
        myself: &ActorRef<RuntimeMessage>,
        state: &mut State,
    ) {
        state.last_used = Instant::now();
        let launcher = self.launcher();
        let Some(backend) = state.backend.clone() else {
            if state.detecting.is_none() {
                let origin = origin.clone();
                state.detecting = Some(report_to(myself, async move {
                    RuntimeMessage::Detected(launcher.detect(&origin).await)
                }));
            }
            return state.waiters.push((origin, reply));
        };
        let (spare, myself) = (state.spare.take(), myself.clone());
        state.starting.spawn(async move {
            match launcher.adopt_or_start(spare, &*backend, &origin).await {
                Ok(sandbox) => drop(reply.send(Ok(sandbox))),
                Err(problem) => {
                    tracing::warn!(parent: &origin.span, "The {} runtime failed: {}", backend.name(), problem.cause);
                    let _ = myself.send_message(RuntimeMessage::Redetect(origin, reply));
                }
            }
        });
    }

    fn on_detected(
        &self,
        result: Result<(Arc<dyn Backend>, Sandbox)>,
        myself: &ActorRef<RuntimeMessage>,
        state: &mut State,
    ) {
        state.detecting = None;
        let waiters = std::mem::take(&mut state.waiters);
        match result {
            Ok((backend, sandbox)) => {
                state.backend = Some(backend);
                let mut waiters = waiters.into_iter().filter(|(_, reply)| !reply.is_closed());
                match waiters.next() {
                    Some((_, reply)) => drop(reply.send(Ok(sandbox))),
                    None => state.spare = Some(sync::spawn(async { Ok(sandbox) })),
                }
                waiters.for_each(|(origin, reply)| self.acquire(origin, reply, myself, state));
            }
            Err(problem) => {
                waiters.into_iter().for_each(|(_, reply)| drop(reply.send(Err(problem.clone()))))
            }
        }
    }

    fn on_released(&self, myself: &ActorRef<RuntimeMessage>, state: &mut State) {
        state.last_used = Instant::now();
        if let (Some(backend), None, true) =
            (state.backend.clone(), &state.spare, self.0.keeps_spare)
        {
            let launcher = self.launcher();
            state.spare = Some(sync::spawn(async move { launcher.start(&*backend).await }));
        }
        if let (Some(timeout), None) = (self.0.settings.runtime_idle_timeout, &state.idle_timer) {
            state.idle_timer = Some(remind(myself, timeout, RuntimeMessage::IdleTimerFired));
        }
    }

    fn on_idle_timer(&self, myself: &ActorRef<RuntimeMessage>, state: &mut State) {
        let timeout = self.0.settings.runtime_idle_timeout.unwrap_or_default();
        let remaining = timeout.checked_sub(state.last_used.elapsed());
        state.idle_timer =
            remaining.map(|remaining| remind(myself, remaining, RuntimeMessage::IdleTimerFired));
        if remaining.is_none() {
            state.spare = None;
        }
    }
}
