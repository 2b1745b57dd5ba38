//! The system calls that sandboxed code may make. Any other fails with `ENOSYS`, which tells
//! libraries to fall back, as glibc does from `clone3` to the `clone` whose flags we can check.
//!
//! Left out on purpose: namespaces and mounts, `ptrace` and its relatives, BPF, `io_uring`, keys,
//! and memory that the watchdog cannot see or that escapes `noexec` (`memfd_create`, System V).

use std::io;

use libc::*;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{BackendError, BpfProgram, SeccompAction};

use crate::os::seccomp::{Rules, filter, when};

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Calls that work on files and descriptors.
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev,
    SYS_preadv2, SYS_pwritev2, SYS_openat, SYS_close, SYS_close_range, SYS_lseek, SYS_fstat,
    SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_faccessat2,
    SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_mkdirat, SYS_mknodat, SYS_unlinkat,
    SYS_renameat2, SYS_linkat, SYS_symlinkat, SYS_readlinkat, SYS_fchmod, SYS_fchmodat, SYS_fchown,
    SYS_fchownat, SYS_utimensat, SYS_umask, SYS_truncate, SYS_ftruncate, SYS_fsync, SYS_fdatasync,
    SYS_flock, SYS_fcntl, SYS_ioctl, SYS_dup, SYS_dup3, SYS_pipe2, SYS_splice, SYS_tee,
    SYS_copy_file_range, SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr,
    SYS_flistxattr,
    // Calls that manage memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore,
    SYS_membarrier,
    // Calls that manage processes and threads.
    SYS_execve, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_futex, SYS_rseq,
    SYS_set_tid_address, SYS_set_robust_list, SYS_prctl, SYS_getpid, SYS_getppid, SYS_gettid,
    SYS_getpgid, SYS_setpgid, SYS_getsid, SYS_setsid, SYS_pidfd_open, SYS_getrusage, SYS_times,
    SYS_getpriority, SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_getparam,
    SYS_sched_getscheduler, SYS_sched_get_priority_min, SYS_sched_get_priority_max, SYS_getcpu,
    // Calls for user and group IDs. Without capabilities, the setters cannot change anything.
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups,
    SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_capget,
    // Calls that send and handle signals.
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend,
    SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_signalfd4, SYS_kill, SYS_tkill, SYS_tgkill,
    SYS_pidfd_send_signal, SYS_restart_syscall,
    // Calls for clocks, timers and waiting on events.
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday,
    SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_gettime,
    SYS_timer_delete, SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime, SYS_eventfd2,
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_ppoll, SYS_pselect6,
    // Calls on sockets, which can reach nothing outside the sandbox.
    SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_connect, SYS_shutdown, SYS_getsockname,
    SYS_getpeername, SYS_getsockopt, SYS_setsockopt, SYS_sendto, SYS_recvfrom, SYS_sendmsg,
    SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg,
    // Calls that return system information and random bytes.
    SYS_uname, SYS_sysinfo, SYS_getrandom,
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const ALLOWED_HERE: &[c_long] = &[
    SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_access, SYS_getdents, SYS_mkdir, SYS_rmdir,
    SYS_mknod, SYS_unlink, SYS_rename, SYS_renameat, SYS_link, SYS_symlink, SYS_readlink, SYS_chmod,
    SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_dup2, SYS_pipe, SYS_sendfile, SYS_fadvise64,
    SYS_fork, SYS_vfork, SYS_arch_prctl, SYS_getpgrp, SYS_getrlimit, SYS_setrlimit, SYS_pause,
    SYS_alarm, SYS_time, SYS_poll, SYS_select, SYS_epoll_create, SYS_epoll_wait, SYS_eventfd,
];

/// The system call numbers of `renameat`, `sendfile`, `getrlimit`, `setrlimit` and `fadvise64`,
/// which `libc` does not name on every target.
#[cfg(not(target_arch = "x86_64"))]
const ALLOWED_HERE: &[c_long] = &[38, 71, 163, 164, 223];

/// The calls that write extended attributes, which take disk space that the `/projects` limit does
/// not count and can open a file to other users. They fail with `ENOTSUP`, as on a file system
/// without such attributes, which `shutil` tolerates.
#[rustfmt::skip]
const UNSUPPORTED: &[c_long] = &[
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
];

/// The seccomp and Landlock calls with which the guest denies code direct access to granted
/// folders. They are safe to allow, since they can only take rights away.
const CONFINING: &[c_long] =
    &[SYS_seccomp, SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self];

pub fn install(has_broker: bool) -> io::Result<()> {
    let programs = compile(has_broker).map_err(io::Error::other)?;
    programs
        .iter()
        .try_for_each(|program| seccompiler::apply_filter(program).map_err(io::Error::other))
}

/// Builds two seccomp filters, since each can return only one error code; a call must pass both.
/// The allow-list forbids installing further filters, so it comes last.
fn compile(has_broker: bool) -> Result<[BpfProgram; 2], BackendError> {
    use SeccompAction::{Allow, Errno};
    Ok([
        filter(always(&[UNSUPPORTED]), Allow, Errno(ENOTSUP as u32))?,
        filter(allow_list(has_broker)?, Errno(ENOSYS as u32), Allow)?,
    ])
}

fn always(lists: &[&[c_long]]) -> Rules {
    lists.concat().into_iter().map(|call| (call, Vec::new())).collect()
}

fn allow_list(has_broker: bool) -> Result<Rules, BackendError> {
    let mut rules =
        always(&[ALLOWED, ALLOWED_HERE, UNSUPPORTED, if has_broker { CONFINING } else { &[] }]);
    rules.insert(SYS_clone, vec![when(&[(0, MaskedEq(super::fork::ALL as u64), 0)])?]);
    rules.insert(SYS_socketpair, vec![when(&[(0, Eq, AF_UNIX)])?]);
    let sockets = [
        when(&[(0, Eq, AF_UNIX)])?,
        when(&[(0, Eq, AF_INET)])?,
        when(&[(0, Eq, AF_INET6)])?,
        when(&[(0, Eq, AF_NETLINK), (2, Eq, NETLINK_ROUTE)])?,
    ];
    rules.insert(SYS_socket, sockets.into());
    // Only mode 0 of `fallocate` is allowed. Other modes take disk space without changing the file
    // size, which is what the `/projects` limit counts.
    rules.insert(SYS_fallocate, vec![when(&[(1, Eq, 0)])?]);
    // Code may not change the limits or scheduling of PID 1. Init runs as the same user, so code
    // could otherwise stop it from watching memory.
    for call in [SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setscheduler] {
        rules.insert(call, vec![when(&[(0, Ne, 1)])?]);
    }
    rules.insert(SYS_setpriority, vec![when(&[(0, Eq, PRIO_PROCESS as c_int), (1, Ne, 1)])?]);
    Ok(rules)
}
