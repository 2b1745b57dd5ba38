//! What a sandbox is given of one user's.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::Backend;
use super::folders::{FolderMounts, Found};
use crate::base::framing::Pool;
use crate::base::problem::{During, Result};
use crate::base::settings::Settings;
use crate::base::{files, sync};
use crate::config::discovery::Files;
use crate::files::grants::{Folders, Grants};
use crate::files::projects::{Access, ProjectsFolder};

#[derive(Clone)]
pub struct Mounts {
    pub settings: Arc<Settings>,
    pub store: Arc<ProjectsFolder>,
    pub folders: Arc<Folders>,
    /// The room for its large frames.
    pub requests: Pool,
}

/// What a sandbox is meant to mount.
#[derive(Clone, PartialEq)]
pub struct Mounted {
    /// The path, device and inode of the store and of the packages. A mount follows a folder that
    /// is moved away, so these tell whether a sandbox still has the ones that the user sees.
    pub own: [(PathBuf, Option<(u64, u64)>); 2],
    pub grants: Arc<Grants>,
    pub folders: FolderMounts,
}

impl Mounts {
    pub(super) async fn prepare(&self, access: Access) -> Result<()> {
        let packages = self.settings.packages_dir();
        files::create_readable_dir(&packages).during(packages.display())?;
        self.store.prepare(access).await
    }

    /// What a sandbox that started now would mount.
    pub(super) async fn mounted(&self, backend: &dyn Backend) -> Result<Mounted> {
        let own = [self.settings.projects_dir(), self.settings.packages_dir()].map(|path| {
            let identity = path.metadata().ok().map(|found| (found.dev(), found.ino()));
            (path, identity)
        });
        let source = self.folders.clone();
        let (grants, found) = sync::blocking(move || {
            let grants = source.reload(&Files::default());
            (grants.clone(), Found::of(&grants))
        })
        .await?;
        Ok(Mounted { own, folders: FolderMounts::choose(&grants, found, backend), grants })
    }
}
