//! What the user allows: the policy's rules, and the approval requests that wait for an answer.

pub mod policy;
pub mod requests;
