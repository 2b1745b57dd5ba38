//! The scheduler as a task of Windows' Task Scheduler.
//!
//! A task has no variables of its own, and is not started again when it ends. So it runs
//! `mcp-bridge scheduler supervise FILE`, which does both.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use maud::{PreEscaped, html};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::base::json;
use crate::base::problem::{During, Problem, Result};
use crate::os::process::{Group, close_console_window};

const FORMAT_VERSION: u32 = 1;
const RESTART_DELAY: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct VariablesFile<Text: Ord> {
    version: u32,
    variables: BTreeMap<Text, Text>,
}

/// All the accounts of a machine share one list of tasks.
pub(super) fn name(account: &str) -> String {
    format!("mcp-bridge scheduler {account}")
}

pub(super) fn variables_file(variables: &BTreeMap<&str, &str>) -> String {
    json::encode(&VariablesFile { version: FORMAT_VERSION, variables: variables.clone() })
}

/// Returns the task's XML in UTF-16, which is what `schtasks` reads.
pub(super) fn definition(
    program: &str,
    directory: &Path,
    variables_path: &Path,
    account: &str,
) -> Result<Vec<u8>> {
    // Task Scheduler would take `%NAME%` for a variable, and has no way to escape it.
    let literal = |path: &Path| match path.to_str() {
        Some(path) if !path.contains(['%', '"']) => Ok(path.to_owned()),
        _ => Err(Problem::new(format!("a scheduled task cannot name {}", path.display()))),
    };
    let (program, directory) = (literal(program.as_ref())?, literal(directory)?);
    let arguments = format!("scheduler supervise \"{}\"", literal(variables_path)?);
    let task = html! {
        (PreEscaped("\u{feff}<?xml version=\"1.0\" encoding=\"UTF-16\"?>\n"))
        Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task" {
            RegistrationInfo { Description { "Runs mcp-bridge's workflows on their schedules" } }
            Triggers { LogonTrigger { UserId { (account) } } }
            Principals {
                Principal id="User" { UserId { (account) } LogonType { "InteractiveToken" } }
            }
            Settings {
                DisallowStartIfOnBatteries { "false" }
                StopIfGoingOnBatteries { "false" }
                ExecutionTimeLimit { "PT0S" }
            }
            Actions Context="User" {
                Exec {
                    Command { "\"" (program) "\"" }
                    Arguments { (arguments) }
                    WorkingDirectory { (directory) }
                }
            }
        }
    };
    Ok(task.into_string().encode_utf16().flat_map(u16::to_le_bytes).collect())
}

/// Keeps a scheduler running with the variables in the file at `path`.
pub async fn supervise(path: &Path) -> Result<Infallible> {
    let attempt = format!("cannot read {}", path.display());
    let content = tokio::fs::read(path).await.during(&attempt)?;
    let VariablesFile::<String> { version, variables } =
        serde_json::from_slice(&content).during(&attempt)?;
    if version > FORMAT_VERSION {
        return Err(Problem::new("it was written by a newer mcp-bridge").during(attempt));
    }
    let mut command = Command::new(std::env::current_exe().during("cannot find this program")?);
    command.arg("scheduler").envs(variables);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    close_console_window();
    loop {
        let (mut child, _group) = Group::spawn(&mut command).during("cannot start a scheduler")?;
        let _ = child.wait().await;
        tokio::time::sleep(RESTART_DELAY).await;
    }
}
