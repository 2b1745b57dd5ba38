//! Messages for the ConfigWatcher, in the order of its cycle.

use crate::discovery::{Discovery, Footprint};
use crate::policy::Rules;
use crate::problem::Result;
use crate::restarts::Restarts;

pub struct Scan {
    pub discovery: Discovery,
    pub rules: Rules,
    pub restarts: Restarts,
    pub footprint: Footprint,
}

pub enum ConfigWatcherMessage {
    Changed,
    ScanDue,
    Scanned(Result<Box<Scan>>),
    /// The watches now match the last scan's footprint, as far as they can.
    Covered {
        must_poll: bool,
    },
}
