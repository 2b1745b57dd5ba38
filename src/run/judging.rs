//! Turns the way that a run ended into its outcome.

use super::driver::Ending;
use super::interrupt::{Interruption, Kill};
use crate::base::problem::Problem;
use crate::base::request::outcome::{Outcome, Status};
use crate::base::secrets::Secrets;
use crate::base::text;
use crate::messages::session::Script;
use crate::sandbox::Mounts;
use crate::sandbox::frames::Report;

/// Caps the guest's notes, which are untrusted and do not count towards the output limit.
const MOST_GUEST_NOTES: usize = 10;

pub fn judge(ending: &Ending, script: &Script, Mounts { settings, store, .. }: &Mounts) -> Outcome {
    let secrets = Secrets::of(settings);
    let error = |cause: &str| Outcome::failure(Status::Error, &Problem::new(cause));
    let mut outcome = match (ending.interruption, &ending.report) {
        (Some(Interruption::Timeout), _) => Outcome {
            status: Status::Timeout,
            timeout_seconds: Some(script.timeout_seconds),
            ..Outcome::default()
        },
        (Some(Interruption::Cancelled), _)
            if ending.kill == Some(Kill::Shutdown) && settings.principal.shares_the_bridge() =>
        {
            error(
                "the run was interrupted, because the bridge stopped or the user's token was revoked",
            )
        }
        (Some(Interruption::Cancelled), _) => Outcome::cancelled("the run was cancelled"),
        (Some(Interruption::StoreFull), _) => {
            let problem =
                Problem::new(store.describe_overflow()).hint("delete files from /projects");
            Outcome::failure(Status::Error, &problem)
        }
        (None, Ok(Report { exit_code: 0, .. })) => {
            Outcome { exit_code: Some(0), ..Outcome::default() }
        }
        (None, Ok(report)) => {
            let cause = secrets.redact(report.error.as_deref().unwrap_or("the code failed"));
            Outcome { exit_code: Some(report.exit_code), ..error(&text::shorten(&cause, 300)) }
        }
        (None, Err(exit)) => Outcome { exit_code: exit.code(), ..error(&exit.describe()) },
    };
    match &ending.report {
        Ok(report) => {
            let notes = report.notes.iter().take(MOST_GUEST_NOTES);
            outcome
                .notes
                .extend(notes.map(|note| text::shorten(&secrets.redact(note), 1000).into_owned()));
        }
        Err(exit) => {
            let why =
                ending.kill.map_or_else(|| exit.describe(), |kill| kill.describe().to_owned());
            outcome.notes.push(format!(
                "The session's variables and /workspace were lost because {why}. /projects is kept."
            ));
            outcome.state_loss = Some(why);
        }
    }
    outcome
}
