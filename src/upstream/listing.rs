//! What a server offers: its tools, resources and templates, gathered from all their pages.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use rmcp::model::{
    ClientRequest, ErrorCode, ListResourceTemplatesRequest, ListResourcesRequest, ListToolsRequest,
    PaginatedRequestParams,
};
use serde_json::Value;
use serde_json::value::RawValue;

use super::codec::{self, Verbatim};
use super::exchange::outcome_unknown;
use super::mcp_connection::McpConnection;
use super::requirements::ToolRequirements;
use crate::base::alias::{alias_of, snake_case};
use crate::base::framing::{self, rpc};
use crate::base::limits::MESSAGE_BYTES;
use crate::base::problem::ProblemKind::{OutcomeUnknown, Refused};
use crate::base::problem::{During, Problem, Result};
use crate::config::discovery::ToolFilter;
use crate::upstream::tools::{Introduction, ToolSet};

const MOST_PAGES: usize = 1000;
const TEMPLATES_DEADLINE: Duration = Duration::from_secs(2);

impl McpConnection {
    pub async fn list_tools(&self, filter: &ToolFilter) -> Result<ToolSet> {
        let has_tools = self.peer.peer_info().is_some_and(|info| info.capabilities.tools.is_some());
        let definitions = match self
            .list("tools", |page| {
                ClientRequest::ListToolsRequest(ListToolsRequest::with_param(page))
            })
            .await
        {
            Ok(definitions) => definitions,
            // Some servers have tools without declaring the capability, so every server is asked. A
            // refusal from one that declared none just means that it has no tools.
            Err(error) if is_about_the_request(&error) && !has_tools => Vec::new(),
            Err(error) => return Err(error),
        };
        let mut tools = offered(definitions, filter);
        *self.requirements.lock() = tools.all().iter().filter_map(ToolRequirements::of).collect();
        tools.introduction = self.introduction().await;
        Ok(tools)
    }

    /// Collects the server's instructions and resource templates. A failure to list the templates
    /// is ignored, since the server's tools are still usable.
    async fn introduction(&self) -> Introduction {
        let templates = tokio::time::timeout(TEMPLATES_DEADLINE, self.list_resource_templates());
        Introduction {
            resource_templates: templates.await.ok().and_then(Result::ok).unwrap_or_default(),
            instructions: self.peer.peer_info().and_then(|info| info.instructions.clone()),
        }
    }

    pub async fn list_resource_templates(&self) -> Result<Vec<Box<RawValue>>> {
        if self.peer.peer_info().is_some_and(|info| info.capabilities.resources.is_none()) {
            return Ok(Vec::new());
        }
        let request = |page| {
            ClientRequest::ListResourceTemplatesRequest(ListResourceTemplatesRequest::with_param(
                page,
            ))
        };
        match self.list("resourceTemplates", request).await {
            Err(error) if error.kind == (Refused { code: ErrorCode::METHOD_NOT_FOUND.0 }) => {
                Ok(Vec::new())
            }
            listed => listed,
        }
    }

    pub async fn list_resources(&self) -> Result<Vec<Box<RawValue>>> {
        if self.peer.peer_info().is_some_and(|info| info.capabilities.resources.is_none()) {
            return Ok(Vec::new());
        }
        self.list("resources", |page| {
            ClientRequest::ListResourcesRequest(ListResourcesRequest::with_param(page))
        })
        .await
    }

    /// Gathers the items of every page of a list, and stops at a cursor that it has seen before.
    async fn list(
        &self,
        key: &str,
        request: impl Fn(PaginatedRequestParams) -> ClientRequest,
    ) -> Result<Vec<Box<RawValue>>> {
        let (mut items, mut cursors, mut total_bytes) = (Vec::new(), HashSet::new(), 0);
        let mut cursor: Option<String> = None;
        loop {
            // An empty cursor is valid. But some servers mean "no more pages" by it, and then
            // refuse it or start again from the first page.
            let may_be_over = cursor.as_deref() == Some("");
            let request = request(PaginatedRequestParams::default().with_cursor(cursor));
            let page = match self.exchange(request, Verbatim::default(), None).await {
                Err(error) if may_be_over && is_about_the_request(&error) => return Ok(items),
                page => page?,
            };
            let (page_items, next_cursor) = parse_page(&page, key)
                .during(format_args!("its list of {key} is unreadable"))
                .map_err(|it| it.of_kind(OutcomeUnknown))?;
            if may_be_over && first_name(&page_items) == first_name(&items) {
                return Ok(items);
            }
            total_bytes += page.len();
            if total_bytes > MESSAGE_BYTES || cursors.len() >= MOST_PAGES {
                return Err(outcome_unknown(format!(
                    "{}, or {MOST_PAGES} pages",
                    framing::too_large(&format!("its list of {key}"))
                )));
            }
            items.extend(page_items);
            cursor = next_cursor.filter(|next| cursors.insert(next.clone()));
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }
}

pub(super) fn offered(definitions: Vec<Box<RawValue>>, filter: &ToolFilter) -> ToolSet {
    // Match exclusions by alias too, since people copy the alias that the bridge prints into
    // `disabledTools`.
    let is_excepted =
        |tool: &str| [alias_of(tool), snake_case(tool)].iter().any(|it| filter.excepts(it));
    ToolSet::new(definitions, |tool| filter.allows(tool) && !is_excepted(tool))
}

/// Whether the server refused the request itself, and not because of credentials or a rate limit.
fn is_about_the_request(problem: &Problem) -> bool {
    matches!(problem.kind, Refused { code } if !matches!(code, 401 | 403 | 429))
}

/// Returns the fields that identify the first of `items`, for noticing a list that has restarted.
fn first_name(items: &[Box<RawValue>]) -> Option<[Value; 3]> {
    let item: Value = codec::parse(items.first()?.get().as_bytes()).ok()?;
    Some(["name", "uri", "uriTemplate"].map(|key| item[key].clone()))
}

fn parse_page(page: &[u8], key: &str) -> serde_json::Result<(Vec<Box<RawValue>>, Option<String>)> {
    let page = rpc::well_formed(page);
    let page: HashMap<String, &RawValue> = serde_json::from_slice(&page)?;
    let field = |name| page.get(name).map_or("null", |value| value.get());
    let items: Option<Vec<Box<RawValue>>> = serde_json::from_str(field(key))?;
    Ok((items.unwrap_or_default(), serde_json::from_str(field("nextCursor"))?))
}
