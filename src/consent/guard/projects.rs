//! The label of `/projects`. The host sees that files there change, but not who changes them, so a
//! change takes the label of every session that could have made it.

use std::sync::{Arc, OnceLock, Weak};

use tokio::sync::{Mutex, watch};

use super::session::SessionLabels;
use super::store::{Holder, LabelStore};
use crate::base::problem::Result;
use crate::base::request::label::{Label, Level};
use crate::base::sync::{self, Lock, Task};
use crate::files::projects::ProjectsFolder;

pub struct ProjectsLabel {
    folder: Arc<ProjectsFolder>,
    store: LabelStore,
    holder: Holder,
    sessions: Lock<Vec<Member>>,
    progress: Mutex<Progress>,
    follower: OnceLock<Task>,
}

/// A session that has `/projects` mounted.
struct Member {
    labels: Arc<SessionLabels>,
    is_running: bool,
    has_read_in_this_run: bool,
}

impl Member {
    /// Hijacked code may leave a thread behind that writes between runs.
    fn may_be_writing(&self) -> bool {
        self.is_running || self.labels.author_level() > Level::Nothing
    }
}

struct Progress {
    writes: watch::Receiver<()>,
    /// What the stored label must still be raised to, if the database has failed.
    unstored: Label,
}

impl ProjectsLabel {
    pub(super) fn new(folder: Arc<ProjectsFolder>, store: LabelStore, holder: Holder) -> Self {
        let progress = Mutex::new(Progress { writes: folder.writes(), unstored: Label::default() });
        Self {
            folder,
            store,
            holder,
            sessions: Lock::default(),
            progress,
            follower: OnceLock::new(),
        }
    }

    pub async fn begin_run(self: &Arc<Self>, session: &Arc<SessionLabels>) {
        self.follower
            .get_or_init(|| sync::spawn(follow(Arc::downgrade(self), self.folder.writes())));
        // Earlier changes, such as the user's own edits, are not this run's.
        self.folder.update().await;
        self.label_changes().await;
        let mut sessions = self.sessions.lock();
        sessions.retain(|it| !Arc::ptr_eq(&it.labels, session));
        let labels = session.clone();
        sessions.push(Member { labels, is_running: true, has_read_in_this_run: false });
    }

    /// Must be called after the run's changes have been collected, and before its reply.
    pub async fn end_run(&self, session: &Arc<SessionLabels>) {
        self.label_changes().await;
        let has_read = self.update(session, |member| {
            member.is_running = false;
            std::mem::take(&mut member.has_read_in_this_run)
        });
        // The guest reports only a run's first read, and another bridge may have written since.
        if has_read == Some(true) {
            session.take_in_text(&self.label().await);
        }
    }

    /// Raises what the session holds for a read from `/projects`, and returns that folder's label.
    pub async fn note_read(&self, session: &Arc<SessionLabels>) -> Label {
        self.update(session, |member| member.has_read_in_this_run = true);
        self.folder.update().await;
        self.label_changes().await;
        let label = self.label().await;
        session.take_in_text(&label);
        label
    }

    fn update<T>(&self, session: &Arc<SessionLabels>, change: fn(&mut Member) -> T) -> Option<T> {
        self.sessions.lock().iter_mut().find(|it| Arc::ptr_eq(&it.labels, session)).map(change)
    }

    async fn label(&self) -> Label {
        let stored = self.in_store(|store, holder| store.read(holder)).await;
        let mut label = stored.unwrap_or_else(|problem| {
            tracing::warn!("The guard assumes the worst of /projects: {}", problem.cause);
            Label::new(Level::Outside, "/projects, whose label cannot be read")
        });
        label.raise(&self.progress.lock().await.unstored);
        label
    }

    /// Raises the label for the changes that have been seen since the last call.
    async fn label_changes(&self) {
        let mut progress = self.progress.lock().await;
        let has_changed = progress.writes.borrow_and_update().has_changed();
        {
            let mut sessions = self.sessions.lock();
            for writer in sessions.iter().filter(|it| has_changed && it.may_be_writing()) {
                progress.unstored.raise(&writer.labels.holds().lock());
            }
            for reader in sessions.iter().filter(|it| it.has_read_in_this_run) {
                reader.labels.take_in_text(&progress.unstored);
            }
            // Only now, so that a session which has just ended still answers for its last change.
            sessions.retain(|it| Arc::strong_count(&it.labels) > 1);
        }
        if progress.unstored.is_nothing() {
            return;
        }
        let label = progress.unstored.clone();
        match self.in_store(move |store, holder| store.raise(holder, &label)).await {
            Ok(_) => progress.unstored = Label::default(),
            Err(problem) => {
                tracing::warn!("Cannot store the label of /projects: {}", problem.cause)
            }
        }
    }

    async fn in_store(
        &self,
        act: impl FnOnce(LabelStore, &Holder) -> Result<Label> + Send + 'static,
    ) -> Result<Label> {
        let (store, holder) = (self.store.clone(), self.holder.clone());
        sync::blocking(move || act(store, &holder)).await?
    }
}

/// Labels changes as they happen, so that other bridges need not wait for the end of a long run.
async fn follow(label: Weak<ProjectsLabel>, mut writes: watch::Receiver<()>) {
    while writes.changed().await.is_ok() {
        let Some(label) = label.upgrade() else { return };
        label.label_changes().await;
    }
}
