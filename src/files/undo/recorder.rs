//! Records one sandbox's changes, each under the run that it belongs to.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;

use super::changes;
use super::disk::{Directory, Roots};
use super::recording::{Intent, Moment, Recording};
use super::store::{ID_CHARS, UndoStore};
use crate::base::request::RequestId;
use crate::base::sync::{self, Lock};
use crate::base::text;

/// How often files that may be changing are looked at, and their logs marked as alive.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// How long to wait for the outcome of a change that has been allowed.
const OUTCOME_PATIENCE: Duration = Duration::from_secs(1);
const MOST_NOTES: usize = 3;

/// Why a change may not be made.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Refusal {
    /// What it changes is not there.
    Missing,
    /// What it creates is there already.
    Exists,
    OverTheLimit,
    DiskFull,
    Other,
}

#[derive(Clone, Default)]
struct Run {
    id: String,
    is_running: bool,
}

pub struct Recorder {
    store: UndoStore,
    /// The paths of the sandbox's folders that have undo, and the inodes that it has mounted there.
    folders: Vec<(PathBuf, u64)>,
    /// The sandbox's latest run. What a leftover process changes between runs belongs to it too.
    run: Lock<Run>,
    state: Lock<State>,
    concluded: Condvar,
    /// Whether `state` has anything in it, so that a run which changes nothing need not lock it.
    is_in_use: AtomicBool,
    prepared: Notify,
}

#[derive(Default)]
struct State {
    roots: Roots,
    /// The latest run's recording, after those of earlier runs that have left a file open.
    recordings: Vec<Recording>,
    notes: Vec<String>,
}

impl Recorder {
    pub fn new(store: UndoStore, folders: Vec<(PathBuf, u64)>) -> Self {
        let (run, state, concluded, is_in_use, prepared) = Default::default();
        Self { store, folders, run, state, concluded, is_in_use, prepared }
    }

    pub fn begin_run(&self, id: &RequestId) {
        let id = text::first_chars(id.as_str(), ID_CHARS).to_owned();
        *self.run.lock() = Run { id, is_running: true };
    }

    /// Makes a change reversible, or refuses it. Unless it is refused, [`Recorder::conclude`] must
    /// follow. This blocks.
    pub fn prepare(&self, intent: Intent<'_>) -> Result<(), Refusal> {
        let mut state = self.state.lock();
        self.is_in_use.store(true, Ordering::SeqCst);
        self.prepared.notify_one();
        self.try_to_prepare(&mut state, intent).map_err(|error| {
            let refusal = match error.kind() {
                ErrorKind::NotFound => return Refusal::Missing,
                ErrorKind::AlreadyExists => return Refusal::Exists,
                ErrorKind::FileTooLarge => Refusal::OverTheLimit,
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Refusal::DiskFull,
                _ => Refusal::Other,
            };
            if state.notes.len() < MOST_NOTES {
                let note = explain(intent, refusal, &error, &state.roots);
                state.notes.retain(|earlier| *earlier != note);
                state.notes.push(note);
            }
            refusal
        })
    }

    fn try_to_prepare(&self, state: &mut State, intent: Intent<'_>) -> io::Result<()> {
        let (run, State { roots, recordings, .. }) = (self.run.lock().clone(), state);
        let has_new_root = self.open_folder_of(intent.paths()[0], roots)?;
        if recordings.last().is_none_or(|latest| latest.id != run.id) {
            let mut recording = Recording::begin(self.store.clone(), &run.id, roots.clone(), None)?;
            if !run.is_running {
                recording.stop_running();
            }
            recordings.push(recording);
        }
        let (current, earlier) = recordings.split_last_mut().ok_or(ErrorKind::Other)?;
        if has_new_root {
            current.set_roots(roots);
        }
        // Runs are undone last first, so a file that an earlier one left open passes to the run
        // that touches it next.
        for recording in earlier {
            let open_files = intent.paths().map(|path| recording.release_files_in(path));
            open_files.iter().flatten().try_for_each(|path| current.adopt(path))?;
        }
        current.prepare(intent)
    }

    /// Adds the folder that holds `path` to `roots`, and returns whether it was missing there.
    fn open_folder_of(&self, path: &Path, roots: &mut Roots) -> io::Result<bool> {
        let holder = self.folders.iter().rfind(|(folder, _)| path.starts_with(folder));
        let (folder, inode) = holder.ok_or(ErrorKind::InvalidInput)?;
        if roots.0.iter().any(|(open, _)| open == folder) {
            return Ok(false);
        }
        let is_mounted = |directory: &Directory| {
            let found = directory.entry("").and_then(|itself| itself.state());
            found.is_ok_and(|found| found.is_some_and(|it| it.identity.0 == *inode))
        };
        let moved = || io::Error::other("its folder has been moved since this session began");
        roots.0.push((
            folder.clone(),
            Directory::at(folder).ok().filter(is_mounted).ok_or_else(moved)?,
        ));
        Ok(true)
    }

    /// Takes the outcome of the change that was allowed last. This blocks.
    pub fn conclude(&self, is_made: bool) {
        self.state.lock().recordings.iter_mut().for_each(|it| it.conclude(is_made));
        self.concluded.notify_all();
    }

    /// Settles every recording, after waiting for the outcome of a change that is being made.
    fn settle(&self, moment: Moment) -> MutexGuard<'_, State> {
        let is_pending = |state: &mut State| {
            moment != Moment::Finally && state.recordings.iter().any(Recording::is_pending)
        };
        let waited =
            self.concluded.wait_timeout_while(self.state.lock(), OUTCOME_PATIENCE, is_pending);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let run = self.run.lock().clone();
        let State { recordings, notes, .. } = &mut *state;
        for recording in recordings {
            let is_running = run.is_running && recording.id == run.id;
            if is_running || !recording.is_settled() || moment != Moment::Meanwhile {
                recording.settle(moment);
            }
            if !is_running {
                recording.stop_running();
            }
            if std::mem::take(&mut recording.has_late_changes) && recording.id != run.id {
                let note = format!(
                    "A file that run {0} left open has changed; undo with runtime.undo(\"{0}\").",
                    recording.id
                );
                notes.retain(|earlier| *earlier != note);
                notes.push(note);
            }
        }
        let is_idle = |it: &mut Recording| it.is_settled() && !(run.is_running && it.id == run.id);
        let is_empty = |it: &mut Recording| is_idle(it) && !it.has_changes();
        state.recordings.extract_if(.., is_empty).for_each(Recording::discard);
        state.recordings.retain(|it| it.id == run.id || !it.is_settled());
        state
    }

    /// Ends the latest run, and returns the line that sums up its changes, and the notes on those
    /// that were refused or belong to an earlier run. `is_gone` says that the sandbox has ended too.
    pub async fn end_run(self: &Arc<Self>, is_gone: bool) -> (Option<String>, Vec<String>) {
        self.run.lock().is_running = false;
        if !self.is_in_use.load(Ordering::SeqCst) {
            return Default::default();
        }
        let recorder = self.clone();
        let ending = sync::blocking(move || {
            let mut state =
                recorder.settle(if is_gone { Moment::Finally } else { Moment::EndOfRun });
            recorder.is_in_use.store(!state.recordings.is_empty(), Ordering::SeqCst);
            let id = recorder.run.lock().id.clone();
            let own = state.recordings.last().filter(|it| it.id == id);
            let summary = own.and_then(|it| changes::summary(&it.tree, &recorder.store.home));
            let line =
                summary.map(|summary| format!("{summary}; undo with runtime.undo(\"{id}\")"));
            (line, std::mem::take(&mut state.notes))
        });
        ending.await.unwrap_or_default()
    }

    /// Watches the files that may be changing, for as long as there are any. So if the bridge is
    /// killed, the logs show what the run had left, or at least until when it could write.
    pub async fn watch(self: Arc<Self>) {
        loop {
            self.prepared.notified().await;
            let mut is_changing = true;
            while is_changing {
                tokio::time::sleep(WATCH_INTERVAL).await;
                let recorder = self.clone();
                let looking = sync::blocking(move || {
                    !recorder.settle(Moment::Meanwhile).recordings.iter().all(Recording::is_settled)
                });
                is_changing = looking.await.unwrap_or(false);
            }
        }
    }
}

fn explain(intent: Intent<'_>, refusal: Refusal, error: &io::Error, roots: &Roots) -> String {
    let [_, path] = intent.paths();
    let is_database = || {
        let start = roots.entry(path).and_then(|entry| entry.start(16));
        matches!(intent, Intent::Write(_)) && start.is_ok_and(|it| it == b"SQLite format 3\0")
    };
    let to_read = match is_database() {
        true => " To only read it, use sqlite3.connect(\"file:PATH?mode=ro\", uri=True).",
        false => "",
    };
    let fix = match refusal {
        Refusal::OverTheLimit => "raise MCP_BRIDGE_MAX_UNDO, or ",
        Refusal::DiskFull => "free space on the disk of the bridge's state, or ",
        _ => "",
    };
    format!(
        "A change to {} was refused, since it could not be undone: {error}.{to_read} The user can \
         {fix}grant the folder with --no-undo.",
        path.display()
    )
}
