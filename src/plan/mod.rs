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
enum Stage {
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
    stage: Stage,
    is_approved: bool,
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

    pub fn is_approved(&self) -> bool {
        self.is_approved
    }

    pub fn len(&self) -> usize {
        self.writes.len()
    }

    /// Takes the code's choice about the write at which the plan stopped, or says why it cannot go
    /// on. A write that is to be retried keeps its stage until [`Plan::resume`].
    pub fn choose(&mut self, choice: Option<Choice>) -> Result<()> {
        self.require_closed()?;
        match (self.stage, choice) {
            (Stage::Unknown, None) => return Err(self.stopped("may or may not have happened")),
            (Stage::Failed | Stage::Unknown, Some(Choice::Skip)) => {
                (self.next, self.skipped, self.stage) =
                    (self.next + 1, self.skipped + 1, Stage::Ready);
            }
            // The person approved each write once, and this one might now happen twice.
            (Stage::Unknown, Some(Choice::Retry)) => self.is_approved = false,
            _ => {}
        }
        Ok(())
    }

    /// The policy lets the remaining writes through, perhaps because the person approved them.
    pub fn resume(&mut self, was_approved: bool) -> Result<()> {
        self.require_closed()?;
        (self.stage, self.is_approved) = (Stage::Ready, self.is_approved || was_approved);
        Ok(())
    }

    fn require_closed(&self) -> Result<()> {
        let (cause, hint) = match self.stage {
            Stage::Recording => ("the plan is still recording", "apply it after the `with` block"),
            Stage::Abandoned => {
                ("the plan's block raised, so the plan is incomplete", "record it again")
            }
            Stage::Ready | Stage::Failed | Stage::Unknown => return Ok(()),
        };
        Err(Problem::new(cause).hint(hint))
    }

    /// The write that may be sent now, unless none is left.
    pub fn next_write(&self) -> Result<Option<&Write>> {
        match self.stage {
            Stage::Ready => Ok(self.remaining().first()),
            _ => Err(self.stopped("has stopped the plan")),
        }
    }

    /// The next write's outcome is unknown from now on, unless the `Sending` says otherwise.
    pub fn begin_sending(&mut self) -> Result<Sending<'_>> {
        self.next_write()?.ok_or_else(|| Problem::new("the plan has no write left"))?;
        self.stage = Stage::Unknown;
        Ok(Sending(self))
    }

    /// Says where the plan stopped and how to go on.
    fn stopped(&self, what_happened: &str) -> Problem {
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

/// A write on its way. If the run is stopped meanwhile, its outcome stays unknown.
pub struct Sending<'a>(&'a mut Plan);

impl Sending<'_> {
    /// Returns the write's position.
    pub fn completed(self) -> usize {
        (self.0.next, self.0.stage) = (self.0.next + 1, Stage::Ready);
        self.0.next - 1
    }

    pub fn failed(self, how: &str) -> Problem {
        self.0.stage = Stage::Failed;
        self.0.stopped(how)
    }

    pub fn unanswered(self, why: &str) -> Problem {
        self.0.stopped(&format!("may or may not have happened: {why}"))
    }
}

pub type SharedPlan = Arc<Mutex<Plan>>;

/// One user's latest plans.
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
