//! What the bridge reports about itself: log lines, trace spans and metrics.

mod log_lines;
mod log_queue;
pub mod metrics;
mod otlp;
pub mod spans;

use std::io::Write;
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;

use self::log_lines::LogLayer;
use self::log_queue::LogQueue;
use self::otlp::Exporters;
pub use self::spans::mark_failed;
use crate::base::log_file::LogFile;
use crate::base::problem::Result;
use crate::base::settings::Settings;

const FLUSH_PATIENCE: Duration = Duration::from_millis(250);

/// Keeps the log writers and the exporters alive. [`Telemetry::finish`] flushes them.
pub struct Telemetry {
    log_queues: [LogQueue; 2],
    exporters: Exporters,
}

impl Telemetry {
    /// Starts logging and exporting. `stderr_level` applies unless the user chose a log level.
    pub fn start(settings: &Settings, stderr_level: Level) -> Result<Self> {
        let (exporters, problems) = Exporters::from_environment(&settings.environment);
        exporters.metrics.iter().for_each(metrics::install);
        let export = exporters.traces.as_ref().map(|provider| {
            spans::start_propagating();
            let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("mcp-bridge"));
            let layer = layer
                .with_location(false)
                .with_threads(false)
                .with_target(false)
                .with_tracked_inactivity(false)
                .with_context_activation(false);
            // Log lines can quote code and data, so they stay out of spans.
            layer.with_filter(filter_fn(|metadata| metadata.is_span()))
        });
        let mut log = LogFile::new(settings.paths.console_log_path(), settings.max_log_bytes);
        // A failure to write the log is ignored, since it could only be reported in that log. The
        // audit writer warns about disk problems.
        let file = LogQueue::spawn(move |lines| drop(log.append(lines)));
        let stderr = LogQueue::spawn(|lines| drop(std::io::stderr().write_all(lines)));
        let log_lines = LogLayer::new(settings, file.clone(), stderr.clone(), stderr_level);
        let subscriber = tracing_subscriber::registry().with(export).with(log_lines);
        tracing::subscriber::set_global_default(subscriber).expect("telemetry starts once");
        std::panic::set_hook(Box::new(|panic| tracing::error!(target: "bridge", "{panic}")));
        for problem in problems {
            tracing::warn!(hint = problem.hint, "{}", problem.cause);
        }
        Ok(Self { log_queues: [file, stderr], exporters })
    }

    pub async fn finish(self) {
        self.exporters.flush().await;
        self.log_queues.iter().for_each(|log_queue| log_queue.flush(FLUSH_PATIENCE));
    }
}
