//! A plan's file: a header, and then one event on each line. Everything here blocks.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::state::{Event, Plan};
use crate::base::json;
use crate::base::problem::{During, Problem, Result};
use crate::base::records::{Claim, check_version};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    id: u64,
    session: String,
    created_at: String,
}

pub(super) fn header(plan: &Plan) -> String {
    let (session, created_at) = (plan.session.clone(), plan.created_at.clone());
    json::encode(&Header { version: FORMAT_VERSION, id: plan.id, session, created_at }) + "\n"
}

/// What a journal says, up to its last whole line.
pub(super) struct Replay {
    pub plan: Plan,
    whole_bytes: u64,
    is_torn: bool,
}

impl Replay {
    pub fn of(mut file: impl Read, path: &Path) -> Result<Self> {
        let mut content = Vec::new();
        file.read_to_end(&mut content).during(format_args!("cannot read {}", path.display()))?;
        let whole = memchr::memrchr(b'\n', &content).map_or(0, |newline| newline + 1);
        let damaged = |line: usize, why: &dyn std::fmt::Display| {
            let cause = format!("the journal {} is damaged at line {line}: {why}", path.display());
            Problem::new(cause)
                .hint("the user can read there which writes were sent, and delete it")
        };
        let mut lines = content[..whole].split_inclusive(|byte| *byte == b'\n');
        let first = serde_json::from_slice(lines.next().unwrap_or_default());
        let Header { version, id, session, created_at } = first.map_err(|it| damaged(1, &it))?;
        check_version(version).map_err(|problem| problem.during(path.display()))?;
        let mut plan = Plan::new(id, session, created_at);
        for (number, line) in (2..).zip(lines) {
            let event = serde_json::from_slice(line).map_err(|error| damaged(number, &error))?;
            plan.check(&event).map_err(|problem| damaged(number, &problem.cause))?;
            plan.apply(event);
        }
        Ok(Self { plan, whole_bytes: whole as u64, is_torn: whole < content.len() })
    }
}

/// A plan that one run alone may change, until this is dropped.
pub struct OpenPlan {
    plan: Plan,
    claim: Claim,
    path: PathBuf,
    whole_bytes: u64,
    /// Whether part of a line may follow the whole ones.
    has_stub: bool,
}

impl OpenPlan {
    pub(super) fn open(claim: Claim, path: PathBuf) -> Result<Self> {
        let Replay { plan, whole_bytes, is_torn } = Replay::of(&claim.0, &path)?;
        let next = plan.next_write(usize::MAX).ok().flatten().map(|next| next.number);
        let mut open = Self { plan, claim, path, whole_bytes, has_stub: is_torn };
        // Nobody can tell how much was lost, so the code has to decide about the next write.
        if let Some(number) = next.filter(|_| is_torn) {
            open.append(Event::Torn(number))?;
        }
        Ok(open)
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Changes nothing if the event is not a legal step, or cannot be written.
    pub fn append(&mut self, event: Event) -> Result<()> {
        self.plan.check(&event)?;
        // The one sync for each write. It also covers the outcome of the write before.
        let must_be_durable = matches!(event, Event::Sending(_));
        if let Err(error) = self.write_line(&(json::encode(&event) + "\n"), must_be_durable) {
            self.has_stub = self.claim.0.set_len(self.whole_bytes).is_err();
            let attempt = format!("cannot write the journal {}", self.path.display());
            return Err(Problem::from_error(&error).during(attempt).hint(
                "no write is sent until it can be journaled; free some disk space, and go on",
            ));
        }
        self.plan.apply(event);
        Ok(())
    }

    fn write_line(&mut self, line: &str, must_be_durable: bool) -> io::Result<()> {
        let mut file = &self.claim.0;
        if self.has_stub {
            file.set_len(self.whole_bytes)?;
        }
        file.write_all(line.as_bytes())?;
        if must_be_durable {
            file.sync_data()?;
        }
        (self.whole_bytes, self.has_stub) = (self.whole_bytes + line.len() as u64, false);
        Ok(())
    }
}
