//! Child processes, none of which outlives the bridge.

mod group;
pub mod reaper;

use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::process::{Child, Command};

pub use self::group::ProcessGroup;
pub use self::reaper::Reaper;
use crate::base::problem::{During, Problem, Result};
use crate::base::text;
use crate::os::process::shell_code;

/// Runs a short command to its end and returns its stdout; a failure carries its stderr.
pub async fn output_of(command: &mut Command, patience: Duration) -> Result<Vec<u8>> {
    let (child, program) = start(command)?;
    finish(child, program, patience).await
}

/// Starts a short command, and returns it with its name for [`finish`].
pub fn start(command: &mut Command) -> Result<(Child, String)> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    Ok((command.spawn().during(format_args!("cannot run {program}"))?, program))
}

pub async fn finish(child: Child, program: String, patience: Duration) -> Result<Vec<u8>> {
    let output = tokio::time::timeout(patience, child.wait_with_output())
        .await
        .map_err(|_| Problem::new(format!("{program} gave no answer in {}s", patience.as_secs())))?
        .during(format_args!("cannot run {program}"))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let (status, stderr) =
            (describe_status(output.status), text::last_chars(stderr.trim(), 1000));
        return Err(Problem::new(format!("{program} {status}: {stderr}")));
    }
    Ok(output.stdout)
}

pub fn describe_status(status: ExitStatus) -> String {
    describe_code(shell_code(status))
}

/// The signals have Linux's numbers, since most codes come from a sandbox.
pub fn describe_code(code: i32) -> String {
    let signal = match code.saturating_sub(128) {
        4 => "SIGILL",
        6 => "SIGABRT",
        7 => "SIGBUS",
        8 => "SIGFPE",
        9 => "SIGKILL",
        11 => "SIGSEGV",
        15 => "SIGTERM",
        _ => return format!("exited with status {code}"),
    };
    format!("was killed by {signal}")
}
