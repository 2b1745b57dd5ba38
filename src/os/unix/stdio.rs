//! The terminal, and stdin and stdout for async use, without tokio's helper threads where that is
//! possible.

use std::fs::File;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{FileType, fstat};
use rustix::stdio::{stderr, stdin, stdout};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;

pub fn input() -> Box<dyn AsyncRead + Send + Unpin> {
    match pollable(stdin())
        .and_then(|descriptor| pipe::Receiver::from_owned_fd_unchecked(descriptor).ok())
    {
        Some(receiver) => Box::new(receiver),
        None => Box::new(tokio::io::stdin()),
    }
}

pub fn output() -> Box<dyn AsyncWrite + Send + Unpin> {
    match pollable(stdout())
        .and_then(|descriptor| pipe::Sender::from_owned_fd_unchecked(descriptor).ok())
    {
        Some(sender) => Box::new(sender),
        None => Box::new(tokio::io::stdout()),
    }
}

/// Returns a non-blocking copy of `descriptor` if it is a pipe or, as Node gives us, a socket.
/// Terminals and files need blocking calls, and so does a stream that stderr shares.
fn pollable(descriptor: BorrowedFd<'_>) -> Option<OwnedFd> {
    let stat = fstat(descriptor).ok()?;
    let is_stream =
        matches!(FileType::from_raw_mode(stat.st_mode), FileType::Fifo | FileType::Socket);
    if !is_stream || fstat(stderr()).is_ok_and(|other| other.st_ino == stat.st_ino) {
        return None;
    }
    rustix::io::ioctl_fionbio(descriptor, true).ok()?;
    descriptor.try_clone_to_owned().ok()
}

/// Opens the user's terminal for reading and for writing, whatever stdin and stdout are.
pub fn terminal() -> std::io::Result<(File, File)> {
    let terminal = File::options().read(true).write(true).open("/dev/tty")?;
    Ok((terminal.try_clone()?, terminal))
}
