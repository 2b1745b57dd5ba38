//! What the bridge asks of a server: listings in pages, and calls that may take several rounds.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bytes::Bytes;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientRequest, ErrorCode, InputResponses,
    ListResourceTemplatesRequest, ListResourcesRequest, ListToolsRequest, PaginatedRequestParams,
    ReadResourceRequest, ReadResourceRequestParams,
};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::connection::Connection;
use super::exchange::CallError;
use super::handler::Caller;
use crate::catalog::{Introduction, ToolSet};
use crate::discovery::ToolFilter;
use crate::limits::MESSAGE_BYTES;
use crate::problem::{During, Result};
use crate::wire;

const MOST_PAGES: usize = 1000;
const MOST_ROUNDS: usize = 10;
const TEMPLATES_DEADLINE: Duration = Duration::from_secs(2);

pub struct ToolResult {
    pub json: Bytes,
    pub is_error: bool,
}

/// The members of a result that concern the bridge.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Flags {
    #[serde(default)]
    is_error: Value,
    result_type: Option<String>,
    input_requests: Option<HashMap<String, Value>>,
    request_state: Option<String>,
}

impl Connection {
    pub async fn list_tools(&self, filter: &ToolFilter) -> Result<ToolSet> {
        let has_tools = self.peer.peer_info().is_some_and(|info| info.capabilities.tools.is_some());
        let definitions = match self
            .list("tools", |page| {
                ClientRequest::ListToolsRequest(ListToolsRequest::with_param(page))
            })
            .await
        {
            Ok(definitions) => definitions,
            // Some servers have tools without declaring them, so all are asked.
            Err(CallError::Rejected { .. }) if !has_tools => Vec::new(),
            Err(error) => return Err(error.into_problem()),
        };
        let mut tools = ToolSet::new(definitions, |tool| filter.allows(tool));
        tools.introduction = self.introduction().await;
        Ok(tools)
    }

    /// A server that cannot list its templates is still of use.
    async fn introduction(&self) -> Introduction {
        let templates = tokio::time::timeout(TEMPLATES_DEADLINE, self.list_resource_templates());
        Introduction {
            resource_templates: templates.await.ok().and_then(Result::ok).unwrap_or_default(),
            instructions: self.peer.peer_info().and_then(|info| info.instructions.clone()),
        }
    }

    pub async fn list_resource_templates(&self) -> Result<Vec<Box<RawValue>>, CallError> {
        if self.peer.peer_info().is_some_and(|info| info.capabilities.resources.is_none()) {
            return Ok(Vec::new());
        }
        let request = |page| {
            ClientRequest::ListResourceTemplatesRequest(ListResourceTemplatesRequest::with_param(
                page,
            ))
        };
        match self.list("resourceTemplates", request).await {
            Err(CallError::Rejected { code, .. }) if code == ErrorCode::METHOD_NOT_FOUND.0 => {
                Ok(Vec::new())
            }
            listed => listed,
        }
    }

    pub async fn list_resources(&self) -> Result<Vec<Box<RawValue>>, CallError> {
        if self.peer.peer_info().is_some_and(|info| info.capabilities.resources.is_none()) {
            return Ok(Vec::new());
        }
        self.list("resources", |page| {
            ClientRequest::ListResourcesRequest(ListResourcesRequest::with_param(page))
        })
        .await
    }

    /// Gathers the items of every page, and stops at a cursor that it has seen before.
    async fn list(
        &self,
        key: &str,
        request: impl Fn(PaginatedRequestParams) -> ClientRequest,
    ) -> Result<Vec<Box<RawValue>>, CallError> {
        let (mut items, mut cursors, mut total_bytes) = (Vec::new(), HashSet::new(), 0);
        let mut cursor = None;
        loop {
            let page = self
                .exchange(
                    request(PaginatedRequestParams::default().with_cursor(cursor)),
                    None,
                    None,
                )
                .await?;
            let (page_items, next_cursor) = parse_page(&page, key)
                .during(format_args!("its list of {key} is unreadable"))
                .map_err(CallError::Unknown)?;
            total_bytes += page.len();
            if total_bytes > MESSAGE_BYTES || cursors.len() >= MOST_PAGES {
                return Err(CallError::unknown(format!(
                    "{}, or {MOST_PAGES} pages",
                    wire::too_large(&format!("its list of {key}"))
                )));
            }
            items.extend(page_items);
            cursor = next_cursor.filter(|next| !next.is_empty() && cursors.insert(next.clone()));
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }

    /// `arguments` must be a JSON object on one line. Dropping the future cancels the call.
    pub async fn call_tool(
        &self,
        tool: &str,
        arguments: Bytes,
        caller: &Caller,
    ) -> Result<ToolResult, CallError> {
        let request = |input_responses, request_state| {
            let mut call = CallToolRequestParams::new(tool.to_owned());
            (call.input_responses, call.request_state) = (input_responses, request_state);
            ClientRequest::CallToolRequest(CallToolRequest::new(call))
        };
        self.converse(request, Some(arguments), caller).await
    }

    pub async fn read_resource(&self, uri: &str, caller: &Caller) -> Result<ToolResult, CallError> {
        let request = |input_responses, request_state| {
            let mut read = ReadResourceRequestParams::new(uri);
            (read.input_responses, read.request_state) = (input_responses, request_state);
            ClientRequest::ReadResourceRequest(ReadResourceRequest::new(read))
        };
        self.converse(request, None, caller).await
    }

    /// A modern server asks for input by answering `input_required`, and expects the request again.
    async fn converse(
        &self,
        request: impl Fn(Option<InputResponses>, Option<String>) -> ClientRequest,
        arguments: Option<Bytes>,
        caller: &Caller,
    ) -> Result<ToolResult, CallError> {
        let _tracked = self.requests.token();
        let mut next = request(None, None);
        for round in 0..MOST_ROUNDS {
            let json = match self.exchange(next, arguments.clone(), Some(caller)).await {
                Err(CallError::NotSent(problem)) if round > 0 => {
                    return Err(CallError::Unknown(problem));
                }
                answer => answer?,
            };
            let flags: Flags = serde_json::from_slice(&json)
                .during("its result is unreadable")
                .map_err(CallError::Unknown)?;
            if flags.result_type.as_deref() != Some("input_required") {
                return Ok(ToolResult { json, is_error: flags.is_error == true });
            }
            let mut responses = InputResponses::new();
            for (key, question) in flags.input_requests.unwrap_or_default() {
                let answer = self.inbox.answer(&question, Some(caller)).await;
                responses.insert(key, answer.map_err(|error| CallError::unknown(error.message))?);
            }
            next = request(Some(responses), flags.request_state);
        }
        Err(CallError::unknown(format!("it still wanted input after {MOST_ROUNDS} rounds")))
    }
}

fn parse_page(page: &[u8], key: &str) -> serde_json::Result<(Vec<Box<RawValue>>, Option<String>)> {
    let page: HashMap<String, &RawValue> = serde_json::from_slice(page)?;
    let field = |name| page.get(name).map_or("null", |value| value.get());
    let items: Option<Vec<Box<RawValue>>> = serde_json::from_str(field(key))?;
    Ok((items.unwrap_or_default(), serde_json::from_str(field("nextCursor"))?))
}
