//! Tools that run only as a task: the call starts one, and its result is fetched when it ends.

use std::time::Duration;

use bytes::Bytes;
use rmcp::model::{ClientRequest, CustomRequest};
use rmcp::{Peer, RoleClient};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::codec::{self, Verbatim};
use super::handler::Caller;
use super::mcp_connection::McpConnection;
use crate::base::problem::ProblemKind::{OutcomeUnknown, Refused};
use crate::base::problem::{During, Problem, Result};

const USUAL_POLL_MILLISECONDS: f64 = 500.0;
const CANCEL_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Started {
    task: Task,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Task {
    task_id: String,
    status: String,
    status_message: Option<String>,
    poll_interval: Option<f64>,
}

impl Task {
    fn poll_interval(&self) -> Duration {
        let milliseconds = self.poll_interval.unwrap_or(USUAL_POLL_MILLISECONDS);
        Duration::from_secs_f64(milliseconds.clamp(50.0, 10_000.0) / 1000.0)
    }
}

impl McpConnection {
    /// Runs a tool as an MCP task, and returns its result. Dropping the future cancels the task.
    pub(super) async fn run_task(
        &self,
        tool: &str,
        arguments: Verbatim,
        caller: &Caller,
    ) -> Result<Bytes> {
        let began = Instant::now();
        let call = request("tools/call", json!({"name": tool, "task": {}}));
        let answer = self.exchange(call, arguments, Some(caller)).await?;
        // A server may return a result at once instead of a task, as when the arguments are wrong.
        let Ok(Started { mut task }) = codec::parse(&answer) else { return Ok(answer) };
        let id = json!({"taskId": task.task_id});
        let mut running = Running { peer: &self.peer, id: Some(id.clone()) };
        let ask =
            |method| self.exchange(request(method, id.clone()), Verbatim::default(), Some(caller));
        // The task has started, so no later failure proves that it did nothing.
        let lost_track =
            |problem: Problem| problem.during("lost track of its task").of_kind(OutcomeUnknown);
        while task.status == "working" {
            if let Some(message) = &task.status_message {
                caller.origin.progress.report(format!("{tool}: {message}"));
            }
            self.pause(task.poll_interval(), began).await?;
            let state = codec::parse(&ask("tasks/get").await.map_err(lost_track)?);
            task =
                state.during("its task is unreadable").map_err(|it| it.of_kind(OutcomeUnknown))?;
        }
        // If the task needs input, the server asks its questions while `tasks/result` is pending.
        let result = ask("tasks/result").await;
        running.id = None;
        match (result, task.status.as_str()) {
            (Err(problem @ Problem { kind: Refused { .. }, .. }), "failed" | "cancelled") => {
                let reason = task.status_message.unwrap_or(format!("its task {}", task.status));
                Err(problem.during(reason))
            }
            (result, _) => result.map_err(lost_track),
        }
    }
}

fn request(method: &str, params: Value) -> ClientRequest {
    ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)))
}

/// A guard that sends `tasks/cancel` to the server if it is dropped while it still holds a task's
/// ID.
struct Running<'a> {
    peer: &'a Peer<RoleClient>,
    id: Option<Value>,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if let (Some(id), Ok(runtime)) = (self.id.take(), tokio::runtime::Handle::try_current()) {
            let peer = self.peer.clone();
            runtime.spawn(async move {
                let cancelling = peer.send_request(request("tasks/cancel", id));
                let _ = tokio::time::timeout(CANCEL_DEADLINE, cancelling).await;
            });
        }
    }
}
