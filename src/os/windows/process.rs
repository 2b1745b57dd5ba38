//! Child processes, and this process's own limits.

use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::ptr::null;

use tokio::process::{Child, Command};
use windows_sys::Win32::Foundation::{HANDLE, HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::Console::FreeConsole;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::{
    CREATE_NO_WINDOW, CREATE_SUSPENDED, GetCurrentThread, SetThreadPriority, THREAD_PRIORITY_LOWEST,
};

use super::check;

#[rustfmt::skip]
pub const ESSENTIAL_VARIABLES: &[&str] = &[
    "APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT",
    "PROCESSOR_ARCHITECTURE", "PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "SYSTEMDRIVE",
    "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE", "WINDIR",
];

#[link(name = "ntdll")]
unsafe extern "system" {
    /// `ResumeThread` would need the first thread's handle, which the standard library keeps.
    fn NtResumeProcess(process: HANDLE) -> i32;
}

/// A job object. The system kills its processes when its handle is closed, as it is however the
/// bridge ends.
pub struct Group(OwnedHandle);

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let group = Self::new()?;
        // The child is held until it is in the job, so that none of its own children is left out.
        let flags = CREATE_SUSPENDED | CREATE_NO_WINDOW;
        let child = command.creation_flags(flags).kill_on_drop(true).spawn()?;
        let process = child.raw_handle().ok_or_else(|| io::Error::other("the process is gone"))?;
        // SAFETY: both handles are open, since `group` and `child` own them.
        check(unsafe { AssignProcessToJobObject(group.0.as_raw_handle(), process) })?;
        // SAFETY: `child` still owns the handle.
        match unsafe { NtResumeProcess(process) } {
            0.. => Ok((child, group)),
            status => Err(io::Error::other(format!("cannot resume it (status {status:#x})"))),
        }
    }

    fn new() -> io::Result<Self> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        let (kind, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
        // SAFETY: a job needs neither attributes nor a name, the new handle has no other owner, and
        // `limits` is the structure that `kind` names.
        unsafe {
            let job = CreateJobObjectW(null(), null());
            check((!job.is_null()).into())?;
            let group = Self(OwnedHandle::from_raw_handle(job));
            check(SetInformationJobObject(job, kind, (&raw const limits).cast(), size))?;
            Ok(group)
        }
    }

    /// No other process needs to end a job.
    pub fn id(&self) -> i32 {
        0
    }

    pub async fn terminate(&self) {
        // SAFETY: the handle is open while `self` is borrowed.
        unsafe { TerminateJobObject(self.0.as_raw_handle(), 1) };
    }
}

pub async fn terminate(_: i32) {}

pub fn helper_command(role: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(role).env_clear().env("SYSTEMROOT", system_root()).current_dir(system_root());
    command.creation_flags(CREATE_NO_WINDOW);
    Ok(command)
}

fn system_root() -> PathBuf {
    std::env::var_os("SYSTEMROOT").unwrap_or(r"C:\Windows".into()).into()
}

pub fn shell_command(line: &str) -> Command {
    let mut command = Command::new(system_root().join(r"System32\cmd.exe"));
    // With `/s`, the shell takes what is between the outer quotation marks as it is.
    command.args(["/d", "/s", "/c"]).raw_arg(format!("\"{line}\""));
    command
}

/// The value is a path, which cannot hold a quotation mark.
pub fn shell_export(name: &str, value: &str) -> String {
    format!("set \"{name}={value}\" && ")
}

pub fn browser_command() -> Command {
    let mut command = Command::new(system_root().join(r"System32\rundll32.exe"));
    command.arg("url.dll,FileProtocolHandler");
    command
}

pub fn shell_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(1)
}

/// Every child would otherwise inherit them, and a client would wait for it to close them.
pub fn keep_standard_streams_from_children() {
    for handle in
        [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()]
    {
        // SAFETY: the call only changes a flag, and fails if the process has no such stream.
        unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) };
    }
}

pub fn close_console_window() {
    // SAFETY: the call takes no arguments, and later output is dropped.
    unsafe { FreeConsole() };
}

pub fn lower_priority() {
    // SAFETY: the handle always stands for the calling thread.
    unsafe { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_LOWEST) };
}

/// Windows has no such limit.
pub fn allow_open_files(_: u64) {}
