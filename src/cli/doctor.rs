//! The `mcp-bridge doctor` command.

use std::process::ExitCode;

use super::{Format, exec, printer, with_bridge};
use crate::base::problem::{During, Problem, Result};
use crate::base::request::Origin;
use crate::base::settings::Settings;
use crate::base::text;
use crate::bridge::Lifetime;
use crate::messages::runtime::RuntimeMessage;
use crate::messages::session::Script;
use crate::tenant::Tenant;
use crate::tenant::diagnosis::{self, Check, Verdict, check, ok};

#[derive(clap::Args)]
pub struct Arguments {
    /// Also start each MCP server
    #[arg(long)]
    servers: bool,
    /// Download the sandbox's image if Docker or Podman lacks it
    #[arg(long)]
    pull: bool,
    /// Only print an AppArmor profile that lets this binary make its sandbox on Ubuntu 24.04
    #[arg(long, exclusive = true)]
    apparmor_profile: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(arguments: Arguments, settings: Settings) -> Result<ExitCode> {
    if arguments.apparmor_profile {
        let binary = std::env::current_exe().during("cannot find this program's file")?;
        printer::line(diagnosis::apparmor_profile(&binary)?.trim_end());
        return Ok(ExitCode::SUCCESS);
    }
    let settings = Settings { may_pull_the_image: arguments.pull, ..settings };
    with_bridge(settings, Lifetime::Listing, async |bridge, tenant| {
        let tenant = &*tenant;
        let (test_run, notes) = test_run(tenant).await;
        let can_run = test_run.verdict == Verdict::Ok;
        let findings = bridge.runtime.ask(RuntimeMessage::Describe).await?;
        let notes =
            notes.iter().map(|note| check("test run", Verdict::Warning, Problem::new(note)));
        // The checks of the policy and of workflows go by the servers' tools.
        let workflows = tenant.storage().workflows.all().unwrap_or_default();
        let is_in_a_workflow = |name: &str| {
            workflows.iter().flat_map(|it| &it.access().tools).any(|it| it.server == name)
        };
        let mut servers = Vec::from_iter(tenant.server_list().servers.values().cloned());
        servers
            .retain(|server| tenant.rules().policy().is_some() || is_in_a_workflow(&server.name));
        if !servers.is_empty() {
            tenant.indexer().learn(&servers, &Origin::background(), || ()).await;
        }
        let mut checks =
            diagnosis::examine(tenant, &findings, [test_run].into_iter().chain(notes).collect());
        checks.push(diagnosis::search_model(tenant.settings()).await?);
        checks.extend(diagnosis::storage(tenant.settings()).await?);
        if arguments.servers {
            checks.extend(diagnosis::servers(tenant).await);
        }
        arguments.format.print(&checks, || checks.iter().for_each(print_check));
        Ok(if can_run { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
    .await
}

fn print_check(check: &Check) {
    let verdict = match check.verdict {
        Verdict::Ok => "ok",
        Verdict::Skipped => "skipped",
        Verdict::Warning => "WARNING",
        Verdict::Failed => "FAILED",
    };
    let finding = check.finding.to_string().replace('\n', "\n         ");
    printer::line(format!("{verdict:8} {}: {finding}", text::escape_controls(&check.subject)));
}

/// Runs a short test script in a sandbox. Returns the check and the run's notes, which name the
/// folders that this runtime refuses.
async fn test_run(tenant: &Tenant) -> (Check, Vec<String>) {
    let code = "import os; print(6 * 7, os.access('/projects', os.W_OK))".to_owned();
    let (servers, session) = (Vec::new(), "doctor".to_owned());
    let script = Script {
        code,
        servers,
        timeout_seconds: 30,
        is_timeout_clamped: false,
        session,
        is_background: false,
    };
    let outcome = exec::execute(tenant, Ok(script)).await;
    let check = match outcome.printed.stdout.trim() {
        "42 True" => ok("test run", "code runs, and can write /projects"),
        "42 False" => {
            let store = tenant.settings().paths.projects_dir();
            let problem = Problem::new("code cannot write /projects");
            check(
                "test run",
                Verdict::Failed,
                problem.hint(format!("make {} writable for you", store.display())),
            )
        }
        _ => check("test run", Verdict::Failed, Problem::new(outcome.summary())),
    };
    (check, outcome.notes)
}
