//! The guard against prompt injection. It asks about a call if the model wrote its code after
//! reading text that could have hijacked it. `docs/guard.md` has the rules.
//!
//! It keeps two labels: what a session holds ([`SessionLabels`]), and what the model has been shown
//! ([`Conversation`]). `run::guarding` applies them to a run's calls.

pub mod addresses;
mod arguments;
mod conversation;
pub mod names;
mod projects;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod protected;
mod session;
mod store;
pub mod targets;
mod words;

use std::sync::Arc;

use indexmap::IndexMap;

use self::addresses::RecentResults;
pub use self::arguments::Arguments;
pub use self::conversation::Conversation;
pub use self::projects::ProjectsLabel;
pub use self::protected::{PathsNamed, ProtectedPaths};
pub use self::session::{Incoming, SessionLabels};
pub use self::store::{Holder, LabelStore};
use crate::base::request::label::Level;
use crate::base::sync::Lock;
use crate::db::Database;
use crate::files::projects::ProjectsFolder;

/// Clients choose their own names. The label of one that makes way is still in the database.
const MOST_CONVERSATIONS: usize = 16;

/// The columns of the guard's table.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CallKind {
    Read,
    /// A write by a tool that says `openWorldHint: false`.
    LocalWrite,
    /// Any other write, or a read of a web address that no result has held.
    Outbound,
}

impl CallKind {
    /// Whether the guard stops such a call by code whose author had read text of this level.
    pub fn is_stopped_after(self, read: Level) -> bool {
        match self {
            Self::Read => false,
            Self::LocalWrite => read == Level::Outside,
            Self::Outbound => read >= Level::Local,
        }
    }
}

/// What the guard knows across one user's sessions.
pub struct Guard {
    pub projects: Arc<ProjectsLabel>,
    pub results: Lock<RecentResults>,
    store: LabelStore,
    /// By the client's name. The most recently used comes last.
    conversations: Lock<IndexMap<String, Arc<Conversation>>>,
}

impl Guard {
    /// The label of `projects` is stored as that of `holder`.
    pub fn new(database: Database, projects: Arc<ProjectsFolder>, holder: Holder) -> Self {
        let store = LabelStore(database);
        Self {
            projects: Arc::new(ProjectsLabel::new(projects, store.clone(), holder)),
            results: Lock::default(),
            store,
            conversations: Lock::default(),
        }
    }

    /// Where connections come and go, all those of one client count as one conversation.
    pub fn conversation_of(&self, client: &str) -> Arc<Conversation> {
        let mut conversations = self.conversations.lock();
        let conversation = conversations.shift_remove(client).unwrap_or_else(|| {
            Arc::new(Conversation::stored(self.store.clone(), Holder::Client(client.to_owned())))
        });
        if conversations.len() == MOST_CONVERSATIONS {
            conversations.shift_remove_index(0);
        }
        conversations.insert(client.to_owned(), conversation.clone());
        conversation
    }
}
