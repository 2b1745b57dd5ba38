//! Answers the client's requests.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ErrorData, Implementation, ListResourcesResult,
    ListToolsResult, PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse,
    ReadResourceResult, Resource, ResourceContents, ServerCapabilities, ServerConfig,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{RoleServer, ServerHandler};

use super::following::{QUESTION_KEY, follow};
use super::parking::Parking;
use super::profile::Profile;
use super::transport::Turn;
use super::{arguments, files, roots, tool};
use crate::base::problem::Problem;
use crate::base::text;
use crate::run::manual::MANUAL;
use crate::tenant::{Requester, Tenant};

const MANUAL_URI: &str = "resource://mcp-server-code-execution-mode/capabilities";
const MARKDOWN: &str = "text/markdown";

type Request = RequestContext<RoleServer>;

pub struct Handler {
    tenant: Arc<Tenant>,
    parking: Parking,
}

impl Handler {
    pub fn new(tenant: Arc<Tenant>) -> Self {
        Self { tenant, parking: Parking::default() }
    }

    async fn run_python(
        &self,
        mut call: CallToolRequestParams,
        mut request: Request,
    ) -> Result<CallToolResponse, ErrorData> {
        let turn = request.extensions.remove::<Turn>();
        if let Some(turn) = &turn {
            turn.wait().await;
        }
        if call.name != tool::NAME {
            let message = format!(
                "Unknown tool '{}': the only tool is {}",
                text::shorten(&call.name, 100),
                tool::NAME
            );
            return Err(ErrorData::invalid_params(message, None));
        }
        let settings = self.tenant.settings();
        let run = if let Some(ticket) = &call.request_state {
            let answer =
                call.input_responses.as_mut().and_then(|responses| responses.remove(QUESTION_KEY));
            let unknown = || {
                ErrorData::invalid_params(
                    "this requestState is unknown, used or long expired; nothing was run",
                    None,
                )
            };
            self.parking.resume(ticket, answer.unwrap_or_default()).ok_or_else(unknown)?
        } else if let Some(question) =
            roots::obtain_from_modern_client(&self.tenant.roots, &call, &request)
        {
            return Ok(question.into());
        } else {
            let script = arguments::parse(call.arguments.unwrap_or_default(), settings);
            self.tenant.submit(script, &describe_client(&request)).await
        };
        drop(turn);
        // rmcp discards the answer to a cancelled request.
        let following = follow(run, &request, profile_of(&request), &self.parking, settings);
        let answer = request.ct.run_until_cancelled(following).await;
        answer.ok_or_else(|| ErrorData::internal_error("cancelled", None))
    }
}

fn profile_of(request: &Request) -> &'static Profile {
    Profile::of(&request.client_info().map(|client| client.name).unwrap_or_default())
}

fn describe_client(request: &Request) -> Requester {
    let trace_context = ["traceparent", "tracestate"]
        .into_iter()
        .filter_map(|key| Some((key.to_owned(), request.meta.get(key)?.as_str()?.to_owned())));
    Requester {
        name: request
            .client_info()
            .map_or("unknown".into(), |client| text::shorten(&client.name, 100).into_owned()),
        jsonrpc_id: Some(request.id.to_string()),
        protocol_version: request.protocol_version().map(|version| version.to_string()),
        trace_context: trace_context.collect(),
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let directory = self.tenant.directory();
        let servers = directory.servers.keys().map(String::as_str);
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_resources().build())
            .with_server_info(Implementation::new("mcp-bridge", env!("CARGO_PKG_VERSION")))
            .with_instructions(tool::instructions(servers, &self.tenant.grants()))
    }

    async fn on_initialized(&self, client: NotificationContext<RoleServer>) {
        roots::obtain_from_legacy_client(&self.tenant.roots, &client.peer).await;
    }

    async fn on_roots_list_changed(&self, client: NotificationContext<RoleServer>) {
        roots::obtain_from_legacy_client(&self.tenant.roots, &client.peer).await;
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        request: Request,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = tool::definition(self.tenant.settings(), profile_of(&request));
        Ok(ListToolsResult::with_all_items(vec![tool]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        request: Request,
    ) -> Result<CallToolResponse, ErrorData> {
        // rmcp never answers for a handler that panics.
        let answer = AssertUnwindSafe(self.run_python(call, request)).catch_unwind().await;
        answer.unwrap_or_else(|_| {
            Err(ErrorData::internal_error(Problem::internal("request handler").to_string(), None))
        })
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Request,
    ) -> Result<ListResourcesResult, ErrorData> {
        let manual = Resource::new(MANUAL_URI, "capabilities")
            .with_description("How to use run_python")
            .with_mime_type(MARKDOWN);
        Ok(ListResourcesResult::with_all_items(vec![manual]))
    }

    async fn read_resource(
        &self,
        read: ReadResourceRequestParams,
        _: Request,
    ) -> Result<ReadResourceResponse, ErrorData> {
        if read.uri != MANUAL_URI {
            let file = files::read(&read.uri, self.tenant.settings()).await?;
            return Ok(ReadResourceResult::new(vec![file]).into());
        }
        Ok(ReadResourceResult::new(vec![
            ResourceContents::text(MANUAL, MANUAL_URI).with_mime_type(MARKDOWN),
        ])
        .into())
    }
}
