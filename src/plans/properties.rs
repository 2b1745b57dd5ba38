//! This module's part of `crate::properties`.

use super::Progress;
use super::journal::Replay;

/// No journal that opens offers a completed write to be sent again.
pub fn check_journal(bytes: &[u8]) {
    let Ok(Replay { plan, .. }) = Replay::of(bytes, "journal".as_ref()) else { return };
    if let Ok(Some(next)) = plan.next_write(0) {
        assert!(next.progress != Progress::Completed, "{}", plan.headline());
    }
}
