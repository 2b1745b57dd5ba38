//! What is known about servers' tools, and the names by which Python reaches them.

pub mod alias;
pub mod api_arguments;
mod brevity;
pub mod cache;
mod details;
pub mod docs;
mod schema;
pub mod search;
pub mod shape;
pub mod signature;
mod terms;
mod tools;
pub mod validation;
mod verbs;

pub use self::tools::{Introduction, Tool, ToolSet, Withheld};
