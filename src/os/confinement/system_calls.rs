//! The system calls that a confined program is refused: those that reach the network, if it has
//! none, and those that would get past this kernel's version of Landlock.

use landlock::ABI;
use libc::*;
use seccompiler::SeccompAction::{Allow, Errno};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};

use crate::os::seccomp::{Rules, filter, when};

/// The calls that open a file, each with the position of its flags.
const OPENING: &[(c_long, u8)] = &[
    (SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 1),
];
/// The bit that gives every call a second number, on a kernel that runs x32 programs.
const X32: c_long = 0x4000_0000;
const SOCKET_TYPE: u64 = 0xF;

pub fn apply(has_network: bool, version: ABI) -> seccompiler::Result<()> {
    let mut refused = Rules::new();
    let mut refuse = |call, conditions: &[_]| {
        when(conditions).map(|rule| refused.entry(call).or_default().push(rule))
    };
    // This request would type into the terminal that the bridge was started from.
    refuse(SYS_ioctl, &[(1, Eq, TIOCSTI as c_int)])?;
    if !has_network {
        refuse(SYS_socket, &[(0, Ne, AF_UNIX), (0, Ne, AF_NETLINK)])?;
    }
    if version < ABI::V9 {
        // Landlock cannot yet tell one Unix socket from another, and a container engine's gives the
        // whole machine away. A socket of a datagram pair can send to any address too.
        refuse(SYS_socket, &[(0, Eq, AF_UNIX)])?;
        for kind in [SOCK_DGRAM, SOCK_RAW] {
            refuse(SYS_socketpair, &[(1, MaskedEq(SOCKET_TYPE), kind)])?;
        }
    }
    if version < ABI::V3 {
        // Landlock does not yet control truncation, so allow it only on a file open for writing.
        for (call, flags) in OPENING {
            for mode in [O_RDONLY, O_ACCMODE] {
                refuse(*call, &[(*flags, MaskedEq((O_ACCMODE | O_TRUNC) as u64), mode | O_TRUNC)])?;
            }
        }
        refused.extend([SYS_truncate, SYS_openat2].map(|call| (call, Vec::new())));
    }
    // A ring makes its calls unseen by seccomp.
    refused.insert(SYS_io_uring_setup, Vec::new());
    refused.extend(refused.clone().into_iter().map(|(call, rules)| (call | X32, rules)));
    seccompiler::apply_filter(&filter(refused, Allow, Errno(EPERM as u32))?)
}
