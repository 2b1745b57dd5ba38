//! An open directory, whose entries are reached without following a link. That is safe even while
//! sandboxed code changes the directory.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid};

use crate::os::{FileTime, Kind, Status};

/// Opens whatever has the name, a link itself included, only to examine it or to look inside it.
#[cfg(target_os = "linux")]
const WITHOUT_ACCESS: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW);

#[cfg(target_os = "macos")]
const WITHOUT_ACCESS: OFlags =
    OFlags::from_bits_retain((libc::O_SYMLINK | libc::O_EVTONLY | libc::O_NONBLOCK) as _);

pub struct Directory(pub(in crate::os) OwnedFd);

impl Directory {
    /// Opens a directory of the bridge's own, to which a link may lead.
    pub fn trusted(path: &Path) -> io::Result<Self> {
        Ok(Self(File::open(path)?.into()))
    }

    fn open(&self, name: &OsStr, flags: OFlags, mode: u32) -> io::Result<OwnedFd> {
        let mode = Mode::from_raw_mode(mode as fs::RawMode);
        Ok(fs::openat(&self.0, name, flags | OFlags::CLOEXEC, mode)?)
    }

    pub fn enter(&self, name: &OsStr) -> io::Result<Self> {
        self.open(name, WITHOUT_ACCESS | OFlags::DIRECTORY, 0).map(Self)
    }

    /// Opens this directory as a file, to lock it or to sync it.
    pub fn as_file(&self) -> io::Result<File> {
        self.open(".".as_ref(), OFlags::DIRECTORY, 0).map(File::from)
    }

    pub fn names(&self) -> io::Result<impl Iterator<Item = io::Result<OsString>> + use<>> {
        let items = fs::Dir::new(self.as_file()?)?;
        let names =
            items.map(|item| Ok(OsStr::from_bytes(item?.file_name().to_bytes()).to_owned()));
        Ok(names.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == "..")))
    }

    /// Examines an entry in one system call, which does not tell when it was born.
    #[allow(clippy::unnecessary_cast, reason = "the widths of the fields vary by platform")]
    pub fn status(&self, name: &OsStr) -> io::Result<Status> {
        let found = fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let kind = match FileType::from_raw_mode(found.st_mode) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Directory,
            FileType::Symlink => Kind::Link,
            _ => Kind::Special,
        };
        Ok(Status {
            kind,
            device: found.st_dev as u64,
            inode: found.st_ino as u64,
            links: found.st_nlink as u64,
            mode: found.st_mode as u32 & 0o7777,
            owner: (found.st_uid, found.st_gid),
            size: found.st_size as u64,
            accessed: (found.st_atime as i64, found.st_atime_nsec as i64),
            modified: (found.st_mtime as i64, found.st_mtime_nsec as i64),
            changed: (found.st_ctime as i64, found.st_ctime_nsec as i64),
            born: None,
        })
    }

    pub fn status_with_birth(&self, name: &OsStr) -> io::Result<Status> {
        Status::of(&self.open(name, WITHOUT_ACCESS, 0)?.into())
    }

    /// Opens an existing entry for reading or else for writing. It may be no regular file.
    pub fn open_file(&self, name: &OsStr, for_writing: bool) -> io::Result<File> {
        let access = if for_writing { OFlags::WRONLY } else { OFlags::RDONLY };
        self.open(name, access | OFlags::NOFOLLOW | OFlags::NONBLOCK, 0).map(File::from)
    }

    pub fn create_file(&self, name: &OsStr, mode: u32) -> io::Result<File> {
        self.open(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode).map(File::from)
    }

    pub fn create_directory(&self, name: &OsStr, mode: u32) -> io::Result<()> {
        Ok(fs::mkdirat(&self.0, name, Mode::from_raw_mode(mode as fs::RawMode))?)
    }

    pub fn create_link(&self, name: &OsStr, target: &OsStr) -> io::Result<()> {
        Ok(fs::symlinkat(target, &self.0, name)?)
    }

    pub fn read_link(&self, name: &OsStr) -> io::Result<OsString> {
        Ok(OsString::from_vec(fs::readlinkat(&self.0, name, Vec::new())?.into_bytes()))
    }

    pub fn hard_link(&self, name: &OsStr, to: &Self, new_name: &OsStr) -> io::Result<()> {
        Ok(fs::linkat(&self.0, name, &to.0, new_name, AtFlags::empty())?)
    }

    pub fn rename(&self, name: &OsStr, to: &Self, new_name: &OsStr) -> io::Result<()> {
        Ok(fs::renameat(&self.0, name, &to.0, new_name)?)
    }

    pub fn remove(&self, name: &OsStr, kind: Kind) -> io::Result<()> {
        let flags = if kind == Kind::Directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(fs::unlinkat(&self.0, name, flags)?)
    }

    /// Linux's `chmod` always follows a link, so the entry is first pinned by a descriptor.
    #[cfg(target_os = "linux")]
    pub fn set_mode(&self, name: &OsStr, mode: u32) -> io::Result<()> {
        use std::os::fd::AsRawFd;

        let pinned = self.open(name, WITHOUT_ACCESS, 0)?;
        if FileType::from_raw_mode(fs::fstat(&pinned)?.st_mode) == FileType::Symlink {
            return Err(rustix::io::Errno::OPNOTSUPP.into());
        }
        Ok(fs::chmod(format!("/proc/self/fd/{}", pinned.as_raw_fd()), Mode::from_raw_mode(mode))?)
    }

    #[cfg(target_os = "macos")]
    pub fn set_mode(&self, name: &OsStr, mode: u32) -> io::Result<()> {
        let mode = Mode::from_raw_mode(mode as fs::RawMode);
        Ok(fs::chmodat(&self.0, name, mode, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn set_owner(&self, name: &OsStr, user: Option<u32>, group: u32) -> io::Result<()> {
        let (user, group) = (user.map(Uid::from_raw), Some(Gid::from_raw(group)));
        Ok(fs::chownat(&self.0, name, user, group, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn set_times(
        &self,
        name: &OsStr,
        accessed: FileTime,
        modified: FileTime,
    ) -> io::Result<()> {
        let time = |(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec };
        let times = Timestamps { last_access: time(accessed), last_modification: time(modified) };
        Ok(fs::utimensat(&self.0, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}
