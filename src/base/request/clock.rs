//! Tracks a run's time limit, not counting waits that the code did not cause, such as for approval.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

pub struct Clock(watch::Sender<State>);

#[derive(Clone, Copy)]
struct State {
    remaining: Duration,
    /// When `remaining` was last brought up to date.
    since: Instant,
    pauses: usize,
}

pub struct Pause<'a>(&'a Clock);

impl Clock {
    /// Creates a clock that stays paused until [`Clock::start`] is called.
    pub fn new(limit: Duration) -> Self {
        Self(watch::Sender::new(State { remaining: limit, since: Instant::now(), pauses: 1 }))
    }

    pub fn start(&self) {
        drop(Pause(self));
    }

    pub fn pause(&self) -> Pause<'_> {
        self.change_pauses(1);
        Pause(self)
    }

    fn change_pauses(&self, change: isize) {
        self.0.send_modify(|state| {
            if state.pauses == 0 {
                state.remaining = state.remaining.saturating_sub(state.since.elapsed());
            }
            (state.since, state.pauses) =
                (Instant::now(), state.pauses.saturating_add_signed(change));
        });
    }

    pub fn remaining(&self) -> Duration {
        let State { remaining, since, pauses } = *self.0.borrow();
        if pauses == 0 { remaining.saturating_sub(since.elapsed()) } else { remaining }
    }

    pub async fn expired(&self) {
        let mut states = self.0.subscribe();
        loop {
            let state = *states.borrow_and_update();
            tokio::select! {
                () = tokio::time::sleep_until(state.since + state.remaining), if state.pauses == 0 => return,
                _ = states.changed() => {}
            }
        }
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.change_pauses(-1);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn overlapping_pauses_are_not_counted() {
        let (clock, began) = (Clock::new(Duration::from_secs(10)), Instant::now());
        clock.start();
        let pause_between = async |from, to| {
            sleep(Duration::from_secs(from)).await;
            let _pause = clock.pause();
            sleep(Duration::from_secs(to - from)).await;
        };
        tokio::join!(clock.expired(), pause_between(2, 30), pause_between(20, 52));
        assert_eq!(began.elapsed(), Duration::from_secs(60));
    }
}
