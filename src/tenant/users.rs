//! The users who have come, and the folder that each one's things are in.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::problem::Result;
use crate::base::records::RecordFolder;
use crate::base::settings::Settings;
use crate::base::{json, text};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct User {
    /// A token's user, or `oidc:` and the subject.
    pub name: String,
    pub issuer: Option<String>,
}

impl User {
    fn id(&self) -> String {
        text::digest(json::encode(&(&self.issuer, &self.name)), 32)
    }
}

/// Its methods block.
#[derive(Clone)]
pub struct UserList {
    folder: PathBuf,
    records: RecordFolder<User>,
}

impl UserList {
    pub fn new(settings: &Settings) -> Self {
        let folder = settings.config_dir.join("users");
        Self { records: RecordFolder::new(folder.clone()), folder }
    }

    pub fn folder_of(&self, user: &User) -> PathBuf {
        self.folder.join(user.id())
    }

    pub fn enrol(&self, user: &User) -> Result<()> {
        match self.records.read(&user.id()) {
            Ok(Some(_)) => Ok(()),
            _ => self.records.write(&user.id(), user),
        }
    }

    pub fn all(&self) -> Vec<User> {
        let mut users: Vec<_> =
            self.records.ids().iter().filter_map(|id| self.records.read(id).ok()?).collect();
        users.sort_by(|one, other| one.name.cmp(&other.name));
        users
    }
}
