//! Chooses the user and groups that code runs as in a container.
//!
//! Only rootless Podman can map the sandbox's user to the host's. On other engines, a sandbox with
//! granted folders runs as the user who owns those files, still without capabilities.

use rustix::process::{getegid, geteuid, getgroups};

use super::socket::Api;
use crate::base::problem::{Problem, Result};
use crate::base::settings::{EngineKind, User};
use crate::files::projects::Access;
use crate::sandbox::folders::Mount;

pub struct Identity {
    pub user: User,
    pub groups: Vec<u32>,
    pub access: Access,
}

impl Identity {
    pub fn choose(api: &Api, usual: User, folders: &[Mount]) -> Self {
        let folder = folders.iter().find(|folder| folder.write).or(folders.first());
        let me = User { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        let (user, groups, access) = match (api.is_rootless, folder) {
            (true, _) if api.kind == EngineKind::Podman => (usual, Vec::new(), Access::HostUser),
            // Under rootless Docker, the host user is the container's user 0, in group 0.
            (true, None) => (usual, vec![0], Access::Group),
            (true, Some(_)) => (User { uid: 0, gid: 0 }, Vec::new(), Access::Group),
            (false, None) if me.uid == 0 => (usual, Vec::new(), Access::Owner(usual)),
            (false, Some(folder)) if me.uid == 0 => {
                (folder.owner, vec![usual.gid], Access::OwnersGroup(usual))
            }
            (false, None) => (usual, vec![me.gid], Access::Group),
            (false, Some(_)) => {
                let groups = getgroups().unwrap_or_default();
                (me, groups.iter().map(|group| group.as_raw()).collect(), Access::Group)
            }
        };
        Self { user, groups, access }
    }
}

pub fn admit(api: &Api, folder: &Mount, admitted: &[Mount]) -> Result<()> {
    let runs_as_owner = folder.write && !api.is_rootless && geteuid().is_root();
    match admitted.iter().find(|other| other.write && other.owner.uid != folder.owner.uid) {
        Some(other) if runs_as_owner => Err(Problem::new(format!(
            "a container has one user, and new files would belong to the owner of {}",
            other.path.display()
        ))),
        _ => Ok(()),
    }
}
