//! The work of one run: get a sandbox and servers, drive the code, and make the outcome.

mod approval;
mod calls;
mod driver;
mod gateway;
mod interrupt;
mod lookup;
pub mod manual;
mod observed;
mod permission;
mod plans;
mod queries;
mod showing;
mod writes;

use std::mem::take;
use std::sync::Arc;

use futures::future::try_join_all;
use tracing::Instrument;

use self::driver::Ending;
use self::gateway::Gateway;
use self::interrupt::Interruption;
use crate::audit::{Record, RunDetails, RunTrail};
use crate::base::problem::{Problem, Result};
use crate::base::text;
use crate::context::Context;
use crate::directory::Server;
use crate::messages::runtime::RuntimeMessage;
use crate::messages::session::Job;
use crate::messages::session_state::{EndReason, SessionState};
use crate::messages::upstream::Purpose;
use crate::request::outcome::{Outcome, Status};
use crate::sandbox::Exit;
use crate::sandbox::frames::Report;
use crate::telemetry::{self, secrets::redact};

/// The guest's notes are untrusted, and outside the output limit.
const MOST_GUEST_NOTES: usize = 10;

fn state_lost_earlier(why: &str) -> String {
    format!("This is a fresh session: earlier variables and /workspace were lost because {why}.")
}

fn state_lost_now(why: &str) -> String {
    format!("The session's variables and /workspace were lost because {why}. /projects is kept.")
}

/// Runs `job` in `session`, starting one if there is none, and leaving none if its state is lost.
pub async fn execute(
    context: &Arc<Context>,
    job: Job,
    mut trail: RunTrail,
    session: &mut Option<SessionState>,
) -> Outcome {
    let mut earlier_loss = job.untold_loss.clone();
    if let Some(exit) = session.as_ref().and_then(|state| state.sandbox.exit()) {
        earlier_loss = Some(exit.describe());
        end(session, EndReason::ProcessExit).await;
    }
    let starting = job.cancel.run_until_cancelled(async {
        let started = start(context, &job, session).await;
        trail.start_is_written().await;
        started
    });
    let cancelled = || Err(Problem::new("the run was cancelled before it started"));
    let (mut outcome, details, end_reason) = match starting.await.unwrap_or_else(cancelled) {
        Ok((state, requested)) => run(context, &job, state, requested).await,
        Err(problem) => (Outcome::failure(Status::Error, &problem), RunDetails::default(), None),
    };
    outcome.notes.splice(..0, earlier_loss.as_deref().map(state_lost_earlier));
    outcome.state_loss = outcome.state_loss.or(earlier_loss);
    let duration_ms = trail.elapsed().as_millis() as u64;
    tracing::info!(
        session = job.script.session,
        duration_ms,
        "Run finished: {}",
        outcome.summary()
    );
    trail.finish(&outcome, details).await;
    if let Some(reason) =
        end_reason.or(context.shutdown.is_cancelled().then_some(EndReason::ProcessExit))
    {
        end(session, reason).await;
    }
    outcome
}

async fn end(session: &mut Option<SessionState>, reason: EndReason) {
    if let Some(state) = session.take() {
        state.end(reason).await;
    }
}

/// The sandbox and the requested servers start side by side.
async fn start<'a>(
    context: &Context,
    job: &Job,
    session: &'a mut Option<SessionState>,
) -> Result<(&'a mut SessionState, Vec<Arc<Server>>)> {
    let requested = context.directory().find_all(&job.script.servers)?;
    let sandbox = async {
        match session {
            Some(state) => Ok(state),
            None => {
                let sandbox = context
                    .runtime
                    .ask(|reply| RuntimeMessage::Acquire(job.origin.clone(), reply))
                    .await?;
                Ok(session.insert(SessionState::new(
                    &job.script.session,
                    sandbox,
                    context.audit.clone(),
                )))
            }
        }
    };
    let servers =
        try_join_all(requested.iter().map(|server| server.connect(&job.origin, Purpose::Use)));
    let (state, servers) = tokio::join!(sandbox, servers);
    Ok((servers.and(state)?, requested))
}

/// Also returns why the session must end, if it must.
async fn run(
    context: &Arc<Context>,
    job: &Job,
    state: &mut SessionState,
    requested: Vec<Arc<Server>>,
) -> (Outcome, RunDetails, Option<EndReason>) {
    let (session_id, runtime) = (state.id.clone(), state.sandbox.runtime);
    let servers = context.directory().servers.len();
    context.audit.record_now(Record::ContextLoaded {
        run: job.origin.request_id.clone(),
        session_id: session_id.clone(),
        runtime,
        servers,
    });
    let servers = requested.iter().map(|server| server.name.clone()).collect();
    let gateway = Gateway::new(context, job, requested);
    let ending =
        driver::drive(context, job, &gateway, state).instrument(gateway.origin.span.clone()).await;
    let mut outcome = Outcome {
        printed: state.sandbox.output.take(),
        servers,
        images: take(&mut gateway.images.lock()),
        ..judge(context, job, &ending)
    };
    if ending.report.as_ref().is_ok_and(|report| report.used_unknown_proxy) {
        gateway.note_broken_configuration();
    }
    outcome.notes.extend(gateway.take_notes());
    let writes = gateway.writes.summary();
    if outcome.status != Status::Success || writes.iter().any(|writes| writes.in_flight > 0) {
        outcome.writes = writes;
    }
    if outcome.status != Status::Success {
        telemetry::mark_failed(&gateway.origin.span, outcome.status.name(), outcome.status.name());
    }
    if matches!(ending.report, Err(Exit::Lost(_))) {
        context.runtime.tell(RuntimeMessage::Lost);
    }
    let end_reason = match ending.report {
        Err(_) => Some(EndReason::ProcessExit),
        Ok(_) if gateway.wants_reset() => {
            outcome.notes.push("The session was reset: the next run starts afresh.".to_owned());
            Some(EndReason::Manual)
        }
        Ok(_) => None,
    };
    let details = RunDetails {
        session_id: Some(session_id),
        runtime: Some(runtime),
        changes: ending.changes,
        ..take(&mut gateway.details.lock())
    };
    (outcome, details, end_reason)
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
            let cause = redact(report.error.as_deref().unwrap_or("the code failed"));
            Outcome { exit_code: Some(report.exit_code), ..error(&text::shorten(&cause, 300)) }
        }
        (None, Err(exit)) => Outcome { exit_code: exit.code(), ..error(&exit.describe()) },
    };
    // A longer timeout would be clamped in silence, and the retry wasted.
    if outcome.timeout_seconds == Some(context.settings.max_timeout_seconds) {
        let note = "MCP_BRIDGE_MAX_TIMEOUT allows no longer: split the work into several runs.";
        outcome.notes.push(note.to_owned());
    }
    match &ending.report {
        Ok(report) => {
            let notes = report.notes.iter().take(MOST_GUEST_NOTES);
            outcome.notes.extend(notes.map(|note| text::shorten(&redact(note), 500).into_owned()));
        }
        Err(exit) => {
            let why =
                ending.kill.map_or_else(|| exit.describe(), |kill| kill.describe().to_owned());
            outcome.notes.push(state_lost_now(&why));
            outcome.state_loss = Some(why);
        }
    }
    outcome
}
