//! A request to a server as operators see it: its span, its audit events and its metric.

use std::time::Instant;

use tracing::field::Empty;

use super::gateway::Gateway;
use crate::audit::{Arguments, Call, CallEnd, Record};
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
    /// Its place among the run's calls, once it is sent.
    number: u64,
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
            number: 0,
            sent: None,
        }
    }

    pub async fn start(&mut self, arguments: &[u8]) {
        self.add_content("gen_ai.tool.call.arguments", arguments);
        self.number = self.gateway.count_call(format!("{}/{}", self.server, self.tool));
        let started = Record::CallStarted(self.call(), Arguments::of(arguments));
        self.gateway.context.audit.record(started).await;
        self.sent = Some(Instant::now());
    }

    pub fn finish(&mut self, result: &Result<ToolResult, CallError>) {
        match result {
            Ok(ToolResult { json, is_error }) => {
                self.add_content("gen_ai.tool.call.result", json);
                let outcome = if *is_error { "tool_error" } else { "success" };
                self.end(outcome, None, CallEnd::Answered { success: !is_error });
            }
            Err(error) => {
                let (outcome, code, problem) = match error {
                    CallError::Rejected { code, problem } => ("rejected", Some(*code), problem),
                    CallError::NotSent(problem) => ("not_sent", None, problem),
                    CallError::Unknown(problem) => ("no_answer", None, problem),
                };
                self.end(outcome, code, CallEnd::Failed(problem.cause.clone()));
            }
        }
    }

    fn end(&mut self, outcome: &'static str, code: Option<i32>, end: CallEnd) {
        let Some(duration) = self.sent.take().map(|sent| sent.elapsed()) else { return };
        let code = code.map(|code| code.to_string());
        let error_type = (outcome != "success").then(|| code.as_deref().unwrap_or(outcome));
        if let Some(error_type) = error_type {
            // Not the error's own words, which can quote the data.
            telemetry::mark_failed(&self.origin.span, error_type, outcome);
            self.origin.span.record("rpc.response.status_code", &code);
        }
        let ending = metrics::Ending { outcome, error_type };
        metrics::call_finished(self.method, self.server, self.tool, &ending, duration);
        self.gateway.context.audit.record_now(Record::CallEnded {
            call: self.call(),
            duration,
            end,
        });
    }

    fn call(&self) -> Call {
        let (server, tool) = (self.server.to_owned(), self.tool.to_owned());
        Call { run: self.origin.request_id.clone(), number: self.number, server, tool }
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
            self.end("cancelled", None, CallEnd::Failed("cancelled, outcome unknown".to_owned()));
        }
    }
}
