//! The checks that `doctor` and the console make of the runtime, the configuration and the policy.

mod check;
mod engine_install;
mod ubuntu;
pub mod workflows;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use futures::{StreamExt, stream};

pub use self::check::{Check, Verdict, check, ok};
pub use self::ubuntu::apparmor_profile;
use crate::base::problem::{Problem, Result};
use crate::base::request::Origin;
use crate::base::settings::{Paths, RuntimeChoice, Settings};
use crate::base::{sync, text};
use crate::catalog::embedding::{DEFAULT_MODEL_SIZE, Installation};
use crate::catalog::servers::STARTED_AT_ONCE;
use crate::config::discovery::{Endpoint, Files, Scan};
use crate::config::install::{self, BridgeEntry};
use crate::consent::policy::KnownTool;
use crate::db::Database;
use crate::messages::upstream::Purpose;
use crate::os;
use crate::sandbox::detect::Findings;
use crate::sandbox::kubernetes;
use crate::tenant::Tenant;
use crate::tenant::disk_usage::sizes;
use crate::tenant::users::UserList;

/// Runs the checks. `trials` are the results of trying a sandbox, and are included as given. The
/// policy is checked only against tools that are already known.
pub fn examine(tenant: &Tenant, findings: &Findings, trials: Vec<Check>) -> Vec<Check> {
    let limits = findings.chosen.iter().flat_map(|_| limits(tenant.settings(), findings)).collect();
    let pods = pods(tenant.settings());
    [
        runtimes(findings),
        Vec::from_iter(engine_install::advice(findings, tenant.settings())),
        ubuntu::checks(findings, &tenant.settings().environment),
        trials,
        limits,
        pods,
        configuration(tenant),
        clients(tenant),
        policy(tenant),
        workflows::checks(tenant),
    ]
    .concat()
}

fn runtimes(findings: &Findings) -> Vec<Check> {
    let verdict = if findings.chosen.is_some() { Verdict::Skipped } else { Verdict::Failed };
    let passed_over = findings.passed_over.iter().map(|(name, why)| (name, verdict, why.clone()));
    let chosen = findings.chosen.iter().map(|(name, what)| (name, Verdict::Ok, Problem::new(what)));
    let row = |(name, verdict, finding)| check(format!("runtime {name}"), verdict, finding);
    passed_over.chain(chosen).map(row).collect()
}

fn limits(settings: &Settings, findings: &Findings) -> [Check; 3] {
    let is_in_pods = settings.runtime == RuntimeChoice::Kubernetes;
    let unset = if is_in_pods { "the pod template's, or 1" } else { "none set" };
    let cpus = settings.cpus.map_or(unset.to_owned(), |cpus| cpus.to_string());
    let limits = [
        ("memory limit", "MCP_BRIDGE_MEMORY", text::byte_size(settings.memory_bytes)),
        ("process limit", "MCP_BRIDGE_PIDS", settings.pids.to_string()),
        ("CPU limit", "MCP_BRIDGE_CPUS", cpus),
    ];
    limits.map(|(subject, setting, value)| {
        if !findings.unenforced.contains(&setting) {
            return ok(subject, value);
        }
        let fix = if is_in_pods {
            "only the kubelet can limit a pod's processes: set its podPidsLimit, which cannot be seen from here"
        } else {
            "use a rootful engine, or a rootless one on cgroups v2 with the controller delegated; \
                   the builtin runtime holds the memory and process limits without cgroups"
        };
        check(subject, Verdict::Warning, Problem::new(format!("{setting}={value} is not enforced")).hint(fix))
    })
}

fn pods(settings: &Settings) -> Vec<Check> {
    if settings.runtime != RuntimeChoice::Kubernetes {
        return Vec::new();
    }
    vec![check("folders", Verdict::Skipped, Problem::new(kubernetes::NO_FOLDERS))]
}

fn configuration(tenant: &Tenant) -> Vec<Check> {
    let server_list = tenant.server_list();
    let Settings { paths: Paths { state_dir, .. }, environment, .. } = tenant.settings();
    let count = text::counted(server_list.servers.len(), "MCP server");
    let mut checks = vec![ok("configuration", format!("{count} discovered"))];
    let problems = server_list.discovery.diagnostics.iter().cloned();
    checks.extend(problems.map(|problem| check("configuration", Verdict::Warning, problem)));
    let own = [state_dir.clone(), Database::folder_in(state_dir), environment.home.join("MCPs")];
    let sources = server_list.discovery.servers.values().map(|definition| &definition.source);
    let guarded: BTreeMap<_, _> = BTreeSet::from_iter(own.iter().chain(sources))
        .into_iter()
        .filter_map(|path| Some((os::paths::real(path).ok()?, path.clone())))
        .collect();
    for definition in server_list.discovery.servers.values() {
        let problem = match &definition.launch.endpoint {
            Endpoint::Unusable(problem) => Some(problem.clone()),
            Endpoint::Remote(_) | Endpoint::OpenApi(_) => None,
            Endpoint::Local(local) => {
                let directory = local.directory(environment);
                exposure(local.paths(environment).map(|path| directory.join(path)), &guarded)
            }
        };
        checks.extend(problem.map(|problem| {
            check(format!("server {}", definition.name), Verdict::Warning, problem)
        }));
    }
    checks
}

/// Warns if a server is given a folder that holds the bridge's configuration: through it, sandboxed
/// code could add a command for the host to run. `guarded` maps real paths to the names that the
/// user knows.
fn exposure(
    arguments: impl Iterator<Item = PathBuf>,
    guarded: &BTreeMap<PathBuf, PathBuf>,
) -> Option<Problem> {
    let mut folders =
        arguments.filter_map(|path| os::paths::real(&path).ok()).filter(|path| path.is_dir());
    folders.find_map(|folder| {
        let next = guarded.range(folder.clone()..).next();
        let (_, exposed) = next.filter(|(real, _)| real.starts_with(&folder))?;
        let cause = format!(
            "it is given {}, which includes {}; code that can write there can approve its own calls, or add servers that run outside the sandbox",
            folder.display(),
            exposed.display()
        );
        Some(Problem::new(cause).hint("give it narrower folders, or deny its write tools in policy.toml"))
    })
}

/// Warns of clients that do not pass on the variables that servers need. Such a server works in
/// this shell, but fails when the client starts the bridge.
fn clients(tenant: &Tenant) -> Vec<Check> {
    let (environment, files) = (&tenant.settings().environment, Files::default());
    let (scan, server_list) = (Scan::new(environment, &files), tenant.server_list());
    let client_files = install::client_files(&scan);
    let bridges = client_files.iter().filter_map(|file| file.bridge_entry(&scan));
    let warnings = bridges.filter_map(|bridge| {
        let names = Vec::from_iter(bridge.withheld_variables(&server_list.discovery, environment));
        let cause = format!("it is not set up to pass {} on to the bridge", names.join(", "));
        let problem = Problem::new(cause).hint(how_to_pass_variables(&bridge));
        let subject = format!("client {}", bridge.file.client);
        (!names.is_empty()).then(|| check(subject, Verdict::Warning, problem))
    });
    warnings.collect()
}

fn how_to_pass_variables(bridge: &BridgeEntry<'_>) -> String {
    let mode = if bridge.is_read_only() { " --read-only" } else { "" };
    let command = format!("run `mcp-bridge install {}{mode}`", bridge.file.client);
    match bridge.name.as_str() {
        install::ENTRY => command,
        other => format!("rename the entry '{other}' to {}, then {command}", install::ENTRY),
    }
}

/// Warns of policy rules that have no effect. That is usually a mistake, such as an alias in
/// `allow`.
fn policy(tenant: &Tenant) -> Vec<Check> {
    let rules = tenant.rules();
    let Some(policy) = rules.policy() else { return Vec::new() };
    let servers: Vec<_> = tenant.server_list().servers.values().cloned().collect();
    let tool_sets: Vec<_> = servers.iter().map(|server| server.tools()).collect();
    let mut known = Vec::new();
    for (server, tools) in servers.iter().zip(&tool_sets) {
        for tool in tools.iter().flat_map(|tools| tools.all()) {
            known.push(KnownTool { subject: server.subject(tool), definition: Some(tool) });
        }
        for method in ["resources/list", "resources/templates/list", "resources/read"] {
            known.push(KnownTool { subject: server.reading(method), definition: None });
        }
    }
    let caveat = match tool_sets.iter().filter(|tools| tools.is_none()).count() {
        0 => String::new(),
        unknown => format!("; {} could not be asked", text::counted(unknown, "server")),
    };
    // Where `serve` has no users at all, every section would be reported.
    let people = UserList::new(&tenant.settings().paths).names_and_groups();
    let unmatched = if people.is_empty() { Vec::new() } else { policy.unmatched_sections(&people) };
    let problems = policy.ineffective_rules(&known, &caveat).into_iter().chain(unmatched);
    let count = ok("policy", text::counted(policy.rule_count(), "rule"));
    [count].into_iter().chain(problems.map(|it| check("policy", Verdict::Warning, it))).collect()
}

/// Checks that the search model is unchanged since it was added, which reads all its files.
pub async fn search_model(settings: &Settings) -> Result<Check> {
    let installation = Installation::new(&settings.paths);
    let verified = sync::blocking(move || {
        let manifest = installation.manifest()?;
        manifest.map(|manifest| installation.verify(&manifest).map(|()| manifest)).transpose()
    });
    let (verdict, finding) = match verified.await? {
        Ok(Some(manifest)) => (Verdict::Ok, Problem::new(manifest.source)),
        Ok(None) => {
            let hint =
                format!("`mcp-bridge search-model add` downloads one ({DEFAULT_MODEL_SIZE})");
            (Verdict::Skipped, Problem::new("none, so search goes by words alone").hint(hint))
        }
        Err(problem) => (Verdict::Warning, problem),
    };
    Ok(check("search model", verdict, finding))
}

/// Reports the state folder's size and the retention setting. It walks the whole folder.
pub async fn storage(settings: &Settings) -> Result<[Check; 2]> {
    let own = settings.clone();
    let sizes = sync::blocking(move || sizes::of(&own.paths)).await?;
    let parts = sizes.iter().map(|(name, bytes)| format!("{name} {}", text::byte_size(*bytes)));
    let retention = match settings.retention {
        Some(kept) => {
            let days = text::counted(kept.as_secs() as usize / (24 * 60 * 60), "day");
            ok("retention", format!("logs, backups and caches are deleted after {days}"))
        }
        None => {
            let finding = Problem::new("none, so logs, backups and caches are kept for ever");
            check("retention", Verdict::Skipped, finding.hint("set MCP_BRIDGE_RETENTION_DAYS"))
        }
    };
    Ok([ok("storage", Vec::from_iter(parts).join(", ")), retention])
}

pub async fn servers(tenant: &Tenant) -> Vec<Check> {
    let server_list = tenant.server_list();
    let checks = stream::iter(server_list.servers.values()).map(async |server| {
        let subject = format!("server {}", server.name);
        match server.connect(&Origin::background(), Purpose::Index).await {
            Ok(link) => {
                let tools = text::counted(link.tools.all().len(), "tool");
                ok(subject, format!("starts, with {tools}"))
            }
            Err(problem) => check(subject, Verdict::Failed, problem),
        }
    });
    checks.buffered(STARTED_AT_ONCE).collect().await
}
