//! An MCP server with one tool, `run_python`, whose sandboxed code calls other MCP servers.
//!
//! This library exists for the `mcp-bridge` binary. `ARCHITECTURE.md` is the map of it.

mod actors;
mod approval;
mod audit;
mod base;
mod bridge;
mod catalog;
mod cli;
mod console;
mod diagnosis;
mod directory;
mod discovery;
mod folders;
mod identity;
mod install;
mod job;
mod meaning;
mod messages;
mod outputs;
mod packages;
mod plan;
mod policy;
mod process;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod request;
mod run;
mod sandbox;
mod server;
mod settings;
mod store;
mod team;
mod telemetry;
mod tenant;
mod upkeep;
mod upstream;
mod wire;

pub use cli::main;
