//! The actor for one run, from when its session starts it until its reply.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use ractor::{Actor, ActorRef};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::{Handled, Ref, fault, report_to};
use crate::base::request::outcome::Outcome;
use crate::base::sync::Task;
use crate::messages::session::{QueuedRun, SessionMessage};
use crate::messages::session_state::SessionState;
use crate::run::Runner;

pub enum ExecutionMessage {
    Finished(Box<Outcome>, Option<Box<SessionState>>),
    Panicked,
}

pub struct Execution {
    pub runner: Arc<Runner>,
    pub session: ActorRef<SessionMessage>,
}

pub struct State {
    reply: Option<oneshot::Sender<Outcome>>,
    _work: Task,
}

impl Actor for Execution {
    type Msg = ExecutionMessage;
    type State = State;
    type Arguments = (Box<QueuedRun>, Option<SessionState>);

    async fn pre_start(
        &self,
        myself: Ref<Self>,
        (run, mut session): Self::Arguments,
    ) -> Handled<State> {
        let QueuedRun { submission, trail, reply, .. } = *run;
        let (runner, span) = (self.runner.clone(), submission.origin.span.clone());
        let work = async move {
            let outcome = runner.execute(submission, trail, &mut session).await;
            ExecutionMessage::Finished(Box::new(outcome), session.map(Box::new))
        };
        // The run's future takes kilobytes, so it is boxed to keep each wrapper from copying it.
        let work = AssertUnwindSafe(Box::pin(work).instrument(span)).catch_unwind();
        let work =
            report_to(&myself, work.map(|finished| finished.unwrap_or(ExecutionMessage::Panicked)));
        Ok(State { reply: Some(reply), _work: work })
    }

    async fn handle(&self, myself: Ref<Self>, message: Self::Msg, state: &mut State) -> Handled {
        fault::point("execution");
        let ExecutionMessage::Finished(outcome, session) = message else {
            return Err("its work panicked".into());
        };
        // Tell the session before replying, or it could see the client's next run as queued behind
        // this one.
        let reply = state.reply.take().filter(|reply| !reply.is_closed());
        let untold_loss = outcome.state_loss.clone().filter(|_| reply.is_none());
        let _ = self.session.send_message(SessionMessage::Executed { session, untold_loss });
        reply.map(|reply| reply.send(*outcome).is_ok());
        myself.stop(None);
        Ok(())
    }
}
