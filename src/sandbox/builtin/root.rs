//! The sandbox's file system: an empty root, with only what the interpreter needs mounted in it.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, StatVfsMountFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{pivot_root, umask};

use super::folders::Trees;
use super::mounting::{at, create_mount_point};
use super::spec::{Bind, PYTHON_LINKS, SandboxSpec};
use crate::base::limits::SHARED_MEMORY_BYTES;
use crate::files::grants::paths::mount_points;

/// Where the host's root is while the new one is being built.
const HOST: &str = "/host";
/// The host's system paths, each mounted in the sandbox if it exists. From `/etc`, only what
/// programs need in order to load and run is included.
const SYSTEM_PATHS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/etc/alternatives",
    "/etc/fonts",
    "/etc/ld.so.cache",
];
const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// Files in `/proc` that are hidden, because they describe the host even in new namespaces.
const MASKED: &[&str] =
    &["/proc/cmdline", "/proc/keys", "/proc/key-users", "/proc/sched_debug", "/proc/timer_list"];
pub const SCRATCH: [&str; 3] = ["/tmp", "/workspace", "/dev/shm"];

const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

pub fn enter(spec: &SandboxSpec, folders: Trees) -> io::Result<()> {
    umask(Mode::from_raw_mode(0o022));
    // Resolve symbolic links before the root changes, while absolute ones still point into the
    // host.
    let sources: Vec<PathBuf> = spec
        .binds
        .iter()
        .map(|bind| at(&bind.source, fs::canonicalize(&bind.source)))
        .collect::<io::Result<_>>()?;
    pivot_to_empty_root()?;
    let sizes = [spec.tmp_bytes, spec.workspace_bytes, SHARED_MEMORY_BYTES as u64];
    for (path, bytes) in SCRATCH.into_iter().zip(sizes) {
        let options = format!(
            "size={bytes},nr_inodes=65536,mode=1777,uid={},gid={}",
            spec.user.uid, spec.user.gid
        );
        at(path, mount_new("tmpfs", path, INERT | MountFlags::NOEXEC, &options))?;
    }
    at("/proc", mount_new("proc", "/proc", INERT | MountFlags::NOEXEC, ""))?;
    for path in SYSTEM_PATHS {
        at(path, mirror_system_path(path))?;
    }
    for (bind, source) in spec.binds.iter().zip(sources) {
        at(&bind.source, mount_bind(&on_host(source), bind))?;
    }
    add_devices()?;
    add_identity(spec)?;
    publish_limits(spec)?;
    mount::unmount(HOST, UnmountFlags::DETACH)?;
    fs::remove_dir(HOST)?;
    folders.attach(spec)?;
    Ok(mount::mount_remount("/", MountFlags::BIND | MountFlags::RDONLY | INERT, "")?)
}

fn on_host(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    Path::new(HOST).join(path.strip_prefix("/").unwrap_or(path))
}

/// Switches to an empty root, with the host's root at [`HOST`]. The new root is first mounted on
/// `/tmp`; pivoting moves it away, which uncovers the host's `/tmp` again.
fn pivot_to_empty_root() -> io::Result<()> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount_new("tmpfs", "/tmp", INERT, "mode=755")?;
    let host = format!("/tmp{HOST}");
    fs::create_dir(&host)?;
    pivot_root("/tmp", host)?;
    std::env::set_current_dir("/")
}

fn mount_new(kind: &str, target: &str, flags: MountFlags, options: &str) -> io::Result<()> {
    fs::create_dir_all(target)?;
    Ok(mount::mount(kind, target, kind, flags, CString::new(options)?.as_c_str())?)
}

fn mirror_system_path(path: &str) -> io::Result<()> {
    let source = on_host(path);
    match fs::symlink_metadata(&source) {
        Ok(found) if found.is_symlink() => {
            fs::create_dir_all(Path::new(path).parent().unwrap_or(Path::new("/")))?;
            symlink(fs::read_link(source)?, path)
        }
        Ok(_) => mount_bind(&source, &Bind::code(path, path)),
        Err(_) => Ok(()),
    }
}

fn mount_bind(source: &Path, bind: &Bind) -> io::Result<()> {
    create_mount_point(source, &bind.target)?;
    let mut flags = INERT;
    flags.set(MountFlags::RDONLY, !bind.writable);
    flags.set(MountFlags::NOEXEC, !bind.executable);
    if mount::mount_bind(source, &bind.target).is_ok() {
        return restrict(&bind.target, flags);
    }
    // A directory with mounts below it can only be bound recursively, and each of those mounts must
    // then be restricted separately.
    mount::mount_bind_recursive(source, &bind.target)?;
    mount_points()?
        .into_iter()
        .filter(|point| point.starts_with(&bind.target))
        .try_for_each(|point| restrict(&point, flags))
}

/// Adds `flags` to a mount and keeps its existing ones, since the kernel refuses a remount that
/// would drop a flag that the host has set.
fn restrict(target: &Path, mut flags: MountFlags) -> io::Result<()> {
    let current = rustix::fs::statvfs(target)?.f_flag;
    if current.contains(StatVfsMountFlags::RDONLY) {
        flags |= MountFlags::RDONLY;
    }
    if current.contains(StatVfsMountFlags::NOEXEC) {
        flags |= MountFlags::NOEXEC;
    }
    Ok(mount::mount_remount(target, flags | MountFlags::BIND, "")?)
}

fn add_devices() -> io::Result<()> {
    for device in DEVICES {
        File::create(device)?;
        mount::mount_bind(on_host(device), *device)?;
    }
    symlink("/proc/self/fd", "/dev/fd")?;
    for (descriptor, name) in ["stdin", "stdout", "stderr"].into_iter().enumerate() {
        symlink(format!("/proc/self/fd/{descriptor}"), format!("/dev/{name}"))?;
    }
    for path in MASKED.iter().filter(|path| Path::new(path).exists()) {
        mount::mount_bind("/dev/null", *path)?;
    }
    Ok(())
}

/// Writes the memory limit to plain files at the paths of both versions of cgroups. Libraries size
/// themselves by those files, and without them would size themselves by the whole host.
fn publish_limits(spec: &SandboxSpec) -> io::Result<()> {
    let root = Path::new("/sys/fs/cgroup");
    fs::create_dir_all(root.join("memory"))?;
    ["memory.max", "memory/memory.limit_in_bytes"]
        .iter()
        .try_for_each(|name| fs::write(root.join(name), format!("{}\n", spec.memory_bytes)))
}

fn add_identity(spec: &SandboxSpec) -> io::Result<()> {
    let (uid, gid) = (spec.user.uid, spec.user.gid);
    fs::create_dir_all("/etc")?;
    fs::write("/etc/passwd", format!("nobody:x:{uid}:{gid}::/workspace:/bin/sh\n"))?;
    fs::write("/etc/group", format!("nogroup:x:{gid}:\n"))?;
    fs::write("/etc/hosts", "127.0.0.1 localhost sandbox\n")?;
    fs::create_dir_all(PYTHON_LINKS)?;
    ["python", "python3"]
        .iter()
        .try_for_each(|name| symlink(&spec.executable, Path::new(PYTHON_LINKS).join(name)))
}
