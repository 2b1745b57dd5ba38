//! Chooses the runtime: the named one, or the first that works of Podman, Docker and builtin.

use std::sync::Arc;

use serde::Serialize;
use tracing::Instrument;

use super::engine::Engine;
use super::kubernetes::{self, Kubernetes};
use super::{Backend, Host, Mounts, Sandbox, StartError};
use crate::base::problem::{Problem, Result};
use crate::base::request::{Origin, child_span};
use crate::base::settings::{EngineKind, RuntimeChoice};
use crate::base::telemetry;

/// The results of runtime detection, for the log and `doctor`.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Findings {
    pub passed_over: Vec<(&'static str, Problem)>,
    /// The name and description of the runtime that was chosen, if any works.
    pub chosen: Option<(&'static str, String)>,
    /// The names of the limit settings that the chosen runtime does not enforce.
    pub unenforced: Vec<&'static str>,
}

/// A working runtime, with the sandbox whose start proved that it works.
pub type Working = (Arc<dyn Backend>, Sandbox);

/// Once a runtime has worked, only that one is tried again. Otherwise a passing error of an engine
/// would move every later session to another kind of sandbox.
pub async fn detect(
    host: &Host,
    mounts: &Mounts,
    origin: &Origin,
) -> (Findings, Result<Working, StartError>) {
    let engine = |kind: EngineKind| RuntimeChoice::Engine(kind, kind.name().into());
    let candidates = match host.chosen_runtime.get().unwrap_or(&host.settings.runtime) {
        RuntimeChoice::Auto => {
            vec![engine(EngineKind::Podman), engine(EngineKind::Docker), RuntimeChoice::Builtin]
        }
        named => vec![named.clone()],
    };
    let mut has_tried_the_mounts = false;
    let mut findings = Findings::default();
    for candidate in &candidates {
        let name = match candidate {
            RuntimeChoice::Engine(kind, _) => kind.name(),
            RuntimeChoice::Kubernetes => kubernetes::NAME,
            RuntimeChoice::Auto | RuntimeChoice::Builtin => "builtin",
        };
        let trying = async {
            let backend = find_backend(host, name, candidate, origin).await?;
            has_tried_the_mounts = true;
            let sandbox = host.adopt_or_start(None, &*backend, mounts, origin).await?;
            Ok((backend, sandbox))
        };
        match trying.await {
            Ok((backend, sandbox)) => {
                host.chosen_runtime.get_or_init(|| candidate.clone());
                let description =
                    format!("{}, Python {}", backend.describe(), sandbox.greeting.platform.python);
                tracing::info!(parent: &origin.span, "Using the {} runtime: {description}", backend.name());
                findings.chosen = Some((backend.name(), description));
                findings.unenforced = backend.unenforced(&sandbox.greeting.limits);
                for setting in &findings.unenforced {
                    tracing::warn!(parent: &origin.span, "The {} runtime does not enforce {setting} here", backend.name());
                }
                return (findings, Ok((backend, sandbox)));
            }
            Err(error @ StartError::Tenant(_)) => return (findings, Err(error)),
            Err(StartError::Runtime(problem)) => {
                tracing::info!(parent: &origin.span, "Passed over the {name} runtime: {}", problem.cause);
                findings.passed_over.push((name, problem));
            }
        }
    }
    let problem = no_sandbox(&findings.passed_over);
    // A sandbox that failed to start may have failed because of this tenant's files.
    let error = if has_tried_the_mounts { StartError::Tenant } else { StartError::Runtime };
    (findings, Err(error(problem)))
}

async fn find_backend(
    host: &Host,
    name: &str,
    candidate: &RuntimeChoice,
    origin: &Origin,
) -> Result<Arc<dyn Backend>> {
    let span = child_span!(origin, "runtime detection", runtime = name);
    let backend: Result<Arc<dyn Backend>> = match candidate {
        RuntimeChoice::Engine(kind, program) => {
            let detecting = Engine::detect(host.clone(), *kind, program, &origin.progress);
            detecting.instrument(span.clone()).await.map(|engine| Arc::new(engine) as _)
        }
        RuntimeChoice::Kubernetes => {
            Kubernetes::detect(host.clone()).await.map(|cluster| Arc::new(cluster) as _)
        }
        #[cfg(target_os = "linux")]
        _ => super::builtin::Builtin::detect(host.clone())
            .await
            .map(|builtin| Arc::new(builtin) as _),
        #[cfg(not(target_os = "linux"))]
        _ => Err(Problem::new("it needs Linux").hint("install Podman or Docker")),
    };
    backend.inspect_err(|problem| telemetry::mark_failed(&span, "unavailable", &problem.cause))
}

fn no_sandbox(passed_over: &[(&str, Problem)]) -> Problem {
    if let [(name, problem)] = passed_over {
        return problem.clone().during(format_args!(
            "the code did not run, because the {name} runtime does not work"
        ));
    }
    let reasons = passed_over
        .iter()
        .map(|(name, problem)| format!("\n{name}: {}", problem.to_string().replace('\n', "\n  ")));
    Problem::new(format!(
        "the code did not run, because no sandbox runtime works{}",
        reasons.collect::<String>()
    ))
    .hint("mend any one of them; `mcp-bridge doctor` checks again")
}
