//! The actor for one named session, which keeps its sandbox between runs and gives it to one run at
//! a time.

use std::collections::VecDeque;
use std::sync::Arc;

use ractor::{Actor, ActorRef, SupervisionEvent};
use tokio::sync::watch;

use super::execution::Execution;
use super::{Handled, Ref, fault, report_to};
use crate::audit::RunDetails;
use crate::base::request::outcome::{Outcome, Status};
use crate::base::sync::Task;
use crate::jobs;
use crate::messages::session::{QueuedRun, SessionMessage};
use crate::messages::session_state::{EndReason, SessionState};
use crate::messages::sessions::SessionsMessage;
use crate::run::Runner;

pub struct Session {
    pub runner: Arc<Runner>,
    pub sessions: ActorRef<SessionsMessage>,
    pub name: String,
}

#[derive(Default)]
pub struct State {
    queue: VecDeque<Box<QueuedRun>>,
    /// Set while a run is executing. It yields the run's job ID once the run becomes a job.
    executing: Option<watch::Receiver<Option<String>>>,
    job_watch: Option<Task>,
    /// The session's sandbox and state. It is `None` before the first run, after the state is lost,
    /// and while a run is using it.
    session: Option<SessionState>,
    untold_loss: Option<String>,
    end_reason: EndReason,
}

impl Actor for Session {
    type Msg = SessionMessage;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, _: Ref<Self>, (): ()) -> Handled<State> {
        Ok(State::default())
    }

    async fn handle(&self, myself: Ref<Self>, message: Self::Msg, state: &mut State) -> Handled {
        fault::point("session");
        match message {
            SessionMessage::Enqueue(run) => {
                self.drop_cancelled(state);
                state.queue.push_back(run);
            }
            SessionMessage::Executed { session, untold_loss } => {
                state.untold_loss = untold_loss;
                self.on_executed(session.map(|boxed| *boxed), state);
            }
            SessionMessage::BecameJob => {}
            SessionMessage::End(reason) => {
                state.end_reason = reason;
                myself.stop(None);
            }
        }
        self.execute_next(&myself, state).await
    }

    async fn handle_supervisor_evt(
        &self,
        myself: Ref<Self>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Handled {
        let SupervisionEvent::ActorFailed(_, error) = event else { return Ok(()) };
        tracing::error!("An execution in session {} failed: {error}", self.name);
        self.on_executed(None, state);
        self.execute_next(&myself, state).await
    }

    async fn post_stop(&self, myself: Ref<Self>, state: &mut State) -> Handled {
        // The bridge is stopping, which cancels the current run. Wait for it to reply and be
        // audited.
        for execution in myself.get_children() {
            let _ = execution.wait(None).await;
        }
        if let Some(session) = state.session.take() {
            session.end(state.end_reason).await;
        }
        Ok(())
    }
}

impl Session {
    fn on_executed(&self, session: Option<SessionState>, state: &mut State) {
        (state.session, state.executing, state.job_watch) = (session, None, None);
        let _ = self.sessions.send_message(SessionsMessage::RunFinished(self.name.clone()));
    }

    /// Removes cancelled runs from the queue. They no longer count against the limit on waiting
    /// runs, so nothing else would bound their number.
    fn drop_cancelled(&self, state: &mut State) {
        let queued = state.queue.len();
        state.queue.retain(|run| !run.submission.cancel.is_cancelled());
        for _ in state.queue.len()..queued {
            let _ = self.sessions.send_message(SessionsMessage::RunFinished(self.name.clone()));
        }
    }

    async fn execute_next(&self, myself: &ActorRef<SessionMessage>, state: &mut State) -> Handled {
        if state.executing.is_none()
            && let Some(mut run) = state.queue.pop_front()
        {
            state.executing = Some(run.submission.run_progress.job_id());
            run.submission.untold_loss = run.submission.untold_loss.or(state.untold_loss.take());
            let execution = Execution { runner: self.runner.clone(), session: myself.clone() };
            Actor::spawn_linked(None, execution, (run, state.session.take()), myself.get_cell())
                .await?;
        }
        self.refuse_runs_behind_a_job(myself, state);
        Ok(())
    }

    /// Refuses the queued runs once the current run becomes a job, since they might otherwise wait
    /// for an hour.
    fn refuse_runs_behind_a_job(&self, myself: &Ref<Self>, state: &mut State) {
        let Some(mut job_id) = state.executing.clone().filter(|_| !state.queue.is_empty()) else {
            return;
        };
        let Some(id) = job_id.borrow_and_update().clone() else {
            let changed = async move { (job_id.changed().await, SessionMessage::BecameJob).1 };
            state.job_watch.get_or_insert_with(|| report_to(myself, changed));
            return;
        };
        for QueuedRun { trail, reply, .. } in state.queue.drain(..).map(|run| *run) {
            let _ = self.sessions.send_message(SessionsMessage::RunFinished(self.name.clone()));
            let refusal = Outcome::failure(Status::Error, &jobs::session_is_busy(&id));
            tokio::spawn(async move {
                trail.finish(&refusal, RunDetails::default()).await;
                reply.send(refusal).is_ok()
            });
        }
    }
}
