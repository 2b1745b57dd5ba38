//! Answers the client's requests.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::http::request::Parts;
use futures::FutureExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelledNotificationParam, CustomRequest,
    CustomResult, DiscoverResult, ErrorCode, ErrorData, Implementation, ListResourcesResult,
    ListToolsResult, PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse,
    ReadResourceResult, Resource, ResourceContents, ServerCapabilities, ServerConfig,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{RoleServer, ServerHandler};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::arguments::Invocation;
use super::delivery::RecentReplies;
use super::following::{Follower, QUESTION_KEY};
use super::profile::Profile;
use super::suspended::{Followed, SuspendedRuns};
use super::transport::Turn;
use super::{arguments, files, published, roots, tasks, tool};
use crate::base::problem::Problem;
use crate::base::request::asking::ApprovalPage;
use crate::base::text;
use crate::consent::guard::Conversation;
use crate::run::manual::MANUAL;
use crate::tenant::{Requester, Tenant};
use crate::upstream::roots::Roots;

const MANUAL_URI: &str = "resource://mcp-server-code-execution-mode/capabilities";
const MARKDOWN: &str = "text/markdown";

type Request = RequestContext<RoleServer>;

pub struct Handler {
    tenant: Arc<Tenant>,
    suspended: Arc<SuspendedRuns>,
    recent_replies: RecentReplies,
    /// Only on stdio, where the connection lasts as long as the client does.
    conversation: Option<Arc<Conversation>>,
    /// Identifies the MCP session over HTTP, where a legacy client keeps one handler for each
    /// session. It is `None` on stdio.
    window: Option<u64>,
    /// Set on stdio, where the bridge runs on the person's own machine.
    approval_page: Option<ApprovalPage>,
}

impl Drop for Handler {
    fn drop(&mut self) {
        self.window.inspect(|window| self.tenant.close_window(*window));
    }
}

impl Handler {
    pub fn new(tenant: Arc<Tenant>) -> Self {
        Self {
            tenant,
            suspended: Arc::default(),
            recent_replies: RecentReplies::default(),
            conversation: Some(Arc::default()),
            window: None,
            approval_page: None,
        }
    }

    pub fn with_approval_page(mut self, approval_page: Option<ApprovalPage>) -> Self {
        self.approval_page = approval_page;
        self
    }

    pub fn for_window(&self, window: u64) -> Self {
        Self {
            tenant: self.tenant.clone(),
            suspended: self.suspended.clone(),
            recent_replies: RecentReplies::default(),
            conversation: None,
            window: Some(window),
            approval_page: None,
        }
    }

    /// Returns where the client's roots are kept, or `None` over HTTP: a remote client's roots
    /// would point a local server at the operator's folders.
    fn roots(&self) -> Option<&Roots> {
        self.window.is_none().then_some(&self.tenant.roots)
    }

    fn conversation(&self, request: &Request) -> Arc<Conversation> {
        let by_name = || self.tenant.guard().conversation_of(&client_name(request));
        self.conversation.clone().unwrap_or_else(by_name)
    }

    fn follower<'a>(&'a self, request: &'a Request) -> Follower<'a> {
        Follower {
            request,
            client: profile_of(request),
            suspended: &self.suspended,
            recent_replies: &self.recent_replies,
            tenant: &self.tenant,
            conversation: self.conversation(request),
        }
    }

    async fn run_python(
        &self,
        mut call: CallToolRequestParams,
        mut request: Request,
    ) -> Result<CallToolResponse, ErrorData> {
        let (arrived, extensions) = (Instant::now(), &mut request.extensions);
        let turn = extensions.remove::<Turn>();
        let turn = turn.or_else(|| extensions.get_mut::<Parts>()?.extensions.remove());
        if let Some(turn) = &turn {
            turn.wait().await;
        }
        let (settings, follower) = (self.tenant.settings(), self.follower(&request));
        let invocation = self.parse(&call.name, call.arguments.take().unwrap_or_default()).await?;
        let wait = invocation.longest_wait(settings);
        let is_run = !matches!(invocation, Invocation::WaitForJob { .. });
        let followed = if let Some(ticket) = &call.request_state {
            let answer =
                call.input_responses.as_mut().and_then(|responses| responses.remove(QUESTION_KEY));
            let why = "this requestState is unknown, used or long expired; nothing was run";
            let resumed = self.suspended.resume(ticket, answer.unwrap_or_default());
            resumed.ok_or_else(|| ErrorData::invalid_params(why, None))?
        } else if let Some(question) =
            self.roots().and_then(|it| roots::obtain_from_modern_client(it, &call, &request))
        {
            return Ok(question.into());
        } else {
            self.begin(invocation, &request).await
        };
        turn.into_iter().for_each(Turn::end);
        let wait = wait.into_iter().chain(follower.client.reply_within(settings)).min();
        let following = follower.follow(followed, wait.map(|wait| arrived + wait));
        let takes_tasks = request.client_capabilities().is_some_and(|it| it.supports_tasks());
        match request.ct.run_until_cancelled(following).await {
            Some(Ok(response)) => Ok(response),
            Some(Err(watcher)) if is_run && takes_tasks && !follower.is_legacy() => {
                Ok(CallToolResponse::Task(tasks::created(&watcher)))
            }
            Some(Err(watcher)) => Ok(follower.reply_still_running(&watcher)),
            // The request was cancelled, so rmcp discards whatever is returned here.
            None => Err(ErrorData::internal_error("cancelled", None)),
        }
    }

    async fn parse(&self, tool: &str, given: Map<String, Value>) -> Result<Invocation, ErrorData> {
        if tool == tool::NAME {
            return Ok(arguments::parse_call(given, self.tenant.settings()));
        }
        match Box::pin(published::invocation(tool, given, &self.tenant)).await {
            Some(Ok(invocation)) => Ok(Invocation::Workflow(invocation)),
            Some(Err(problem)) => Ok(Invocation::Run(Err(problem))),
            None => {
                let (name, ours) = (text::shorten(tool, 100), tool::NAME);
                let cause = match published::tools(&self.tenant).await.is_empty() {
                    true => format!("Unknown tool '{name}': the only tool is {ours}"),
                    false => format!("Unknown tool '{name}': list the tools again"),
                };
                Err(ErrorData::invalid_params(cause, None))
            }
        }
    }

    async fn begin(&self, invocation: Invocation, request: &Request) -> Followed {
        let client = self.requester(request);
        let script = match invocation {
            Invocation::Run(script) => script,
            Invocation::Workflow(invocation) => {
                return Followed::Run(
                    Box::pin(self.tenant.submit_workflow(invocation, &client)).await,
                );
            }
            Invocation::WaitForJob { job, .. } => match self.tenant.jobs.watcher(&job).await {
                Ok(watcher) => return Followed::Job(watcher),
                Err(problem) => Err(problem),
            },
        };
        Followed::Run(self.tenant.submit(script, &client).await)
    }

    fn requester(&self, request: &Request) -> Requester {
        let follower = self.follower(request);
        let window =
            self.window.filter(|_| follower.is_legacy() && follower.client.keeps_its_session);
        let needs_a_page = follower.client.is_a_desktop_app && !follower.can_ask();
        let approval_page = self.approval_page.clone().filter(|_| needs_a_page);
        Requester {
            approval_page,
            window,
            conversation: follower.conversation,
            ..describe_client(request)
        }
    }

    /// Handles a legacy client's tool call that asks to run as an MCP task.
    async fn start_task(&self, params: Value, request: &Request) -> Result<Value, ErrorData> {
        let call: CallToolRequestParams = serde_json::from_value(params)
            .map_err(|error| ErrorData::invalid_params(error.to_string(), None))?;
        // A client that is not offered tasks may still have an old tool list that offered them, so
        // run its call in the ordinary way. Published workflows are never offered as tasks.
        if !profile_of(request).is_offered_tasks || call.name != tool::NAME {
            return match self.call_tool(call, request.clone()).await? {
                CallToolResponse::Complete(result) => Ok(tasks::legacy_result(json!(result))),
                _ => Err(ErrorData::internal_error("a legacy call needs a whole result", None)),
            };
        }
        let mut given = call.arguments.unwrap_or_default();
        given.insert("background".to_owned(), true.into());
        let watcher =
            match self.begin(arguments::parse_call(given, self.tenant.settings()), request).await {
                Followed::Run(run) => self.tenant.jobs.adopt(run).await,
                Followed::Job(watcher) => watcher,
            };
        Ok(json!({"task": tasks::legacy_task(&watcher)}))
    }
}

fn profile_of(request: &Request) -> &'static Profile {
    Profile::of(&request.client_info().map(|client| client.name).unwrap_or_default())
}

fn client_name(request: &Request) -> String {
    let client = request.client_info();
    client.map_or("unknown".into(), |client| text::shorten(&client.name, 100).into_owned())
}

fn describe_client(request: &Request) -> Requester {
    let trace_context = ["traceparent", "tracestate"]
        .into_iter()
        .filter_map(|key| Some((key.to_owned(), request.meta.get(key)?.as_str()?.to_owned())));
    Requester {
        name: client_name(request),
        jsonrpc_id: Some(request.id.to_string()),
        protocol_version: request.protocol_version().map(|version| version.to_string()),
        trace_context: trace_context.collect(),
        ..Requester::default()
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let server_list = self.tenant.server_list();
        let servers = server_list.servers.keys().map(String::as_str);
        let mut capabilities =
            ServerCapabilities::builder().enable_tools().enable_resources().enable_tasks().build();
        capabilities.extra.extend([tasks::legacy_capability()]);
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("mcp-bridge", env!("CARGO_PKG_VERSION")))
            .with_instructions(tool::instructions(servers, &self.tenant.grants()))
    }

    /// Answers a modern client's discovery. It omits the legacy tasks capability, which the tasks
    /// extension forbids.
    async fn discover(&self, _: Request) -> Result<DiscoverResult, ErrorData> {
        let mut info = self.get_info();
        info.capabilities.extra.clear();
        Ok(DiscoverResult::from_server_info(self.supported_protocol_versions().into_owned(), info))
    }

    async fn on_cancelled(
        &self,
        cancelled: CancelledNotificationParam,
        _: NotificationContext<RoleServer>,
    ) {
        if let Some(report) = cancelled.request_id.and_then(|id| self.recent_replies.take(&id)) {
            self.tenant.unreported.restore(report);
        }
    }

    async fn on_initialized(&self, client: NotificationContext<RoleServer>) {
        self.on_roots_list_changed(client).await;
    }

    async fn on_roots_list_changed(&self, client: NotificationContext<RoleServer>) {
        if let Some(roots) = self.roots() {
            roots::obtain_from_legacy_client(roots, &client.peer).await;
        }
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Request,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = tool::definition(self.tenant.settings());
        Ok(ListToolsResult::with_all_items(
            [vec![tool], published::tools(&self.tenant).await].concat(),
        ))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        request: Request,
    ) -> Result<CallToolResponse, ErrorData> {
        // The future is boxed because rmcp moves it several times. Panics are caught because rmcp
        // never answers a request whose handler panics.
        let running = Box::pin(self.run_python(call, request));
        let answer = AssertUnwindSafe(running).catch_unwind().await;
        answer.unwrap_or_else(|_| {
            Err(ErrorData::internal_error(Problem::internal("request handler").to_string(), None))
        })
    }

    async fn on_custom_request(
        &self,
        custom: CustomRequest,
        request: Request,
    ) -> Result<CustomResult, ErrorData> {
        let (method, params) = (custom.method, custom.params.unwrap_or_default());
        let answering = async {
            match method.strip_prefix(tasks::DIVERTED).unwrap_or_default() {
                "tools/list" => Ok(tasks::legacy_tool_list(
                    tool::definition(self.tenant.settings()),
                    published::tools(&self.tenant).await,
                    profile_of(&request),
                )),
                "tools/call" => self.start_task(params, &request).await,
                method @ ("tasks/get" | "tasks/result" | "tasks/cancel" | "tasks/update") => {
                    let id = params["taskId"].as_str().unwrap_or_default();
                    tasks::answer(&self.follower(&request), method, id).await
                }
                _ => Err(ErrorData::new(
                    ErrorCode::METHOD_NOT_FOUND,
                    method.replace(tasks::DIVERTED, ""),
                    None,
                )),
            }
        };
        let answer = request.ct.run_until_cancelled(Box::pin(answering)).await;
        answer.unwrap_or(Err(ErrorData::internal_error("cancelled", None))).map(CustomResult)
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
        request: Request,
    ) -> Result<ReadResourceResponse, ErrorData> {
        if read.uri != MANUAL_URI {
            let (name, file) = files::read(&read.uri, self.tenant.settings()).await?;
            self.conversation(&request).note_fetched_file(&name);
            return Ok(ReadResourceResult::new(vec![file]).into());
        }
        Ok(ReadResourceResult::new(vec![
            ResourceContents::text(MANUAL, MANUAL_URI).with_mime_type(MARKDOWN),
        ])
        .into())
    }
}
