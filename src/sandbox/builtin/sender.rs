//! Asks the kernel which process writes to a socket. A sandboxed process cannot just report its ID,
//! because that ID means nothing outside its PID namespace.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::sockopt::set_socket_passcred;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::Interest;
use tokio::net::UnixStream;

pub struct FirstSender<'a>(&'a UnixStream);

impl<'a> FirstSender<'a> {
    /// Turns on sender credentials for `socket`. Call it before the other end sends anything.
    pub fn expect(socket: &'a UnixStream) -> io::Result<Self> {
        set_socket_passcred(socket, true)?;
        Ok(Self(socket))
    }

    /// Waits for the first message and returns its sender's pidfd, or `None` if the sender is gone.
    /// The message is left unread.
    pub async fn identify(self) -> io::Result<Option<OwnedFd>> {
        let pid = self.0.async_io(Interest::READABLE, || self.peek()).await?;
        set_socket_passcred(self.0, false)?;
        match pid.map(|pid| pidfd_open(pid, PidfdFlags::empty())).transpose() {
            Err(Errno::SRCH) => Ok(None),
            Err(Errno::NOSYS) => Err(io::Error::other("it needs Linux 5.3 or later")),
            opened => Ok(opened?),
        }
    }

    fn peek(&self) -> io::Result<Option<Pid>> {
        // Check for the end of the stream first: there the kernel reports a sender ID of zero,
        // which `Pid` cannot hold.
        match rustix::net::recv(self.0, &mut [0], RecvFlags::PEEK) {
            // A reset also ends the stream: the sandbox exited without reading all that we sent.
            Ok((0, _)) | Err(Errno::CONNRESET) => return Ok(None),
            peeked => peeked?,
        };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        recvmsg(self.0, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, RecvFlags::PEEK)?;
        Ok(ancillary.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmCredentials(credentials) => Some(credentials.pid),
            _ => None,
        }))
    }
}
