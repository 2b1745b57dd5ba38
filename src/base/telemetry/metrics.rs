//! The bridge's metrics. Unless an exporter is configured, the functions here do nothing.

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, MeterProvider};

/// The histogram buckets, in seconds, from OpenTelemetry's semantic conventions for MCP.
const BOUNDARIES: [f64; 14] =
    [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];

struct Instruments {
    runs: Histogram<f64>,
    calls: Histogram<f64>,
    sandbox_starts: Counter<u64>,
    sandbox_exits: Counter<u64>,
    server_restarts: Counter<u64>,
}

static INSTRUMENTS: OnceLock<Instruments> = OnceLock::new();

pub(super) fn install(provider: &impl MeterProvider) {
    let meter = provider.meter("mcp-bridge");
    let duration =
        |name| meter.f64_histogram(name).with_unit("s").with_boundaries(BOUNDARIES.into()).build();
    let _ = INSTRUMENTS.set(Instruments {
        runs: duration("mcp.server.operation.duration"),
        calls: duration("mcp.client.operation.duration"),
        sandbox_starts: meter.u64_counter("mcp_bridge.sandbox.starts").build(),
        sandbox_exits: meter.u64_counter("mcp_bridge.sandbox.exits").build(),
        server_restarts: meter.u64_counter("mcp_bridge.server.restarts").build(),
    });
}

/// How an operation ended: the bridge's name for the outcome and, for a failure, OpenTelemetry's
/// `error.type`.
pub struct Conclusion<'a> {
    pub outcome: &'static str,
    pub error_type: Option<&'a str>,
}

impl Conclusion<'_> {
    fn attributes(&self, method: &'static str, tool: &str) -> Vec<KeyValue> {
        let always = [
            KeyValue::new("gen_ai.tool.name", tool.to_owned()),
            KeyValue::new("mcp.method.name", method),
            KeyValue::new("outcome", self.outcome),
        ];
        let error = self.error_type.map(|kind| KeyValue::new("error.type", kind.to_owned()));
        always.into_iter().chain(error).collect()
    }
}

pub fn run_finished(ending: &Conclusion<'_>, duration: Duration) {
    if let Some(instruments) = INSTRUMENTS.get() {
        let attributes = ending.attributes("tools/call", "run_python");
        instruments.runs.record(duration.as_secs_f64(), &attributes);
    }
}

pub fn call_finished(
    method: &'static str,
    server: &str,
    tool: &str,
    ending: &Conclusion<'_>,
    duration: Duration,
) {
    if let Some(instruments) = INSTRUMENTS.get() {
        let mut attributes = ending.attributes(method, tool);
        attributes.push(KeyValue::new("server", server.to_owned()));
        instruments.calls.record(duration.as_secs_f64(), &attributes);
    }
}

pub fn sandbox_started(runtime: &'static str) {
    if let Some(instruments) = INSTRUMENTS.get() {
        instruments.sandbox_starts.add(1, &[KeyValue::new("runtime", runtime)]);
    }
}

pub fn sandbox_exited(runtime: &'static str, reason: &'static str) {
    if let Some(instruments) = INSTRUMENTS.get() {
        instruments
            .sandbox_exits
            .add(1, &[KeyValue::new("runtime", runtime), KeyValue::new("reason", reason)]);
    }
}

pub fn server_restarted(server: &str) {
    if let Some(instruments) = INSTRUMENTS.get() {
        instruments.server_restarts.add(1, &[KeyValue::new("server", server.to_owned())]);
    }
}
