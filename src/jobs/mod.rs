//! Stores jobs, which are runs that have outlived their request, so that every process that shares
//! the state folder can see them.

mod progress;
mod store;
mod writes;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::progress::RunProgress;
pub use self::store::{JobStore, save};
use crate::base::problem::Problem;
use crate::base::request::RequestId;
use crate::base::request::label::Label;
use crate::base::request::outcome::{Outcome, Status, Writes};
use crate::base::text;

#[derive(Clone, Serialize, Deserialize)]
pub struct JobRecord {
    pub request_id: RequestId,
    pub session: String,
    pub client: String,
    /// The start of the job's code, with secrets redacted.
    pub code: String,
    pub started_at: Timestamp,
    pub was_cancelled: bool,
    /// The job's outcome or, while its status is `Running`, its output and writes so far.
    pub outcome: Outcome,
    /// Whether its bridge died before it ended.
    #[serde(default)]
    pub is_cut_off: bool,
}

/// A job as it appears in a list of jobs.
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
    #[serde(skip)]
    pub label: Label,
    #[serde(skip)]
    pub is_cancelled: bool,
    #[serde(skip)]
    pub is_cut_off: bool,
    #[serde(skip)]
    pub error: Option<Problem>,
}

impl JobRecord {
    /// Returns the job's ID. It is the start of the request's ID, so `mcp-bridge trace` accepts it
    /// too.
    pub fn id(&self) -> &str {
        text::first_chars(self.request_id.as_str(), 12)
    }

    pub fn is_running(&self) -> bool {
        self.outcome.status == Status::Running
    }

    /// Interprets the record of a job whose lock no bridge holds: if it says that the job is
    /// running, its bridge has died and the job has failed.
    pub fn without_its_bridge(self) -> Self {
        if !self.is_running() {
            return self;
        }
        let problem = Problem::new("the bridge that ran this job died before the job ended")
            .hint("check the writes that it made before you run it again");
        let Outcome { label, printed, writes, files, .. } = self.outcome;
        let failure = Outcome::failure(Status::Error, &problem);
        Self {
            outcome: Outcome { label, printed, writes, files, ..failure },
            is_cut_off: true,
            ..self
        }
    }

    fn into_summary(self) -> JobSummary {
        let (id, summary) = (self.id().to_owned(), self.outcome.summary());
        let Self {
            session,
            client,
            code,
            is_cut_off,
            outcome: Outcome { status, is_cancelled, label, writes, notes, error, .. },
            ..
        } = self;
        let started_at = text::time(self.started_at);
        JobSummary {
            id,
            status,
            session,
            client,
            started_at,
            code,
            summary,
            label,
            writes,
            notes,
            is_cancelled,
            is_cut_off,
            error,
        }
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
