//! Identifies callers of `serve`, by one of the bridge's own tokens or by an OpenID provider's.

mod keys;
pub mod provider;
pub mod tokens;

use jiff::Timestamp;

use crate::base::problem::Problem;
use crate::tenant::users::User;

#[derive(Clone)]
pub struct Caller {
    pub user: User,
    pub groups: Vec<String>,
    pub credential: Credential,
}

#[derive(Clone)]
pub enum Credential {
    /// The ID of one of the bridge's own tokens, which is valid until it is revoked.
    Token(String),
    /// A token from the OpenID provider, which is valid until this time.
    Provider(Timestamp),
}

pub enum Refusal {
    Missing,
    Invalid(&'static str),
    /// The token cannot be checked at the moment, so the caller must not be told to discard it.
    Unverifiable(Problem),
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self::Unverifiable(problem)
    }
}
