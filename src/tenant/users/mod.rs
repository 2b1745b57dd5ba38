//! The users of `serve`: their groups, whether they are revoked, and where their data is kept.

pub mod tokens;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use self::tokens::Tokens;
use crate::base::problem::{During, Result};
use crate::base::records::RecordFolder;
use crate::base::settings::Paths;
use crate::base::{json, text};
use crate::consent::policy::Groups;

const FOLDER: &str = "users";

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct User {
    /// The user named in one of the bridge's tokens, or `oidc:` followed by the provider's subject.
    pub name: String,
    pub issuer: Option<String>,
}

impl User {
    /// The user whom the bridge's own tokens know by `name`.
    pub fn with_tokens(name: &str) -> Self {
        Self { name: name.to_owned(), issuer: None }
    }

    fn id(&self) -> String {
        text::digest(json::encode(&(&self.issuer, &self.name)), 32)
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    user: User,
    /// The groups in a provider's latest token, or those of the bridge's own revoked tokens.
    #[serde(default)]
    groups: Groups,
}

/// The stored list of users. Its methods block on file operations.
#[derive(Clone)]
pub struct UserList {
    config_dir: PathBuf,
    records: RecordFolder<Record>,
    /// The provider's users who are revoked. The file's existence is what counts, so that damage to
    /// it lets nobody in.
    revoked: RecordFolder<User>,
    pub tokens: Tokens,
}

impl UserList {
    pub fn new(paths: &Paths) -> Self {
        let (config_dir, folder) = (paths.config_dir.clone(), paths.config_dir.join(FOLDER));
        Self {
            revoked: RecordFolder::new(folder.join("revoked")),
            tokens: Tokens::new(paths),
            records: RecordFolder::new(folder),
            config_dir,
        }
    }

    pub fn paths_of(&self, user: &User) -> Paths {
        Paths::new(self.config_dir.join(FOLDER).join(user.id()), self.config_dir.clone())
    }

    fn record(&self, user: &User) -> Option<Record> {
        self.records.read(&user.id()).ok().flatten()
    }

    pub fn is_enrolled(&self, user: &User) -> bool {
        self.record(user).is_some()
    }

    pub fn enrol(&self, user: &User) -> Result<()> {
        let _lock = self.records.lock()?;
        if self.is_enrolled(user) {
            return Ok(());
        }
        self.records.write(&user.id(), &Record { user: user.clone(), groups: Groups::Unknown })
    }

    pub fn all(&self) -> Vec<User> {
        let records =
            self.records.ids().into_iter().filter_map(|id| self.records.read(&id).ok()?);
        let mut users = Vec::from_iter(records.map(|record| record.user));
        users.sort_by(|one, other| one.name.cmp(&other.name));
        users
    }

    /// Returns the groups in which a user may act now, or `None` if they are revoked. An error
    /// means that this cannot be told at the moment.
    pub fn current_groups(&self, user: &User) -> Result<Option<Groups>> {
        if user.issuer.is_none() {
            return Ok(self.tokens.groups_of(&user.name)?.map(Groups::Listed));
        }
        let marker = self.revoked.path(&user.id(), "json");
        let is_revoked = marker.try_exists().during(marker.display())?;
        Ok((!is_revoked).then(|| self.remembered_groups(user)))
    }

    pub fn remembered_groups(&self, user: &User) -> Groups {
        self.record(user).map(|record| record.groups).unwrap_or_default()
    }

    pub fn remember_groups(&self, user: &User, groups: &Groups) -> Result<()> {
        let _lock = self.records.lock()?;
        self.records.write(&user.id(), &Record { user: user.clone(), groups: groups.clone() })
    }

    /// Returns the name and groups of everyone who has a token or has ever signed in.
    pub fn names_and_groups(&self) -> Vec<(String, Groups)> {
        let holders = self.tokens.all().into_iter().map(|it| (it.user, Groups::Listed(it.groups)));
        let others =
            self.all().into_iter().map(|it| (it.name.clone(), self.remembered_groups(&it)));
        holders.chain(others).collect()
    }

    /// Refuses a provider's user from now on, whatever tokens the provider gives them.
    pub fn revoke_at_provider(&self, user: &User) -> Result<()> {
        self.revoked.write(&user.id(), user)
    }

    pub fn restore(&self, user: &User) -> Result<()> {
        self.revoked.remove(&user.id())
    }
}
