//! A child together with its descendants, such as `npx` and the server that it starts.

use std::io;
use std::time::Duration;

use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::reaper::{CleanUpGuard, CleanUpTarget, Reaper};
use crate::os::process::Group;

/// How long a child gets to exit after its stdin is closed. Clients kill the bridge two seconds
/// after closing its stdin, so this and the wait after SIGTERM must fit well within that.
const EOF_GRACE: Duration = Duration::from_millis(400);

/// A child process that leads its own process group. Dropping it kills the whole group.
pub struct ProcessGroup {
    pub child: Child,
    group: Group,
    _clean_up: CleanUpGuard,
}

impl ProcessGroup {
    pub fn spawn(
        command: &mut Command,
        reaper: &Reaper,
        target: fn(i32) -> CleanUpTarget,
    ) -> io::Result<Self> {
        reaper.ensure_running()?;
        let (child, group) = Group::spawn(command)?;
        let clean_up = reaper.guard(target(group.id()));
        Ok(Self { child, group, _clean_up: clean_up })
    }

    /// Ends the group after its stdin has been closed: waits briefly for it to exit, then sends
    /// SIGTERM, and then SIGKILL.
    pub async fn stop(mut self) {
        let _ = timeout(EOF_GRACE, self.child.wait()).await;
        tokio::join!(self.group.terminate(), self.child.wait()).1.ok();
    }
}
