//! The users who have ever used `serve`, and the folder in which each one's data is kept.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::problem::Result;
use crate::base::records::RecordFolder;
use crate::base::settings::Paths;
use crate::base::{json, text};

const FOLDER: &str = "users";

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct User {
    /// The user named in one of the bridge's tokens, or `oidc:` followed by the provider's subject.
    pub name: String,
    pub issuer: Option<String>,
}

impl User {
    fn id(&self) -> String {
        text::digest(json::encode(&(&self.issuer, &self.name)), 32)
    }
}

/// The stored list of users. Its methods block on file operations.
#[derive(Clone)]
pub struct UserList {
    config_dir: PathBuf,
    records: RecordFolder<User>,
}

impl UserList {
    pub fn new(paths: &Paths) -> Self {
        let config_dir = paths.config_dir.clone();
        Self { records: RecordFolder::new(config_dir.join(FOLDER)), config_dir }
    }

    pub fn paths_of(&self, user: &User) -> Paths {
        Paths::new(self.config_dir.join(FOLDER).join(user.id()), self.config_dir.clone())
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
