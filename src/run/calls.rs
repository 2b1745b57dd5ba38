//! A tool call's path from the guest to its server. Nothing in the request is trusted.

use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::gateway::Gateway;
use crate::catalog::docs::Detail;
use crate::catalog::{Tool, ToolSet, alias};
use crate::directory::Server;
use crate::problem::{During, Problem, Result};
use crate::request::child_span;
use crate::sandbox::frames::Answer;
use crate::upstream::{Caller, Connection};
use crate::{json, text};

#[derive(Deserialize)]
struct CallRequest<'a> {
    server: String,
    tool: String,
    #[serde(borrow)]
    arguments: &'a RawValue,
}

impl Gateway<'_> {
    pub(super) async fn call(&self, payload: Bytes) -> Answer {
        let request: CallRequest<'_> =
            serde_json::from_slice(&payload).during("the call is malformed")?;
        let server = self.server(&request.server)?;
        let origin = self.origin.within(child_span!(self.origin, "tools/call"));
        let link = self.link(&server, &origin).await?;
        let tool = find_tool(&server, &link.tools, &request.tool)?;
        let arguments = bind_arguments(&server, tool, request.arguments)?;
        let write = (!tool.read_only).then(|| self.writes.begin(&server.name, &tool.name));
        let (caller, arguments) = (&Caller { origin }, &arguments);
        let call = |connection: Arc<Connection>| async move {
            connection.call_tool(&tool.name, arguments.clone(), caller).await
        };
        let result = self.send(&server, &caller.origin, call).await;
        if let Some(write) = write {
            self.writes.settle(write, &result);
        }
        let failed = |error: crate::upstream::CallError| {
            error.into_problem().during(format_args!("{}.{} failed", server.name, tool.name))
        };
        Ok(result.map_err(failed)?.json)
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
fn bind_arguments(server: &Server, tool: &Tool, arguments: &RawValue) -> Result<Bytes> {
    if json::is_too_deep(arguments.get().as_bytes()) {
        return Err(Problem::new(json::too_deep("an argument")));
    }
    // Some servers end a line at a carriage return, which would make an argument a request.
    if arguments.get().contains('\r') {
        return Err(Problem::new("the call is malformed: its JSON must be one line"));
    }
    let given: IndexMap<String, &RawValue> =
        serde_json::from_str(arguments.get()).during("the call is malformed")?;
    let bound = tool.bind(given).map_err(|missing| {
        let signature = server.docs(tool, Detail::Summary).signature;
        Problem::new(format!(
            "{}.{} needs {}; nothing was sent",
            server.name,
            tool.name,
            missing.join(", ")
        ))
        .hint(signature)
    })?;
    Ok(json::encode_bytes(&bound))
}
