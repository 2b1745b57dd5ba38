//! Drives the real binary from a throw-away home directory.
//!
//! `MCP_BRIDGE_TEST_RUNTIME` chooses the runtime (`builtin` by default), and
//! `MCP_BRIDGE_TEST_BINARY` another copy of the binary, for a user who cannot reach `target/`.
#![allow(dead_code, unused_imports, reason = "each test binary uses its own part")]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod client;
pub mod collector;
mod console;
mod home;
mod processes;
mod resources;
pub mod team;
pub mod wheels;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use self::client::{Client, Era, Reply};
pub use self::console::Console;
pub use self::home::Home;
pub use self::processes::{
    Daemon, Finished, await_exit, is_running, process_status, processes_marked, signal, succeed,
};
pub use self::resources::Bridge;

/// Only ever reached by a failing test.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// On the test cluster's emulated node, a pod can take a minute to start.
fn patience() -> Duration {
    if runtime() == "kubernetes" { 4 * PATIENCE } else { PATIENCE }
}

/// The real interpreter, since a pyenv shim takes longer to start than most tests take to run.
pub static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
    let python = std::env::var("MCP_BRIDGE_TEST_PYTHON").unwrap_or("python3".into());
    succeed(Command::new(python).args(["-c", "import sys; print(sys.executable)"])).trim().into()
});

pub fn binary() -> PathBuf {
    std::env::var_os("MCP_BRIDGE_TEST_BINARY")
        .unwrap_or(env!("CARGO_BIN_EXE_mcp-bridge").into())
        .into()
}

pub fn runtime() -> String {
    std::env::var("MCP_BRIDGE_TEST_RUNTIME").unwrap_or("builtin".into())
}

/// Whether the engine gets the home through FUSE, where its files seem to be user 501's.
pub fn is_as_in_a_vm() -> bool {
    std::env::var_os("MCP_BRIDGE_FAULT_FOREIGN_MOUNTS").is_some()
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    assert!(holds_in_time(holds), "gave up waiting until {what}");
}

fn holds_in_time(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience();
    while !holds() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// `.ci/cluster`, which names itself to the commands that it runs.
pub fn cluster(arguments: &[&str]) -> Command {
    let script = std::env::var_os("MCP_BRIDGE_TEST_CLUSTER");
    let mut command = Command::new(script.expect("run this under `.ci/cluster with`"));
    command.args(arguments);
    command
}

/// Like [`processes_marked`], but a pod's processes are on its node.
pub fn is_in_a_sandbox(marker: &str) -> bool {
    if runtime() != "kubernetes" {
        return !processes_marked(marker).is_empty();
    }
    succeed(&mut cluster(&["node", "sh", "-c", "cat /proc/[0-9]*/cmdline | tr -d '\\0'"]))
        .contains(marker)
}

/// Whether the runtime is Kubernetes, for a promise that `docs/security.md` says a pod does not keep.
#[track_caller]
pub fn pods_are_excepted(exception: &str) -> bool {
    assert_contains(include_str!("../../docs/security.md"), &format!("| {exception} |"));
    runtime() == "kubernetes"
}

/// A port on loopback that was free a moment ago.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The `ElicitResult` of a person who picks `decision`.
pub fn choose(decision: &str) -> serde_json::Value {
    serde_json::json!({"action": "accept", "content": {"decision": decision}})
}
