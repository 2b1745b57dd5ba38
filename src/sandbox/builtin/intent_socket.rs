//! Serves the socket on which a builtin sandbox's broker announces changes.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::base::limits::KIB;
use crate::base::sync::{self, Task};
use crate::files::undo::Recorder;
use crate::sandbox::intents;

/// How long a thread stays to wait for the next message. Changes come in bursts, and passing each
/// through the runtime would take longer than the change itself.
const LINGER: Duration = Duration::from_millis(50);
const LONGEST_MESSAGE: usize = 16 * KIB;

/// Returns the broker's end of a new socket, and the task that serves the other.
pub fn open(recorder: Arc<Recorder>) -> io::Result<(OwnedFd, Task<io::Result<()>>)> {
    let (ours, theirs) =
        net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    set_socket_timeout(&ours, Timeout::Recv, Some(LINGER))?;
    Ok((theirs, sync::spawn(serve(ours, recorder))))
}

async fn serve(mut socket: OwnedFd, recorder: Arc<Recorder>) -> io::Result<()> {
    loop {
        // The socket is registered only between bursts, or each message would wake the runtime.
        // SAFETY: an `OwnedFd` keeps the same descriptor open for as long as it is registered.
        let waiting = unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?;
        drop(waiting.readable().await?);
        let (ready, recorder) = (waiting.into_inner(), recorder.clone());
        socket =
            sync::spawn_blocking(move || answer_burst(&ready, &recorder).map(|()| ready)).await??;
    }
}

fn answer_burst(socket: &OwnedFd, recorder: &Recorder) -> io::Result<()> {
    let mut buffer = vec![0; LONGEST_MESSAGE];
    loop {
        let length = match net::recv(socket, &mut buffer[..], RecvFlags::empty()) {
            Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok((length, _)) => length,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        if let Some(answer) = intents::answer(&buffer[..length], recorder) {
            net::send(socket, &[answer], SendFlags::NOSIGNAL)?;
        }
    }
}
