//! What is particular to Kubernetes, on the real cluster that `.ci/cluster start` runs.
//! Its node is slow and one test stops the API server, so they take turns.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod deployed;
mod faults;
mod files;
mod pods;
#[path = "../support/mod.rs"]
mod support;

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use support::{Finished, Home, eventually, succeed};

pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One test's own, in which only `restricted` pods are admitted.
pub struct Namespace {
    name: String,
    _turn: MutexGuard<'static, ()>,
}

impl Namespace {
    fn new(purpose: &str) -> Self {
        let namespace =
            Self { name: format!("{purpose}-{}", std::process::id()), _turn: take_turn() };
        let name = &namespace.name;
        namespace.kubectl(&format!("create namespace {name}"));
        namespace.kubectl(&format!(
            "label namespace {name} pod-security.kubernetes.io/enforce=restricted"
        ));
        eventually("it has a service account", || {
            !namespace.kubectl("get serviceaccounts --output=name").is_empty()
        });
        namespace
    }

    fn home(&self) -> Home {
        let home = Home::with_stub().env("MCP_BRIDGE_RUNTIME", "kubernetes");
        home.env("MCP_BRIDGE_KUBERNETES_NAMESPACE", &self.name)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new("kubectl");
        command.args(["--namespace", &self.name]).args(arguments.split(' '));
        command
    }

    #[track_caller]
    fn kubectl(&self, arguments: &str) -> String {
        succeed(&mut self.command(arguments))
    }

    /// Those that are not being deleted.
    fn pods(&self) -> Vec<Value> {
        let list = Finished::of(&mut self.command("get pods --output=json")).json();
        let pods = list["items"].as_array().unwrap().iter().cloned();
        pods.filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
    }

    fn pod_names(&self) -> Vec<String> {
        self.pods().iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.command(&format!("delete namespace {} --wait=false", self.name)).output();
    }
}
