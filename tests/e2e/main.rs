//! End-to-end tests of the real binary, with real sandboxes and a fixture MCP server.
//! They need nothing but Python.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod builtin;
mod calls;
mod code;
mod discovery;
mod doctor;
mod exec;
mod isolation;
mod protocol;
mod reload;
mod restarts;
mod sessions;
mod upstream;
