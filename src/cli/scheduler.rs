//! The `mcp-bridge scheduler` command.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::{printer, with_bridge};
use crate::base::problem::{Problem, Result};
use crate::base::settings::{Environment, Settings};
use crate::bridge::Lifetime;
use crate::config::discovery::sources::LOCATION_VARIABLES;
use crate::config::discovery::{self, Discovery, Files};
use crate::config::install::{NETWORK_VARIABLES, Program};
use crate::os::paths::variable_name;
use crate::workflows::SchedulerFiles;
use crate::workflows::service::{Manager, Service, task};

/// Scheduled runs are mostly hours apart, so their servers do not keep running.
const SERVER_IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// What the bridge's settings, the runtimes and the package installers read.
#[rustfmt::skip]
const OWN_VARIABLES: &[&str] = &[
    "PATH", "TZ", "LANG", "MCP_SERVERS_CONFIG", "CODEXEC_LOG_DIR", "TRACE_LOG_PATH",
    "AUDIT_LOG_PATH", "DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "KUBECONFIG",
];
const OWN_PREFIXES: &[&str] = &["MCP_BRIDGE_", "OTEL_", "PIP_", "UV_"];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Keep a scheduler running, as a systemd user unit, a launchd agent or a scheduled task
    Install {
        /// Also pass on this variable, which no server's entry names; repeatable
        #[arg(long = "env", value_name = "NAME")]
        variables: Vec<String>,
        #[command(flatten)]
        choice: ManagerChoice,
    },
    /// Stop and remove the installed scheduler
    Uninstall(ManagerChoice),
    /// What the scheduled task runs
    #[command(hide = true)]
    Supervise { variables: PathBuf },
}

#[derive(clap::Args)]
struct ManagerChoice {
    /// The service manager [default: this system's]
    #[arg(long)]
    manager: Option<Manager>,
}

impl ManagerChoice {
    fn service<'a>(&self, settings: &'a Settings) -> Service<'a> {
        Service {
            manager: self.manager.unwrap_or(Manager::USUAL),
            environment: &settings.environment,
            variables_path: SchedulerFiles::of(&settings.paths).environment_path(),
        }
    }
}

pub async fn run(Arguments { action }: Arguments, settings: Settings) -> Result<ExitCode> {
    match action {
        None => return serve(settings).await,
        Some(Action::Install { variables, choice }) => {
            install(&choice.service(&settings), &variables, &settings).await?;
        }
        Some(Action::Supervise { variables }) => match task::supervise(&variables).await? {},
        Some(Action::Uninstall(choice)) => match choice.service(&settings).uninstall().await? {
            true => printer::line("Removed the scheduler. The schedules are kept."),
            false => printer::line("No scheduler is installed."),
        },
    }
    Ok(ExitCode::SUCCESS)
}

async fn serve(settings: Settings) -> Result<ExitCode> {
    let settings = Settings { server_idle_timeout: Some(SERVER_IDLE_TIMEOUT), ..settings };
    with_bridge(settings, Lifetime::Scheduler, async |bridge, tenant| {
        let _scheduler = bridge.start_scheduler(tenant, None);
        printer::remark("Workflows run on their schedules until this is stopped.");
        std::future::pending().await
    })
    .await
}

async fn install(service: &Service<'_>, extra: &[String], settings: &Settings) -> Result<()> {
    let environment = &settings.environment;
    if let Some(name) = extra.iter().find(|name| environment.get(name).is_none()) {
        let problem = Problem::new(format!("the variable {name:?} is not set"));
        return Err(problem.hint("give --env only the name of a variable that this shell exports"));
    }
    let found = discovery::discover(settings, &Files::default());
    let (program, variables) =
        (Program::find(&settings.paths)?, variables(&found, extra, environment));
    program.copy()?;
    service.install(&program.path, &variables).await.map_err(|problem| {
        problem
            .hint("without a service manager, keep `mcp-bridge scheduler` running in another way")
    })?;
    printer::line(format!("Installed and started {}.", service.path().display()));
    let names = Vec::from_iter(variables.into_keys()).join(", ");
    printer::line(format!(
        "It has the present values of {names}. Install it again when one changes."
    ));
    for server in found.servers.values() {
        for name in server.variables.iter().filter(|name| environment.get(name).is_none()) {
            printer::remark(format!(
                "warning: server {} uses {name}, which is not set here",
                server.name
            ));
        }
    }
    if let Manager::Systemd = service.manager {
        printer::line("To keep it running while you are logged out: loginctl enable-linger");
    }
    Ok(())
}

/// Returns the variables that a scheduler needs to work as the bridge does in this shell.
fn variables<'a>(
    found: &Discovery,
    extra: &[String],
    environment: &'a Environment,
) -> BTreeMap<&'a str, &'a str> {
    let is_needed = |name: &str| {
        let mut of_servers =
            found.servers.values().flat_map(|server| &server.variables).chain(extra);
        of_servers.any(|it| variable_name(it) == name)
            || [OWN_VARIABLES, &NETWORK_VARIABLES, &LOCATION_VARIABLES]
                .iter()
                .any(|it| it.contains(&name))
            || OWN_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    let all = environment.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    all.filter(|(name, _)| is_needed(name)).collect()
}
