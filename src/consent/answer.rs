//! The user's answer to an approval request.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::request::RequestId;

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
    /// The numbers of the writes without which a plan was approved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<usize>,
    /// The run that has acted on the answer, which need not be the one that asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_by: Option<RequestId>,
}

impl Answer {
    pub fn now(is_approved: bool, via: Via, by: &str) -> Self {
        Self {
            is_approved,
            via,
            by: by.to_owned(),
            at: Timestamp::now(),
            left_out: Vec::new(),
            used_by: None,
        }
    }

    pub fn verb(&self) -> &'static str {
        match self.is_approved {
            true if self.left_out.is_empty() => "approved",
            true => "partly approved",
            false => "declined",
        }
    }
}
