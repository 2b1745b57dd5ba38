//! Finds the runs that wait for an answer, for every page that shows a run's state.

use serde_json::Value;

use super::parts::field;
use super::state::Console;
use crate::base::problem::Result;
use crate::base::settings::{Paths, Settings};
use crate::consent::requests::ApprovalRequest;
use crate::run::Storage;

/// Whether a job with these notes waits for `request`, which an identical call may have made.
pub fn waits_for(request: &ApprovalRequest, id: &str, notes: &[String]) -> bool {
    request.run.as_str().starts_with(id) || notes.iter().any(|note| note.contains(&request.id))
}

/// Returns the start of the ID of each run that waits for an answer, with its request.
pub fn waiting_runs(storage: &Storage) -> Result<Vec<(String, ApprovalRequest)>> {
    let open = storage.approvals.open_requests()?;
    let jobs = if open.is_empty() { Vec::new() } else { storage.jobs.list()? };
    let mut waiting = Vec::new();
    for request in open {
        let others = jobs.iter().filter(|job| waits_for(&request, &job.id, &job.notes));
        let runs = others.map(|job| job.id.clone()).chain([request.run.to_string()]);
        waiting.extend(runs.map(|run| (run, request.clone())));
    }
    Ok(waiting)
}

/// Returns those of the `unfinished` runs that wait for another user's answer, for an admin. Only
/// the databases of users who have a run going are opened.
pub fn waiting_for_others<'a>(
    console: &Console,
    logs: &[(Option<String>, Paths)],
    unfinished: &'a [Value],
) -> Vec<&'a Value> {
    let mut waiting = Vec::new();
    for (user, paths) in
        logs.iter().filter(|(user, _)| user.as_deref() != console.principal().user_name())
    {
        let is_going =
            |run: &&Value| run["status"] == "running" && run["user"].as_str() == user.as_deref();
        let going = Vec::from_iter(unfinished.iter().filter(is_going));
        if going.is_empty() {
            continue;
        }
        let theirs = Settings { paths: paths.clone(), ..console.tenant.settings().clone() };
        let open = waiting_runs(&Storage::new(&theirs)).unwrap_or_default();
        waiting.extend(going.into_iter().filter(|run| is_among(run, &open)));
    }
    waiting
}

/// Whether the audit record `run` is of one of the runs that [`waiting_runs`] gave.
pub fn is_among(run: &Value, waiting: &[(String, ApprovalRequest)]) -> bool {
    waiting.iter().any(|(id, _)| field(run, "execution_id").starts_with(id))
}
