//! Tells whether the bridge that wrote a record is still running.
//!
//! Each bridge locks one byte of a shared file, at a random offset that is its ID. The system drops
//! the lock however the bridge ends, and no file is left to clean up. A process ID would not do,
//! since it is reused and differs between containers.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::base::files;
use crate::base::settings::Paths;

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
            id.control(&file, libc::F_OFD_SETLK).map(|_| (id, file))
        };
        OWN.get_or_init(register).as_ref().map(|(id, _)| *id)
    }

    /// This blocks.
    pub fn is_running(self, paths: &Paths) -> bool {
        let found = File::open(paths.presence_path())
            .ok()
            .and_then(|it| self.control(&it, libc::F_OFD_GETLK));
        found.is_some_and(|lock| libc::c_int::from(lock.l_type) != libc::c_int::from(libc::F_UNLCK))
    }

    fn control(self, file: &File, command: libc::c_int) -> Option<libc::flock> {
        let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
        let mut lock = libc::flock { l_type, l_whence, l_start: self.0, l_len: 1, l_pid: 0 };
        // SAFETY: both commands take a pointer to a `flock`, and this one outlives the call.
        (unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } == 0).then_some(lock)
    }
}
