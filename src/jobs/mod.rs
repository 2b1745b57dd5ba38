//! Runs that have outlived their request, as every process that shares the state folder sees them.

mod progress;
mod writes;

use std::fs;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::progress::RunProgress;
use crate::base::limits::JOBS;
use crate::base::problem::{During, Problem, Result};
use crate::base::records::{Claim, RecordFolder};
use crate::base::request::RequestId;
use crate::base::request::outcome::{Outcome, Status, Writes};
use crate::base::settings::Settings;
use crate::base::{files, text};

#[derive(Clone, Serialize, Deserialize)]
pub struct JobRecord {
    pub request_id: RequestId,
    pub session: String,
    pub client: String,
    /// The start of it, redacted.
    pub code: String,
    pub started_at: Timestamp,
    pub was_cancelled: bool,
    /// While the status is `Running`, the output and the writes so far.
    pub outcome: Outcome,
}

/// A job in a list.
#[derive(Serialize)]
pub struct JobSummary {
    pub id: String,
    pub status: Status,
    pub session: String,
    pub client: String,
    pub started_at: String,
    pub code: String,
    pub summary: String,
    pub writes: Vec<Writes>,
    pub notes: Vec<String>,
}

impl JobRecord {
    /// The start of the request's ID, so that `mcp-bridge trace` takes it too.
    pub fn id(&self) -> &str {
        text::first_chars(self.request_id.as_str(), 12)
    }

    pub fn is_running(&self) -> bool {
        self.outcome.status == Status::Running
    }

    fn abandoned(self) -> Self {
        let problem = Problem::new("the bridge that ran this job died before the job ended")
            .hint("check the writes that it made before you run it again");
        let Outcome { printed, writes, .. } = self.outcome;
        let outcome = Outcome { printed, writes, ..Outcome::failure(Status::Error, &problem) };
        Self { outcome, ..self }
    }

    fn into_summary(self) -> JobSummary {
        let (id, summary) = (self.id().to_owned(), self.outcome.summary());
        let Self { session, client, code, outcome: Outcome { status, writes, notes, .. }, .. } =
            self;
        let started_at = text::time(self.started_at);
        JobSummary { id, status, session, client, started_at, code, summary, writes, notes }
    }
}

pub fn session_is_busy(id: &str) -> Problem {
    let problem =
        Problem::new(format!("the code did not run, because job {id} is using this session"));
    problem.hint(format!(
        "wait for it with `job: \"{id}\"`, use another `session`, or cancel it from another with \
         runtime.cancel_job(\"{id}\")"
    ))
}

/// Every method blocks.
#[derive(Clone)]
pub struct JobStore(RecordFolder<JobRecord>);

impl JobStore {
    pub fn new(settings: &Settings) -> Self {
        Self(RecordFolder::new(settings.state_dir.join("jobs")))
    }

    /// The job counts as running for as long as the claim is held.
    fn claim(&self, id: &str) -> Result<Claim> {
        self.remove_oldest();
        let path = self.0.path(id, "owner");
        files::lock(&path).map(Claim).during(format_args!("cannot write {}", path.display()))
    }

    fn remove_oldest(&self) {
        let mut ended = self.0.ids();
        ended.retain(|id| !Claim::is_held(&self.0.path(id, "owner")));
        let modified = |id: &String| self.0.path(id, "json").metadata()?.modified();
        ended.sort_by_cached_key(|id| modified(id).ok());
        for id in ended.iter().rev().skip(JOBS - 1) {
            for extension in ["json", "owner", "cancel"] {
                let _ = fs::remove_file(self.0.path(id, extension));
            }
        }
    }

    pub fn find(&self, id: &str) -> Result<JobRecord> {
        // Before reading, since an owner stores the end and only then lets go.
        let is_owned = Claim::is_held(&self.0.path(id, "owner"));
        let record = self.0.read(id)?.ok_or_else(|| {
            Problem::new(format!("there is no job '{}'", text::shorten(id, 40))).hint(format!(
                "the latest {JOBS} are kept; `runtime.jobs()` or `mcp-bridge jobs` lists them"
            ))
        })?;
        Ok(if record.is_running() && !is_owned { record.abandoned() } else { record })
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<JobSummary> {
        let records = self.0.ids().into_iter().filter_map(|id| self.find(&id).ok());
        let mut jobs: Vec<_> = records.map(JobRecord::into_summary).collect();
        jobs.sort_by(|a, b| a.started_at.cmp(&b.started_at));
        jobs
    }

    /// Asks the job's bridge to stop it. Returns false if it has ended already.
    pub fn cancel(&self, id: &str) -> Result<bool> {
        let (is_running, path) = (self.find(id)?.is_running(), self.0.path(id, "cancel"));
        if is_running {
            files::open_private_for_append(&path).during(path.display())?;
        }
        Ok(is_running)
    }

    pub fn is_cancelled(&self, id: &str) -> bool {
        self.0.path(id, "cancel").exists()
    }
}
