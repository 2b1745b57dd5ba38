//! A session's life from its first run to the loss of its state. An execution borrows it.

use std::time::Instant;

use crate::request::random_id;
use crate::sandbox::Sandbox;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    Manual,
    IdleTimeout,
    ProcessExit,
}

pub struct SessionState {
    pub id: String,
    pub sandbox: Sandbox,
    pub runs: u64,
    /// The generation of the directory whose proxies the guest has.
    pub known_generation: Option<u64>,
    started: Instant,
}

impl SessionState {
    pub fn new(sandbox: Sandbox) -> Self {
        Self { id: random_id(), sandbox, runs: 0, known_generation: None, started: Instant::now() }
    }

    /// Returns once the sandbox is gone.
    pub async fn end(self, reason: EndReason) {
        tracing::debug!(
            session_id = self.id,
            "Session ended after {:?}: {reason:?}",
            self.started.elapsed()
        );
        self.sandbox.end().await;
    }
}
