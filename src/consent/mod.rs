//! What the person allows: the policy's rules, and the requests that wait for their answer.

pub mod policy;
pub mod requests;
