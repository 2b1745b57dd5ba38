//! Tool calls and resource reads, which may take several rounds.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientRequest, InputResponses, ReadResourceRequest,
    ReadResourceRequestParams,
};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::codec::{self, Verbatim};
use super::exchange::{outcome_unknown, timed_out};
use super::handler::{Caller, Era};
use super::http::routing;
use super::mcp_connection::McpConnection;
use crate::base::problem::ProblemKind::{NotSent, OutcomeUnknown};
use crate::base::problem::{During, Result};

const MOST_ROUNDS: usize = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub struct ToolResult {
    pub json: Bytes,
    pub is_error: bool,
    /// Whether the result is an error that leaves open if the server acted, such as a gateway's
    /// timeout.
    pub is_in_doubt: bool,
}

impl ToolResult {
    pub fn new(json: Bytes, is_error: bool) -> Self {
        Self { json, is_error, is_in_doubt: false }
    }
}

/// The members of an MCP result that the bridge itself needs to read.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Flags {
    #[serde(default)]
    is_error: Value,
    result_type: Option<String>,
    input_requests: Option<HashMap<String, Value>>,
    request_state: Option<String>,
}

impl Flags {
    fn of(result: &[u8]) -> Result<Self> {
        codec::parse(result)
            .during("its result is unreadable")
            .map_err(|it| it.of_kind(OutcomeUnknown))
    }
}

impl McpConnection {
    /// Calls a tool. `arguments` must be a JSON object on one line. Dropping the future cancels the
    /// call.
    pub async fn call_tool(
        &self,
        tool: &str,
        arguments: Bytes,
        caller: &Caller,
    ) -> Result<ToolResult> {
        let _tracked = self.begin_request();
        let requirements = self.requirements.lock().get(tool).cloned().unwrap_or_default();
        let mirrored = requirements.mirroring.map(|schema| routing::mirrored(&schema, &arguments));
        let arguments = || Verbatim {
            arguments: Some(arguments.clone()),
            mirrored: mirrored.clone().unwrap_or_default(),
            ..Verbatim::default()
        };
        if requirements.needs_task && self.era == Era::Legacy {
            let json = Box::pin(self.run_task(tool, arguments(), caller)).await?;
            let is_error = Flags::of(&json)?.is_error == true;
            return Ok(ToolResult::new(json, is_error));
        }
        let request = |input_responses, request_state| {
            let mut call = CallToolRequestParams::new(tool.to_owned());
            (call.input_responses, call.request_state) = (input_responses, request_state);
            (ClientRequest::CallToolRequest(CallToolRequest::new(call)), arguments())
        };
        self.converse(request, caller).await
    }

    pub async fn read_resource(&self, uri: &str, caller: &Caller) -> Result<ToolResult> {
        let _tracked = self.begin_request();
        let request = |input_responses, request_state| {
            let mut read = ReadResourceRequestParams::new(uri);
            (read.input_responses, read.request_state) = (input_responses, request_state);
            (
                ClientRequest::ReadResourceRequest(ReadResourceRequest::new(read)),
                Verbatim::default(),
            )
        };
        self.converse(request, caller).await
    }

    /// Repeats a request until it has a final result. A modern server asks for input by answering
    /// `input_required`, and expects the request again with the answers. If it sends only its
    /// state, it wants to be polled later.
    async fn converse(
        &self,
        request: impl Fn(Option<InputResponses>, Option<String>) -> (ClientRequest, Verbatim),
        caller: &Caller,
    ) -> Result<ToolResult> {
        let (mut next, mut is_first) = (request(None, None), true);
        let (mut rounds, mut pause, mut last_input) = (0, FIRST_PAUSE, Instant::now());
        while rounds < MOST_ROUNDS {
            let json = match self.exchange(next.0, next.1, Some(caller)).await {
                Err(problem) if problem.kind == NotSent && !is_first => {
                    return Err(problem.of_kind(OutcomeUnknown));
                }
                answer => answer?,
            };
            is_first = false;
            let flags = Flags::of(&json)?;
            if flags.result_type.as_deref() != Some("input_required") {
                return Ok(ToolResult::new(json, flags.is_error == true));
            }
            let questions = flags.input_requests.unwrap_or_default();
            if questions.is_empty() {
                let state = flags
                    .request_state
                    .ok_or_else(|| outcome_unknown("it wants input, but does not say what"))?;
                self.pause(pause, last_input).await?;
                pause = LONGEST_PAUSE.min(2 * pause);
                next = request(None, Some(state));
                continue;
            }
            let mut responses = InputResponses::new();
            for (key, question) in questions {
                let answer = self.inbox.answer(&question, Some(caller)).await;
                responses.insert(key, answer.map_err(|error| outcome_unknown(error.message))?);
            }
            (rounds, last_input) = (rounds + 1, Instant::now());
            next = request(Some(responses), flags.request_state);
        }
        Err(outcome_unknown(format!("it still wanted input after {MOST_ROUNDS} rounds")))
    }

    /// Waits between two requests of one call, whose timeout counts from `began`.
    pub(super) async fn pause(&self, delay: Duration, began: Instant) -> Result<()> {
        let left = self.call_timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
        tokio::time::sleep(delay.min(left.unwrap_or(delay))).await;
        match self.call_timeout {
            Some(timeout) if began.elapsed() >= timeout => Err(timed_out(timeout)),
            _ => Ok(()),
        }
    }
}
