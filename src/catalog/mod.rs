//! What is known about servers' tools, and the names by which Python reaches them.

pub mod alias;
pub mod docs;
pub mod signature;
mod tools;

pub use self::tools::{Tool, ToolSet};
