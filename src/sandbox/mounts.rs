//! One user's folders and resources, as given to each of their sandboxes.

use std::path::PathBuf;
use std::sync::Arc;

use super::folders::{FolderMounts, Found};
use super::{Backend, StartError};
use crate::base::framing::Pool;
use crate::base::problem::{During, Result};
use crate::base::settings::Settings;
use crate::base::{files, sync};
use crate::config::discovery::Files;
use crate::files::grants::{Folders, Grants};
use crate::files::projects::{Access, ProjectsFolder};
use crate::os::Status;

#[derive(Clone)]
pub struct Mounts {
    pub settings: Arc<Settings>,
    pub store: Arc<ProjectsFolder>,
    pub folders: Arc<Folders>,
    /// The memory budget for large frames from this user's sandboxes.
    pub requests: Pool,
}

/// A snapshot of the folders that a sandbox should mount, for telling whether it is out of date.
#[derive(Clone, PartialEq)]
pub struct Mounted {
    /// The path, device and inode of the `/projects` and `/packages` folders. A mount follows a
    /// folder that is moved away, so these tell whether a sandbox still has the ones that the user
    /// sees.
    pub own: [(PathBuf, Option<(u64, u64)>); 2],
    pub grants: Arc<Grants>,
    pub folders: FolderMounts,
}

impl Mounts {
    pub fn is_of_the_same_tenant(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.store, &other.store)
    }

    pub(super) async fn prepare(&self, access: Access) -> Result<(), StartError> {
        let packages = self.settings.paths.packages_dir();
        let create = move || files::create_readable_dir(&packages).during(packages.display());
        let (created, prepared) = tokio::join!(sync::blocking(create), self.store.prepare(access));
        let prepared = created.flatten().and(prepared);
        prepared.map_err(|problem| StartError::Tenant(problem.during("the code did not run")))
    }

    /// Returns what a sandbox would mount if it started now.
    pub(super) async fn mounted(&self, backend: &dyn Backend) -> Result<Mounted> {
        let own = [self.settings.paths.projects_dir(), self.settings.paths.packages_dir()];
        let source = self.folders.clone();
        let (own, found, grants) = sync::blocking(move || {
            let own = own.map(|path| {
                let identity = Status::at(&path).ok().map(|found| (found.device, found.inode));
                (path, identity)
            });
            let grants = source.reload(&Files::default());
            (own, Found::of(&grants), grants)
        })
        .await?;
        Ok(Mounted { own, folders: FolderMounts::choose(&grants, found, backend), grants })
    }
}
