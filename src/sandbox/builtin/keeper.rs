//! The builtin sandbox's keeper: the process outside the namespaces that creates them, maps the
//! sandbox's user, and ends the sandbox on SIGTERM.
#![allow(unsafe_code)]

use std::fs;
use std::io::{self, Read, Write};

use rustix::process::{Pid, Signal, WaitOptions, getegid, geteuid, kill_process, waitpid};

use super::folders::Trees;
use super::signals::Signals;
use super::spec::{self, SandboxSpec};
use super::{fork, init};
use crate::base::problem::{During, Problem, Result};

pub const ROLE: &str = "__sandbox";

const NO_NAMESPACES_HINT: &str = "install Podman or Docker, or allow user namespaces: on Ubuntu, \
    with the AppArmor profile that `mcp-bridge doctor` describes; elsewhere, \
    `sudo sysctl user.max_user_namespaces=15000`; in a container, a seccomp profile that allows \
    them and an unmasked /proc";

/// Runs the keeper, and must be called while the process has one thread. It forks, so it returns an
/// exit code both in the keeper and in init. An error goes to stderr, where the bridge reads it.
pub fn main() -> Result<i32> {
    let spec = std::env::var(spec::VARIABLE).during("the sandbox has no specification")?;
    let spec: SandboxSpec =
        serde_json::from_str(&spec).during("the sandbox's specification is unreadable")?;
    close_inherited_descriptors().during("cannot close inherited descriptors")?;
    // Root clones the folders here, because mapping their owners works only outside the namespaces.
    // Any other user may mount only inside the namespaces, so init clones them later.
    let trees = spec.drops_root.then(|| Trees::clone_all(&spec)).transpose();
    let trees = trees.during("cannot mount a folder")?;
    let signals = Signals::block().during("cannot block signals")?;
    let (mut mapped, mut tell_mapped) = io::pipe().during("cannot make a pipe")?;
    let Some(init) = fork::into_namespaces(fork::ALL)
        .map_err(|error| forbidden("cannot create namespaces", &error))?
    else {
        drop(tell_mapped);
        // A closed pipe means that the keeper failed, and it has already reported the cause.
        let Ok(()) = mapped.read_exact(&mut [0]) else { return Ok(1) };
        drop(mapped);
        init::isolate(&spec, trees)
            .map_err(|error| forbidden("cannot set up the sandbox", &error))?;
        return init::supervise(&spec, &signals).during("the sandbox's init failed");
    };
    drop(trees);
    map_user(init, &spec).map_err(|error| forbidden("cannot map the sandbox's user", &error))?;
    tell_mapped.write_all(&[0]).during("the sandbox's init is gone")?;
    keep(init, &signals).during("the sandbox's keeper failed")
}

fn forbidden(attempt: &str, error: &io::Error) -> Problem {
    let problem = Problem::from_error(error).during(attempt);
    match error.kind() {
        io::ErrorKind::PermissionDenied
        | io::ErrorKind::StorageFull
        | io::ErrorKind::Unsupported => problem.hint(NO_NAMESPACES_HINT),
        _ => problem,
    }
}

/// Closes every descriptor above stderr. The bridge opens its own close-on-exec, but may have
/// inherited others from its parent.
fn close_inherited_descriptors() -> io::Result<()> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: nothing in this process owns a descriptor above 2 yet.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

fn map_user(init: Pid, spec: &SandboxSpec) -> io::Result<()> {
    let write = |file: &str, content: &str| {
        fs::write(format!("/proc/{}/{file}", init.as_raw_pid()), content)
    };
    if !spec.drops_root {
        write("setgroups", "deny")?;
        write("uid_map", &format!("{} {} 1", spec.user.uid, geteuid().as_raw()))?;
        return write("gid_map", &format!("{} {} 1", spec.user.gid, getegid().as_raw()));
    }
    // Init stays root until the mounts are made, since the interpreter may be under `/root`.
    for file in ["uid_map", "gid_map"] {
        let ours = fs::read_to_string(format!("/proc/self/{file}"))?;
        let unchanged =
            ours.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [first, _, count] => Some(format!("{first} {first} {count}\n")),
                _ => None,
            });
        write(file, &unchanged.collect::<String>())?;
    }
    Ok(())
}

fn keep(init: Pid, signals: &Signals) -> io::Result<i32> {
    loop {
        if signals.next()? == libc::SIGTERM {
            // Killing init is enough, since the kernel then ends every process in its PID
            // namespace.
            kill_process(init, Signal::KILL)?;
        }
        if let Some((_, status)) = waitpid(Some(init), WaitOptions::NOHANG)? {
            return Ok(init::exit_code(status));
        }
    }
}
