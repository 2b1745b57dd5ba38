//! Child processes, and this process's own limits.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{
    Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, setrlimit,
    test_kill_process_group,
};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

const TERM_GRACE: Duration = Duration::from_millis(500);

/// The variables without which programs fail on this system, besides those that all systems have.
pub const ESSENTIAL_VARIABLES: &[&str] = &[];

/// A child with all its descendants. Dropping it kills them.
pub struct Group(Pid);

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let child = command.process_group(0).kill_on_drop(true).spawn()?;
        let leader = child.id().and_then(|id| Pid::from_raw(id as i32));
        Ok((child, Self(leader.ok_or_else(|| io::Error::other("the process has no ID"))?)))
    }

    /// The number by which another process can [`terminate`] the group.
    pub fn id(&self) -> i32 {
        self.0.as_raw_pid()
    }

    pub async fn terminate(&self) {
        terminate(self.id()).await
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

/// Asks a group to end, and kills it if it does not.
pub async fn terminate(group: i32) {
    let Some(leader) = Pid::from_raw(group) else { return };
    let emptied = async {
        while test_kill_process_group(leader).is_ok() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    if kill_process_group(leader, Signal::TERM).is_ok()
        && timeout(TERM_GRACE, emptied).await.is_err()
    {
        let _ = kill_process_group(leader, Signal::KILL);
    }
}

/// Returns a command that runs this program again as the internal helper named by `role`.
pub fn helper_command(role: &str) -> io::Result<Command> {
    // `/proc/self/exe` still works after an upgrade has replaced the file.
    let program =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("mcp-bridge").arg(role).env_clear().current_dir("/").process_group(0);
    Ok(command)
}

pub fn shell_command(line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line]);
    command
}

/// Returns the start of a line for [`shell_command`] that sets a variable for the rest.
pub fn shell_export(name: &str, value: &str) -> String {
    format!("export {name}={}; ", shlex::try_quote(value).unwrap_or_default())
}

/// Returns a command that opens its next argument in the user's browser.
pub fn browser_command() -> Command {
    Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" })
}

/// The exit code as a shell reports it: 128 plus the signal for a process that was killed.
pub fn shell_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Keeps children from holding this process's stdin, stdout and stderr unless they are given them.
pub fn keep_standard_streams_from_children() {}

/// Closes the window that a service manager has opened for this process.
pub fn close_console_window() {}

/// Lets other work go first. On Linux and Windows this holds for the calling thread alone.
pub fn lower_priority() {
    let _ = rustix::process::nice(10);
}

/// Raises the limit on open files towards `wanted`.
pub fn allow_open_files(wanted: u64) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(wanted, |maximum| maximum.min(wanted));
    let current = current.map(|now| now.max(wanted));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}
