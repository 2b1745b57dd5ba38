//! Messages for the ConfigWatcher, in the order of its cycle.

use crate::base::problem::Result;
use crate::discovery::{Discovery, Footprint};
use crate::policy::Rules;

pub struct Configuration {
    pub discovery: Discovery,
    pub rules: Rules,
    pub footprint: Footprint,
}

pub enum ConfigWatcherMessage {
    Changed,
    ScanDue,
    Scanned(Result<Box<Configuration>>),
    /// The watches now match the last scan's footprint, as far as they can.
    Covered {
        must_poll: bool,
    },
}
