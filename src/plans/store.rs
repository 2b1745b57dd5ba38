//! The folder of journals, which every bridge of one user shares. Everything here blocks.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;

use super::journal::{self, OpenPlan, Replay};
use super::state::{Plan, PlannedWrite, Progress};
use crate::base::limits::PLANS;
use crate::base::problem::{During, Problem, Result};
use crate::base::records::Claim;
use crate::base::settings::Settings;
use crate::base::{files, text};

/// A run that has just ended may still be writing its last line.
const CLAIM_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct PlanSummary {
    pub id: u64,
    pub state: &'static str,
    pub session: String,
    pub created_at: String,
    pub total: usize,
    pub completed: usize,
    pub failed: usize,
    pub unknown: usize,
    pub skipped: usize,
    pub pending: usize,
}

impl PlanSummary {
    pub fn of(plan: &Plan) -> Self {
        Self {
            id: plan.id,
            state: plan.state(),
            session: plan.session.clone(),
            created_at: plan.created_at.clone(),
            total: plan.writes().len(),
            completed: plan.count(Progress::Completed),
            failed: plan.count(Progress::Failed),
            unknown: plan.count(Progress::Unknown),
            skipped: plan.count(Progress::Skipped),
            pending: plan.count(Progress::Pending),
        }
    }
}

#[derive(Clone)]
pub struct PlanStore(PathBuf);

impl PlanStore {
    pub fn new(settings: &Settings) -> Self {
        Self(settings.state_dir.join("plans"))
    }

    fn path(&self, id: u64) -> PathBuf {
        self.0.join(format!("{id}.jsonl"))
    }

    /// Oldest first.
    fn ids(&self) -> Vec<u64> {
        let names = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|it| it.file_name());
        let ids = names.filter_map(|name| name.to_str()?.strip_suffix(".jsonl")?.parse().ok());
        let mut ids: Vec<_> = ids.collect();
        ids.sort_unstable();
        ids
    }

    pub fn create(&self, session: &str) -> Result<u64> {
        let attempt = format!("cannot write a journal in {}", self.0.display());
        // Its length is the last ID, which a write cannot tear and deleting journals cannot lower.
        let counter = Claim(files::lock(&self.0.join("last-id")).during(&attempt)?);
        let ids = self.ids();
        self.make_room(&ids)?;
        let last = counter.0.metadata().during(&attempt)?.len();
        let id = ids.last().map_or(last, |newest| last.max(*newest)) + 1;
        let header = journal::header(&Plan::new(id, session.into(), text::time(Timestamp::now())));
        let writing = || {
            counter.0.set_len(id)?;
            files::write_atomically(&self.path(id), header.as_bytes(), files::PRIVATE)?;
            File::open(&self.0)?.sync_all()
        };
        writing().during(attempt).map(|()| id)
    }

    /// Finished plans go before unsent ones. One that is half applied, damaged or in use stays.
    fn make_room(&self, ids: &[u64]) -> Result<()> {
        let remove_if = |may_go: fn(&Plan) -> bool, id: &u64| {
            let claim = File::open(self.path(*id)).and_then(Claim::try_take);
            let Ok(Some(_claim)) = claim else { return false };
            self.read(*id).is_ok_and(|plan| may_go(&plan))
                && fs::remove_file(self.path(*id)).is_ok()
        };
        let is_spent = |plan: &Plan| matches!(plan.state(), "finished" | "abandoned");
        if ids.len() < PLANS
            || ids.iter().any(|id| remove_if(is_spent, id))
            || ids.iter().any(|id| remove_if(|plan| !plan.is_half_applied(), id))
        {
            return Ok(());
        }
        let problem = Problem::new(format!("the limit of {PLANS} half-applied plans is reached"));
        Err(problem.hint("runtime.plans() lists them; finish one, or drop its remaining writes"))
    }

    fn file(&self, id: u64, can_append: bool) -> Result<File> {
        match File::options().read(true).append(can_append).open(self.path(id)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let hint = format!(
                    "the latest {PLANS} are kept; `runtime.plans()` or `mcp-bridge plans` lists them"
                );
                Err(Problem::new(format!("there is no plan {id}")).hint(hint))
            }
            opened => opened.during(self.path(id).display()),
        }
    }

    /// As it stands now, whoever is applying it.
    pub fn read(&self, id: u64) -> Result<Plan> {
        Ok(Replay::of(&self.file(id, false)?, &self.path(id))?.plan)
    }

    /// For a reader who is shown each write's state, and so may choose to skip or retry one. While
    /// a run has the plan, a write without an outcome is only on its way, and nothing is noted.
    pub fn read_and_report(&self, id: u64) -> Result<Plan> {
        let plan = self.read(id)?;
        if let Some(event) = plan.report_of_unknown()
            && let Ok(Some(claim)) = Claim::try_take(self.file(id, true)?)
        {
            // Without the note, the next `apply` only reports the write once more.
            let _ = OpenPlan::open(claim, self.path(id)).and_then(|mut open| open.append(event));
        }
        Ok(plan)
    }

    pub fn is_in_use(&self, id: u64) -> bool {
        Claim::is_held(&self.path(id))
    }

    pub fn open(&self, id: u64) -> Result<OpenPlan> {
        let deadline = Instant::now() + CLAIM_PATIENCE;
        while Instant::now() < deadline {
            match Claim::try_take(self.file(id, true)?).during(self.path(id).display())? {
                Some(claim) => return OpenPlan::open(claim, self.path(id)),
                None => std::thread::sleep(Duration::from_millis(20)),
            }
        }
        let problem = Problem::new(format!("plan {id} is being applied by another run"));
        Err(problem.hint("wait for that run to end; runtime.plans() shows its progress"))
    }

    /// Oldest first, each with the problem that keeps it from being read, if any.
    pub fn all(&self) -> impl Iterator<Item = Result<Plan>> {
        self.ids().into_iter().map(|id| self.read(id))
    }

    /// If an unfinished plan has completed some of `plan`'s writes.
    pub fn warning_of_repeats(&self, plan: &Plan) -> Option<String> {
        let key = |it: &PlannedWrite| {
            let mut key = serde_json::json!([it.write.server, it.write.tool, it.write.arguments]);
            key.sort_all_objects();
            key.to_string()
        };
        let others = self.all().flatten().filter(|it| it.id != plan.id && it.is_half_applied());
        let repeats = others.map(|other| {
            let completed = other.writes().iter().filter(|it| it.progress == Progress::Completed);
            let completed: HashSet<_> = completed.map(key).collect();
            (other.id, plan.remaining().filter(|it| completed.contains(&key(it))).count())
        });
        let (other, count) =
            repeats.filter(|(_, count)| *count > 0).max_by_key(|(_, count)| *count)?;
        let (id, writes) = (plan.id, text::counted(count, "write"));
        Some(format!(
            "Plan {id} repeats {writes} that unfinished plan {other} has completed. Go on with runtime.plan({other}), or drop them from this one."
        ))
    }
}
