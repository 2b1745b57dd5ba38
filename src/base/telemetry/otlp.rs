//! Exports traces and metrics over OTLP. The standard `OTEL_*` variables configure it, and it is
//! off unless they name an endpoint.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry_otlp::tonic_types::transport::ClientTlsConfig;
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{SdkMeterProvider, Temporality};
use opentelemetry_sdk::trace::{self, SdkTracerProvider, SpanData};

use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Environment;

/// How long the last export may delay the bridge's exit. A collector on the local network needs far
/// less, and a dead one must not cost more.
const FLUSH_DEADLINE: Duration = Duration::from_millis(400);

pub struct Exporters {
    pub traces: Option<SdkTracerProvider>,
    pub metrics: Option<SdkMeterProvider>,
}

enum Protocol {
    Http,
    Grpc { tls: Option<ClientTlsConfig> },
}

/// Returns the protocol for exporting `signal` (`TRACES` or `METRICS`), or `None` if it is off.
fn protocol_for(signal: &str, environment: &Environment) -> Result<Option<Protocol>> {
    let option = |name: &str| {
        let names =
            [format!("OTEL_EXPORTER_OTLP_{signal}_{name}"), format!("OTEL_EXPORTER_OTLP_{name}")];
        names.into_iter().find_map(|name| Some((environment.get(&name)?, name)))
    };
    // The OpenTelemetry SDK reads neither of these two variables, so they are checked here.
    let is_off = environment
        .get("OTEL_SDK_DISABLED")
        .is_some_and(|value| value.eq_ignore_ascii_case("true"))
        || environment
            .get(&format!("OTEL_{signal}_EXPORTER"))
            .is_some_and(|names| !names.contains("otlp"));
    let Some((endpoint, endpoint_variable)) = option("ENDPOINT").filter(|_| !is_off) else {
        return Ok(None);
    };
    let refuse = |name: &str, value: &str, allowed: &str| {
        Err(Problem::new(format!("{name} cannot be {value:?}")).hint(format!("use {allowed}")))
    };
    match option("PROTOCOL") {
        Some(("grpc", _)) => Ok(Some(Protocol::Grpc {
            tls: (!endpoint.starts_with("http://") && option("INSECURE").is_none())
                .then(|| ClientTlsConfig::new().with_enabled_roots()),
        })),
        Some((other, name)) if other != "http/protobuf" => {
            refuse(&name, other, "http/protobuf or grpc")
        }
        _ if !endpoint.starts_with("http://") && !endpoint.starts_with("https://") => {
            refuse(&endpoint_variable, endpoint, "a URL such as http://localhost:4318")
        }
        _ => Ok(Some(Protocol::Http)),
    }
}

/// Builds a span or metric exporter. It is a macro because their builders have the same methods but
/// no common trait.
macro_rules! exporter {
    ($kind:ty, $protocol:expr) => {
        match $protocol {
            Protocol::Http => <$kind>::builder().with_http().build(),
            Protocol::Grpc { tls } => {
                let _runtime = grpc_runtime()?.enter();
                tls.into_iter()
                    .fold(<$kind>::builder().with_tonic(), WithTonicConfig::with_tls_config)
                    .build()
            }
        }
        .during("the OTEL_* settings are unusable")
        .map(|inner| WarnsOnce { inner, has_warned: AtomicBool::new(false) })
    };
}

fn traces(environment: &Environment) -> Result<Option<SdkTracerProvider>> {
    let Some(protocol) = protocol_for("TRACES", environment)? else { return Ok(None) };
    let provider =
        SdkTracerProvider::builder().with_batch_exporter(exporter!(SpanExporter, protocol)?);
    Ok(Some(provider.with_resource(resource(environment)).build()))
}

fn metrics(environment: &Environment) -> Result<Option<SdkMeterProvider>> {
    let Some(protocol) = protocol_for("METRICS", environment)? else { return Ok(None) };
    let provider =
        SdkMeterProvider::builder().with_periodic_exporter(exporter!(MetricExporter, protocol)?);
    Ok(Some(provider.with_resource(resource(environment)).build()))
}

impl Exporters {
    /// Builds the exporters that the `OTEL_*` variables ask for. Those are often set for other
    /// programs, so a bad value only turns off its own signal and is returned as a problem.
    pub fn from_environment(environment: &Environment) -> (Self, Vec<Problem>) {
        let (traces, metrics) = (traces(environment), metrics(environment));
        let failures = [("Traces", traces.as_ref().err()), ("Metrics", metrics.as_ref().err())];
        let problems = failures.into_iter().filter_map(|(signal, problem)| {
            Some(problem?.clone().during(format_args!("{signal} are not exported")))
        });
        let problems = problems.collect();
        (Self { traces: traces.unwrap_or(None), metrics: metrics.unwrap_or(None) }, problems)
    }

    pub async fn flush(self) {
        let traces =
            self.traces.map(|provider| tokio::task::spawn_blocking(move || provider.shutdown()));
        let metrics =
            self.metrics.map(|provider| tokio::task::spawn_blocking(move || provider.shutdown()));
        let _ = tokio::time::timeout(
            FLUSH_DEADLINE,
            futures::future::join_all(traces.into_iter().chain(metrics)),
        )
        .await;
    }
}

fn resource(environment: &Environment) -> Resource {
    let is_named = environment.get("OTEL_SERVICE_NAME").is_some()
        || environment
            .get("OTEL_RESOURCE_ATTRIBUTES")
            .is_some_and(|attributes| attributes.contains("service.name="));
    let ours = [
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("process.pid", i64::from(std::process::id())),
    ];
    let name = (!is_named).then(|| KeyValue::new("service.name", "mcp-bridge"));
    Resource::builder().with_attributes(ours.into_iter().chain(name)).build()
}

/// Starts a separate tokio runtime for the gRPC exporter, so that exports do not compete with runs.
fn grpc_runtime() -> Result<&'static tokio::runtime::Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .during("cannot start the gRPC exporter")?;
    let runtime = &*Box::leak(Box::new(runtime));
    std::thread::spawn(|| runtime.block_on(std::future::pending::<()>()));
    Ok(runtime)
}

#[derive(Debug)]
struct WarnsOnce<E> {
    inner: E,
    has_warned: AtomicBool,
}

impl<E> WarnsOnce<E> {
    fn first_failure<'a>(
        &self,
        result: &'a OTelSdkResult,
    ) -> Option<impl std::fmt::Display + use<'a, E>> {
        result.as_ref().err().filter(|_| !self.has_warned.swap(true, Ordering::Relaxed))
    }
}

impl trace::SpanExporter for WarnsOnce<SpanExporter> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.inner.export(batch).await;
        if let Some(error) = self.first_failure(&result) {
            tracing::warn!("Cannot export traces; further failures are not logged: {error}");
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

impl PushMetricExporter for WarnsOnce<MetricExporter> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        let result = self.inner.export(metrics).await;
        if let Some(error) = self.first_failure(&result) {
            tracing::info!(
                "The collector takes no metrics, which is normal for Jaeger; OTEL_METRICS_EXPORTER=none stops them: {error}"
            );
        }
        result
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.inner.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.inner.temporality()
    }
}
