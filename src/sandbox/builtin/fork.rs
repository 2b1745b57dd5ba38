//! Forks a child into new namespaces. This is safe only in the sandbox's helper processes, the
//! keeper and init, which have one thread each.
#![allow(unsafe_code)]

use std::io;

use rustix::process::Pid;

pub const ALL: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// Forks into `namespaces`. Returns the child's process ID in the parent, and `None` in the child.
pub fn into_namespaces(namespaces: libc::c_int) -> io::Result<Option<Pid>> {
    let flags = libc::c_long::from(namespaces | libc::SIGCHLD);
    // SAFETY: without a new stack or `CLONE_VM` this is a fork, and there is no other thread
    // whose locks the child could inherit.
    match unsafe { libc::syscall(libc::SYS_clone, flags, 0_usize, 0_usize, 0_usize, 0_usize) } {
        -1 => Err(io::Error::last_os_error()),
        child => Ok(Pid::from_raw(child as i32)),
    }
}
