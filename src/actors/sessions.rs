//! The actor that routes runs to their named sessions, enforces the session limit, and ends idle
//! sessions.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;
use ractor::{Actor, ActorRef, SupervisionEvent};

use super::overflow_grace::OverflowGrace;
use super::session::Session;
use super::{Handled, Ref, Restartable, fault, remind};
use crate::base::sync::{self, Lock, Task};
use crate::messages::Address;
use crate::messages::session::{QueuedRun, SessionMessage};
use crate::messages::session_state::EndReason;
use crate::messages::sessions::SessionsMessage;
use crate::run::Runner;

/// How many ended sessions are remembered, to tell their next run why its state is gone.
const REMEMBERED_ENDS: usize = 1024;
const INTERNAL_ERROR: &str = "of an internal error";

/// Why each session ended, by name, kept until the session's next run has been told.
pub type SessionEndReasons = Arc<Lock<IndexMap<String, String>>>;

#[derive(Clone)]
pub struct Sessions {
    pub address: Address<SessionsMessage>,
    runner: Arc<Runner>,
    ends: SessionEndReasons,
}

struct SessionSlot {
    actor: ActorRef<SessionMessage>,
    unfinished_runs: usize,
    idle_since: Instant,
}

pub struct State {
    sessions: HashMap<String, SessionSlot>,
    /// Runs that need a new session while every session is busy, in order of arrival.
    waiting: VecDeque<Box<QueuedRun>>,
    ends: SessionEndReasons,
    idle_timer: Option<Task>,
    _store_watch: Task,
}

impl Restartable for Sessions {
    fn close(&self) {
        self.address.close();
    }
}

impl Actor for Sessions {
    type Msg = SessionsMessage;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: Ref<Self>, (): ()) -> Handled<State> {
        self.address.bind(myself.clone());
        let mut overflows = self.runner.mounts().store.overflows();
        let store_watch = sync::spawn(async move {
            let mut grace = OverflowGrace::default();
            while overflows.changed().await.is_ok() {
                if !overflows.borrow().during_a_run && grace.is_over(Instant::now()) {
                    let _ = myself.send_message(SessionsMessage::StoreOverflowed);
                }
            }
        });
        Ok(State {
            sessions: HashMap::new(),
            waiting: VecDeque::new(),
            ends: self.ends.clone(),
            idle_timer: None,
            _store_watch: store_watch,
        })
    }

    async fn handle(&self, myself: Ref<Self>, message: Self::Msg, state: &mut State) -> Handled {
        fault::point("sessions");
        match message {
            SessionsMessage::Submit(run) => state.waiting.push_back(run),
            SessionsMessage::RunFinished(name) => {
                if let Some(slot) = state.sessions.get_mut(&name) {
                    slot.unfinished_runs = slot.unfinished_runs.saturating_sub(1);
                    slot.idle_since = Instant::now();
                }
            }
            SessionsMessage::Abandoned(name) => {
                if state.sessions.get(&name).is_some_and(|slot| slot.unfinished_runs == 0) {
                    state.end(name.clone(), EndReason::Manual, "");
                    self.ends.lock().shift_remove(&name);
                }
            }
            SessionsMessage::IdleTimerFired => {
                state.idle_timer = None;
                let timeout =
                    self.runner.mounts().settings.session_idle_timeout.unwrap_or_default();
                while let Some((name, _)) =
                    state.longest_idle().filter(|(_, since)| since.elapsed() >= timeout)
                {
                    let seconds = timeout.as_secs();
                    let why =
                        format!("it was idle for {seconds}s (MCP_BRIDGE_SESSION_IDLE_TIMEOUT)");
                    state.end(name, EndReason::IdleTimeout, &why);
                }
            }
            SessionsMessage::StoreOverflowed => {
                let why =
                    format!("between runs, {}", self.runner.mounts().store.describe_overflow());
                while let Some((name, _)) = state.longest_idle() {
                    state.end(name, EndReason::ProcessExit, &why);
                }
            }
        }
        self.dispatch(&myself, state).await
    }

    async fn handle_supervisor_evt(
        &self,
        myself: Ref<Self>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Handled {
        let SupervisionEvent::ActorFailed(failed, error) = event else { return Ok(()) };
        let found = state.sessions.iter().find(|(_, slot)| slot.actor.get_id() == failed.get_id());
        if let Some(name) = found.map(|(name, _)| name.clone()) {
            tracing::error!("The actor of session {name} failed: {error}");
            state.end(name, EndReason::ProcessExit, INTERNAL_ERROR);
        }
        self.dispatch(&myself, state).await
    }

    async fn post_stop(&self, myself: Ref<Self>, _: &mut State) -> Handled {
        myself.stop_children_and_wait(None, None).await;
        Ok(())
    }
}

impl Sessions {
    pub fn new(runner: Arc<Runner>, ends: SessionEndReasons) -> Self {
        Self { address: Address::new("session manager"), runner, ends }
    }

    /// Hands each waiting run to its session, creating the session if there is room for it.
    async fn dispatch(&self, myself: &ActorRef<SessionsMessage>, state: &mut State) -> Handled {
        for mut run in std::mem::take(&mut state.waiting) {
            let name = run.submission.session_key.clone();
            if !state.sessions.contains_key(&name) && run.submission.cancel.is_cancelled() {
                continue;
            }
            if !state.sessions.contains_key(&name) && self.make_room(state) {
                let (runner, sessions) = (self.runner.clone(), myself.clone());
                let session = Session { runner, sessions, name: name.clone() };
                let (actor, _) = Actor::spawn_linked(None, session, (), myself.get_cell()).await?;
                let slot = SessionSlot { actor, unfinished_runs: 0, idle_since: Instant::now() };
                state.sessions.insert(name.clone(), slot);
                run.submission.untold_loss = self.ends.lock().shift_remove(&name);
            }
            match state.sessions.get_mut(&name) {
                Some(slot) => {
                    slot.unfinished_runs += 1;
                    let _ = slot.actor.send_message(SessionMessage::Enqueue(run));
                }
                None => state.waiting.push_back(run),
            }
        }
        if let (Some(timeout), None) =
            (self.runner.mounts().settings.session_idle_timeout, &state.idle_timer)
        {
            let remaining =
                state.longest_idle().map(|(_, since)| timeout.saturating_sub(since.elapsed()));
            state.idle_timer = remaining
                .map(|remaining| remind(myself, remaining, SessionsMessage::IdleTimerFired));
        }
        Ok(())
    }

    fn make_room(&self, state: &mut State) -> bool {
        let cap = self.runner.mounts().settings.max_sessions;
        if state.sessions.len() >= cap
            && let Some((name, _)) = state.longest_idle()
        {
            let why =
                format!("it was the longest idle of {cap} sessions (MCP_BRIDGE_MAX_SESSIONS)");
            state.end(name, EndReason::IdleTimeout, &why);
        }
        state.sessions.len() < cap
    }
}

impl State {
    fn longest_idle(&self) -> Option<(String, Instant)> {
        let idle = self.sessions.iter().filter(|(_, slot)| slot.unfinished_runs == 0);
        idle.min_by_key(|(_, slot)| slot.idle_since)
            .map(|(name, slot)| (name.clone(), slot.idle_since))
    }

    fn end(&mut self, name: String, reason: EndReason, why: &str) {
        if let Some(slot) = self.sessions.remove(&name) {
            let _ = slot.actor.send_message(SessionMessage::End(reason));
        }
        let mut ends = self.ends.lock();
        if ends.len() == REMEMBERED_ENDS {
            ends.shift_remove_index(0);
        }
        ends.insert(name, why.to_owned());
    }
}

/// Records why the sessions ended when this actor panics, which ends them all.
impl Drop for State {
    fn drop(&mut self) {
        for name in Vec::from_iter(self.sessions.keys().cloned()) {
            self.end(name, EndReason::ProcessExit, INTERNAL_ERROR);
        }
    }
}
