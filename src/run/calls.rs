//! The one path from the guest to a server, for tool calls and resources alike. Nothing in a
//! request is trusted: names are resolved to real ones before anything is decided.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::gateway::Gateway;
use super::observed::Observed;
use super::permission::Consent;
use crate::base::problem::{During, Problem, Result};
use crate::base::{json, text};
use crate::catalog::docs::Detail;
use crate::catalog::{Tool, ToolSet, alias};
use crate::directory::Server;
use crate::discovery::Endpoint;
use crate::messages::upstream::Link;
use crate::policy::Subject;
use crate::sandbox::frames::{Answer, Refusal};
use crate::upstream::{CallError, Caller, ToolResult};

#[derive(Deserialize)]
struct CallFrame<'a> {
    server: String,
    tool: String,
    #[serde(borrow)]
    arguments: &'a RawValue,
    /// The plan that is being recorded.
    plan: Option<u64>,
}

pub enum Operation<'a> {
    Call(&'a Tool),
    ListResources,
    ListResourceTemplates,
    ReadResource(&'a str),
}

/// Exactly what would be sent, and where.
pub struct Request<'a> {
    pub server: &'a Arc<Server>,
    pub operation: Operation<'a>,
    pub arguments: Bytes,
}

impl<'a> Request<'a> {
    fn method(&self) -> &'static str {
        match self.operation {
            Operation::Call(_) => "tools/call",
            Operation::ListResources => "resources/list",
            Operation::ListResourceTemplates => "resources/templates/list",
            Operation::ReadResource(_) => "resources/read",
        }
    }

    /// What policy rules and logs call it.
    pub fn name(&self) -> &'a str {
        if let Operation::Call(tool) = self.operation { &tool.name } else { self.method() }
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.server.name, self.name())
    }

    pub fn subject(&self) -> Subject<'a> {
        match self.operation {
            Operation::Call(tool) => self.server.subject(tool),
            _ => self.server.reading(self.method()),
        }
    }
}

/// Proof that the policy lets a request through. Nothing is sent without one.
pub struct Permitted<'a>(Observed<'a>, Option<OwnedSemaphorePermit>);

impl Gateway<'_> {
    pub(super) async fn call(&self, payload: Bytes) -> Answer {
        let frame: CallFrame<'_> =
            serde_json::from_slice(&payload).during("the call is malformed")?;
        let server = self.server(&frame.server)?;
        let Link { connection, mut tools } = self.link(&server, &self.origin).await?;
        if tools.find(&frame.tool).is_none() {
            // The call before this one may have added it, and the catalog is not refreshed yet.
            let definition = server.definition();
            tools =
                connection.list_tools(&definition.launch.tool_filter).await.map_or(tools, Arc::new);
        }
        let tool = find_tool(&server, &tools, &frame.tool)?;
        let arguments = bind_arguments(&server, tool, frame.arguments)?;
        // Most servers ignore one without a word, and answer another question than was asked.
        if let Some(stray) = arguments.keys().find(|name| tool.lacks_parameter(name)) {
            let (stray, signature) =
                (text::shorten(stray, 100), server.docs(tool, Detail::Summary).signature);
            self.note(format!("`{stray}` was sent, but is not an argument of {signature}"));
        }
        let arguments = json::encode_bytes(&arguments);
        let request = Request { server: &server, operation: Operation::Call(tool), arguments };
        match frame.plan.filter(|_| self.is_write(&request)) {
            Some(plan) => self.record_in_plan(plan, &request, &tools).await,
            None => self.perform(request).await,
        }
    }

    pub(super) async fn resources(&self, server: &str, operation: Operation<'_>) -> Answer {
        let uri = if let Operation::ReadResource(uri) = operation { Some(uri) } else { None };
        let arguments =
            json::encode_bytes(&IndexMap::<_, _>::from_iter(uri.map(|uri| ("uri", uri))));
        self.perform(Request { server: &self.server(server)?, operation, arguments }).await
    }

    fn is_write(&self, request: &Request<'_>) -> bool {
        !self.context.rules().is_read_only(request.subject())
    }

    async fn perform(&self, mut request: Request<'_>) -> Answer {
        let permitted = self.admit(&mut request, Consent::Nobody).await?;
        let failed = |error: CallError| {
            error.into_problem().during(format_args!(
                "{}.{} failed",
                request.server.name,
                request.name()
            ))
        };
        Ok(self.dispatch(&request, permitted).await.map_err(failed)?.json)
    }

    pub(super) async fn admit<'r>(
        &'r self,
        request: &mut Request<'r>,
        consent: Consent,
    ) -> Result<Permitted<'r>, Refusal> {
        let observed = Observed::new(self, request.method(), request.server, request.name());
        let span = &observed.origin.span;
        let Some(lane) = self.lane_of(request) else {
            self.permit(request, consent, span).await?;
            return Ok(Permitted(observed, None));
        };
        // The call queues at once among its run's, which keeps their order whatever is asked. It
        // joins the server's queue only when permitted, so that a question holds up no other run.
        let order = self.call_order(request.server);
        let turn = async { Ok(order.lock().await) };
        let (_turn, ()) = try_join(turn, self.permit(request, consent, span)).await?;
        let place = lane.acquire_owned().await.ok();
        self.refuse_if_denied(request, span).await?;
        Ok(Permitted(observed, place))
    }

    /// Many local servers lose writes that overlap, so each gets them one at a time.
    fn lane_of(&self, request: &Request<'_>) -> Option<Arc<Semaphore>> {
        let Operation::Call(tool) = request.operation else { return None };
        let status = request.server.status.lock();
        let launch = &status.definition.launch;
        let is_local_write = matches!(launch.endpoint, Endpoint::Local(_))
            && tool.is_annotated
            && self.is_write(request);
        (launch.concurrency.is_some() || is_local_write).then(|| status.lane.clone())
    }

    pub(super) async fn dispatch(
        &self,
        request: &Request<'_>,
        Permitted(mut observed, _place): Permitted<'_>,
    ) -> Result<ToolResult, CallError> {
        observed.start(&request.arguments).await;
        let write =
            self.is_write(request).then(|| self.writes.begin(&request.server.name, request.name()));
        let caller = Caller { origin: observed.origin.clone(), asker: self.asker.clone() };
        let was_running = request.server.link().is_some();
        let result = match self.send(request, &caller).await {
            // The connection turned out to be dead, and provably nothing arrived.
            Err(CallError::NotSent(_)) if was_running => self.send(request, &caller).await,
            result => result,
        };
        write.into_iter().for_each(|write| self.writes.settle(write, &result));
        observed.finish(&result);
        result
    }

    async fn send(&self, request: &Request<'_>, caller: &Caller) -> Result<ToolResult, CallError> {
        let connection =
            self.link(request.server, &self.origin).await.map_err(CallError::NotSent)?.connection;
        if request.server.has_restarted_since_use_by(self.session) {
            self.note(format!(
                "MCP server '{}' was restarted or reconnected since this session last used it, \
                 so what it kept only in memory is gone.",
                request.server.name
            ));
        }
        let listing = |items| ToolResult { json: json::encode_bytes(&items), is_error: false };
        match request.operation {
            Operation::Call(tool) => {
                connection.call_tool(&tool.name, request.arguments.clone(), caller).await
            }
            Operation::ListResources => connection.list_resources().await.map(listing),
            Operation::ListResourceTemplates => {
                connection.list_resource_templates().await.map(listing)
            }
            Operation::ReadResource(uri) => connection.read_resource(uri, caller).await,
        }
    }
}

pub fn find_tool<'a>(server: &Server, tools: &'a ToolSet, name: &str) -> Result<&'a Tool> {
    tools.find(name).ok_or_else(|| {
        let hint = alias::suggest(name, tools.all().iter().map(|tool| tool.alias.as_str()));
        let hint = hint.unwrap_or_else(|| format!("dir(mcp_{}) lists its tools", server.alias));
        Problem::new(format!(
            "MCP server '{}' has no tool '{}'",
            server.name,
            text::shorten(name, 100)
        ))
        .hint(hint)
    })
}

/// Returns the arguments as they will be sent.
fn bind_arguments<'a>(
    server: &Server,
    tool: &Tool,
    arguments: &'a RawValue,
) -> Result<IndexMap<String, Cow<'a, RawValue>>> {
    if json::is_too_deep(arguments.get().as_bytes()) {
        return Err(Problem::new(json::too_deep("an argument")));
    }
    // Some servers end a line at a carriage return, which would make an argument a request.
    if arguments.get().contains('\r') {
        return Err(Problem::new("the call is malformed: its JSON must be one line"));
    }
    let given: IndexMap<String, &RawValue> =
        serde_json::from_str(arguments.get()).during("the call is malformed")?;
    let given = given.into_iter().map(|(name, value)| (name, Cow::Borrowed(value))).collect();
    let mut bound = tool.bind(given).map_err(|missing| {
        let signature = server.docs(tool, Detail::Summary).signature;
        Problem::new(format!(
            "{}.{} needs {}; nothing was sent",
            server.name,
            tool.name,
            missing.join(", ")
        ))
        .hint(signature)
    })?;
    tool.omit_nulls(&mut bound);
    Ok(bound)
}
