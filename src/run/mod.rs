//! The work of one run: get a sandbox and servers, drive the code, and make the outcome.

mod calls;
mod clock;
mod driver;
mod gateway;
mod lookup;
pub mod manual;
mod queries;
mod writes;

use std::sync::Arc;

use futures::future::try_join_all;
use tracing::Instrument;

use self::driver::{Ending, Interruption};
use self::gateway::Gateway;
use crate::context::Context;
use crate::messages::runtime::RuntimeMessage;
use crate::messages::session::Job;
use crate::outcome::{Outcome, Status};
use crate::problem::{Problem, Result};
use crate::sandbox::Exit;
use crate::sandbox::frames::Report;
use crate::session_state::{EndReason, SessionState};
use crate::telemetry::{self, secrets::redact};
use crate::text;

/// The guest's notes are untrusted, and outside the output limit.
const MOST_GUEST_NOTES: usize = 10;

pub fn state_lost_earlier(why: &str) -> String {
    format!("This is a fresh session: earlier variables and /workspace were lost because {why}.")
}

fn state_lost_now(why: &str) -> String {
    format!("The session's variables and /workspace were lost because {why}. /projects is kept.")
}

/// Runs `job` in `session`, starting one if there is none, and leaving none if its state is lost.
pub async fn execute(
    context: &Arc<Context>,
    job: Job,
    session: &mut Option<SessionState>,
) -> Outcome {
    let mut notes = job.notes.clone();
    if let Some(exit) = session.as_ref().and_then(|state| state.sandbox.exit()) {
        notes.push(state_lost_earlier(&exit.describe()));
        end(session, EndReason::ProcessExit).await;
    }
    let mut outcome = match Gateway::new(context, &job) {
        Ok(gateway) => start_and_run(context, &job, &gateway, session).await,
        Err(problem) => Outcome::failure(Status::ValidationError, &problem),
    };
    outcome.notes.splice(..0, notes);
    if context.shutdown.is_cancelled() {
        end(session, EndReason::ProcessExit).await;
    }
    let duration_ms = job.received.elapsed().as_millis() as u64;
    tracing::info!(
        session = job.script.session,
        duration_ms,
        "Run finished: {}",
        outcome.summary()
    );
    outcome
}

async fn end(session: &mut Option<SessionState>, reason: EndReason) {
    if let Some(state) = session.take() {
        state.end(reason).await;
    }
}

async fn start_and_run(
    context: &Context,
    job: &Job,
    gateway: &Gateway<'_>,
    session: &mut Option<SessionState>,
) -> Outcome {
    let starting = job.cancel.run_until_cancelled(start(context, job, gateway, session)).await;
    let state = match starting
        .unwrap_or_else(|| Err(Problem::new("the run was cancelled before it started")))
    {
        Ok(state) => state,
        Err(problem) => return Outcome::failure(Status::Error, &problem),
    };
    let ending =
        driver::drive(context, job, gateway, state).instrument(gateway.origin.span.clone()).await;
    let mut outcome = judge(context, job, &ending);
    outcome.printed = state.sandbox.output.take();
    outcome.servers = gateway.requested_servers().map(|server| server.name.clone()).collect();
    outcome.notes.extend(gateway.take_notes());
    outcome.images = std::mem::take(&mut gateway.images.lock());
    let writes = gateway.writes.summary();
    if outcome.status != Status::Success || writes.iter().any(|writes| writes.in_flight > 0) {
        outcome.writes = writes;
    }
    if outcome.status != Status::Success {
        telemetry::mark_failed(&gateway.origin.span, outcome.status.name(), outcome.status.name());
    }
    if let Err(exit) = &ending.report {
        if matches!(exit, Exit::Lost(_)) {
            context.runtime.tell(RuntimeMessage::Lost);
        }
        end(session, EndReason::ProcessExit).await;
    } else if gateway.wants_reset() {
        outcome.notes.push("The session was reset: the next run starts afresh.".to_owned());
        end(session, EndReason::Manual).await;
    }
    outcome
}

/// The sandbox and the requested servers start side by side.
async fn start<'a>(
    context: &Context,
    job: &Job,
    gateway: &Gateway<'_>,
    session: &'a mut Option<SessionState>,
) -> Result<&'a mut SessionState> {
    let sandbox = async {
        match session {
            Some(state) => Ok(state),
            None => {
                let sandbox = context
                    .runtime
                    .ask(|reply| RuntimeMessage::Acquire(job.origin.clone(), reply))
                    .await?;
                Ok(session.insert(SessionState::new(sandbox)))
            }
        }
    };
    let servers =
        try_join_all(gateway.requested_servers().map(|server| gateway.link(server, &job.origin)));
    let (state, servers) = tokio::join!(sandbox, servers);
    servers.and(state)
}

fn judge(context: &Context, job: &Job, ending: &Ending) -> Outcome {
    let error = |cause: &str| Outcome::failure(Status::Error, &Problem::new(cause));
    let mut outcome = match (ending.interruption, &ending.report) {
        (Some(Interruption::Timeout), _) => Outcome {
            status: Status::Timeout,
            timeout_seconds: Some(job.script.timeout_seconds),
            ..Outcome::default()
        },
        (Some(Interruption::Cancelled), _) => error("the run was cancelled"),
        (Some(Interruption::StoreFull), _) => {
            let problem =
                Problem::new(context.store.describe_overflow()).hint("delete files from /projects");
            Outcome::failure(Status::Error, &problem)
        }
        (None, Ok(Report { exit_code: 0, .. })) => {
            Outcome { exit_code: Some(0), ..Outcome::default() }
        }
        (None, Ok(report)) => {
            let cause = text::shorten(report.error.as_deref().unwrap_or("the code failed"), 400);
            Outcome { exit_code: Some(report.exit_code), ..error(&cause) }
        }
        (None, Err(exit)) => Outcome { exit_code: exit.code(), ..error(&exit.describe()) },
    };
    match &ending.report {
        Ok(report) => {
            let notes = report.notes.iter().take(MOST_GUEST_NOTES);
            outcome.notes.extend(notes.map(|note| text::shorten(&redact(note), 500).into_owned()));
        }
        Err(_) if ending.was_killed => {
            outcome.notes.push(state_lost_now("the code ignored the interrupt and was killed"))
        }
        Err(exit) => outcome.notes.push(state_lost_now(&exit.describe())),
    }
    outcome
}
