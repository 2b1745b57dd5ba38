//! Whether a browser has one of the console's pages open.

use std::time::{Duration, Instant};

use crate::base::sync::Lock;

/// A page fetches itself twice a second, but browsers slow a hidden tab to once a minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);
/// A page also leaves when a link is followed, and then the next one is heard from within this time.
const NAVIGATION_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct PagePresence {
    open_until: Lock<Option<Instant>>,
}

impl PagePresence {
    pub fn note_sign_of_life(&self) {
        *self.open_until.lock() = Some(Instant::now() + LONGEST_SILENCE);
    }

    pub fn note_leaving(&self) {
        *self.open_until.lock() = Some(Instant::now() + NAVIGATION_TIME);
    }

    pub fn is_open(&self) -> bool {
        self.open_until.lock().is_some_and(|until| Instant::now() < until)
    }
}
