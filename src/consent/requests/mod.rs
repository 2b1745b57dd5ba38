//! Requests for approval that wait in the database, where any process can answer them.

mod history;
mod store;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::store::{ApprovalStore, insert};
pub use super::answer::{Answer, Via};
use super::remembered::Allowance;
use crate::base::problem::{Problem, Result};
use crate::base::request::RequestId;
use crate::base::text;
use crate::plans::numbers;
use crate::workflows::Proposal;

/// Exactly what an approval request asks for: a call, a plan's writes, packages or a workflow.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Matter {
    Call {
        server: String,
        tool: String,
        arguments: Value,
    },
    /// A plan, with the numbers of the writes that would be sent.
    Plan {
        id: u64,
        writes: Vec<usize>,
    },
    Packages(Vec<String>),
    /// Approving a workflow puts it into force, whether or not a run waits for the answer.
    Workflow(Box<Proposal>),
}

impl Matter {
    pub fn title(&self) -> String {
        match self {
            Self::Call { server, tool, .. } => format!("{server}/{tool}"),
            Self::Plan { id, .. } => format!("plan {id}"),
            Self::Packages(names) => format!("the request to install {}", names.join(" ")),
            Self::Workflow(proposal) => format!("the workflow {}", proposal.name),
        }
    }

    pub fn plan_id(&self) -> Option<u64> {
        if let Self::Plan { id, .. } = self { Some(*id) } else { None }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ApprovalRequest {
    /// The request's ID. It is derived from what is to be approved, so asking again makes no second
    /// request.
    pub id: String,
    /// What is to be approved, with secrets redacted.
    pub matter: Matter,
    /// A hash of the unredacted content and of its server's definition.
    digest: String,
    pub rule: String,
    /// Sentences that say why the guard asks, and what is unusual about the call.
    #[serde(default)]
    pub reasons: Vec<String>,
    /// What an `allow_always` answer would remember. It is empty if that answer is not offered.
    #[serde(default)]
    pub always: Vec<Allowance>,
    pub client: String,
    pub run: RequestId,
    pub asked_at: Timestamp,
    pub expires_at: Timestamp,
    /// How long a request lasts after it was last made, and an answer after it was given.
    lifetime_seconds: u64,
}

/// The answers that the user can give to a request in a command or in the console.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Choice {
    Approve,
    /// Approves the request, and remembers [`ApprovalRequest::always`] for later calls.
    Always,
    Deny,
}

impl ApprovalRequest {
    /// Checks that the request can be approved without the writes that are `left_out`.
    pub fn check_part(&self, choice: Choice, left_out: &BTreeSet<usize>) -> Result<()> {
        if left_out.is_empty() {
            return Ok(());
        }
        let Matter::Plan { writes, .. } = &self.matter else {
            return Err(Problem::new(format!(
                "request {} is for no plan, so nothing can be left out",
                self.id
            ))
            .hint("approve or deny it whole"));
        };
        let unknown =
            Vec::from_iter(left_out.iter().filter(|it| writes.binary_search(it).is_err()));
        if !unknown.is_empty() {
            return Err(Problem::new(format!(
                "the request has no write {}",
                numbers::show(unknown)
            ))
            .hint(format!("its writes are {}", text::shorten(&numbers::show(writes), 200))));
        }
        match choice {
            _ if left_out.len() == writes.len() => {
                Err(Problem::new("every write is left out").hint("to send none, deny the request"))
            }
            Choice::Always => Err(Problem::new("the approval of a part cannot be remembered")
                .hint("approve that part once, or the whole plan for always")),
            Choice::Approve | Choice::Deny => Ok(()),
        }
    }

    pub fn check_offers(&self, choice: Choice) -> Result<()> {
        if choice != Choice::Always || !self.always.is_empty() {
            return Ok(());
        }
        Err(Problem::new(format!("request {} cannot be approved for always", self.id)).hint(
            "only the guard's questions can, and none about a deletion or a protected file; \
             approve it once, or write a [[rule]] in policy.toml",
        ))
    }
}

/// Why a request can no longer be answered, and its answer no longer used.
#[derive(Debug, Clone, Copy, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Closure {
    Used,
    Expired,
    PlanChanged,
    JobEnded,
    /// The same call was made again after its server's definition had changed.
    Replaced,
    /// The user took their approval back before it was used.
    Withdrawn,
}

/// A stored approval request, with its answer and the reason that it was closed, if any.
pub struct StoredRequest {
    /// Tells it from other requests for the same thing, which have the same ID.
    pub row_id: i64,
    pub request: ApprovalRequest,
    pub answer: Option<Answer>,
    pub closure: Option<Closure>,
}

impl StoredRequest {
    pub fn is_open(&self) -> bool {
        self.closure.is_none() && self.answer.is_none()
    }

    /// Whether it has an approval that nothing has used yet. A workflow's takes effect at once.
    pub fn can_be_withdrawn(&self) -> bool {
        let is_approved = self.answer.as_ref().is_some_and(|answer| answer.is_approved);
        is_approved && self.closure.is_none() && !matches!(self.request.matter, Matter::Workflow(_))
    }

    /// Returns why the user cannot answer this request now, or `None` if they can.
    fn obstacle(&self) -> Option<Problem> {
        let id = &self.request.id;
        let cause = match (self.closure, &self.answer) {
            (None, None) => return None,
            (Some(Closure::Expired), _) => {
                format!("request {id} has expired (MCP_BRIDGE_APPROVAL_TIMEOUT)")
            }
            (Some(Closure::PlanChanged), _) => {
                format!("request {id} is closed, because its plan has changed since")
            }
            (Some(Closure::JobEnded), _) => {
                format!("request {id} is closed, because the job that asked no longer waits")
            }
            (Some(Closure::Withdrawn), _) => format!("the approval of request {id} was withdrawn"),
            (_, Some(answer @ Answer { via, by, at, .. })) => format!(
                "request {id} has been answered already: {by} {} it at {}, by {}",
                answer.verb(),
                text::time(*at),
                <&str>::from(via),
            ),
            (Some(Closure::Used | Closure::Replaced), None) => format!("request {id} is closed"),
        };
        Some(not_open(cause))
    }
}

fn not_open(cause: String) -> Problem {
    Problem::new(cause)
        .hint("`mcp-bridge approvals` lists the open ones; making the call again opens a new one")
}
