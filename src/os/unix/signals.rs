//! Requests to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

use crate::os::Signal;

/// Takes over a signal at once, and returns a future that ends when it comes.
pub fn listen(wanted: Signal) -> io::Result<impl Future<Output = ()>> {
    let mut listener = signal(SignalKind::from_raw(wanted as i32))?;
    Ok(async move { _ = listener.recv().await })
}
