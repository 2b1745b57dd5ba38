//! A request to a server as operators see it: its span, its audit events and its metric.

use std::time::Instant;

use tracing::field::Empty;

use super::gateway::Gateway;
use crate::audit::{Arguments, CallEnd, Record};
use crate::directory::Server;
use crate::discovery::Endpoint;
use crate::request::{Origin, child_span};
use crate::telemetry::{self, metrics, spans};
use crate::upstream::{CallError, ToolResult};

/// Dropped without [`Observed::finish`], it records a cancellation.
pub struct Observed<'a> {
    gateway: &'a Gateway<'a>,
    pub origin: Origin,
    method: &'static str,
    server: &'a str,
    tool: &'a str,
    /// `Some` between the start and the end of sending.
    sent: Option<Instant>,
}

impl<'a> Observed<'a> {
    /// For a method other than `tools/call`, `tool` is the method again.
    pub fn new(
        gateway: &'a Gateway<'a>,
        method: &'static str,
        server: &'a Server,
        tool: &'a str,
    ) -> Self {
        let is_tool = method != tool;
        let is_local = matches!(server.definition().launch.endpoint, Endpoint::Local(_));
        let span = child_span!(
            gateway.origin,
            "request",
            otel.name = if is_tool { format!("{method} {tool}") } else { method.to_owned() },
            otel.kind = "client",
            mcp.method.name = method,
            gen_ai.tool.name = is_tool.then_some(tool),
            gen_ai.operation.name = is_tool.then_some("execute_tool"),
            network.transport = if is_local { "pipe" } else { "tcp" },
            server = server.name,
            mcp.protocol.version = Empty,
            jsonrpc.request.id = Empty,
            rpc.response.status_code = Empty,
            policy.decision = Empty,
            policy.rule = Empty,
        );
        Self {
            origin: gateway.origin.within(span),
            gateway,
            method,
            server: &server.name,
            tool,
            sent: None,
        }
    }

    pub async fn start(&mut self, arguments: &[u8]) {
        self.add_content("gen_ai.tool.call.arguments", arguments);
        let (run, server, tool) = self.names();
        self.gateway.count_call(format!("{server}/{tool}"));
        self.gateway
            .context
            .audit
            .record(Record::CallStarted { run, server, tool, arguments: Arguments::of(arguments) })
            .await;
        self.sent = Some(Instant::now());
    }

    pub fn finish(&mut self, result: &Result<ToolResult, CallError>) {
        match result {
            Ok(ToolResult { json, is_error }) => {
                self.add_content("gen_ai.tool.call.result", json);
                self.end(
                    if *is_error { "tool_error" } else { "success" },
                    CallEnd::Answered { success: !is_error },
                );
            }
            Err(CallError::Rejected { code, problem }) => {
                self.end("rejected", CallEnd::Failed(problem.cause.clone()));
                self.origin
                    .span
                    .record("error.type", code.to_string())
                    .record("rpc.response.status_code", code.to_string());
            }
            Err(CallError::NotSent(problem)) => {
                self.end("not_sent", CallEnd::Failed(problem.cause.clone()))
            }
            Err(CallError::Unknown(problem)) => {
                self.end("no_answer", CallEnd::Failed(problem.cause.clone()))
            }
        }
    }

    fn end(&mut self, outcome: &'static str, end: CallEnd) {
        let Some(duration) = self.sent.take().map(|sent| sent.elapsed()) else { return };
        if outcome != "success" {
            // The error's own words can quote the data.
            telemetry::mark_failed(&self.origin.span, outcome, outcome);
        }
        metrics::call_finished(self.method, self.server, self.tool, outcome, duration);
        let (run, server, tool) = self.names();
        self.gateway.context.audit.record_now(Record::CallEnded {
            run,
            server,
            tool,
            duration,
            end,
        });
    }

    fn names(&self) -> (crate::request::RequestId, String, String) {
        (self.origin.request_id.clone(), self.server.to_owned(), self.tool.to_owned())
    }

    fn add_content(&self, attribute: &'static str, content: &[u8]) {
        if self.gateway.context.settings.trace_content {
            spans::add_content(&self.origin.span, attribute, content);
        }
    }
}

impl Drop for Observed<'_> {
    fn drop(&mut self) {
        if self.sent.is_some() {
            self.end("cancelled", CallEnd::Failed("cancelled, outcome unknown".to_owned()));
        }
    }
}
