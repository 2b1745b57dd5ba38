//! What the user allows: the policy's rules, and the approval requests that wait for an answer.

mod answer;
pub mod guard;
pub mod policy;
pub mod remembered;
pub mod requests;
