//! Finds the runs that wait for an answer, for every page that shows a run's state.

use crate::base::problem::Result;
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
