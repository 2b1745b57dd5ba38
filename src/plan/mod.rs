//! Writes recorded for later, and how far their sending has come. The host holds this, so that
//! nothing that happens to a sandbox can make a write repeat.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::base::limits::{PLAN_BYTES, PLAN_WRITES, PLANS};
use crate::base::problem::{Problem, Result};
use crate::base::sync::Lock;
use crate::base::text;

#[derive(Debug, Clone)]
pub struct Write {
    pub server: String,
    pub tool: String,
    pub arguments: Bytes,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Stage {
    #[default]
    Recording,
    /// Its block raised, so it may be only half of what was meant.
    Abandoned,
    Ready,
    /// The next write was answered with an error.
    Failed,
    /// The next write was sent, and no answer came.
    Unknown,
}

/// What to do with the write at which a plan has stopped.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Choice {
    Retry,
    Skip,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub id: u64,
    pub stage: Stage,
    pub is_approved: bool,
    writes: Vec<Write>,
    bytes: usize,
    /// The writes before this one are completed or skipped.
    next: usize,
    skipped: usize,
}

impl Plan {
    pub fn record(&mut self, write: Write) -> Result<()> {
        if self.stage != Stage::Recording {
            return Err(Problem::new("this call belongs to a plan whose block has ended")
                .hint("await it inside the `with` block"));
        }
        if self.writes.len() >= PLAN_WRITES || self.bytes + write.arguments.len() > PLAN_BYTES {
            let cause = format!(
                "over the plan limit of {PLAN_WRITES} writes or {} of arguments",
                text::byte_size(PLAN_BYTES as u64)
            );
            return Err(Problem::new(cause).hint("make several plans"));
        }
        self.bytes += write.arguments.len();
        self.writes.push(write);
        Ok(())
    }

    pub fn close(&mut self, is_complete: bool) {
        if self.stage == Stage::Recording {
            self.stage = if is_complete { Stage::Ready } else { Stage::Abandoned };
        }
    }

    pub fn remaining(&self) -> &[Write] {
        &self.writes[self.next..]
    }

    pub fn position(&self) -> usize {
        self.next
    }

    pub fn len(&self) -> usize {
        self.writes.len()
    }

    /// Makes the plan ready to go on, or says why it is not.
    pub fn resume(&mut self, choice: Option<Choice>) -> Result<()> {
        match (self.stage, choice) {
            (Stage::Recording, _) => {
                return Err(Problem::new("the plan is still recording")
                    .hint("apply it after the `with` block"));
            }
            (Stage::Abandoned, _) => {
                return Err(Problem::new("the plan's block raised, so the plan is incomplete")
                    .hint("record it again"));
            }
            (Stage::Unknown, None) => return Err(self.stopped("may or may not have happened")),
            (Stage::Failed | Stage::Unknown, Some(Choice::Skip)) => {
                (self.next, self.skipped) = (self.next + 1, self.skipped + 1)
            }
            // The person approved each write once, and this one might now happen twice.
            (Stage::Unknown, Some(Choice::Retry)) => self.is_approved = false,
            (Stage::Failed | Stage::Ready, _) => {}
        }
        self.stage = Stage::Ready;
        Ok(())
    }

    pub fn complete_next(&mut self) {
        (self.next, self.stage) = (self.next + 1, Stage::Ready);
    }

    /// Says where the plan stopped and how to go on.
    pub fn stopped(&self, what_happened: &str) -> Problem {
        let name = self
            .remaining()
            .first()
            .map(|write| format!("{}.{}", write.server, write.tool))
            .unwrap_or_default();
        let hint = if self.stage == Stage::Unknown {
            "check whether it happened, then use apply(retry=True) or apply(skip=True)"
        } else {
            "apply() tries it again and goes on; apply(skip=True) passes over it"
        };
        let cause = format!("write {} of {} ({name}) {what_happened}", self.next + 1, self.len());
        Problem::new(cause).hint(format!(
            "{hint}. No earlier write is repeated. runtime.plan({}) is this plan",
            self.id
        ))
    }

    pub fn headline(&self) -> String {
        let progress = match self.next {
            0 => "none sent".to_owned(),
            done => format!(
                "{} completed, {} skipped, {} to go",
                done - self.skipped,
                self.skipped,
                self.len() - done
            ),
        };
        format!("Plan {}: {}, {progress}", self.id, text::counted(self.len(), "write"))
    }

    fn is_spent(&self) -> bool {
        self.stage == Stage::Abandoned || self.stage == Stage::Ready && self.remaining().is_empty()
    }
}

pub type SharedPlan = Arc<Mutex<Plan>>;

/// The bridge's latest plans.
#[derive(Default)]
pub struct Plans(Lock<VecDeque<Kept>>);

struct Kept {
    id: u64,
    session: String,
    plan: SharedPlan,
}

impl Plans {
    pub fn create(&self, session: &str) -> u64 {
        let mut plans = self.0.lock();
        let id = plans.back().map_or(1, |newest| newest.id + 1);
        if plans.len() >= PLANS {
            let is_spent = |kept: &Kept| kept.plan.try_lock().is_ok_and(|plan| plan.is_spent());
            let oldest_spent = plans.iter().position(is_spent);
            plans.remove(oldest_spent.unwrap_or(0));
        }
        let plan = Arc::new(Mutex::new(Plan { id, ..Plan::default() }));
        plans.push_back(Kept { id, session: session.to_owned(), plan });
        id
    }

    pub fn find(&self, id: u64, session: &str) -> Result<SharedPlan> {
        let plans = self.0.lock();
        let found = plans.iter().find(|kept| kept.id == id && kept.session == session);
        let missing = || {
            Problem::new(format!("this session has no plan {id}"))
                .hint(format!("the bridge keeps its latest {PLANS} plans"))
        };
        found.map(|kept| kept.plan.clone()).ok_or_else(missing)
    }
}
