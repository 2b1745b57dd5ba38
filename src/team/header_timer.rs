//! The time limits on waiting for a request. hyper has one limit for a connection's idle time and
//! for the request's headers together, but the first must be long and the second short.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hyper::rt::{Sleep, Timer};
use tokio_util::task::TaskTracker;

use crate::base::limits::CONNECTIONS;

/// hyper starts this timer, with the idle limit, whenever it begins to wait for a request.
pub struct HeaderTimer {
    /// The connection's reader sets this whenever bytes arrive.
    pub has_input: Arc<AtomicBool>,
    /// The time allowed for the headers, from their first byte.
    pub patience: Duration,
    pub open_connections: TaskTracker,
}

struct Deadline {
    sleep: Pin<Box<tokio::time::Sleep>>,
    has_input: Arc<AtomicBool>,
    /// The time that remains once input arrives. It is `None` after that.
    patience: Option<Duration>,
}

impl Timer for HeaderTimer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Sleep>> {
        self.sleep_until(Instant::now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn Sleep>> {
        // Among many connections, idle ones get only the short limit, so that they leave room.
        let is_crowded = self.open_connections.len() > CONNECTIONS / 2;
        self.has_input.store(is_crowded, Ordering::Relaxed);
        Box::pin(Deadline {
            sleep: Box::pin(tokio::time::sleep_until(deadline.into())),
            has_input: self.has_input.clone(),
            patience: Some(self.patience),
        })
    }
}

impl Future for Deadline {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.has_input.load(Ordering::Relaxed)
            && let Some(patience) = self.patience.take()
        {
            self.sleep.as_mut().reset(tokio::time::Instant::now() + patience);
        }
        self.sleep.as_mut().poll(context)
    }
}

impl Sleep for Deadline {}
