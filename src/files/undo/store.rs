//! One tenant's kept versions, in `<state>/undo`, which no sandbox mounts. Everything here blocks.
//!
//! Each run has a folder with its `log`, the `bytes` that it takes, and the old files. The log is
//! a file and not a table, because code waits for one write to it before each change.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::disk::{Directory, Entry, Roots, State};
use super::tree::{After, Event, Id, Spot, Step, TOP, Tree};
use crate::base::file_lock::FileLock;
use crate::base::limits::MIB;
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Settings;
use crate::base::{files, text};
use crate::os::Status;

pub(super) const FORMAT_VERSION: u32 = 1;
/// How many characters of a run's ID name it here, as in every other listing.
pub(super) const ID_CHARS: usize = 12;
const LIFETIME: Duration = Duration::from_hours(14 * 24);
/// A run this recent never makes way for another.
const PROTECTED_AGE: Duration = Duration::from_hours(24);
/// The most that a run reserves beyond its need, so that it does not measure the store for each file.
const MOST_SPARE_BYTES: u64 = 16 * MIB as u64;

/// The first line of a run's log.
#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub version: u32,
    pub at: Timestamp,
    /// The run that this one took back, if it is an undo.
    pub undoes: Option<String>,
}

#[derive(Clone)]
pub struct UndoStore {
    folder: PathBuf,
    pub(super) limit: u64,
    /// The user's home, which summaries shorten to `~`.
    pub(super) home: PathBuf,
}

/// One run's folder in the store.
pub(super) struct RunFolder(pub PathBuf);

impl RunFolder {
    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    /// The file that is locked while the run is running or being undone.
    pub fn lock(&self) -> PathBuf {
        self.0.join("lock")
    }

    fn bytes(&self) -> u64 {
        fs::read_to_string(self.0.join("bytes")).ok().and_then(|it| it.parse().ok()).unwrap_or(0)
    }

    pub fn set_bytes(&self, bytes: u64) -> io::Result<()> {
        // A draft is renamed into place, so that a kill cannot leave the run counted as empty.
        fs::write(self.0.join("bytes.new"), bytes.to_string())?;
        fs::rename(self.0.join("bytes.new"), self.0.join("bytes"))
    }

    /// The time since the run last changed anything, or had a file open.
    fn age(&self) -> Duration {
        let modified = self.log().metadata().or_else(|_| self.0.metadata());
        modified
            .and_then(|it| it.modified())
            .ok()
            .and_then(|it| it.elapsed().ok())
            .unwrap_or_default()
    }

    fn remove_unless_in_use(&self) -> bool {
        let lock = FileLock::try_exclusive(&self.lock());
        // The log goes first, so that a run which has lost some of its files is not offered.
        let _ = matches!(lock, Ok(Some(_))).then(|| fs::remove_file(self.log()));
        matches!(lock, Ok(Some(_))) && fs::remove_dir_all(&self.0).is_ok()
    }
}

/// The old files in a run's folder.
pub(super) struct KeptFiles(pub Directory);

impl KeptFiles {
    /// The old content of the file whose first node is `id`. No sandbox has a way to it.
    pub fn version(&self, id: Id) -> io::Result<Entry> {
        self.0.entry(id.to_string())
    }

    /// The removed name `id` of a file that has other names, as a hard link. Undo moves it back to
    /// join the names again, but trusts only [`KeptFiles::version`] for the content.
    pub fn hard_link(&self, id: Id) -> io::Result<Entry> {
        self.0.entry(format!("{id}.link"))
    }

    /// Exists if an undo has taken `found` for the file whose first node is `id`, although it has
    /// another inode. A later undo could not always tell that from its name and content.
    pub fn stand_in_marker(&self, id: Id, found: &State) -> io::Result<Entry> {
        self.0.entry(format!("{id}.is-{}-{}", found.identity.0, found.identity.1))
    }

    /// Exists while an undo rewrites that file in place, and so has left it half written.
    pub fn rewrite_marker(&self, id: Id) -> io::Result<Entry> {
        self.0.entry(format!("{id}.rewriting"))
    }
}

/// A run as its log tells it.
pub struct StoredRun {
    pub id: String,
    pub at: Timestamp,
    pub undoes: Option<String>,
    pub bytes: u64,
    pub(super) home: PathBuf,
    pub(super) tree: Tree,
    pub(super) roots: Roots,
    pub(super) kept: KeptFiles,
    /// When its bridge last showed that it was watching, in seconds since 1970.
    pub(super) last_alive: i64,
    /// Whether its log ends before the outcome of a step, which then only the disk can show.
    pub(super) is_cut_short: bool,
}

impl UndoStore {
    pub fn new(settings: &Settings) -> Self {
        let home = settings.environment.home.clone();
        Self { folder: settings.paths.undo_dir(), limit: settings.max_undo_bytes, home }
    }

    pub(super) fn folder_of(&self, id: &str) -> RunFolder {
        RunFolder(self.folder.join(id))
    }

    /// Lists the runs' IDs, in no order.
    fn ids(&self) -> impl Iterator<Item = String> + use<> {
        let entries = self.folder.read_dir().into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| name.len() == ID_CHARS && name.bytes().all(|it| it.is_ascii_hexdigit()))
    }

    /// Deletes the runs in the store at `folder` that are too old to be undone.
    pub fn delete_expired(folder: PathBuf) {
        let store = Self { folder, limit: 0, home: PathBuf::new() };
        for run in store.ids().map(|id| store.folder_of(&id)).filter(|run| run.age() > LIFETIME) {
            run.remove_unless_in_use();
        }
    }

    /// Lets `run` take at least `needed` bytes in all, for which old runs make way, and returns how
    /// many it may take. Returns `None`, and deletes nothing, if they cannot be found.
    pub(super) fn reserve(&self, run: &RunFolder, needed: u64) -> io::Result<Option<u64>> {
        let _turn = FileLock::exclusive(&self.folder.join("lock"))?;
        let others = self.ids().map(|id| self.folder_of(&id)).filter(|other| other.0 != run.0);
        let mut others: Vec<_> = others.map(|it| (it.age(), it.bytes(), it)).collect();
        others.sort_by_key(|(age, ..)| std::cmp::Reverse(*age));
        let (old, recent) = others.split_at(others.partition_point(|it| it.0 > PROTECTED_AGE));
        let sum = |runs: &[(_, u64, _)]| runs.iter().map(|it| it.1).sum::<u64>();
        if sum(recent) + needed > self.limit {
            return Ok(None);
        }
        let mut total = sum(&others) + needed;
        for (age, bytes, other) in old {
            if (total > self.limit || *age > LIFETIME) && other.remove_unless_in_use() {
                total -= bytes;
            }
        }
        let Some(free) = self.limit.checked_sub(total) else { return Ok(None) };
        let reserved = needed + (free / 16).min(MOST_SPARE_BYTES);
        run.set_bytes(reserved).map(|()| Some(reserved))
    }

    pub(super) fn create(&self, id: &str) -> io::Result<RunFolder> {
        let run = self.folder_of(id);
        files::create_private_dir(&run.0).map(|()| run)
    }

    /// Reads the runs that can be undone one by one, in no order. One that cannot be read gives an
    /// error in its place.
    pub fn all(&self) -> impl Iterator<Item = Result<StoredRun>> {
        Self::delete_expired(self.folder.clone());
        self.ids().filter(|id| self.folder_of(id).log().exists()).map(|id| self.read(&id))
    }

    /// Returns the ID here of the run whose whole ID, or the start of it, is `given`.
    pub fn find(&self, given: &str) -> Result<String> {
        let start = text::first_chars(given.trim(), ID_CHARS).to_ascii_lowercase();
        let is_match = |id: &String| id.starts_with(&start) && self.folder_of(id).log().exists();
        let mut matches = self.ids().filter(|id| !start.is_empty() && is_match(id));
        let given = text::shorten(given, 40);
        match (matches.next(), matches.next()) {
            (Some(id), None) => Ok(id),
            (Some(_), Some(_)) => Err(Problem::new(format!("several runs begin with '{given}'"))
                .hint("give more of the ID")),
            (None, _) => Err(Problem::new(format!("no file changes are kept for a run '{given}'"))
                .hint("`mcp-bridge undo` lists the runs that can be undone, for up to 14 days")),
        }
    }

    pub fn read(&self, id: &str) -> Result<StoredRun> {
        let run = self.folder_of(id);
        self.replay(id, &run).during(format_args!("cannot read {}", run.log().display()))
    }

    fn replay(&self, id: &str, run: &RunFolder) -> io::Result<StoredRun> {
        let log = File::open(run.log())?;
        let last_alive = Status::of(&log)?.modified.0;
        let mut lines = BufReader::new(log).split(b'\n').peekable();
        let first = lines.next().transpose()?.unwrap_or_default();
        let Header { version, at, undoes } = serde_json::from_slice(&first)?;
        if version > FORMAT_VERSION {
            return Err(io::Error::other("it was written by a newer mcp-bridge"));
        }
        let (mut tree, mut announced) = (Tree::default(), None);
        while let Some(line) = lines.next() {
            let event = match serde_json::from_slice(&line?) {
                // A last line that was cut short announced a change that was never allowed.
                Err(_) if lines.peek().is_none() => break,
                parsed => parsed?,
            };
            let taken = announced.take().filter(|_| !matches!(event, Event::Failed));
            taken.into_iter().for_each(|step| tree.apply(Event::Step(step)));
            match event {
                _ if !tree.accepts(&event) => return Err(io::Error::other("it is damaged")),
                Event::Step(step) => announced = Some(step),
                other => tree.apply(other),
            }
        }
        let folders = tree.nodes.iter().filter_map(|node| match &node.origin {
            Some(Spot(TOP, path)) => {
                Some((path.0.clone().into(), Directory::at(Path::new(&path.0)).ok()?))
            }
            _ => None,
        });
        let roots = Roots(folders.collect());
        let is_cut_short = announced.is_some();
        if let Some(step) = announced.filter(|step| seems_taken(step, &tree, &roots)) {
            tree.apply(Event::Step(step));
        }
        let (kept, home) = (KeptFiles(Directory::trusted(&run.0)?), self.home.clone());
        let (id, bytes) = (id.to_owned(), run.bytes());
        Ok(StoredRun { id, at, undoes, bytes, home, tree, roots, kept, last_alive, is_cut_short })
    }
}

/// Judges from the disk whether a step was taken, when a kill came between its announcement and
/// the report of its outcome.
pub(super) fn seems_taken(step: &Step, tree: &Tree, roots: &Roots) -> bool {
    let is_at = |id: &Id, place: &Id| {
        let found =
            tree.path_after(*place).and_then(|path| roots.entry(&path).ok()?.state().ok()?);
        let Some(found) = found else { return Some(false) };
        // An undo of a later run may have put a copy in the file's place.
        let known = tree.file(*id).last_state()?;
        let is_unchanged = !matches!(tree.file(*id).after, After::Unknown | After::Open { .. });
        let is_same = known.identity == found.identity || known.looks_like(&found);
        (is_same || is_unchanged).then_some(is_same)
    };
    match step {
        // If it was not made after all, undo finds nothing to remove.
        Step::Create(..) | Step::Link(..) | Step::Rejoin(..) => true,
        Step::Remove(id) | Step::Move(id, _) => is_at(id, id) == Some(false),
        Step::Exchange(one, other) => !is_at(one, one).or(is_at(other, other)).unwrap_or(false),
    }
}
