//! The command line: one module for each command.

mod adopt;
mod approvals;
mod audit;
mod console;
mod doctor;
mod exec;
mod folders;
mod guard;
mod install;
mod jobs;
mod login;
mod logs;
mod packages;
mod plans;
mod printer;
mod progress;
mod prompt;
mod remembered;
mod scheduler;
mod search;
mod search_model;
mod secret;
mod serve;
mod servers;
mod stdio;
mod token;
mod tool_changes;
mod tools;
mod trace;
mod trust;
mod undo;
mod workflow;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;
use tokio::time::timeout;
use tracing::Level;

use self::progress::StepDisplay;
use crate::base::problem::{During, Problem, Result};
use crate::base::process::reaper;
use crate::base::settings::{Environment, Settings};
use crate::base::telemetry::Telemetry;
use crate::bridge::{Bridge, Lifetime};
use crate::catalog::embedding;
use crate::os::{self, Signal, allocator, confinement, signals};
use crate::tenant::Tenant;

/// How long startup waits for the configuration. It is short because a client that gets no
/// handshake gives up on the bridge altogether.
const CONFIGURATION_PATIENCE: Duration = Duration::from_secs(5);
/// Idle threads of the blocking pool take work in turn. With a longer life, `serve`'s check of tokens
/// four times a second would keep several alive, and their allocator caches with them.
const IDLE_THREAD_LIFETIME: Duration = Duration::from_millis(400);

const EXAMPLES: &str = "\
Examples:
  mcp-bridge install claude-code       Register with a client
  mcp-bridge doctor                    Check that code can run
  mcp-bridge servers                   See which of your MCP servers were found
  mcp-bridge search create an issue    Find a tool
  mcp-bridge exec -c 'print(6 * 7)'    Run code as the model would
  mcp-bridge audit --failed            See the runs that failed

Servers come from ~/MCPs/*.json and from your clients' own files.
Settings are MCP_BRIDGE_* environment variables.";

/// One MCP tool, run_python, whose sandboxed code finds and calls all your other MCP servers.
#[derive(Parser, Default)]
#[command(name = "mcp-bridge", version, args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    stdio: stdio::Arguments,
}

#[derive(Subcommand)]
enum Command {
    /// Serve MCP on stdin and stdout (the default)
    Run(stdio::Arguments),
    /// Serve a team over HTTP
    Serve(serve::Arguments),
    /// Manage the tokens with which users of `serve` sign in
    #[command(subcommand)]
    Token(token::Action),
    /// Register the bridge with an MCP client
    Install(install::InstallArguments),
    /// Remove the bridge from an MCP client
    Uninstall(install::UninstallArguments),
    /// Move servers out of a client's files, so that their tools cost it no context
    Adopt(adopt::Arguments),
    /// Run Python once, as the run_python tool would
    Exec(exec::Arguments),
    /// List the MCP servers, where each is defined, and why any was skipped
    Servers(servers::Arguments),
    /// List tools with their signatures
    Tools(tools::Arguments),
    /// Find tools by what they do
    Search(search::Arguments),
    /// Manage the model with which search also goes by meaning
    #[command(subcommand)]
    SearchModel(search_model::Action),
    /// Open a page with approvals, runs, jobs and servers
    Console(console::Arguments),
    /// List the jobs of every bridge, or cancel one
    Jobs(jobs::Arguments),
    /// List plans with their progress, or show one's writes
    Plans(plans::Arguments),
    /// Take back what a run has changed in your folders
    Undo(undo::Arguments),
    /// Add, run, schedule and share scripts that you have approved
    Workflow(workflow::Arguments),
    /// Run workflows on their schedules, or install a service that does
    Scheduler(scheduler::Arguments),
    /// List the requests that wait for your approval
    Approvals(approvals::ListArguments),
    /// Show a request whole, and approve it for one use
    Approve(approvals::ApproveArguments),
    /// Refuse a request
    Deny { id: String },
    /// Withdraw answers that allow calls always
    Forget(remembered::ForgetArguments),
    /// Show or clear the guard's label on /projects
    Guard(guard::Arguments),
    /// Manage the sandbox's Python packages
    #[command(subcommand)]
    Packages(packages::Action),
    /// Manage the folders of yours that code can use
    #[command(subcommand)]
    Folders(folders::Action),
    /// Allow the servers that this directory's project files define
    Trust(trust::Arguments),
    /// Store keys for servers' entries, so that no config file holds them
    #[command(subcommand)]
    Secret(secret::Action),
    /// Log in to a remote server with OAuth
    Login(login::Arguments),
    /// Forget a remote server's login
    Logout(login::Arguments),
    /// List the log files, and the latest warnings and errors
    Logs(logs::Arguments),
    /// Show recent runs, sessions, file changes or policy decisions
    Audit(audit::Arguments),
    /// Show one run as a timeline
    Trace(trace::Arguments),
    /// Check the sandbox runtime, its limits and the configuration
    Doctor(doctor::Arguments),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    fn print(&self, data: &impl serde::Serialize, as_text: impl FnOnce()) {
        if self.json { printer::json(data) } else { as_text() }
    }
}

pub fn main() -> ExitCode {
    allocator::keep_little_free_memory();
    os::process::keep_standard_streams_from_children();
    let result = match std::env::args_os().nth(1).as_deref().and_then(|role| role.to_str()) {
        #[cfg(target_os = "linux")]
        Some(crate::sandbox::builtin::keeper::ROLE) => {
            crate::sandbox::builtin::keeper::main().map(|code| ExitCode::from(code as u8))
        }
        Some(confinement::ROLE) => Err(Problem::new(confinement::run_helper())),
        Some(embedding::worker::ROLE) => embedding::worker::main().map(|()| ExitCode::SUCCESS),
        Some(reaper::ROLE) => block_on(&mut Builder::new_current_thread(), async {
            reaper::serve(crate::sandbox::engine::ownership::remove_after_exit).await;
            Ok(ExitCode::SUCCESS)
        }),
        _ => {
            // A client gives no argument, and should not wait while every command is described.
            let cli = if std::env::args_os().len() > 1 { Cli::parse() } else { Cli::default() };
            runtime_for(&cli).and_then(|mut runtime| block_on(&mut runtime, run(cli)))
        }
    };
    result.unwrap_or_else(|problem| {
        printer::error(&problem);
        ExitCode::FAILURE
    })
}

/// Chooses the tokio runtime. `serve` uses every core. Other commands have one user and mostly
/// relay messages, so passing work between threads would cost more than the work itself.
fn runtime_for(cli: &Cli) -> Result<Builder> {
    let mut runtime = match cli.command {
        Some(Command::Serve(_)) => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    // Trim memory when work has just ended, and when an exiting thread gives up its allocator
    // cache.
    let request_trim = allocator::start_trimmer().during("cannot start")?;
    runtime.on_thread_park(request_trim.clone()).on_thread_stop(request_trim);
    runtime.thread_keep_alive(IDLE_THREAD_LIFETIME);
    Ok(runtime)
}

fn block_on(
    runtime: &mut Builder,
    work: impl Future<Output = Result<ExitCode>>,
) -> Result<ExitCode> {
    let runtime = runtime.enable_all().build().during("cannot start")?;
    let result = runtime.block_on(work);
    // A blocked read of stdin must not hold up the exit.
    runtime.shutdown_background();
    result
}

async fn run(cli: Cli) -> Result<ExitCode> {
    let settings = Environment::of_this_process().and_then(Settings::read);
    match cli.command.unwrap_or(Command::Run(cli.stdio)) {
        Command::Run(arguments) => stdio::run(arguments, settings?).await,
        Command::Serve(arguments) => serve::run(arguments, settings?).await,
        Command::Token(action) => token::run(action, &settings?),
        Command::Install(arguments) => install::install(arguments, &settings?).await,
        Command::Uninstall(arguments) => install::uninstall(&arguments, &settings?),
        Command::Adopt(arguments) => adopt::run(&arguments, settings?),
        Command::Exec(arguments) => exec::run(arguments, settings?).await,
        Command::Servers(arguments) => servers::run(arguments, settings?).await,
        Command::Tools(arguments) => tools::run(arguments, settings?).await,
        Command::Search(arguments) => search::run(arguments, settings?).await,
        Command::SearchModel(action) => search_model::run(action, &settings?).await,
        Command::Console(arguments) => console::run(arguments, settings?).await,
        Command::Guard(arguments) => guard::run(&arguments, &settings?),
        Command::Jobs(arguments) => jobs::run(&arguments, &settings?),
        Command::Plans(arguments) => plans::run(&arguments, &settings?),
        Command::Undo(arguments) => undo::run(arguments, &settings?).await,
        Command::Workflow(arguments) => workflow::run(arguments, settings?).await,
        Command::Scheduler(arguments) => scheduler::run(arguments, settings?).await,
        Command::Approvals(arguments) => approvals::list(&arguments, &settings?),
        Command::Approve(arguments) => approvals::approve(arguments, settings?).await,
        Command::Deny { id } => approvals::deny(id, settings?).await,
        Command::Forget(arguments) => remembered::forget(&arguments, &settings?),
        Command::Packages(action) => packages::run(action, settings?).await,
        Command::Folders(action) => folders::run(&action, &settings?),
        Command::Trust(arguments) => trust::run(&arguments, settings?),
        Command::Secret(action) => secret::run(action, &settings?),
        Command::Login(arguments) => login::log_in(arguments, &settings?).await,
        Command::Logout(arguments) => login::log_out(arguments, &settings?),
        Command::Logs(arguments) => Ok(logs::run(&arguments, &settings?)),
        Command::Audit(arguments) => audit::run(arguments, &settings?),
        Command::Trace(arguments) => trace::run(&arguments, &settings?),
        Command::Doctor(arguments) => doctor::run(arguments, settings?).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mcp-bridge", &mut script);
            printer::line(String::from_utf8_lossy(&script));
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// Runs `work` with a bridge and its one tenant. The bridge stops afterwards, or on a signal to
/// exit.
async fn with_bridge(
    settings: Settings,
    lifetime: Lifetime,
    work: impl AsyncFnOnce(&Bridge, Arc<Tenant>) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let listen = |signal| signals::listen(signal).during("cannot handle signals");
    let (interrupt, terminate, hangup) =
        (listen(Signal::Interrupt)?, listen(Signal::Terminate)?, listen(Signal::Hangup)?);
    let stderr_level = match lifetime {
        Lifetime::Server | Lifetime::Scheduler | Lifetime::Team => Level::INFO,
        Lifetime::OneRun => Level::WARN,
        Lifetime::Listing | Lifetime::Console => Level::ERROR,
    };
    let telemetry = Telemetry::start(&settings, stderr_level)?;
    let is_a_command = matches!(lifetime, Lifetime::OneRun | Lifetime::Listing | Lifetime::Console);
    let settings = Arc::new(Settings { is_a_command, ..settings });
    let bridge = Bridge::start(settings.clone(), lifetime);
    let tenant = Arc::new(bridge.add_tenant(settings));
    let working = async {
        if lifetime == Lifetime::Server {
            if timeout(CONFIGURATION_PATIENCE, tenant.configured()).await.is_err() {
                tracing::warn!("A configuration file is slow to open; its servers will follow");
            }
            return work(&bridge, tenant.clone()).await;
        }
        tenant.configured().await;
        let result = work(&bridge, tenant.clone()).await;
        let display = StepDisplay::new();
        tenant.finish_starts(&display.origin()).await;
        result
    };
    let signalled = |signal: Signal| Ok(ExitCode::from(128 + signal as u8));
    let result = tokio::select! {
        result = working => result,
        () = interrupt => signalled(Signal::Interrupt),
        // `serve` handles SIGTERM itself, so that its runs can finish first.
        () = terminate, if lifetime != Lifetime::Team => signalled(Signal::Terminate),
        () = hangup => signalled(Signal::Hangup),
    };
    bridge.stop().await;
    telemetry.finish().await;
    result
}
