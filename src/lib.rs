//! An MCP server with one tool, `run_python`, whose sandboxed code calls other MCP servers.
//!
//! This library exists for the `mcp-bridge` binary. `ARCHITECTURE.md` is the map of it.

mod actors;
mod asking;
mod audit;
mod backoff;
mod bridge;
mod catalog;
mod cli;
mod clock;
mod context;
mod directory;
mod discovery;
mod fault;
mod files;
mod image;
mod indexer;
mod install;
mod json;
mod limits;
mod log_file;
mod messages;
mod outcome;
mod packages;
mod plan;
mod policy;
mod problem;
mod process;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod request;
mod restarts;
mod roots;
mod run;
mod sandbox;
mod server;
mod session_state;
mod settings;
mod store;
mod sync;
mod telemetry;
mod text;
mod upstream;
mod wire;

pub use cli::main;
