//! Who is calling `serve`: the holder of one of our tokens, or of an OpenID provider's.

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
    /// The ID of a token of ours, which holds until it is revoked.
    Token(String),
    /// The provider's word, which holds until then.
    Provider(Timestamp),
}

pub enum Refusal {
    Missing,
    Invalid(&'static str),
    /// We cannot tell now, so the caller must not throw the token away.
    Unverifiable(Problem),
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self::Unverifiable(problem)
    }
}
