//! Records each request to a server in a trace span, in the audit trail and in a metric.

use std::time::Instant;

use serde_json::Value;
use tracing::field::Empty;

use super::outgoing::{Operation, Request};
use crate::audit::{Arguments, AuditQueue, Call, CallEnd, Record, RunDetails};
use crate::base::limits::KIB;
use crate::base::problem::{ProblemKind, Result};
use crate::base::request::{Origin, child_span};
use crate::base::sync::Lock;
use crate::base::telemetry::{self, metrics, spans};
use crate::config::discovery::Endpoint;
use crate::upstream::ToolResult;

const LONGEST_READ_ERROR: usize = 16 * KIB;

pub struct Observer<'a> {
    pub origin: &'a Origin,
    pub audit: &'a AuditQueue,
    pub traces_content: bool,
    pub details: Lock<RunDetails>,
}

/// One request that is being recorded. If it is dropped without [`Observed::finish`], it is
/// recorded as cancelled.
pub struct Observed<'a> {
    observer: &'a Observer<'a>,
    pub origin: Origin,
    method: &'static str,
    server: &'a str,
    /// The tool's name or, for a method other than `tools/call`, the method's name.
    tool: &'a str,
    /// The request's number among the run's calls, assigned when it is sent.
    number: u64,
    /// When the request was sent. It is `None` before that, and again once its end is recorded.
    sent: Option<Instant>,
}

impl Observer<'_> {
    pub fn observe<'a>(&'a self, request: &Request<'a>) -> Observed<'a> {
        let (method, server, tool) = (request.method(), request.server, request.name());
        let is_tool = matches!(request.operation, Operation::Call(_));
        let is_local = matches!(server.definition().launch.endpoint, Endpoint::Local(_));
        let span = child_span!(
            self.origin,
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
        let (origin, server) = (self.origin.within(span), &server.name);
        Observed { observer: self, origin, method, server, tool, number: 0, sent: None }
    }

    /// Counts a call in the run's audit details, and returns the call's number.
    fn count_call(&self, server: &str, tool: &str) -> u64 {
        let mut details = self.details.lock();
        details.calls += 1;
        details.tools_used.insert(format!("{server}/{tool}"));
        details.servers_used.insert(server.to_owned());
        details.calls
    }
}

impl Observed<'_> {
    pub async fn start(&mut self, arguments: &[u8]) {
        self.add_content("gen_ai.tool.call.arguments", arguments);
        self.number = self.observer.count_call(self.server, self.tool);
        let started = Record::CallStarted(self.call(), Arguments::of(arguments));
        self.observer.audit.record(started).await;
        self.sent = Some(Instant::now());
    }

    pub fn finish(&mut self, result: &Result<ToolResult>) {
        match result {
            Ok(ToolResult { json, is_error, .. }) => {
                self.add_content("gen_ai.tool.call.result", json);
                self.observer.details.lock().tool_bytes += json.len() as u64;
                let outcome = if *is_error { "tool_error" } else { "success" };
                self.end(
                    outcome,
                    None,
                    CallEnd::Answered { error: is_error.then(|| text_of(json)) },
                );
            }
            Err(problem) => {
                let (outcome, code) = match problem.kind {
                    ProblemKind::Refused { code } => ("rejected", Some(code)),
                    ProblemKind::NotSent => ("not_sent", None),
                    _ => ("no_answer", None),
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
            // The span gets only the kind of error, since the error's text can quote the user's
            // data.
            telemetry::mark_failed(&self.origin.span, error_type, outcome);
            self.origin.span.record("rpc.response.status_code", &code);
        }
        let ending = metrics::Conclusion { outcome, error_type };
        metrics::call_finished(self.method, self.server, self.tool, &ending, duration);
        self.observer.audit.record_now(Record::CallEnded { call: self.call(), duration, end });
    }

    fn call(&self) -> Call {
        let (server, tool) = (self.server.to_owned(), self.tool.to_owned());
        Call { run: self.origin.request_id.clone(), number: self.number, server, tool }
    }

    fn add_content(&self, attribute: &'static str, content: &[u8]) {
        if self.observer.traces_content {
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

/// Returns the text of a failed result, or the start of its JSON if it is large or has none.
fn text_of(result: &[u8]) -> String {
    let start = &result[..result.len().min(LONGEST_READ_ERROR)];
    let tree: Value = serde_json::from_slice(start).unwrap_or_default();
    let blocks = tree["content"].as_array().into_iter().flatten();
    let texts = Vec::from_iter(blocks.filter_map(|block| block["text"].as_str()));
    if texts.is_empty() { String::from_utf8_lossy(start).into_owned() } else { texts.join("\n") }
}
