//! Sets the status and the opt-in content of spans, and reads and writes W3C trace context.

use std::collections::HashMap;
use std::sync::OnceLock;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::base::secrets::redact;
use crate::base::text;

const LONGEST_CONTENT: usize = 8000;

/// The `traceparent` and `tracestate` values, as they appear in an MCP message's `_meta`.
pub type TraceContext = HashMap<String, String>;

static PROPAGATOR: OnceLock<TraceContextPropagator> = OnceLock::new();

pub(super) fn start_propagating() {
    PROPAGATOR.get_or_init(TraceContextPropagator::new);
}

/// Makes `span` part of the caller's trace. Call it before the span is entered or has a child.
pub fn continue_trace(span: &Span, context: &TraceContext) {
    if let Some(propagator) = PROPAGATOR.get().filter(|_| !context.is_empty()) {
        let _ = span.set_parent(propagator.extract(context));
    }
}

pub fn context_of(span: &Span) -> TraceContext {
    let mut context = TraceContext::new();
    if let Some(propagator) = PROPAGATOR.get() {
        propagator.inject_context(&span.context(), &mut context);
        context.retain(|_, value| !value.is_empty());
    }
    context
}

/// Gives a span from `child_span!` an error status.
pub fn mark_failed(span: &Span, kind: &str, description: &str) {
    span.record("error.type", kind);
    span.record("otel.status_description", &*text::shorten(&redact(description), 500));
}

/// Attaches redacted code or data to a span. Call it only if `MCP_BRIDGE_TRACE_CONTENT` is set.
pub fn add_content(span: &Span, attribute: &'static str, content: &[u8]) {
    let start = String::from_utf8_lossy(&content[..content.len().min(5 * LONGEST_CONTENT)]);
    span.set_attribute(attribute, text::shorten(&redact(&start), LONGEST_CONTENT).into_owned());
}
