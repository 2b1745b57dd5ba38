//! Chooses the user and groups that code runs as in a container.
//!
//! Only rootless Podman can map the sandbox's user to the host's. On other engines, a sandbox with
//! granted folders runs as the user who owns those files, still without capabilities. An engine
//! in a virtual machine may show them under another owner, which a first container reports.

use super::socket::Api;
use crate::base::problem::{Problem, Result};
use crate::base::settings::{EngineKind, User};
use crate::files::projects::Access;
use crate::os::account;
use crate::sandbox::folders::Mount;

pub struct Identity {
    pub user: User,
    pub groups: Vec<u32>,
    pub access: Access,
}

impl Identity {
    /// `seen_as` is the owner that the host's files have in a container, where that is known.
    pub fn choose(api: &Api, usual: User, seen_as: Option<User>, folders: &[Mount]) -> Self {
        let folder = folders.iter().find(|folder| folder.write).or(folders.first());
        let me = account::ids().map_or(usual, |(uid, gid)| User { uid, gid });
        // Under rootless Docker, the host user is the container's user 0, in group 0.
        let of_rootless = api.is_rootless.then_some(User { uid: 0, gid: 0 });
        let (user, groups, access) = match (seen_as.or(of_rootless), folder) {
            _ if seen_as.is_none() && api.is_rootless && api.kind == EngineKind::Podman => {
                (usual, Vec::new(), Access::HostUser)
            }
            (Some(User { uid: 0, gid }), None) => (usual, vec![gid], Access::Group),
            // Even what code creates may appear to be that owner's, and only they can set its mode.
            (Some(owner), _) => (owner, Vec::new(), Access::Group),
            (None, None) if me.uid == 0 => (usual, Vec::new(), Access::Owner(usual)),
            (None, Some(folder)) if me.uid == 0 => {
                (folder.owner, vec![usual.gid], Access::OwnersGroup(usual))
            }
            (None, None) => (usual, vec![me.gid], Access::Group),
            (None, Some(_)) => (me, account::other_groups(), Access::Group),
        };
        Self { user, groups, access }
    }
}

/// Returns the owner that the host user's files have in a container, unless the engine is in a
/// virtual machine.
pub fn usual_owner(api: &Api, usual: User) -> Option<u32> {
    match (api.is_rootless, api.kind) {
        (true, EngineKind::Podman) => Some(usual.uid),
        (true, EngineKind::Docker) => Some(0),
        (false, _) => account::ids().map(|(uid, _)| uid),
    }
}

pub fn admit(api: &Api, folder: &Mount, admitted: &[Mount]) -> Result<()> {
    let runs_as_owner = folder.write && !api.is_rootless && matches!(account::ids(), Some((0, _)));
    match admitted.iter().find(|other| other.write && other.owner.uid != folder.owner.uid) {
        Some(other) if runs_as_owner => Err(Problem::new(format!(
            "a container has one user, and new files would belong to the owner of {}",
            other.path.display()
        ))),
        _ => Ok(()),
    }
}
