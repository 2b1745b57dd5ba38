//! Implements `runtime.install()`: with the user's consent, the host adds wheels to a running
//! session.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::Value;
use tracing::field::Empty;

use super::Runner;
use super::permission::Permission;
use super::scope::Scope;
use crate::audit::AuditQueue;
use crate::base::limits::{INSTALL_MINUTES, INSTALLS_IN_A_RUN, PACKAGES_IN_AN_INSTALL};
use crate::base::problem::{Problem, ProblemKind, Result};
use crate::base::request::{Origin, child_span};
use crate::base::sync::Lock;
use crate::base::{sync, telemetry, text};
use crate::files::packages::{Attempt, Leases, Package, Packages, Requirement};
use crate::sandbox::Copies;
use crate::sandbox::bytecode::Uncompiled;

const LINES_IN_AN_ERROR: usize = 6;

pub struct Installs<'a> {
    pub runner: &'a Runner,
    pub scope: &'a Scope<'a>,
    pub permission: &'a Permission<'a>,
    pub audit: &'a AuditQueue,
    pub packages: Packages<'a>,
    pub session_id: &'a str,
    pub leases: &'a Arc<Leases>,
    pub copies: Copies,
    /// How many installs this run has begun. They are limited because each pauses the run's clock,
    /// so code that retried for ever would never time out.
    pub begun: AtomicUsize,
}

impl Installs<'_> {
    /// Keeps the current set of installed packages on disk for as long as the session lives.
    pub fn lease(&self) {
        self.packages.lease(self.leases);
    }

    /// Installs the given requirements, and returns each package's version by its name.
    pub async fn install(&self, given: &[String]) -> Result<Value> {
        if !(1..=PACKAGES_IN_AN_INSTALL).contains(&given.len()) {
            return Err(Problem::new(format!("name from 1 to {PACKAGES_IN_AN_INSTALL} packages")));
        }
        let wanted: Vec<_> =
            given.iter().map(|it| Requirement::parse(it)).collect::<Result<_>>()?;
        if self.scope.workflow().is_some() {
            return self.versions_for_a_workflow(&wanted).await;
        }
        let list = wanted.iter().map(Requirement::to_string).collect::<Vec<_>>().join(" ");
        let span = child_span!(
            self.scope.origin,
            "install",
            packages = list,
            policy.decision = Empty,
            policy.rule = Empty
        );
        let decision = self.permission.rules().decide_install(&wanted);
        self.permission.permit_install(&list, decision, &span).await.map_err(|refusal| {
            if !self.scope.settings.principal.may_use_host() {
                return refusal;
            }
            let quoted = shlex::try_join(list.split(' ')).unwrap_or_default();
            let other_way =
                refusal.hint.iter().map(|hint| format!("{hint}. Or ")).collect::<String>();
            refusal.hint(format!("{other_way}the user can run `mcp-bridge packages add {quoted}`"))
        })?;
        if self.begun.fetch_add(1, Ordering::Relaxed) >= INSTALLS_IN_A_RUN {
            let cause = format!("over the limit of {INSTALLS_IN_A_RUN} installs in one run");
            return Err(Problem::new(cause).hint("name all the packages in one call"));
        }

        let _pause = self.scope.clock.pause();
        self.scope.origin.progress.report_delay(format!("Installing {list}"));
        let names = || wanted.iter().map(|it| it.name.as_str());
        let attempt = Attempt::new(self.audit, self.session_id, names().map(str::to_owned));
        let before = self.packages.installed().await?;
        let failed =
            |_: &Problem| telemetry::mark_failed(&span, "install_failed", "install_failed");
        run_installer(&self.packages, Change::Supplement(&wanted), &self.scope.origin)
            .await
            .inspect_err(failed)?;
        self.lease();
        self.copies.send(self.packages.platform).await;
        let after = self.packages.installed().await?;
        attempt.succeeded(&after);
        self.note_new_versions(&before, &after);
        self.runner.compile_packages(&self.packages, &self.copies, &self.scope.origin).await;
        self.packages.tidy().await;
        let asked_for = after.into_iter().filter(|it| names().any(|name| name == it.name));
        Ok(asked_for.map(|it| (it.name, it.version)).collect())
    }

    /// A workflow installs nothing, but its code may still ask for the packages that it has.
    async fn versions_for_a_workflow(&self, wanted: &[Requirement]) -> Result<Value> {
        let installed = self.packages.installed().await?;
        let version_of = |name: &str| match installed.iter().find(|package| package.name == name) {
            Some(package) => Ok((package.name.clone(), package.version.clone())),
            None => Err(Problem::new(format!("{name} is not among this workflow's packages"))
                .hint(format!(
                    "the user can add it with `mcp-bridge workflow allow NAME --package {name}`"
                ))
                .of_kind(ProblemKind::Denied)),
        };
        wanted.iter().map(|requirement| version_of(requirement.name.as_str())).collect()
    }

    fn note_new_versions(&self, before: &[Package], after: &[Package]) {
        for Package { name, version: old, .. } in before {
            if let Some(new) = after.iter().find(|it| it.name == *name && it.version != *old) {
                self.scope.note(format!(
                    "{name} went from {old} to {}. If this session had imported it, it keeps {old} until runtime.reset().",
                    new.version
                ));
            }
        }
    }
}

/// Gives a workflow exactly its approved packages. That takes time only at its first run, and after
/// they have changed.
pub async fn provide(
    packages: &Packages<'_>,
    wanted: &BTreeSet<String>,
    origin: &Origin,
) -> Result<()> {
    let installing = run_installer(packages, Change::Replace(wanted), origin).await;
    installing
        .map_err(|problem| problem.during("the workflow's packages could not be installed"))?;
    packages.tidy().await;
    Ok(())
}

impl Runner {
    /// Gives the packages the bytecode that the sandbox's Python lacks. They work without it, so a
    /// failure is only logged. A pod gets none, since it would first have to be sent every package.
    pub async fn compile_packages(
        &self,
        packages: &Packages<'_>,
        copies: &Copies,
        origin: &Origin,
    ) {
        if copies.are_in_use() {
            return;
        }
        let compiling = async {
            let installation = packages.current().await?;
            let Some(uncompiled) = sync::blocking(|| Uncompiled::at(installation)).await? else {
                return Ok(());
            };
            origin.progress.report("Compiling the packages for the sandbox's Python");
            uncompiled.compile(self.acquire_sandbox(origin).await?).await
        };
        if let Err(problem) = Box::pin(compiling).await {
            tracing::warn!("Imports may be slow, since bytecode is missing: {}", problem.cause);
        }
    }
}

enum Change<'a> {
    Supplement(&'a [Requirement]),
    Replace(&'a BTreeSet<String>),
}

async fn run_installer(packages: &Packages<'_>, change: Change<'_>, origin: &Origin) -> Result<()> {
    let last_lines = Lock::<VecDeque<_>>::default();
    let listener = |line: &str| {
        let (line, mut last_lines) = (without_urls(line), last_lines.lock());
        // Skip repeated lines: the installer's second try, without pinned versions, often fails
        // the same way.
        if line.is_empty() || last_lines.contains(&line) {
            return;
        }
        origin.progress.report(&line);
        if last_lines.len() == LINES_IN_AN_ERROR {
            last_lines.pop_front();
        }
        last_lines.push_back(line);
    };
    let patience = Duration::from_secs(60 * INSTALL_MINUTES);
    let adding = tokio::time::timeout(patience, async {
        match change {
            Change::Supplement(wanted) => packages.supplement(wanted, &listener).await,
            Change::Replace(wanted) => packages.replace(wanted, &listener).await,
        }
    });
    let result = adding.await.unwrap_or_else(|_| {
        Err(Problem::new(format!("the install was stopped after {INSTALL_MINUTES} minutes"))
            .hint("the user can run `mcp-bridge packages add`, which has no limit"))
    });
    result.map_err(|mut problem| {
        problem.cause.extend(last_lines.lock().iter().map(|line| format!("\n  {line}")));
        problem
    })
}

/// Hides the URLs in a line of installer output, since a private index's URL can hold its password
/// and credentials must stay on the host.
fn without_urls(line: &str) -> String {
    let words =
        line.split_whitespace().map(|word| if word.contains("://") { "[URL]" } else { word });
    text::shorten(&text::escape_controls(&words.collect::<Vec<_>>().join(" ")), 300).into_owned()
}
