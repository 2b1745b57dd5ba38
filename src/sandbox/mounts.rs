//! What a sandbox is given of one user's.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::base::files;
use crate::base::problem::{During, Result};
use crate::settings::Settings;
use crate::store::{Access, Store};

#[derive(Clone)]
pub struct Mounts {
    pub settings: Arc<Settings>,
    pub store: Arc<Store>,
}

/// Each mounted folder's path, device and inode. A mount follows a folder that is moved away, so
/// these tell whether a sandbox still has the ones that the user sees.
pub type Mounted = [(PathBuf, Option<(u64, u64)>); 2];

impl Mounts {
    pub(super) async fn prepare(&self, access: Access) -> Result<()> {
        let packages = self.settings.packages_dir();
        files::create_readable_dir(&packages).during(packages.display())?;
        self.store.prepare(access).await
    }

    /// What a sandbox that started now would mount.
    pub(super) fn mounted(&self) -> Mounted {
        [self.settings.store_dir(), self.settings.packages_dir()].map(|path| {
            let identity = path.metadata().ok().map(|found| (found.dev(), found.ino()));
            (path, identity)
        })
    }
}
