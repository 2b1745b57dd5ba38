//! How long to wait before restarting something that keeps failing.

use std::time::Duration;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// Something that stayed up this long was healthy, so its failure starts a new series.
const HEALTHY_UPTIME: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure that came after `uptime`, and returns the delay before the next try.
    pub fn fail(&mut self, uptime: Duration) -> Duration {
        if uptime >= HEALTHY_UPTIME {
            self.failures = 0;
        }
        let delay = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        delay.min(LONGEST_DELAY)
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_a_cap_and_reset_after_a_healthy_spell() {
        let mut backoff = Backoff::default();
        let delays = [(); 9].map(|()| backoff.fail(Duration::ZERO).as_millis());
        assert_eq!(delays, [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]);
        assert_eq!(backoff.fail(HEALTHY_UPTIME), FIRST_DELAY);
    }
}
