//! The sandbox manual: the MCP resource and `runtime.capability_summary()` alike.

pub const MANUAL: &str = include_str!("manual.md");
