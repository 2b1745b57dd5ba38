//! What the bridge says about itself: console lines, spans and metrics.

mod console;
pub mod secrets;

use std::time::Duration;

use tracing::{Level, Span};
use tracing_subscriber::layer::SubscriberExt;

use self::console::{Console, Stderr};
use crate::problem::Result;
use crate::settings::Settings;

/// Keeps the outputs alive; [`Telemetry::finish`] flushes them.
pub struct Telemetry {
    stderr: Stderr,
}

impl Telemetry {
    /// `stderr_level` applies unless the user chose a level.
    pub fn start(settings: &Settings, stderr_level: Level) -> Result<Self> {
        let stderr = Stderr::spawn();
        let console = Console::new(settings, stderr.clone(), stderr_level);
        let subscriber = tracing_subscriber::registry().with(console);
        tracing::subscriber::set_global_default(subscriber).expect("telemetry starts once");
        std::panic::set_hook(Box::new(|panic| tracing::error!(target: "bridge", "{panic}")));
        Ok(Self { stderr })
    }

    pub async fn finish(self) {
        self.stderr.flush(Duration::from_millis(200));
    }
}

/// Gives a span from `child_span!` an error status.
pub fn mark_failed(span: &Span, kind: &str, description: &str) {
    span.record("error.type", kind);
    span.record(
        "otel.status_description",
        &*crate::text::shorten(&secrets::redact(description), 500),
    );
}
