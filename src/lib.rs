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
mod install;
mod job;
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
mod telemetry;
mod tenant;
mod upstream;
mod wire;

pub use cli::main;

/// For the test that runs two tenants in its own process. No release promises any of it.
#[doc(hidden)]
pub mod internals {
    pub use crate::bridge::{Bridge, Lifetime};
    pub use crate::messages::session::Script;
    pub use crate::process::HELPER_PROGRAM;
    pub use crate::settings::{Environment, Settings};
    pub use crate::tenant::{Requester, RunEvent, Tenant};
}
