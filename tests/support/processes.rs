//! Runs, finds and waits for processes. Each wait has a deadline, so that a process that hangs fails
//! its own test and does not hold up the suite.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{eventually, holds_in_time, patience};

#[derive(Debug)]
pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        match command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
            Ok(child) => Self::awaiting(child),
            Err(error) => panic!("cannot run {command:?}: {error}"),
        }
    }

    /// Waits until `child` has exited and its output is closed. One command can be many steps, such
    /// as an installation, so it gets several times the usual patience.
    #[track_caller]
    pub fn awaiting(child: Child) -> Self {
        let (pid, (sender, output)) = (child.id(), mpsc::channel());
        std::thread::spawn(move || sender.send(child.wait_with_output()));
        let Ok(output) = output.recv_timeout(5 * patience()) else { give_up_on(pid) };
        let output = output.unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

/// Runs a command that must succeed, and returns its stdout.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let finished = Finished::of(command);
    assert_eq!(finished.code, 0, "{command:?} failed:\n{}{}", finished.stdout, finished.stderr);
    finished.stdout
}

/// Waits until `child` has exited.
#[track_caller]
pub fn await_exit(child: &mut Child) -> ExitStatus {
    if !holds_in_time(|| child.try_wait().unwrap().is_some()) {
        give_up_on(child.id());
    }
    child.wait().unwrap()
}

/// Kills a process that hangs, and fails the test with what each of its threads was waiting for.
#[track_caller]
fn give_up_on(pid: u32) -> ! {
    let process = PathBuf::from(format!("/proc/{pid}"));
    assert!(process.exists(), "process {pid} has exited, but another holds its output open");
    let read = |path: PathBuf| fs::read_to_string(path).unwrap_or_default().replace('\0', " ");
    let threads = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
    let waits: Vec<_> = threads
        .map(|thread| ["comm", "wchan"].map(|file| read(thread.path().join(file))))
        .map(|[name, wait]| format!("{}: {wait}", name.trim()))
        .collect();
    let command_line = read(process.join("cmdline"));
    signal(pid, Signal::KILL);
    panic!("gave up waiting until `{}` exits; its threads: {waits:#?}", command_line.trim());
}

/// A process that a test started, killed when the test ends.
pub struct Daemon(pub Child);

impl Daemon {
    pub fn listening(command: &mut Command, port: u16) -> Self {
        let daemon = Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("the daemon listens", || {
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// One field of `/proc/PID/status`, unless the process is gone.
pub fn process_status(pid: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

pub fn is_running(pid: u32) -> bool {
    process_status(pid, "State").is_some_and(|state| !state.starts_with('Z'))
}

/// The host's processes, containers' included, with `marker` in their command line.
pub fn processes_marked(marker: &str) -> Vec<u32> {
    let pids = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let command_line = |pid: &u32| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    pids.filter(|pid| String::from_utf8_lossy(&command_line(pid)).contains(marker)).collect()
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}
