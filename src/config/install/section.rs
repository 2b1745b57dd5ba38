//! What an edit changes, and where in a client's file.

use serde_json::Value;

use crate::config::discovery::dialect::Dialect;

/// An entry's name, and the fields to set in it, or `None` to remove it.
pub type Change<'a> = (&'a str, Option<&'a Value>);

/// Identifies one map of servers within a client's file.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub dialect: Dialect,
    /// The project's path, which matters only for Claude Code, since it has a map for each project.
    pub project: &'a str,
}
