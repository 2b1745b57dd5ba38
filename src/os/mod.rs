//! What depends on the operating system: child processes, none of which outlives the bridge, file
//! systems and memory.

pub mod allocator;
pub mod browser;
pub mod confinement;
pub mod files;
mod group;
pub mod presence;
pub mod reaper;
#[cfg(target_os = "linux")]
pub mod seccomp;
pub mod service;
pub mod storage;

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::process::{Child, Command};

pub use self::group::ProcessGroup;
pub use self::reaper::Reaper;
use crate::base::problem::{During, Problem, Result};
use crate::base::text;

/// Returns a command that runs this program again as the internal helper named by `role`.
pub fn helper_command(role: &str) -> std::io::Result<Command> {
    // `/proc/self/exe` still works after an upgrade has replaced the file.
    let program =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("mcp-bridge").arg(role).env_clear().current_dir("/").process_group(0);
    Ok(command)
}

/// Runs a short command to its end and returns its stdout; a failure carries its stderr.
pub async fn output_of(command: &mut Command, patience: Duration) -> Result<Vec<u8>> {
    let (child, program) = start(command)?;
    finish(child, program, patience).await
}

/// Returns a command's stdout as soon as it is closed, with a task that waits for the command to
/// finish.
#[cfg(target_os = "linux")]
pub async fn early_output_of(
    command: &mut Command,
    patience: Duration,
) -> Result<(Vec<u8>, crate::base::sync::Task<Result<Vec<u8>>>)> {
    use tokio::io::AsyncReadExt;

    let (mut child, program) = start(command)?;
    let (stdout, mut printed) = (child.stdout.take(), Vec::new());
    let ending = crate::base::sync::spawn(finish(child, program, patience));
    if let Some(mut stdout) = stdout {
        let _ = tokio::time::timeout(patience, stdout.read_to_end(&mut printed)).await;
    }
    Ok((printed, ending))
}

fn start(command: &mut Command) -> Result<(Child, String)> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    Ok((command.spawn().during(format_args!("cannot run {program}"))?, program))
}

async fn finish(child: Child, program: String, patience: Duration) -> Result<Vec<u8>> {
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

/// The exit code as a shell reports it: 128 plus the signal for a process that was killed.
pub fn shell_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

pub fn describe_status(status: ExitStatus) -> String {
    describe_code(shell_code(status))
}

pub fn describe_code(code: i32) -> String {
    let signal = match code - 128 {
        libc::SIGABRT => "SIGABRT",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGILL => "SIGILL",
        libc::SIGKILL => "SIGKILL",
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGTERM => "SIGTERM",
        _ => return format!("exited with status {code}"),
    };
    format!("was killed by {signal}")
}
