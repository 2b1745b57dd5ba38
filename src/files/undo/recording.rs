//! Writes one run's log, and keeps the old version of each file before it is changed. Everything
//! here blocks.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;

use super::changes;
use super::disk::{self, Directory, Entry, Identity, Kind, Name, Roots, State};
use super::store::{self, FORMAT_VERSION, Header, KeptFiles, RunFolder, UndoStore};
use super::tree::{After, Event, Id, Spot, Step, TOP, Tree};
use crate::base::file_lock::FileLock;
use crate::base::limits::MIB;
use crate::base::{files, text};
use crate::os::Errno;
use crate::os::files::has_writers;

/// Bounds one run's log, and with it the memory that its tree takes: about 400,000 changed files.
const LONGEST_LOG: u64 = 128 * MIB as u64;
/// What SQLite and DuckDB add to a database's name for its write-ahead log.
const LOG_SUFFIXES: [&str; 2] = ["-wal", ".wal"];

/// A change that is about to be made.
#[derive(Debug, Clone, Copy)]
pub enum Intent<'a> {
    /// Opens a file for writing, or truncates it.
    Write(&'a Path),
    /// Changes a mode or times.
    Alter(&'a Path),
    Create(&'a Path, Kind),
    /// Gives this name to the file in that state, which has others already. Only an undo does so.
    Rejoin(&'a Path, &'a State),
    Remove(&'a Path),
    Link(&'a Path, &'a Path),
    Move(&'a Path, &'a Path),
    Exchange(&'a Path, &'a Path),
}

impl<'a> Intent<'a> {
    /// Returns the two paths that it changes, or its only path twice.
    pub(super) fn paths(self) -> [&'a Path; 2] {
        match self {
            Self::Write(it)
            | Self::Alter(it)
            | Self::Create(it, _)
            | Self::Rejoin(it, _)
            | Self::Remove(it) => [it, it],
            Self::Link(one, other) | Self::Move(one, other) | Self::Exchange(one, other) => {
                [one, other]
            }
        }
    }
}

/// When touched files are looked at, which decides whether one that is open can be waited for.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Meanwhile,
    EndOfRun,
    /// Nothing that was recorded can write any more.
    Finally,
}

/// A change that has been allowed, and whose outcome is not known yet.
#[derive(Default)]
struct Pending {
    step: Option<Step>,
    /// The node whose name has been linked into the store, and whether that link is its version.
    linked: Option<(Id, bool)>,
}

/// A name as the disk has it now.
struct Lookup {
    spot: Spot,
    entry: Entry,
    present: Option<(Id, State)>,
}

pub struct Recording {
    pub id: String,
    pub tree: Tree,
    store: UndoStore,
    roots: Roots,
    folder: RunFolder,
    kept: KeptFiles,
    log: File,
    /// Lines that are not in the log yet.
    unwritten: Vec<u8>,
    /// Why the log could not be written. It may end in half a line, so nothing more is added.
    log_failure: Option<io::ErrorKind>,
    /// Whether the log ends with a step, of which a reader cannot tell whether it was taken.
    ends_with_a_step: bool,
    log_bytes: u64,
    kept_bytes: u64,
    reserved_bytes: u64,
    /// The nodes of files with several names.
    by_identity: HashMap<Identity, Id>,
    /// The files that may still be changing, each with whether another program had it open for
    /// writing before the run did.
    unsettled: BTreeMap<Id, bool>,
    /// Whether a file that the run left open has changed since this was last taken.
    pub has_late_changes: bool,
    pending: Option<Pending>,
    running: Option<FileLock>,
}

impl Recording {
    pub fn begin(
        store: UndoStore,
        id: &str,
        roots: Roots,
        undoes: Option<&str>,
    ) -> io::Result<Self> {
        let folder = store.create(id)?;
        let header = Header {
            version: FORMAT_VERSION,
            at: Timestamp::now(),
            undoes: undoes.map(Into::into),
        };
        let open = || -> io::Result<_> {
            let running = FileLock::exclusive(&folder.lock())?;
            let mut log = files::open_private_for_append(&folder.0.join("log.new"))?;
            log.write_all(format!("{}\n", serde_json::to_string(&header)?).as_bytes())?;
            fs::rename(folder.0.join("log.new"), folder.log())?;
            Ok((Some(running), log, KeptFiles(Directory::trusted(&folder.0)?)))
        };
        let (running, log, kept) = open().inspect_err(|_| drop(fs::remove_dir_all(&folder.0)))?;
        let (tree, unwritten, by_identity, unsettled) = Default::default();
        Ok(Self {
            id: id.to_owned(),
            tree,
            store,
            roots,
            folder,
            kept,
            log,
            unwritten,
            log_failure: None,
            ends_with_a_step: false,
            log_bytes: 0,
            kept_bytes: 0,
            reserved_bytes: 0,
            by_identity,
            unsettled,
            has_late_changes: false,
            pending: None,
            running,
        })
    }

    pub fn set_roots(&mut self, roots: &Roots) {
        self.roots = roots.clone();
    }

    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    pub fn has_changes(&self) -> bool {
        changes::of(&self.tree).next().is_some()
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled.is_empty() && !self.is_pending()
    }

    /// Makes a change reversible. It may be made once this succeeds, and [`Recording::conclude`]
    /// must then be told whether it was.
    pub fn prepare(&mut self, intent: Intent<'_>) -> io::Result<()> {
        if self.log_bytes > LONGEST_LOG {
            let cause = "this run has made more changes than one run's log holds";
            return Err(io::Error::other(format!("{cause}, so the rest needs another run")));
        }
        let mut pending = Pending::default();
        let prepared = self.keep_for(intent, &mut pending).and_then(|step| {
            step.iter().for_each(|step| self.queue(&Event::Step(step.clone())));
            pending.step = step;
            self.flush()
        });
        self.pending = Some(pending);
        prepared.inspect_err(|_| self.conclude(false))
    }

    pub fn conclude(&mut self, is_made: bool) {
        let Some(Pending { step, linked }) = self.pending.take() else { return };
        match step {
            Some(step) if is_made => {
                let new = self.tree.nodes.len();
                match &step {
                    Step::Create(..) => drop(self.unsettled.insert(new, false)),
                    Step::Rejoin(_, state) => drop(self.by_identity.insert(state.identity, new)),
                    _ => {}
                }
                return self.tree.apply(Event::Step(step));
            }
            Some(_) => self.queue(&Event::Failed),
            None => {}
        }
        // The file is still in the folder, where code could change it through the store's link.
        match linked {
            Some((id, true)) => self.drop_version(id),
            Some((id, false)) => drop(self.kept.hard_link(id).and_then(|it| it.remove(Kind::File))),
            None => {}
        }
        let _ = self.flush();
    }

    fn keep_for(&mut self, intent: Intent<'_>, pending: &mut Pending) -> io::Result<Option<Step>> {
        let [first, second] = intent.paths();
        let Lookup { spot, entry, present } = self.look_up(first)?;
        let (id, state) = match (intent, present) {
            (Intent::Create(_, kind), None) => return Ok(Some(Step::Create(spot, kind))),
            (Intent::Rejoin(_, state), None) => {
                return Ok(Some(match self.by_identity.get(&state.identity) {
                    Some(known) => Step::Link(*known, spot),
                    None => Step::Rejoin(spot, state.clone()),
                }));
            }
            (Intent::Create(..) | Intent::Rejoin(..), Some(_)) => return Err(Errno::EXIST.into()),
            (_, present) => present.ok_or(Errno::NOENT)?,
        };
        Ok(match intent {
            Intent::Create(..) | Intent::Rejoin(..) => None,
            Intent::Write(_) => {
                let is_new = !self.unsettled.contains_key(&self.tree.file(id).id);
                let file = entry.read()?;
                self.copy(id, &file, &state)?;
                self.touch(id, is_new && has_writers(&file) == Some(true));
                None
            }
            Intent::Alter(_) => {
                self.touch(id, false);
                None
            }
            Intent::Remove(_) => {
                pending.linked = self.keep_removed(id, &entry, &state)?;
                Some(Step::Remove(id))
            }
            Intent::Link(..) => match self.look_up(second)? {
                Lookup { present: Some(_), .. } => return Err(Errno::EXIST.into()),
                Lookup { spot, .. } => Some(Step::Link(id, spot)),
            },
            Intent::Exchange(..) => {
                Some(Step::Exchange(id, self.look_up(second)?.present.ok_or(Errno::NOENT)?.0))
            }
            Intent::Move(..) => match self.look_up(second)? {
                Lookup { spot, present: None, .. } => Some(Step::Move(id, spot)),
                // Moving a file onto one of its own names does nothing. With a single name, the
                // two differ in case only, on a file system that ignores case.
                Lookup { spot, present: Some((other, found)), .. }
                    if found.identity == state.identity =>
                {
                    let is_one_name = state.links == 1 || state.kind == Kind::Directory;
                    (is_one_name && other != id).then_some(Step::Move(id, spot))
                }
                Lookup { spot, entry, present: Some((other, found)) } => {
                    pending.linked = self.keep_removed(other, &entry, &found)?;
                    Some(Step::Move(id, spot))
                }
            },
        })
    }

    /// Finds what is at `path`, and adds the nodes that the tree lacks on the way there.
    fn look_up(&mut self, path: &Path) -> io::Result<Lookup> {
        let ((root, directory), rest) = self.roots.split(path)?;
        let (mut spot, directory) = (Spot(TOP, Name(root.into())), directory.clone());
        let (entry, mut walked) = (directory.entry(rest)?, PathBuf::new());
        for name in rest {
            let parent = match self.tree.occupant(&spot) {
                Some(id) if self.tree.file(id).kind == Kind::Directory => id,
                _ => self.add(&spot, &directory.entry(&walked)?.state()?.ok_or(Errno::NOENT)?),
            };
            walked.push(name);
            spot = Spot(parent, Name(name.to_owned()));
        }
        let present = entry.state()?.map(|state| {
            let known = self.tree.occupant(&spot).filter(|id| self.is_still(*id, &state));
            (known.unwrap_or_else(|| self.add(&spot, &state)), state)
        });
        Ok(Lookup { spot, entry, present })
    }

    /// Whether `found` is node `id`, and not something that another program has put in its place.
    fn is_still(&self, id: Id, found: &State) -> bool {
        let file = self.tree.file(id);
        file.kind == found.kind && file.last_state().is_none_or(|it| it.identity == found.identity)
    }

    fn add(&mut self, spot: &Spot, state: &State) -> Id {
        let id = self.tree.nodes.len();
        match self.by_identity.get(&state.identity) {
            Some(first) => self.record(Event::FoundAgain(spot.clone(), *first)),
            None => self.record(Event::Found(spot.clone(), state.clone())),
        }
        if state.kind == Kind::File && state.links > 1 {
            self.by_identity.entry(state.identity).or_insert(id);
        }
        id
    }

    fn touch(&mut self, id: Id, is_shared: bool) {
        let file = self.tree.file(id);
        self.unsettled.entry(file.id).or_insert(is_shared);
        if !matches!(file.after, After::Unknown) {
            self.record(Event::Touched(id));
        }
    }

    fn copy(&mut self, id: Id, content: &File, state: &State) -> io::Result<()> {
        let file = self.tree.file(id);
        if file.is_kept || file.before.is_none() {
            return Ok(());
        }
        let version = self.kept.version(file.id)?;
        self.make_room(state.size)?;
        let copied = version.create_file().and_then(|new| disk::copy(content, &new));
        copied.inspect_err(|_| drop(version.remove(Kind::File)))?;
        self.note_kept(id, state);
        Ok(())
    }

    /// Keeps a file that is about to lose this name. Returns [`Pending::linked`].
    fn keep_removed(
        &mut self,
        id: Id,
        entry: &Entry,
        state: &State,
    ) -> io::Result<Option<(Id, bool)>> {
        let file = self.tree.file(id);
        if state.kind != Kind::File || file.before.is_none() {
            return Ok(None);
        }
        let (is_kept, version) = (file.is_kept, self.kept.version(file.id)?);
        if !is_kept {
            let content = entry.read()?;
            // A link will do only if nothing can write to the file afterwards.
            if state.links == 1 && has_writers(&content) == Some(false) {
                self.make_room(state.size)?;
                if entry.hard_link_at(&version).is_ok() {
                    self.note_kept(id, state);
                    return Ok(Some((id, true)));
                }
            }
            self.copy(id, &content, state)?;
        }
        let is_shared = state.links > 1 && self.tree.nodes[id].origin.is_some();
        Ok((is_shared && entry.hard_link_at(&self.kept.hard_link(id)?).is_ok())
            .then_some((id, false)))
    }

    fn make_room(&mut self, size: u64) -> io::Result<()> {
        let needed = self.kept_bytes + self.log_bytes + size;
        if needed > self.reserved_bytes {
            let [size, limit] = [size, self.store.limit].map(text::byte_size);
            let cause = format!("its old version, of {size}, does not fit in the {limit} for undo");
            let refusal = io::Error::new(io::ErrorKind::FileTooLarge, cause);
            self.reserved_bytes = self.store.reserve(&self.folder, needed)?.ok_or(refusal)?;
        }
        Ok(())
    }

    fn note_kept(&mut self, id: Id, state: &State) {
        self.kept_bytes += state.size;
        self.record(Event::Kept(id));
    }

    fn drop_version(&mut self, id: Id) {
        self.record(Event::Dropped(id));
        if let Ok(version) = self.flush().and_then(|()| self.kept.version(self.tree.file(id).id)) {
            let size = version.state().ok().flatten().map_or(0, |state| state.size);
            self.kept_bytes = self.kept_bytes.saturating_sub(size);
            let _ = version.remove(Kind::File);
        }
    }

    /// Logs what has become of the touched files, which is how undo tells a later change from the
    /// run's own, and drops the copies of those that did not change.
    pub fn settle(&mut self, moment: Moment) {
        if let (Some(pending), Moment::Finally) = (&self.pending, moment) {
            let seems_taken = |step| store::seems_taken(step, &self.tree, &self.roots);
            self.conclude(pending.step.as_ref().is_none_or(seems_taken));
        }
        if !self.is_pending() {
            let mut unsettled = std::mem::take(&mut self.unsettled);
            unsettled.retain(|id, is_shared| !self.settle_file(*id, *is_shared, moment));
            self.unsettled = unsettled;
            if self.ends_with_a_step {
                self.queue(&Event::Taken);
            }
            let _ = self.flush();
        }
        let _ = self.log.set_modified(SystemTime::now());
        if moment != Moment::Meanwhile {
            self.reserved_bytes = self.kept_bytes + self.log_bytes;
            let _ = self.folder.set_bytes(self.reserved_bytes);
        }
    }

    pub fn stop_running(&mut self) {
        self.running = None;
    }

    /// Returns whether the file needs no further watching.
    fn settle_file(&mut self, id: Id, is_shared: bool, moment: Moment) -> bool {
        let Some(name) = self.tree.remaining_name(id) else { return true };
        let look = |path: PathBuf| self.roots.entry(&path).and_then(|it| Ok((it.state()?, it)));
        let (mut state, entry) = match self.tree.path_after(name).map(look) {
            Some(Ok((Some(state), entry))) if self.is_still(id, &state) => (state, entry),
            // Code has closed a directory on the way to it, and may open it again.
            Some(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                return moment == Moment::Finally;
            }
            _ => {
                self.record(Event::Left(id, After::Lost));
                return true;
            }
        };
        let is_open = match state.kind {
            Kind::File if moment != Moment::Finally => {
                entry.read().ok().and_then(|it| has_writers(&it))
            }
            _ => Some(false),
        };
        // Where the writer may be another program, the file counts as the run's until the run ends.
        let stays_open = is_open == Some(true) && !is_shared;
        let file = self.tree.file(id);
        if is_open != Some(false) && moment == Moment::Meanwhile {
            return false;
        }
        let has_commits = file.is_kept && self.has_commits_in_its_log(name);
        let is_as_noted = matches!(&file.after, After::Open { state: noted, is_rewritten }
            if noted.looks_like(&state) && (*is_rewritten || !has_commits));
        if stays_open && is_as_noted {
            return false;
        }
        self.has_late_changes |= matches!(file.after, After::Open { .. }) && !is_as_noted;
        let is_same = |version: Entry| entry.has_the_content_of(&version);
        let is_rewritten =
            has_commits || (file.is_kept && !self.kept.version(id).is_ok_and(is_same));
        if stays_open {
            self.record(Event::Left(id, After::Open { state, is_rewritten }));
            return false;
        }
        let is_needless = file.is_kept && !is_rewritten && !file.has_other_names;
        state.digest = entry.digest(&state);
        self.record(Event::Left(id, After::Settled { state, is_rewritten }));
        if is_needless && is_open == Some(false) {
            self.drop_version(id);
        }
        true
    }

    /// Whether the run has written to this database's write-ahead log. The database then looks
    /// unchanged, but whoever opens it next merges the log into it, so its old version is needed.
    fn has_commits_in_its_log(&self, id: Id) -> bool {
        let Some(Spot(directory, name)) = &self.tree.nodes[id].place else { return false };
        LOG_SUFFIXES.iter().any(|suffix| {
            let name = Name([&name.0, OsStr::new(suffix)].join(OsStr::new("")));
            let Some(log) = self.tree.occupant(&Spot(*directory, name)) else { return false };
            let found = self.tree.path_after(log).map(|path| self.roots.entry(&path)?.state());
            let before = self.tree.file(log).before.as_ref();
            matches!(found, Some(Ok(Some(found)))
                if found.size > 0 && before.is_none_or(|it| !it.looks_like(&found)))
        })
    }

    /// Settles the files that are still open and have a name at or below `path`, and returns their
    /// paths.
    pub fn release_files_in(&mut self, path: &Path) -> Vec<PathBuf> {
        let path_of = |id: &Id| Some((*id, self.tree.path_after(self.tree.remaining_name(*id)?)?));
        let files = self.unsettled.keys().filter(|id| self.tree.file(**id).kind == Kind::File);
        let named = self.roots.entry(path).and_then(|entry| entry.state()).ok().flatten();
        let is_reached = |(id, own): &(Id, PathBuf)| {
            let states = self.tree.file(*id).last_state().zip(named.as_ref());
            own.starts_with(path)
                || states.is_some_and(|(own, named)| own.identity == named.identity)
        };
        let (ids, paths): (Vec<_>, _) = files.filter_map(path_of).filter(is_reached).unzip();
        for id in ids {
            self.unsettled.remove(&id);
            self.settle_file(id, false, Moment::Finally);
        }
        let _ = self.flush();
        paths
    }

    /// Takes on a file that an earlier run of the same sandbox has left open for writing.
    pub fn adopt(&mut self, path: &Path) -> io::Result<()> {
        if let Lookup { entry, present: Some((id, state)), .. } = self.look_up(path)? {
            self.copy(id, &entry.read()?, &state)?;
            self.touch(id, false);
        }
        Ok(())
    }

    /// Deletes the run from the store, for when it has changed nothing after all.
    pub fn discard(self) {
        let _ = fs::remove_dir_all(&self.folder.0);
    }

    fn record(&mut self, event: Event) {
        self.queue(&event);
        self.tree.apply(event);
    }

    fn queue(&mut self, event: &Event) {
        serde_json::to_writer(&mut self.unwritten, event).expect("our own types serialize");
        self.unwritten.push(b'\n');
        self.ends_with_a_step = matches!(event, Event::Step(_));
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.log_failure.is_none() {
            self.log_failure = self.log.write_all(&self.unwritten).err().map(|it| it.kind());
            self.log_bytes += self.unwritten.len() as u64;
        }
        self.unwritten.clear();
        self.log_failure.map_or(Ok(()), |kind| Err(kind.into()))
    }
}
