//! The binary against the official SDKs' clients and servers, which `.ci/install-tools` installs.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod api_server;
mod applications;
mod browser;
mod chart;
mod clients;
mod confinement;
mod conformance;
mod console;
mod gitea;
mod glewlwyd;
mod guides;
mod openapi;
mod remote;
mod report;
mod search_model;
mod team;
mod tls;
mod workflows;
mod writes;

use std::path::PathBuf;
use std::process::Command;

use support::{Home, repository};

fn tool(relative: &str) -> PathBuf {
    let path = repository().join(".ci/tools").join(relative);
    assert!(path.exists(), "{} is missing: run .ci/install-tools", path.display());
    path
}

/// With this machine's settings for reaching a package index.
fn home_with_an_index() -> Home {
    let is_wanted = |name: &str| ["PIP_", "SSL_"].iter().any(|prefix| name.starts_with(prefix));
    let settings = std::env::vars().filter(|(name, _)| is_wanted(name));
    settings.fold(Home::new(), |home, (name, value)| home.env(&name, value))
}

fn python(home: &Home, script: &str) -> Command {
    let mut command = home.command(tool("venv/bin/python"));
    command.arg(repository().join("tests/peers").join(script));
    command
}

fn node22(home: &Home) -> Command {
    let mut command = home.command(tool("node22/node_modules/.bin/node"));
    command.env("NODE_PATH", tool("node22/node_modules"));
    command
}

fn node(home: &Home, script: &str) -> Command {
    let mut command = home.command("node");
    command
        .env("NODE_PATH", tool("node_modules"))
        .arg(repository().join("tests/peers").join(script));
    command
}
