//! An MCP server with one tool, `run_python`, whose sandboxed code calls other MCP servers.
//!
//! This library exists for the `mcp-bridge` binary. `ARCHITECTURE.md` is the map of it.

mod actors;
mod audit;
mod base;
mod bridge;
mod catalog;
mod cli;
mod config;
mod consent;
mod console;
mod db;
mod files;
mod jobs;
mod mcp;
mod messages;
mod os;
mod plans;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod run;
mod sandbox;
mod team;
mod tenant;
mod upstream;
mod workflows;

pub use cli::main;
