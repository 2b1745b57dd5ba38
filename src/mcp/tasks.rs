//! Presents jobs as MCP tasks, both in the form of revision 2025-11-25 and in that of the extension
//! that replaces it.
//!
//! rmcp knows only the extension, so the transport passes it all task requests as custom requests.

use std::collections::HashMap;

use futures::FutureExt;
use rmcp::model::{
    ClientCapabilities, ClientJsonRpcMessage, ClientRequest, CreateTaskResult, CustomRequest,
    ErrorData, GetExtensions, JsonRpcMessage, Task, TaskStatus, Tool,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::following::Follower;
use super::profile::Profile;
use crate::base::problem::Problem;
use crate::base::{sync, text};
use crate::tenant::{JobWatcher, RunEvent};

/// The prefix added to the method of a task request, since rmcp refuses a custom request whose
/// method it knows.
pub const DIVERTED: &str = "diverted/";
const POLL_MILLISECONDS: u64 = 500;

#[derive(Deserialize)]
struct RequestHead {
    method: String,
    params: Option<TaskOptions>,
}

#[derive(Default, Deserialize)]
struct TaskOptions {
    task: Option<IgnoredAny>,
    #[serde(rename = "_meta", default)]
    meta: HashMap<String, IgnoredAny>,
}

/// If `message` concerns tasks, returns the custom method under which rmcp must receive it.
pub fn diverted_method(message: &[u8]) -> Option<String> {
    let RequestHead { method, params } = serde_json::from_slice(message).ok()?;
    let TaskOptions { task, meta } = params.unwrap_or_default();
    let is_legacy = !meta.contains_key("io.modelcontextprotocol/protocolVersion");
    let is_diverted = match &*method {
        "tools/call" => is_legacy && task.is_some(),
        "tools/list" | "tasks/result" => is_legacy,
        other => other.starts_with("tasks/"),
    };
    is_diverted.then(|| format!("{DIVERTED}{method}"))
}

/// Turns `message` into a custom request if it concerns tasks. `line` is its original JSON.
pub fn divert(message: &mut ClientJsonRpcMessage, line: &[u8]) {
    let JsonRpcMessage::Request(request) = message else { return };
    let Some(method) = diverted_method(line) else { return };
    let params = serde_json::from_slice::<Value>(line).ok().map(|mut it| it["params"].take());
    let mut custom = CustomRequest::new(method, params);
    custom.extensions = std::mem::take(request.request.extensions_mut());
    request.request = ClientRequest::CustomRequest(custom);
}

/// Builds a legacy client's tool list. Such a client may ask for a task only if the tool declares
/// support for tasks.
pub fn legacy_tool_list(tool: Tool, published: Vec<Tool>, client: &Profile) -> Value {
    let mut tool = json!(tool);
    if client.is_offered_tasks {
        tool["execution"] = json!({"taskSupport": "optional"});
    }
    json!({"tools": Vec::from_iter([tool].into_iter().chain(published.iter().map(|it| json!(it))))})
}

pub fn legacy_capability() -> (String, Value) {
    ("tasks".to_owned(), json!({"cancel": {}, "requests": {"tools": {"call": {}}}}))
}

fn task_of(watcher: &JobWatcher) -> Task {
    let record = &watcher.record;
    let status = match (record.is_running(), record.was_cancelled) {
        (true, _) => TaskStatus::Working,
        (false, true) => TaskStatus::Cancelled,
        // A job whose code failed is `Completed` too, because only then does a client fetch the
        // result with its traceback.
        (false, false) => TaskStatus::Completed,
    };
    let (created, now) = (text::time(record.started_at), text::time(jiff::Timestamp::now()));
    let mut task = Task::new(record.id(), status, created, now);
    task.status_message = record.is_running().then(|| watcher.notes().pop()).flatten();
    task.with_poll_interval_ms(POLL_MILLISECONDS)
}

pub fn created(watcher: &JobWatcher) -> CreateTaskResult {
    CreateTaskResult::new(task_of(watcher))
}

pub fn legacy_task(watcher: &JobWatcher) -> Value {
    let mut task = json!(task_of(watcher));
    for (name, legacy_name) in [("ttlMs", "ttl"), ("pollIntervalMs", "pollInterval")] {
        task[legacy_name] = task.as_object_mut().and_then(|it| it.remove(name)).unwrap_or_default();
    }
    task
}

/// Removes `resultType` from a result for a legacy client. rmcp does that itself, except in the
/// answer to a custom request.
pub fn legacy_result(mut result: Value) -> Value {
    result.as_object_mut().map(|result| result.remove("resultType"));
    result
}

pub async fn answer(follower: &Follower<'_>, method: &str, id: &str) -> Result<Value, ErrorData> {
    let refuse = |problem: Problem| ErrorData::invalid_params(problem.to_string(), None);
    let takes_tasks = follower.request.client_capabilities().is_some_and(|it| it.supports_tasks());
    if !follower.is_legacy() && !takes_tasks {
        let needed = ClientCapabilities::builder().enable_tasks().build();
        return Err(ErrorData::missing_required_client_capability(needed));
    }
    let jobs = &follower.tenant.jobs;
    let mut watcher = jobs.watcher(id).await.map_err(refuse)?;
    if method == "tasks/cancel" {
        let (store, id) = (jobs.store.clone(), id.to_owned());
        let was_running =
            sync::blocking(move || store.cancel(&id)).await.flatten().map_err(refuse)?;
        if !was_running && follower.is_legacy() {
            return Err(refuse(Problem::new("the task has ended already")));
        }
    }
    // A modern client cannot be asked a job's questions here, so they are left for
    // `mcp-bridge approve`.
    let waits = matches!(method, "tasks/result" | "tasks/cancel");
    while let Some(RunEvent::Question(question)) =
        if waits { Some(watcher.next().await) } else { watcher.next().now_or_never() }
    {
        follower.ask(question);
    }
    let result =
        || json!(follower.reply(watcher.record.outcome.clone(), &watcher.record.request_id));
    Ok(match (method, follower.is_legacy()) {
        ("tasks/get" | "tasks/cancel", true) => legacy_task(&watcher),
        ("tasks/result", true) => {
            let mut result = result();
            result["_meta"]["io.modelcontextprotocol/related-task"] = json!({"taskId": id});
            legacy_result(result)
        }
        ("tasks/get", false) => {
            let mut task = json!(task_of(&watcher));
            if task["status"] == "completed" {
                task["result"] = result();
            }
            task["resultType"] = "complete".into();
            task
        }
        _ => json!({"resultType": "complete"}),
    })
}
