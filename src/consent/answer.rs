//! The user's answer to an approval request.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The channel through which the user answered an approval request.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Via {
    Elicitation,
    Terminal,
    Command,
    Console,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Answer {
    pub is_approved: bool,
    pub via: Via,
    /// Who answered: the user of `serve`, or else the account on this machine.
    pub by: String,
    pub at: Timestamp,
}

impl Answer {
    pub fn now(is_approved: bool, via: Via, by: &str) -> Self {
        Self { is_approved, via, by: by.to_owned(), at: Timestamp::now() }
    }

    pub fn verb(&self) -> &'static str {
        if self.is_approved { "approved" } else { "declined" }
    }
}
