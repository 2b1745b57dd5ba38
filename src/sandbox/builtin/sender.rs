//! Asks the kernel which process writes to a socket, since its own ID means nothing out here.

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
    /// Must come before anything is sent.
    pub fn expect(socket: &'a UnixStream) -> io::Result<Self> {
        set_socket_passcred(socket, true)?;
        Ok(Self(socket))
    }

    /// Returns its pidfd, or `None` if it is gone. What it sent is left unread.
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
        // At the end of the stream the kernel gives a process ID of zero, which is no `Pid`.
        match rustix::net::recv(self.0, &mut [0], RecvFlags::PEEK) {
            // A reset is an end too, of a sandbox that left something of ours unread.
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
