//! Requests to stop, which are the console's events.

use std::io;

use futures::FutureExt;
use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};

use crate::os::Signal;

pub fn listen(wanted: Signal) -> io::Result<impl Future<Output = ()>> {
    match wanted {
        Signal::Hangup => ctrl_close().map(|mut it| async move { _ = it.recv().await }.boxed()),
        Signal::Interrupt => ctrl_c().map(|mut it| async move { _ = it.recv().await }.boxed()),
        Signal::Terminate => ctrl_break().map(|mut it| async move { _ = it.recv().await }.boxed()),
    }
}
