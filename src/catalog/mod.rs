//! What is known about servers' tools, and the names by which Python reaches them.

pub mod api_arguments;
mod brevity;
pub mod cache;
mod details;
pub mod docs;
pub mod embedding;
pub mod search;
pub mod servers;
pub mod shape;
pub mod signature;
mod terms;
pub mod validation;
mod verbs;
