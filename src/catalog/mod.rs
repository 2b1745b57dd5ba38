//! The catalog of servers' tools: their documentation, their return types, and search over them.

pub mod api_arguments;
mod brevity;
pub mod cache;
pub mod changes;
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
