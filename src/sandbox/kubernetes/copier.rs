//! Copies one user's `/projects` to a pod and back, and their packages to it.
//!
//! Only the host starts an exchange, and one at a time, so two changes of a file never cross.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::link::PIECE_BYTES;
use super::messages::{Change, StorageAction, ToPod};
use super::spec::most_stored_bytes;
use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Problem, Result};
use crate::base::{sync, text};
use crate::files::projects::{Access, Content, Item, Mirror};
use crate::sandbox::Mounts;
use crate::sandbox::copies::{CopyRequest, CopyTask, Notes};

const PAUSE_IN_A_RUN: Duration = Duration::from_secs(1);
const PAUSE_BETWEEN_RUNS: Duration = Duration::from_secs(5);
const LOCK_INTERVAL: Duration = Duration::from_millis(5);
/// The most storage requests that a pod may have pending. The pod's PID 1 observes the same limit.
pub const MOST_REQUESTS: usize = 64;
const READ_ONLY: &str = "the bridge runs with --read-only";

/// The channels that connect the copier to a pod's `exec` stream and to its sandbox handle.
pub struct Channels {
    pub to_pod: mpsc::Sender<Vec<u8>>,
    pub copy_requests: mpsc::Receiver<CopyRequest>,
    pub requests: mpsc::Receiver<(u64, StorageAction)>,
    pub changes: mpsc::Receiver<Change>,
    pub notes: Notes,
}

/// The state that the copier's file work needs. It moves to the blocking pool for each step, and
/// back.
struct Files {
    store: Mirror,
    changes: mpsc::Receiver<Change>,
    to_pod: mpsc::Sender<Vec<u8>>,
    /// The package installation that was last copied to the pod.
    installation: Option<PathBuf>,
}

struct Copier {
    mounts: Mounts,
    files: Option<Files>,
    to_pod: mpsc::Sender<Vec<u8>>,
    notes: Notes,
    /// The version of `/projects` when it was last scanned for changes to send to the pod.
    version: Option<u64>,
    held: HashMap<u64, FileLock>,
    waiting: VecDeque<(u64, &'static str)>,
    is_in_a_run: bool,
}

/// Keeps a pod's files in step with the host's. Returns once the interpreter has `ended` and its
/// last changes are saved.
pub async fn copy(mounts: Mounts, channels: Channels, ended: impl Future) -> Result<()> {
    let Channels { to_pod, mut copy_requests, mut requests, changes, notes } = channels;
    mounts.store.prepare(Access::HostUser).await?;
    let (root, most_bytes) =
        (mounts.settings.paths.projects_dir(), most_stored_bytes(&mounts.settings));
    let store =
        sync::blocking(move || Mirror::open(&root, most_bytes).during(root.display())).await??;
    let files = Some(Files { store, changes, to_pod: to_pod.clone(), installation: None });
    let (version, held, waiting, is_in_a_run) = Default::default();
    let mut copier = Copier { mounts, files, to_pod, notes, version, held, waiting, is_in_a_run };
    let (mut ended, mut due) = (std::pin::pin!(ended), Instant::now() + PAUSE_BETWEEN_RUNS);
    loop {
        tokio::select! {
            biased;
            _ = &mut ended => return copier.fetch().await.map(drop),
            Some((copy_task, _done)) = copy_requests.recv() => {
                copier.run_task(copy_task).await?;
                due = Instant::now() + copier.pause();
            }
            () = sleep_until(due) => {
                let began = Instant::now();
                copier.fetch().await?;
                copier.send().await?;
                // Pause longer after a slow copy, so that a large `/projects` leaves the pod time
                // to run code.
                due = Instant::now() + copier.pause().max(4 * began.elapsed());
            }
            Some((request, action)) = requests.recv() => copier.handle_request(request, action).await?,
            () = sleep(LOCK_INTERVAL), if !copier.waiting.is_empty() => copier.grant_locks().await?,
        }
    }
}

impl Copier {
    fn pause(&self) -> Duration {
        if self.is_in_a_run { PAUSE_IN_A_RUN } else { PAUSE_BETWEEN_RUNS }
    }

    async fn run_task(&mut self, copy_task: CopyTask) -> Result<()> {
        self.is_in_a_run = matches!(copy_task, CopyTask::Send { .. });
        let CopyTask::Send { tag } = copy_task else { return self.fetch().await.map(drop) };
        self.send().await?;
        let packages = self.mounts.settings.paths.packages_dir();
        if Path::new(&tag).file_name() != Some(tag.as_ref()) {
            return Err(Problem::new("the pod's Python has no valid name"));
        }
        let sending = self.with_files(move |files| files.send_packages(&packages, &tag));
        if let Err(error) = sending.await? {
            self.notes.add(format!("The packages could not be copied to the pod: {error}."));
        }
        Ok(())
    }

    async fn handle_request(&mut self, request: u64, action: StorageAction) -> Result<()> {
        let mut failure = String::new();
        match action {
            StorageAction::Refresh => self.send().await?,
            StorageAction::Lock(_) if self.mounts.settings.read_only => {
                failure = format!("Read-only file system: {READ_ONLY}");
            }
            StorageAction::Lock(_) if self.waiting.len() >= MOST_REQUESTS => {
                failure = "too many processes are waiting for /projects".to_owned();
            }
            StorageAction::Lock(folder) => {
                self.waiting.push_back((request, folder));
                return self.grant_locks().await;
            }
            StorageAction::Unlock => {
                let own = |(path, _): &(PathBuf, _)| {
                    path.starts_with("memory") || path == "user_tools.py"
                };
                failure =
                    self.fetch().await?.into_iter().find(own).map(|it| it.1).unwrap_or_default();
                self.held.remove(&request);
            }
        }
        self.answer(request, &failure).await;
        Ok(())
    }

    async fn grant_locks(&mut self) -> Result<()> {
        for (request, folder) in std::mem::take(&mut self.waiting) {
            match self.with_files(move |files| files.store.try_lock(folder)).await? {
                Ok(None) => self.waiting.push_back((request, folder)),
                Ok(Some(lock)) => {
                    self.held.insert(request, lock);
                    self.send().await?;
                    self.answer(request, "").await;
                }
                Err(error) => {
                    self.answer(request, &format!("cannot lock /projects: {error}")).await
                }
            }
        }
        Ok(())
    }

    async fn answer(&self, request: u64, failure: &str) {
        let _ = self.to_pod.send(ToPod::Answer(request, failure).encode()).await;
    }

    async fn send(&mut self) -> Result<()> {
        let version = Some(self.mounts.store.version().await);
        if std::mem::replace(&mut self.version, version) == version {
            return Ok(());
        }
        let sending = self.with_files(|Files { store, to_pod, .. }| {
            store.give(|item, file| send_item(to_pod, Path::new("/projects"), &item, file))
        });
        sending.await?.during("cannot send /projects")
    }

    /// Saves the pod's changes to `/projects`. Returns the first few paths that could not be saved,
    /// each with a note that says why.
    async fn fetch(&mut self) -> Result<Vec<(PathBuf, String)>> {
        let _ = self.to_pod.send(ToPod::Collect.encode()).await;
        let files = self.files.as_mut().ok_or_else(|| Problem::internal("copying"))?;
        let first = files.changes.recv().await;
        if first == Some(Change::NoMore) {
            return Ok(Vec::new());
        }
        // Changes made while a lock is held are synced to disk, since they are memories or saved
        // tools, which must survive a crash.
        let (is_durable, read_only) = (!self.held.is_empty(), self.mounts.settings.read_only);
        let storing =
            self.with_files(move |files| files.store_changes(first, is_durable, read_only));
        let failures = storing.await?;
        failures.iter().for_each(|(_, note)| self.notes.add(note.clone()));
        // Force a new scan. A deletion that was not applied leaves the host's version unchanged,
        // yet the pod now lacks that file.
        self.version = None;
        Ok(failures)
    }

    async fn with_files<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Files) -> T + Send + 'static,
    ) -> Result<T> {
        let mut files = self.files.take().ok_or_else(|| Problem::internal("copying"))?;
        let (result, files) = sync::blocking(move || (work(&mut files), files)).await?;
        self.files = Some(files);
        Ok(result)
    }
}

impl Files {
    fn store_changes(
        &mut self,
        mut next: Option<Change>,
        is_durable: bool,
        read_only: bool,
    ) -> Vec<(PathBuf, String)> {
        let (Self { store, changes, to_pod, .. }, mut failures) = (self, Vec::new());
        let mut receive = || {
            let change = changes.blocking_recv();
            if let Some(Change::Piece(_)) = change {
                let _ = to_pod.blocking_send(ToPod::Received.encode());
            }
            change
        };
        while let Some(change) = next.filter(|change| *change != Change::NoMore) {
            // Only entries are handled here, which skips the remaining pieces of a file that was
            // refused.
            if let Change::Entry(item) = change {
                let pieces = std::iter::from_fn(|| as_piece(receive()));
                let stored = match read_only {
                    true if item.content == Content::Directory => Ok(()),
                    true => Err(io::Error::other(READ_ONLY)),
                    false => store.take(&item, pieces, is_durable),
                };
                if let (Err(error), ..MOST_REQUESTS) = (stored, failures.len()) {
                    let name = text::excerpt(&item.path.to_string_lossy(), 200).into_owned();
                    failures.push((
                        item.path,
                        format!("The change to /projects/{name} was not kept: {error}."),
                    ));
                }
            }
            next = receive();
        }
        failures
    }

    /// Copies the current package installation to the pod. The symbolic link to it is sent last, so
    /// the guest never sees half an installation.
    fn send_packages(&mut self, packages: &Path, tag: &str) -> io::Result<()> {
        // Repeat if the installation was replaced during the copy, since the old one may have been
        // deleted midway.
        while let Ok(name) = std::fs::read_link(packages.join(tag))
            && self.installation.as_ref() != Some(&name)
        {
            let (to_pod, folder) = (&self.to_pod, Path::new("/packages"));
            let installation = folder.join(&name);
            Mirror::open(&packages.join(&name), 0)?
                .give(|item, file| send_item(to_pod, &installation, &item, file))?;
            let link = Item { path: tag.into(), content: Content::Link(name.clone()) };
            send_item(to_pod, folder, &link, None)?;
            self.installation = Some(name);
        }
        Ok(())
    }
}

fn as_piece(change: Option<Change>) -> Option<io::Result<Bytes>> {
    match change {
        Some(Change::Piece(piece)) => Some(Ok(piece)),
        Some(Change::EndOfFile { is_whole: true }) => None,
        _ => Some(Err(io::Error::other("it did not arrive whole"))),
    }
}

fn send_item(
    to_pod: &mpsc::Sender<Vec<u8>>,
    folder: &Path,
    item: &Item,
    file: Option<File>,
) -> io::Result<()> {
    let send = |message: ToPod<'_>| {
        to_pod.blocking_send(message.encode()).map_err(|_| io::Error::other("the pod is gone"))
    };
    send(ToPod::Entry(folder, item))?;
    let (Some(file), Content::File { size, .. }) = (file, &item.content) else { return Ok(()) };
    let (mut file, mut piece) = (file.take(*size), [0; PIECE_BYTES]);
    loop {
        match file.read(&mut piece) {
            Ok(length @ 1..) => send(ToPod::Piece(&piece[..length]))?,
            end => return send(ToPod::EndOfFile { is_whole: end.is_ok() }),
        }
    }
}
