//! Messages for the ConfigWatcher.

use crate::discovery::Discovery;

pub enum ConfigWatcherMessage {
    Scanned(Discovery),
}
