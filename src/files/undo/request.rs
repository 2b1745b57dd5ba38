//! An undo as the person or code asks for it, and its report. Everything here blocks.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::disk::Kind;
use super::recording::{Moment, Recording};
use super::restore::Restorer;
use super::store::{ID_CHARS, StoredRun, UndoStore};
use super::survey::Survey;
use super::tasks::{Placing, Scope, Task, Tasks};
use super::tree::Id;
use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Problem, Result};
use crate::base::request::random_id;
use crate::base::settings::Settings;
use crate::config::discovery::Files;
use crate::files::grants::Grants;

/// Which paths an undo may change.
pub enum Authority {
    /// All of the run's, as for the person whose files they are.
    Owner,
    /// Those that pass this test.
    Limited(Box<dyn Fn(&Path) -> bool>),
}

impl Authority {
    /// Reaches only what this user's code may change now.
    pub fn granted_by(settings: &Settings) -> Self {
        Self::Limited(Box::new(Grants::read(settings, &Files::default()).changeable()))
    }
}

pub struct Undo {
    pub store: UndoStore,
    /// The run's ID, or the start of it.
    pub run: String,
    /// The files and directories to take back, or none for all.
    pub paths: Vec<PathBuf>,
    pub authority: Authority,
    /// Whether what has changed since the run is taken back too.
    pub is_forced: bool,
}

/// What an undo has done, or would do.
#[derive(Default)]
pub struct Report {
    pub run: String,
    /// Each path that is taken back, with how.
    pub restored: Vec<(PathBuf, String)>,
    /// Each path that is not, with why.
    pub left_alone: Vec<(PathBuf, String)>,
    /// Whether forcing the undo would restore a path that is left alone.
    pub needs_force: bool,
    /// Whether such a path is held up only by another of the run's, which was not chosen.
    pub needs_more_paths: bool,
    /// The ID under which the undo itself can be undone, if it has changed anything.
    pub undo: Option<String>,
}

impl Report {
    pub fn to_json(&self) -> Value {
        let list = |paths: &[(PathBuf, String)], key: &str| {
            Value::from_iter(
                paths.iter().map(|(path, what)| json!({"path": path.to_string_lossy(), key: what})),
            )
        };
        let (restored, left_alone) = (list(&self.restored, "how"), list(&self.left_alone, "why"));
        json!({"run": self.run, "restored": restored, "left_alone": left_alone, "undo": self.undo})
    }
}

impl Undo {
    pub fn preview(&self) -> Result<Report> {
        let (run, _lock) = self.open()?;
        let survey = Survey::of(&run);
        Ok(self.plan(&survey).1)
    }

    pub fn carry_out(&self) -> Result<Report> {
        let (run, _lock) = self.open()?;
        // The store is fullest just after a large mistake, so an undo may go over its limit.
        let mut store = self.store.clone();
        store.limit = match self.authority {
            Authority::Owner => u64::MAX / 2,
            Authority::Limited(_) => 2 * store.limit,
        };
        let id = &random_id()[..ID_CHARS];
        let recording = Recording::begin(store, id, run.roots.clone(), Some(&run.id))
            .during("nothing was undone, since the undo itself cannot be recorded")?;
        let mut restorer = Restorer { survey: Survey::of(&run), recording, failures: Vec::new() };
        let directory_modes = restorer
            .open_up_directories(|path| self.limit().is_none_or(|may_change| may_change(path)));
        let (tasks, mut report) = self.plan(&restorer.survey);
        restorer.restore(&tasks, directory_modes);
        let Restorer { mut recording, failures, .. } = restorer;
        for (id, error) in failures {
            let path = shown_path(&run, id);
            report.restored.retain(|(restored, _)| *restored != path);
            report.left_alone.push((path, error.to_string()));
        }
        recording.settle(Moment::Finally);
        if recording.has_changes() {
            report.undo = Some(id.to_owned());
        } else {
            recording.discard();
        }
        Ok(report)
    }

    fn open(&self) -> Result<(StoredRun, FileLock)> {
        let id = self.store.find(&self.run)?;
        let lock = FileLock::try_exclusive(&self.store.folder_of(&id).lock());
        let lock = lock.during(format_args!("cannot lock run {id}"))?.ok_or_else(|| {
            Problem::new(format!("run {id} is still running, or is being undone"))
                .hint("wait for it to end, or cancel it")
        })?;
        let run = self.store.read(&id)?;
        let is_changed = |path: &&PathBuf| {
            let mut changed = run.changes().flat_map(|it| it.from.into_iter().chain([it.path]));
            changed.any(|it| it.starts_with(path))
        };
        match self.paths.iter().find(|path| !is_changed(path)) {
            None => Ok((run, lock)),
            Some(path) => {
                Err(Problem::new(format!("run {id} changed nothing at {}", path.display()))
                    .hint(format!("`mcp-bridge undo {id} --dry-run` lists its paths")))
            }
        }
    }

    fn limit(&self) -> Option<&dyn Fn(&Path) -> bool> {
        if let Authority::Limited(may_change) = &self.authority { Some(may_change) } else { None }
    }

    fn plan(&self, survey: &Survey<'_>) -> (Tasks, Report) {
        let scope = Scope { paths: &self.paths, is_forced: self.is_forced, limit: self.limit() };
        let tasks = Tasks::of(survey, &scope);
        let would_help = |wider: Scope<'_>| {
            !tasks.left_alone.is_empty() && {
                let wider = Tasks::of(survey, &wider);
                tasks.left_alone.keys().any(|id| wider.to_do.contains_key(id))
            }
        };
        let report = Report {
            needs_force: would_help(Scope { is_forced: true, ..scope }),
            needs_more_paths: would_help(Scope { paths: &[], ..scope }),
            ..report(survey, &tasks)
        };
        (tasks, report)
    }
}

fn shown_path(run: &StoredRun, id: Id) -> PathBuf {
    run.tree.path_after(id).or_else(|| run.tree.path_before(id)).unwrap_or_default()
}

fn report(survey: &Survey<'_>, tasks: &Tasks) -> Report {
    let run = survey.run;
    let describe = |id: Id, task: &Task| {
        let placing = match task.placing {
            Placing::Stay => None,
            Placing::Remove => Some("remove".to_owned()),
            Placing::Recreate => Some("bring back".to_owned()),
            Placing::MoveBack => {
                run.tree.path_before(id).map(|it| format!("move back to {}", it.display()))
            }
        };
        let rest = match task {
            Task { rewrites: true, .. } => Some("restore its content"),
            Task { resets_mode: true, .. } => Some("restore its mode"),
            Task { resets_times, .. } => resets_times.then_some("restore its time"),
        };
        Vec::from_iter(placing.as_deref().into_iter().chain(rest)).join(", and ")
    };
    // A new file that only makes way for the old one of its name is no change of its own.
    let is_replaced =
        |id: Id| tasks.placing(id) == Placing::Remove && run.tree.file(id).kind == Kind::File;
    let mut replaced = HashSet::new();
    let mut restored = Vec::new();
    for (id, task) in tasks.to_do.iter().filter(|(_, task)| task.placing == Placing::Recreate) {
        let new = run.tree.nodes[*id].origin.as_ref().and_then(|origin| survey.node_at(origin));
        let new = new.filter(|new| is_replaced(*new) && run.tree.file(*id).kind == Kind::File);
        let how =
            if new.is_some() { "restore its content".to_owned() } else { describe(*id, task) };
        restored.push((shown_path(run, *id), how));
        replaced.extend(new.into_iter().chain([*id]));
    }
    let others = tasks.to_do.iter().filter(|(id, _)| !replaced.contains(id));
    restored.extend(others.map(|(id, task)| (shown_path(run, *id), describe(*id, task))));
    let left_alone =
        tasks.left_alone.iter().map(|(id, why)| (shown_path(run, *id), why.to_string()));
    let mut left_alone: Vec<_> = left_alone.collect();
    restored.sort();
    left_alone.sort();
    left_alone.dedup_by(|later, earlier| later.0 == earlier.0);
    Report { run: run.id.clone(), restored, left_alone, ..Report::default() }
}
