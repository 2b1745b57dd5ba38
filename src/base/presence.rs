//! Tells whether the bridge that wrote a record is still running.
//!
//! Each bridge locks one byte of a shared file, at a random offset that is its ID. The system drops
//! the lock however the bridge ends, and no file is left to clean up. A process ID would not do,
//! since it is reused and differs between containers.

use std::fs::File;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::base::files;
use crate::base::settings::Paths;
use crate::os::locks;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct BridgeId(i64);

impl BridgeId {
    /// Returns this process's ID, unless it cannot be registered. The first call blocks.
    pub fn own(paths: &Paths) -> Option<Self> {
        static OWN: OnceLock<Option<(BridgeId, File)>> = OnceLock::new();
        let register = || {
            // The ID has few enough bits for any reader of JSON to hold it exactly.
            let id = Self((uuid::Uuid::new_v4().as_u64_pair().1 & ((1 << 53) - 1)).cast_signed());
            let file = files::open_private_for_append(&paths.presence_path()).ok()?;
            locks::try_lock_byte(&file, id.0).then_some((id, file))
        };
        OWN.get_or_init(register).as_ref().map(|(id, _)| *id)
    }

    /// This blocks.
    pub fn is_running(self, paths: &Paths) -> bool {
        File::open(paths.presence_path()).is_ok_and(|file| locks::is_byte_locked(&file, self.0))
    }
}
