//! Keeps `mcp-bridge scheduler` running for a user, as a systemd user unit, a launchd agent or a
//! task of Windows' Task Scheduler.

pub mod task;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use maud::{PreEscaped, html};
use tokio::process::Command;

use crate::base::files;
use crate::base::problem::{During, Problem, Result};
use crate::base::process::output_of;
use crate::base::settings::Environment;
use crate::os::{self, SYSTEM, System};

const UNIT: &str = "mcp-bridge-scheduler.service";
const LABEL: &str = "mcp-bridge.scheduler";
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Manager {
    Systemd,
    Launchd,
    TaskScheduler,
}

impl Manager {
    pub const USUAL: Self = match SYSTEM {
        System::Linux => Self::Systemd,
        System::MacOs => Self::Launchd,
        System::Windows => Self::TaskScheduler,
    };
}

pub struct Service<'a> {
    pub manager: Manager,
    pub environment: &'a Environment,
    /// Where the variables of a unit or a task go. They may be secrets, so they stay out of those.
    pub variables_path: PathBuf,
}

impl Service<'_> {
    pub fn path(&self) -> PathBuf {
        let home = &self.environment.home;
        match self.manager {
            Manager::Systemd => {
                let config = self.environment.get("XDG_CONFIG_HOME");
                config.map_or(home.join(".config"), PathBuf::from).join("systemd/user").join(UNIT)
            }
            Manager::Launchd => home.join(format!("Library/LaunchAgents/{LABEL}.plist")),
            Manager::TaskScheduler => self.variables_path.with_file_name("task.xml"),
        }
    }

    /// Sets the service up, or replaces it, and starts it.
    pub async fn install(&self, program: &str, variables: &BTreeMap<&str, &str>) -> Result<()> {
        let (path, directory) = (self.path(), &self.environment.working_dir);
        match self.manager {
            Manager::Systemd => {
                let unit = unit(program, directory, &self.variables_path)?;
                write(&self.variables_path, environment_file(variables))?;
                write(&path, unit)?;
                self.ask(&["daemon-reload"]).await?;
                self.ask(&["enable", UNIT]).await?;
                self.ask(&["restart", UNIT]).await
            }
            Manager::Launchd => {
                write(&path, agent(program, directory, variables))?;
                // This fails unless an earlier agent is loaded.
                let _ = self.ask(&["bootout", &format!("{}/{LABEL}", domain()?)]).await;
                self.ask(&["bootstrap", &domain()?, &path.to_string_lossy()]).await
            }
            Manager::TaskScheduler => {
                let (name, account) = (task::name(&account()?), account()?);
                let definition =
                    task::definition(program, directory, &self.variables_path, &account)?;
                write(&self.variables_path, task::variables_file(variables))?;
                write(&path, definition)?;
                // This fails unless an earlier task is running.
                let _ = self.ask(&["/End", "/TN", &name]).await;
                self.ask(&["/Create", "/F", "/TN", &name, "/XML", &path.to_string_lossy()]).await?;
                self.ask(&["/Run", "/TN", &name]).await
            }
        }
    }

    /// Stops and removes the service. Returns whether there was one.
    pub async fn uninstall(&self) -> Result<bool> {
        let path = self.path();
        if !path.exists() {
            return Ok(false);
        }
        let stopped = match self.manager {
            Manager::Systemd => self.ask(&["disable", "--now", UNIT]).await,
            Manager::Launchd => self.ask(&["bootout", &format!("{}/{LABEL}", domain()?)]).await,
            Manager::TaskScheduler => {
                let name = task::name(&account()?);
                let _ = self.ask(&["/End", "/TN", &name]).await;
                self.ask(&["/Delete", "/F", "/TN", &name]).await
            }
        };
        fs::remove_file(&path).during(format_args!("cannot remove {}", path.display()))?;
        let _ = fs::remove_file(&self.variables_path);
        let removed =
            format!("{} is removed, but a scheduler that it started may still run", path.display());
        stopped.map(|()| true).map_err(|problem| problem.during(removed))
    }

    async fn ask(&self, arguments: &[&str]) -> Result<()> {
        let (name, first): (_, &[_]) = match self.manager {
            Manager::Systemd => ("systemctl", &["--user"]),
            Manager::Launchd => ("launchctl", &[]),
            Manager::TaskScheduler => ("schtasks", &[]),
        };
        let program = files::find_program(name.as_ref(), self.environment.search_path());
        let program =
            program.ok_or_else(|| Problem::new(format!("there is no {name} on the PATH")))?;
        output_of(Command::new(program).args(first).args(arguments), PATIENCE).await.map(drop)
    }
}

fn account() -> Result<String> {
    os::account::identifier().during("cannot find out which account this is")
}

fn domain() -> Result<String> {
    Ok(format!("gui/{}", account()?))
}

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    files::write_atomically(path, content.as_ref(), files::PRIVATE)
        .during(format_args!("cannot write {}", path.display()))
}

/// Puts `text` in quotation marks, with a backslash before each of the `special` characters.
fn quoted(text: &str, special: &str) -> String {
    let escaped =
        text.chars().flat_map(|it| special.contains(it).then_some('\\').into_iter().chain([it]));
    format!("\"{}\"", String::from_iter(escaped))
}

fn environment_file(variables: &BTreeMap<&str, &str>) -> String {
    variables.iter().map(|(name, value)| format!("{name}={}\n", quoted(value, "\"\\`$"))).collect()
}

fn unit(program: &str, directory: &Path, variables_path: &Path) -> Result<String> {
    let literal = |path: &Path| match path.to_str() {
        Some(path) if !path.contains(char::is_control) && !path.ends_with('\\') => {
            Ok(path.replace('%', "%%"))
        }
        _ => Err(Problem::new(format!("a systemd unit cannot name {}", path.display()))),
    };
    let program = quoted(&literal(program.as_ref())?, "\"\\");
    let (directory, variables_path) = (literal(directory)?, literal(variables_path)?);
    // With the "-", a directory that has since been deleted does not keep the scheduler from starting.
    Ok(format!(
        "[Unit]\n\
         Description=Runs mcp-bridge's workflows on their schedules\n\n\
         [Service]\n\
         ExecStart={program} scheduler\n\
         WorkingDirectory=-{directory}\n\
         EnvironmentFile={variables_path}\n\
         KillMode=mixed\n\
         Restart=always\n\
         RestartSec=10\n\n\
         [Install]\n\
         WantedBy=default.target\n"
    ))
}

fn agent(program: &str, directory: &Path, variables: &BTreeMap<&str, &str>) -> String {
    let list = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        plist version="1.0" {
            dict {
                key { "Label" } string { (LABEL) }
                key { "ProgramArguments" } array { string { (program) } string { "scheduler" } }
                key { "WorkingDirectory" } string { (directory.display()) }
                key { "KeepAlive" } (PreEscaped("<true/>"))
                key { "EnvironmentVariables" }
                dict { @for (name, value) in variables { key { (name) } string { (value) } } }
            }
        }
    };
    list.into_string() + "\n"
}
