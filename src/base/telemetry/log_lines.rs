//! Formats log lines for stderr and `bridge.log`, as `[time] [LEVEL] [context] message {"json":1}`.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber, span};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::log_queue::LogQueue;
use crate::base::secrets::redact;
use crate::base::settings::Settings;
use crate::base::sync::Lock;
use crate::base::text;

const LONGEST_MESSAGE: usize = 4000;

pub struct LogLayer {
    file: LogQueue,
    file_level: Level,
    stderr: LogQueue,
    stderr_level: Level,
    /// The request of each open span. A span's extensions would hold it too, but their tables are
    /// never freed, and lie so scattered that a thousand of them keep megabytes in use.
    request_ids: Lock<BTreeMap<u64, Value>>,
}

impl LogLayer {
    pub fn new(settings: &Settings, file: LogQueue, stderr: LogQueue, stderr_level: Level) -> Self {
        Self {
            file,
            file_level: settings.log_level.unwrap_or(Level::INFO),
            stderr,
            stderr_level: settings.log_level.unwrap_or(stderr_level),
            request_ids: Lock::default(),
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LogLayer {
    /// Decides what every tracing layer sees. Libraries' spans and events are dropped, since they
    /// can hold credentials. The bridge's own spans pass at any log level.
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        context_of(metadata.target()).is_some()
            && (metadata.is_span() || *metadata.level() <= self.file_level)
    }

    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, _: Context<'_, S>) {
        struct Finder(Option<Value>);
        impl Visit for Finder {
            fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
            fn record_str(&mut self, field: &Field, value: &str) {
                if field.name() == "request_id" {
                    self.0 = Some(value.into());
                }
            }
        }
        let mut finder = Finder(None);
        attributes.record(&mut finder);
        if let Some(request_id) = finder.0 {
            self.request_ids.lock().insert(id.into_u64(), request_id);
        }
    }

    fn on_close(&self, id: span::Id, _: Context<'_, S>) {
        self.request_ids.lock().remove(&id.into_u64());
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        if let Some(span) = context.event_span(event)
            && let Some(request_id) = self.request_ids.lock().get(&span.id().into_u64())
        {
            fields.0.insert("request_id".into(), request_id.clone());
        }
        let line = format_line(event.metadata(), fields.0);
        if *event.metadata().level() <= self.stderr_level {
            self.stderr.write(line.clone());
        }
        self.file.write(line);
    }
}

/// Returns the `[context]` of a log line, or `None` for a library's event. The bridge's events
/// either name a context as their target, or get one from their module's name.
fn context_of(target: &str) -> Option<String> {
    if target == "bridge" || target.starts_with("bridge:") {
        return Some(target.to_owned());
    }
    let mut modules = target.strip_prefix("mcp_bridge::")?.split("::");
    let is_only_a_group = |module: &&str| ["actors", "config", "consent", "files"].contains(module);
    Some(format!("bridge:{}", modules.find(|module| !is_only_a_group(module))?))
}

fn format_line(metadata: &Metadata<'_>, mut fields: Map<String, Value>) -> String {
    let mut take = |name| match fields.shift_remove(name) {
        Some(Value::String(text)) => Some(text),
        _ => None,
    };
    let message = take("message").unwrap_or_default();
    let context = take("context").or_else(|| context_of(metadata.target())).unwrap_or_default();
    let mut line = format!(
        "[{}] [{}] [{context}] {message}",
        text::time(jiff::Timestamp::now()),
        metadata.level()
    );
    if !fields.is_empty() {
        line = format!("{line} {}", Value::Object(fields));
    }
    format!("{}\n", text::escape_controls(&line))
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), text::shorten(&redact(value), LONGEST_MESSAGE).into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }
}
