//! Limits the rate of one user's large results under `serve`. Each of a user's sessions and servers
//! has its own tasks, so without a limit one user could keep every core busy with relaying.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::base::framing::SMALL_LINE;
use crate::base::limits::RESULT_BYTES_IN_A_SECOND;
use crate::base::sync::Lock;

/// A user who has been idle may receive this much time's worth of results at once.
const BURST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ResultLimiter {
    /// The time at which the results so far would have been sent at the allowed rate.
    paid: Lock<Option<Instant>>,
}

impl ResultLimiter {
    pub async fn wait_for(&self, bytes: usize) {
        // Small results never wait behind large ones.
        if bytes <= SMALL_LINE {
            return;
        }
        let cost = Duration::from_secs_f64(bytes as f64 / RESULT_BYTES_IN_A_SECOND as f64);
        let now = Instant::now();
        let paid = {
            let mut paid = self.paid.lock();
            let total = paid.map_or(now, |paid| paid.max(now)) + cost;
            *paid.insert(total)
        };
        if paid > now + BURST {
            sleep_until(paid - BURST).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_free_and_a_flood_is_held_to_the_rate() {
        let result_limiter = ResultLimiter::default();
        // The pause between the rounds earns no more than one burst.
        for _ in 0..2 {
            let start = Instant::now();
            let mut seconds = Vec::new();
            for _ in 0..5 {
                result_limiter.wait_for(RESULT_BYTES_IN_A_SECOND).await;
                result_limiter.wait_for(SMALL_LINE).await;
                seconds.push(start.elapsed().as_secs_f64());
            }
            assert_eq!(seconds, [0.0, 0.0, 1.0, 2.0, 3.0]);
            tokio::time::sleep(100 * BURST).await;
        }
    }
}
