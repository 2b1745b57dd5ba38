//! Identifies callers of `serve`, by one of the bridge's own tokens or by an OpenID provider's.

mod exchange;
mod keys;
pub mod provider;

use jiff::Timestamp;

use crate::base::problem::Problem;
use crate::consent::policy::Groups;
use crate::tenant::users::User;
use crate::tenant::users::tokens::Token;

#[derive(Clone)]
pub struct Caller {
    pub user: User,
    pub groups: Groups,
    pub credential: Credential,
}

#[derive(Clone)]
pub enum Credential {
    /// The ID of one of the bridge's own tokens, which is valid until it is revoked.
    Token(String),
    /// A token from the OpenID provider, which is valid until this time.
    Provider(Timestamp),
    /// No token stands behind the caller, who is let in for as long as their user is not revoked.
    /// A browser that has signed in at the provider is such a caller.
    Account,
}

impl From<Token> for Caller {
    fn from(token: Token) -> Self {
        Self {
            user: User::with_tokens(&token.user),
            credential: Credential::Token(token.id().to_owned()),
            groups: Groups::Listed(token.groups),
        }
    }
}

pub enum Refusal {
    Missing,
    Invalid(&'static str),
    /// The token is sound, but its user is not let in, so a new token would not help.
    Forbidden(Problem),
    /// The token cannot be checked at the moment, so the caller must not be told to discard it.
    Unverifiable(Problem),
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self::Unverifiable(problem)
    }
}
