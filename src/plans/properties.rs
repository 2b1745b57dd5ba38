//! The property checks of plans, which `crate::properties` runs.

use super::{Plan, Progress};

/// Checks that no journal that can be opened offers a completed write to be sent again.
pub fn check_journal(bytes: &[u8]) {
    let mut plan = Plan::default();
    // The first line is the header of a journal file.
    let mut events = bytes.split(|byte| *byte == b'\n').skip(1).filter(|line| !line.is_empty());
    if events.try_for_each(|event| plan.replay(event)).is_ok()
        && let Ok(Some(next)) = plan.next_write(0)
    {
        assert!(next.progress != Progress::Completed, "{}", plan.headline());
    }
}
