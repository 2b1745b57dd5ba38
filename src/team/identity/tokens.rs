//! The bridge's own access tokens. Each is a small file named after its hash, so adding or revoking
//! one takes effect at once.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Caller, Credential, Refusal, User};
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
    fn id(&self) -> &str {
        text::first_chars(&self.sha256, 32)
    }

    pub fn holder(&self) -> User {
        User { name: self.user.clone(), issuer: None }
    }
}

/// The stored tokens. Every method blocks on file operations.
#[derive(Clone)]
pub struct Tokens(RecordFolder<Token>);

/// Checks a user's name. It may not have a colon, which marks a provider's users, a comma, which
/// separates admins in a list, or a star, which means everyone.
fn check_name(name: &str) -> Result<()> {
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

    /// Creates a token for `user` and returns it. Only its hash is stored.
    pub fn add(&self, user: &str, mut groups: Vec<String>) -> Result<String> {
        check_name(user)?;
        let _lock = self.0.lock()?;
        // Give all of a user's tokens the same groups, or one token could evade a group's rules.
        let earlier = self.of(user);
        groups.extend(earlier.iter().flat_map(|token| token.groups.clone()));
        groups.sort();
        groups.dedup();
        for token in earlier.into_iter().map(|token| Token { groups: groups.clone(), ..token }) {
            self.0.write(token.id(), &token)?;
        }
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

    fn of(&self, user: &str) -> Vec<Token> {
        self.all().into_iter().filter(|token| token.user == user).collect()
    }

    /// Revokes all of a user's tokens, and returns how many there were.
    pub fn revoke(&self, user: &str) -> Result<usize> {
        let (_lock, theirs) = (self.0.lock()?, self.of(user));
        for path in theirs.iter().map(|token| self.0.path(token.id(), "json")) {
            std::fs::remove_file(&path).during(format_args!("cannot remove {}", path.display()))?;
        }
        Ok(theirs.len())
    }

    /// Whether a token has been revoked. An error means that this cannot be told now, which is no
    /// reason to end the user's runs.
    pub fn is_revoked(&self, id: &str) -> Result<bool> {
        let path = self.0.path(id, "json");
        Ok(!path.try_exists().during(path.display())?)
    }

    pub fn verify(&self, secret: &str) -> Result<Caller, Refusal> {
        let sha256 = text::digest(secret, 64);
        let token = self.0.read(&sha256[..32])?.filter(|token| token.sha256 == sha256);
        let token = token.ok_or(Refusal::Invalid("the token is unknown or revoked"))?;
        Ok(Caller {
            user: token.holder(),
            credential: Credential::Token(token.id().to_owned()),
            groups: token.groups,
        })
    }
}
