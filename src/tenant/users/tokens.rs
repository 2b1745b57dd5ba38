//! The bridge's own access tokens. Each is a small file named after its hash, so adding or revoking
//! one takes effect at once.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Problem, Result};
use crate::base::records::RecordFolder;
use crate::base::request::random_id;
use crate::base::settings::Paths;
use crate::base::text;

pub const PREFIX: &str = "mcpb_";
const LONGEST_NAME: usize = 128;

#[derive(Serialize, Deserialize)]
pub struct Token {
    pub user: String,
    pub groups: Vec<String>,
    pub created_at: Timestamp,
    sha256: String,
}

impl Token {
    pub fn id(&self) -> &str {
        text::first_chars(&self.sha256, 32)
    }
}

/// The stored tokens. Every method blocks on file operations, and those that change a token need
/// [`Tokens::lock`] to be held.
#[derive(Clone)]
pub struct Tokens(RecordFolder<Token>);

/// Checks a user's name. It may not have a colon, which marks a provider's users, a comma, which
/// separates admins in a list, or a star, which means everyone.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = text::escape_controls(name) == name
        && name.trim() == name
        && !name.contains([':', ',', '*']);
    if is_plain && (1..=LONGEST_NAME).contains(&name.chars().count()) {
        return Ok(());
    }
    let problem = Problem::new(format!("{:?} cannot be a user's name", text::shorten(name, 60)));
    Err(problem.hint(format!("use 1 to {LONGEST_NAME} visible characters with no colon, comma or star, as in alice@example.com")))
}

impl Tokens {
    pub fn new(paths: &Paths) -> Self {
        Self(RecordFolder::new(paths.config_dir.join("users/tokens")))
    }

    pub fn lock(&self) -> Result<FileLock> {
        self.0.lock()
    }

    /// Creates a token for `user` and returns it. Only its hash is stored.
    pub fn add(&self, user: &str, groups: Vec<String>) -> Result<String> {
        let secret = format!("{PREFIX}{}{}", random_id(), random_id());
        let sha256 = text::digest(&secret, 64);
        let token = Token { user: user.to_owned(), groups, created_at: Timestamp::now(), sha256 };
        self.0.write(token.id(), &token).map(|()| secret)
    }

    /// Lists the tokens, oldest first. A damaged record is left out, as it lets nobody in.
    pub fn all(&self) -> Vec<Token> {
        let mut all: Vec<_> = self.0.ids().iter().filter_map(|id| self.0.read(id).ok()?).collect();
        all.sort_by_key(|token| token.created_at);
        all
    }

    pub fn of(&self, user: &str) -> Vec<Token> {
        self.all().into_iter().filter(|token| token.user == user).collect()
    }

    /// Returns a user's groups, or `None` if they have no token. An error means that a token which
    /// may be theirs cannot be read.
    pub fn groups_of(&self, user: &str) -> Result<Option<Vec<String>>> {
        let mut found = Ok(None);
        for id in self.0.ids() {
            match self.0.read(&id) {
                Ok(Some(token)) if token.user == user => return Ok(Some(token.groups)),
                Ok(_) => {}
                Err(problem) => found = Err(problem),
            }
        }
        found
    }

    /// Gives all of a user's tokens the same groups, or one token could evade a group's rules.
    pub fn set_groups(&self, user: &str, groups: &[String]) -> Result<()> {
        let mut tokens = self.of(user).into_iter().map(|it| Token { groups: groups.into(), ..it });
        tokens.try_for_each(|token| self.0.write(token.id(), &token))
    }

    pub fn revoke(&self, tokens: &[Token]) -> Result<()> {
        tokens.iter().try_for_each(|token| self.0.remove(token.id()))
    }

    pub fn with_id(&self, id: &str) -> Result<Option<Token>> {
        self.0.read(id)
    }

    /// Whether a token has been revoked. An error means that this cannot be told now, which is no
    /// reason to end the user's runs.
    pub fn is_revoked(&self, id: &str) -> Result<bool> {
        let path = self.0.path(id, "json");
        Ok(!path.try_exists().during(path.display())?)
    }

    pub fn with_secret(&self, secret: &str) -> Result<Option<Token>> {
        let sha256 = text::digest(secret, 64);
        Ok(self.0.read(&sha256[..32])?.filter(|token| token.sha256 == sha256))
    }
}
