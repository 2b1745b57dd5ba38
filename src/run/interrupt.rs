//! Stops a run's code with SIGINT. A signal cannot name its run, so none may outlive the run.

use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::sandbox::Process;

/// How long the code gets to stop after the first interrupt has reached it.
const GRACE: Duration = Duration::from_secs(1);
/// How often the interrupt is repeated, since one that arrives before the code has begun is
/// ignored.
const INTERVAL: Duration = Duration::from_millis(200);
const DELIVERY_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interruption {
    Timeout,
    Cancelled,
    StoreFull,
}

/// Why an interrupted sandbox has to be killed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kill {
    Ignored,
    Undelivered,
    Shutdown,
}

impl Kill {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Ignored => "the code ignored the interrupt and was killed",
            Self::Undelivered => "the runtime did not deliver the interrupt in time",
            Self::Shutdown => "the bridge is stopping",
        }
    }
}

/// Interrupts the code repeatedly until it has stopped. On success no interrupt is still on its
/// way, so none can hit the session's next run.
pub async fn interrupt_until(
    has_stopped: &CancellationToken,
    process: &dyn Process,
) -> Result<(), Kill> {
    deliver(process).await?;
    let deadline = Instant::now() + GRACE;
    while timeout_at(deadline.min(Instant::now() + INTERVAL), has_stopped.cancelled())
        .await
        .is_err()
    {
        if Instant::now() >= deadline {
            return Err(Kill::Ignored);
        }
        deliver(process).await?;
    }
    Ok(())
}

async fn deliver(process: &dyn Process) -> Result<(), Kill> {
    timeout(DELIVERY_DEADLINE, process.interrupt()).await.map_err(|_| Kill::Undelivered)
}
