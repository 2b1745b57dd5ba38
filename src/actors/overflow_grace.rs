//! Decides when to blame this bridge's idle sessions for growth of a full `/projects` folder that
//! happens while none of its runs is active.

use std::time::{Duration, Instant};

/// How long growth is tolerated. It may come from another bridge's run, which that bridge stops
/// well within this time.
const GRACE: Duration = Duration::from_secs(1);
/// Growth after a pause this long counts as a new episode, with a grace period of its own.
const PAUSE: Duration = Duration::from_secs(2);
/// Caps the grace periods, since code could otherwise fill the disk by pausing between its writes.
const MOST_GRACES: u32 = 8;

#[derive(Default)]
pub struct OverflowGrace {
    /// The times of the first and the latest growth in the current episode.
    episode: Option<(Instant, Instant)>,
    graces: u32,
}

impl OverflowGrace {
    /// Records growth at `now`, and returns whether the idle sessions must be ended.
    pub fn is_over(&mut self, now: Instant) -> bool {
        let ongoing = self.episode.filter(|(_, latest)| now - *latest < PAUSE);
        let began = ongoing.map_or(now, |(began, _)| began);
        self.graces += u32::from(ongoing.is_none());
        self.episode = Some((began, now));
        let is_over = now - began > GRACE || self.graces > MOST_GRACES;
        if is_over {
            *self = Self::default();
        }
        is_over
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts<const N: usize>(milliseconds: [u64; N]) -> [bool; N] {
        let (mut grace, start) = (OverflowGrace::default(), Instant::now());
        milliseconds.map(|offset| grace.is_over(start + Duration::from_millis(offset)))
    }

    #[test]
    fn each_spell_of_growth_has_its_own_grace_but_not_for_ever() {
        assert_eq!(verdicts([0, 600, 1200]), [false, false, true]);
        assert_eq!(verdicts([0, 600, 60_000, 60_600]), [false; 4]);
        let paused = verdicts::<10>(std::array::from_fn(|episode| 5000 * episode as u64));
        assert_eq!(paused.iter().position(|is_over| *is_over), Some(8));
    }
}
