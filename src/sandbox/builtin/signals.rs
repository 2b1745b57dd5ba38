//! Delivers signals through a descriptor that the sandbox's keeper and init can poll.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

/// A signal descriptor. After a fork it yields the signals of whichever process reads it.
pub struct Signals(OwnedFd);

fn set_mask(signals: &[libc::c_int]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set, and the other calls only read or update it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), *signal);
        }
        libc::sigprocmask(libc::SIG_SETMASK, set.as_ptr(), std::ptr::null_mut());
        set.assume_init()
    }
}

/// Clears the signal mask. A mask survives `exec`, so the interpreter would otherwise inherit
/// init's.
pub fn unblock_all() {
    set_mask(&[]);
}

impl Signals {
    pub fn block() -> io::Result<Self> {
        let set = set_mask(&[libc::SIGCHLD, libc::SIGINT, libc::SIGTERM, libc::SIGALRM]);
        // SAFETY: the set is initialised, and the new descriptor has no other owner.
        unsafe {
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    pub fn next(&self) -> io::Result<libc::c_int> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record)?;
        Ok(i32::from_ne_bytes([record[0], record[1], record[2], record[3]]))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
