//! End-to-end tests of the real binary, with real sandboxes and a fixture MCP server.
//! They need nothing but Python.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]
#![allow(clippy::disallowed_methods, reason = "these tests do not run on Windows")]

#[path = "../support/mod.rs"]
mod support;

mod adopt;
mod approval_page;
mod approvals;
mod arguments;
mod audit;
mod builtin;
mod calls;
mod code;
mod concurrency;
mod confinement;
mod console;
mod database;
mod discovery;
mod doctor;
mod exec;
mod faults;
mod folders;
mod guard;
mod help;
mod hints;
mod images;
mod install;
mod installs;
mod interrupts;
mod isolation;
mod jobs;
mod journal;
mod late_imports;
mod layout;
mod limits;
mod manual;
mod memory;
mod openapi;
mod otlp;
mod outputs;
mod ownership;
mod packages;
mod panics;
mod plans;
mod policy;
mod protocol;
mod recovery;
mod released;
mod reload;
mod remembered;
mod remote;
mod requests;
mod restarts;
mod results;
mod roots;
mod saved_tools;
mod search;
mod search_model;
mod secrets;
mod server_starts;
mod sessions;
mod shapes;
mod soak;
mod storage;
mod tasks;
mod team;
mod tool_changes;
mod upstream;
mod workflows;
