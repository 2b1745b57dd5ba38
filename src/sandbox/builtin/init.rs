//! PID 1 of the sandbox: it gives up every privilege, starts the interpreter and watches it.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{
    self, DumpableBehavior, Gid, Pid, Resource, Rlimit, Signal, Uid, WaitOptions, WaitStatus,
};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::folders::Trees;
use super::signals::{self, Signals};
use super::spec::{EXIT_OUT_OF_MEMORY, SandboxSpec};
use super::watchdog::Watchdog;
use super::{root, seccomp};

pub fn isolate(spec: &SandboxSpec, trees: Option<Trees>) -> io::Result<()> {
    process::setsid()?;
    rustix::system::sethostname(b"sandbox")?;
    raise_loopback()?;
    root::enter(spec, trees.map_or_else(|| Trees::clone_all(spec), Ok)?)?;
    drop_privileges(spec)?;
    set_limits(spec)?;
    // The dumpable flag and the parent-death signal are set last, since a change of user resets
    // both.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    seccomp::install(spec.has_broker())
}

/// Brings up the loopback interface. Libraries expect one, and even containers without a network
/// have it.
fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and the kernel only reads it.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn drop_privileges(spec: &SandboxSpec) -> io::Result<()> {
    for number in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(
            1 << number,
        )) {
            // `EINVAL` means that the loop has passed the last capability that this kernel knows.
            Err(rustix::io::Errno::INVAL) => break,
            result => result?,
        }
    }
    if spec.drops_root {
        let (uid, gid) = (Uid::from_raw(spec.user.uid), Gid::from_raw(spec.user.gid));
        // The sandbox's user must own the output pipes, or code could not open `/dev/stdout`.
        for pipe in [rustix::stdio::stdout(), rustix::stdio::stderr()] {
            rustix::fs::fchown(pipe, Some(uid), Some(gid))?;
        }
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    Ok(thread::set_no_new_privs(true)?)
}

fn set_limits(spec: &SandboxSpec) -> io::Result<()> {
    // `RLIMIT_DATA` is generous and only backs up the memory watchdog, because it counts reserved
    // memory, such as thread stacks and NumPy's buffers, and not the memory in use.
    let reserved_bytes = 2 * spec.memory_bytes + spec.pids * (8 << 20) + (1 << 30);
    let limits = [
        (Resource::Nproc, spec.pids + u64::from(spec.has_broker())),
        (Resource::Data, reserved_bytes),
        (Resource::Nofile, 4096),
        (Resource::Core, 0),
    ];
    let file_size = spec.max_file_bytes.map(|bytes| (Resource::Fsize, bytes));
    for (resource, limit) in limits.into_iter().chain(file_size) {
        let limit =
            Some(process::getrlimit(resource).maximum.map_or(limit, |allowed| allowed.min(limit)));
        process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

/// Runs the interpreter until it exits, exceeds the memory limit or loses the bridge, and returns
/// the sandbox's exit code. When init then exits, the kernel ends every other process in the
/// sandbox.
pub fn supervise(spec: &SandboxSpec, signals: &Signals) -> io::Result<i32> {
    let interpreter = start_interpreter(spec)?;
    let mut watchdog = Watchdog::new(spec.memory_bytes, 1 + usize::from(spec.has_broker()));
    let channel = rustix::stdio::stdin();
    loop {
        let patience =
            Timespec::try_from(watchdog.time_to_next_check()).map_err(io::Error::other)?;
        let mut watched =
            [PollFd::new(signals, PollFlags::IN), PollFd::new(&channel, PollFlags::RDHUP)];
        poll(&mut watched, Some(&patience))?;
        let [has_signal, bridge_is_gone] = watched.map(|watched| !watched.revents().is_empty());
        if bridge_is_gone {
            return Ok(0);
        }
        if has_signal {
            signals.next()?;
            watchdog.wake();
        }
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG)? {
            if pid == interpreter {
                return Ok(Some(exit_code(status))
                    .filter(|code| *code != EXIT_OUT_OF_MEMORY)
                    .unwrap_or(1));
            }
        }
        if watchdog.is_over_limit()? {
            return Ok(EXIT_OUT_OF_MEMORY);
        }
    }
}

fn start_interpreter(spec: &SandboxSpec) -> io::Result<Pid> {
    let start = match spec.has_broker() {
        true => "from guest.folders.builtin_broker import main; main()",
        false => "from guest.main import serve; serve()",
    };
    let mut command = Command::new(&spec.executable);
    command
        .args(["-s", "-c", start])
        .env_clear()
        .envs(spec.environment.iter().cloned())
        .current_dir("/workspace");
    // SAFETY: the hook only makes one system call, which is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            signals::unblock_all();
            Ok(())
        })
    };
    let child = command.spawn().map_err(|error| {
        let (python, uid) = (spec.executable.display(), spec.user.uid);
        io::Error::other(format!("user {uid} cannot run {python}: {error}"))
    })?;
    Ok(Pid::from_child(&child))
}

pub fn exit_code(status: WaitStatus) -> i32 {
    crate::os::process::shell_code(ExitStatus::from_raw(status.as_raw()))
}
