//! The sandbox manual, which both the MCP resource and `runtime.capability_summary()` return.

pub const MANUAL: &str = include_str!("manual.md");
