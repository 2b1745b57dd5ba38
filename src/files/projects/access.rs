//! Keeps the files in `/projects` writable for the sandbox, and safe for the host.

use super::tree::Entry;
use crate::base::settings::User;
use crate::os::{Kind, account};

const SET_GROUP: u32 = 0o2000;
const SET_USER: u32 = 0o4000;

/// How the sandbox's user relates to the host's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The sandbox runs as the host's user.
    HostUser,
    /// The bridge is root, and makes this sandbox user the owner of the files.
    Owner(User),
    /// The bridge is root, and gives the files to this user's group. The sandbox runs as another
    /// user in that group, and owns the files that it creates.
    OwnersGroup(User),
    /// The sandbox runs as a different user, who is in the host user's group.
    Group,
}

impl Access {
    /// Whether the sandbox made the entry private, which only the sandbox can undo.
    pub(super) fn shuts_host_out(self, entry: &Entry<'_>) -> bool {
        let needed = if entry.status.kind == Kind::Directory { 0o070 } else { 0o060 };
        self == Self::Group
            && account::ids().is_some_and(|(me, _)| entry.status.owner.0 != me)
            && entry.status.mode & needed != needed
    }

    /// Fixes the owner and mode of one entry of `/projects`. It only adds the access that this
    /// runtime needs, so that bridges on different runtimes do not undo each other's work. Failures
    /// are ignored.
    pub(super) fn repair(self, entry: &Entry<'_>, is_first_walk: bool) {
        let Some((me, my_group)) = account::ids() else { return };
        let ((owner, group), mode) = (entry.status.owner, entry.status.mode);
        let new_owner = match self {
            Self::Owner(user) if owner != user.uid && (is_first_walk || owner == 0) => {
                Some((Some(user.uid), user.gid))
            }
            Self::OwnersGroup(user) if group != user.gid => Some((None, user.gid)),
            Self::Group if owner == me && group != my_group => Some((None, my_group)),
            _ => None,
        };
        if let Some((user, group)) = new_owner {
            let _ = entry.parent.set_owner(entry.name, user, group);
        }
        let mut wanted = match (entry.status.kind, self) {
            (Kind::Link, _) => return,
            (Kind::Directory, Self::Group | Self::OwnersGroup(_)) => mode | 0o770 | SET_GROUP,
            (Kind::Directory, _) => mode | 0o700,
            (_, Self::Group | Self::OwnersGroup(_)) => (mode | 0o060) & !(SET_USER | SET_GROUP),
            (_, _) => (mode | 0o400) & !(SET_USER | SET_GROUP),
        };
        wanted &= if entry.path.as_os_str().is_empty() { !0o007 } else { !0o002 };
        if wanted != mode {
            let _ = entry.parent.set_mode(entry.name, wanted);
        }
    }
}
