//! Keeps the files in `/projects` writable for the sandbox, and safe for the host.

use rustix::fs::{AtFlags, FileType, Gid, Mode, Uid, chownat};
use rustix::process::{getegid, geteuid};

use super::tree::Entry;
use crate::base::settings::User;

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
        let needed = if entry.file_type() == FileType::Directory {
            Mode::RWXG
        } else {
            Mode::RGRP | Mode::WGRP
        };
        self == Self::Group
            && entry.stat.st_uid != geteuid().as_raw()
            && !Mode::from_raw_mode(entry.stat.st_mode).contains(needed)
    }

    /// Fixes the owner and mode of one entry of `/projects`. It only adds the access that this
    /// runtime needs, so that bridges on different runtimes do not undo each other's work. Failures
    /// are ignored.
    pub(super) fn repair(self, entry: &Entry<'_>, is_first_walk: bool) {
        let stat = &entry.stat;
        let owner = match self {
            Self::Owner(user) if stat.st_uid != user.uid && (is_first_walk || stat.st_uid == 0) => {
                (Some(Uid::from_raw(user.uid)), Some(Gid::from_raw(user.gid)))
            }
            Self::OwnersGroup(user) if stat.st_gid != user.gid => {
                (None, Some(Gid::from_raw(user.gid)))
            }
            Self::Group
                if stat.st_uid == geteuid().as_raw() && stat.st_gid != getegid().as_raw() =>
            {
                (None, Some(getegid()))
            }
            _ => (None, None),
        };
        if owner != (None, None) {
            let _ = chownat(entry.parent, entry.name, owner.0, owner.1, AtFlags::SYMLINK_NOFOLLOW);
        }
        let mode = Mode::from_raw_mode(stat.st_mode);
        let mut wanted = match (entry.file_type(), self) {
            (FileType::Symlink, _) => return,
            (FileType::Directory, Self::Group | Self::OwnersGroup(_)) => {
                mode | Mode::RWXU | Mode::RWXG | Mode::SGID
            }
            (FileType::Directory, _) => mode | Mode::RWXU,
            (_, Self::Group | Self::OwnersGroup(_)) => {
                (mode | Mode::RGRP | Mode::WGRP) - Mode::SUID - Mode::SGID
            }
            (_, _) => (mode | Mode::RUSR) - Mode::SUID - Mode::SGID,
        };
        wanted -= if entry.path.as_os_str().is_empty() { Mode::RWXO } else { Mode::WOTH };
        if wanted != mode {
            let _ = change_mode(entry, wanted);
        }
    }
}

/// Changes an entry's mode without following a link. Linux's `chmod` always follows one, so the
/// entry is first pinned by a descriptor.
#[cfg(target_os = "linux")]
fn change_mode(entry: &Entry<'_>, mode: Mode) -> rustix::io::Result<()> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{OFlags, chmod, fstat, openat};
    let pinned = openat(
        entry.parent,
        entry.name,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    if FileType::from_raw_mode(fstat(&pinned)?.st_mode) != entry.file_type() {
        return Err(rustix::io::Errno::LOOP);
    }
    chmod(format!("/proc/self/fd/{}", pinned.as_raw_fd()), mode)
}

#[cfg(not(target_os = "linux"))]
fn change_mode(entry: &Entry<'_>, mode: Mode) -> rustix::io::Result<()> {
    rustix::fs::chmodat(entry.parent, entry.name, mode, AtFlags::SYMLINK_NOFOLLOW)
}
