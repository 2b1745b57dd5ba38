//! Mounts granted folders in the builtin sandbox. Each is cloned while the host's file system is
//! still reachable, and attached once the sandbox's own root has replaced it.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::process::{WaitOptions, waitpid};

use super::mounting::{at, create_mount_point};
use super::spec::SandboxSpec;
use crate::base::settings::User;
use crate::sandbox::folders::Mount;

/// One detached mount for each of the folders in the [`SandboxSpec`], in the same order.
pub struct Trees(Vec<OwnedFd>);

impl Trees {
    pub fn clone_all(spec: &SandboxSpec) -> io::Result<Self> {
        let trees = spec.folders.iter().map(|mount| at(&mount.path, clone_one(mount, spec)));
        trees.collect::<io::Result<_>>().map(Self)
    }

    pub fn attach(self, spec: &SandboxSpec) -> io::Result<()> {
        for (tree, Mount { path, .. }) in self.0.into_iter().zip(&spec.folders) {
            let source = format!("/proc/self/fd/{}", tree.as_raw_fd());
            at(path, create_mount_point(source.as_ref(), path))?;
            let attached = move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH);
            at(path, attached.map_err(io::Error::from))?;
        }
        Ok(())
    }
}

fn clone_one(mount: &Mount, spec: &SandboxSpec) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = open_tree(CWD, &mount.path, flags)?;
    let inert = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV | libc::MOUNT_ATTR_NOEXEC;
    set_attributes(&tree, inert | if mount.write { 0 } else { libc::MOUNT_ATTR_RDONLY }, None)?;
    if spec.drops_root {
        // An ID-mapped mount makes the sandbox's user act as the folder's owner in this folder
        // only.
        let mapped = mapping(mount.owner, spec.user)
            .and_then(|users| set_attributes(&tree, libc::MOUNT_ATTR_IDMAP, Some(&users)));
        if let (Err(error), true) = (mapped, mount.write) {
            let cause = "its file system cannot give new files to the folder's owner";
            return Err(io::Error::other(format!("{cause} ({error})")));
        }
    }
    Ok(tree)
}

fn set_attributes(tree: &OwnedFd, attributes: u64, users: Option<&File>) -> io::Result<()> {
    let request = libc::mount_attr {
        attr_set: attributes,
        attr_clr: 0,
        // Without private propagation, what is mounted on the clone would appear on the host too.
        propagation: libc::MS_PRIVATE,
        userns_fd: users.map_or(0, |users| users.as_raw_fd() as u64),
    };
    // SAFETY: the kernel only reads the empty path and `request`, whose size it is given.
    let result = unsafe {
        let (tree, size) = (tree.as_raw_fd(), size_of_val(&request));
        libc::syscall(
            libc::SYS_mount_setattr,
            tree,
            c"".as_ptr(),
            libc::AT_EMPTY_PATH,
            &request,
            size,
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Returns a user namespace that maps `on_disk` to `seen_as`, since the kernel accepts a mount's ID
/// mapping in no other form. Only a process can create one, so this forks a short-lived child.
fn mapping(on_disk: User, seen_as: User) -> io::Result<File> {
    let (mut until_closed, keep_alive) = io::pipe()?;
    let Some(child) = super::fork::into_namespaces(libc::CLONE_NEWUSER)? else {
        drop(keep_alive);
        let _ = until_closed.read(&mut [0]);
        std::process::exit(0)
    };
    let process = format!("/proc/{}", child.as_raw_pid());
    let write = |file, from, to| fs::write(format!("{process}/{file}"), format!("{from} {to} 1"));
    let users = write("uid_map", on_disk.uid, seen_as.uid)
        .and_then(|()| write("gid_map", on_disk.gid, seen_as.gid))
        .and_then(|()| File::open(format!("{process}/ns/user")));
    drop(keep_alive);
    waitpid(Some(child), WaitOptions::empty())?;
    users
}
