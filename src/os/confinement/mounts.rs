//! The mounts that deny a confined program part of a folder, which Landlock cannot do. Landlock
//! then keeps the program from undoing them.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use rustix::mount::{MountFlags, mount, mount_bind, mount_bind_recursive, mount_remount};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::Access;

pub fn apply(Access { own, writable, covered, read_only, .. }: &Access) -> io::Result<()> {
    if covered.is_empty() && read_only.is_empty() {
        return Ok(());
    }
    enter_namespaces()?;
    // A mount point cannot be renamed. Otherwise, the program could move a folder aside with the
    // denied path in it, and create that path anew.
    let can_be_renamed = |folder: &&Path| {
        own.iter().chain(writable).any(|it| folder.parent().is_some_and(|up| up.starts_with(it)))
    };
    let above = covered.iter().chain(read_only).flat_map(|path| path.ancestors().skip(1));
    for folder in BTreeSet::from_iter(above.filter(can_be_renamed)) {
        mount_bind_recursive(folder, folder)?;
    }
    for path in BTreeSet::from_iter(read_only) {
        bind_read_only(path, path)?;
    }
    // An inner path is gone once its folder is covered.
    for path in BTreeSet::from_iter(covered).into_iter().filter(|path| path.exists()) {
        if path.is_dir() {
            mount("tmpfs", path, "tmpfs", MountFlags::RDONLY, c"mode=0")?;
        } else {
            bind_read_only(Path::new("/dev/null"), path)?;
        }
    }
    Ok(())
}

#[allow(unsafe_code)]
fn enter_namespaces() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    // SAFETY: these flags leave the table of descriptors alone, and the process has one thread.
    unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Mounts `source` on `target`, where it cannot be changed, nor opened if it is a device.
fn bind_read_only(source: &Path, target: &Path) -> io::Result<()> {
    mount_bind(source, target)?;
    // A user namespace may not clear the flags that a mount has already.
    let present = MountFlags::from_bits_truncate(rustix::fs::statvfs(target)?.f_flag.bits() as u32);
    let kept = present & (MountFlags::NOSUID | MountFlags::NOEXEC);
    Ok(mount_remount(target, kept | MountFlags::BIND | MountFlags::RDONLY | MountFlags::NODEV, "")?)
}
