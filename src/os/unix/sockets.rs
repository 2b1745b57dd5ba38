//! Connections to programs on this machine, and options of TCP connections.

use std::io;
use std::path::Path;
use std::time::Duration;

use bollard::errors::Error;
use bollard::{ClientVersion, Docker};
use tokio::net::{TcpStream, UnixStream};

/// How the address of a local socket begins.
pub const SCHEME: &str = "unix://";
/// bollard's own choice by system first looks for the socket, and takes a busy pipe for missing.
pub const CONNECT_TO_AN_ENGINE: fn(&str, u64, &ClientVersion) -> Result<Docker, Error> =
    Docker::connect_with_unix;

/// Connects to a local socket. Also returns the number of the user who listens, if there is one.
pub async fn connect(path: &Path) -> io::Result<(UnixStream, Option<u32>)> {
    let stream = UnixStream::connect(path).await?;
    let user = stream.peer_cred()?.uid();
    Ok((stream, Some(user)))
}

/// Closes the connection once its peer has read nothing for `patience`. Only Linux can do that.
#[cfg(target_os = "linux")]
pub fn limit_unread_time(stream: &TcpStream, patience: Duration) {
    let _ = rustix::net::sockopt::set_tcp_user_timeout(stream, patience.as_millis() as u32);
}

#[cfg(not(target_os = "linux"))]
pub fn limit_unread_time(_: &TcpStream, _: Duration) {}
