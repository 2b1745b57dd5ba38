//! Connections to programs on this machine, which listen on named pipes.

use std::io;
use std::path::Path;
use std::time::Duration;

use bollard::errors::Error;
use bollard::{ClientVersion, Docker};
use tokio::net::TcpStream;
use tokio::net::windows::named_pipe::{ClientOptions, NamedPipeClient};
use windows_sys::Win32::Foundation::ERROR_PIPE_BUSY;

pub const SCHEME: &str = "npipe://";
pub const CONNECT_TO_AN_ENGINE: fn(&str, u64, &ClientVersion) -> Result<Docker, Error> =
    Docker::connect_with_named_pipe;

/// Waits for as long as the pipe is busy, so the caller sets a deadline.
pub async fn connect(path: &Path) -> io::Result<(NamedPipeClient, Option<u32>)> {
    loop {
        match ClientOptions::new().open(path) {
            Err(error) if error.raw_os_error() == Some(ERROR_PIPE_BUSY.cast_signed()) => {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            opened => return Ok((opened?, None)),
        }
    }
}

pub fn limit_unread_time(_: &TcpStream, _: Duration) {}
