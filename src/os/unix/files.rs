//! Files by their paths, and open files.
#![allow(unsafe_code)]

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{
    DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink,
};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, PersistError, TempDir};

use crate::os::{Kind, Status};

impl From<Metadata> for Status {
    fn from(found: Metadata) -> Self {
        let kind = match found.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_dir() => Kind::Directory,
            kind if kind.is_symlink() => Kind::Link,
            _ => Kind::Special,
        };
        Self {
            kind,
            device: found.dev(),
            inode: found.ino(),
            links: found.nlink(),
            mode: found.mode() & 0o7777,
            owner: (found.uid(), found.gid()),
            size: found.len(),
            accessed: (found.atime(), found.atime_nsec()),
            modified: (found.mtime(), found.mtime_nsec()),
            changed: (found.ctime(), found.ctime_nsec()),
            born: found.created().ok(),
        }
    }
}

impl Status {
    pub fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(Self::from)
    }

    pub fn at(path: &Path) -> io::Result<Self> {
        path.metadata().map(Self::from)
    }

    /// Like [`Self::at`], but of a link itself.
    pub fn of_entry(path: &Path) -> io::Result<Self> {
        path.symlink_metadata().map(Self::from)
    }
}

/// Creates a folder and its missing parents, for this account alone.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn private_temp_dir(builder: &mut tempfile::Builder) -> io::Result<TempDir> {
    builder.permissions(Permissions::from_mode(0o700)).tempdir()
}

/// Opens a file. One that this creates is for this account alone.
pub fn open_private(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    options.mode(0o600).open(path)
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub fn is_readable(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok()
}

/// Opens a regular file for reading, or returns `None` if there is anything else at `path`. It
/// follows no link in the last part, and does not wait if that has just become a FIFO.
pub fn open_regular(path: &Path) -> io::Result<Option<File>> {
    match File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ELOOP)) => Ok(None),
        Err(error) => Err(error),
        Ok(file) => Ok(file.metadata()?.is_file().then_some(file)),
    }
}

/// Gives `draft` the name `path` in one step, even if a file that is open has that name.
pub fn replace(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    Ok(draft.persist(path).map(drop)?)
}

/// Like [`replace`], but fails if the name is taken.
pub fn publish(draft: NamedTempFile, path: &Path) -> Result<(), PersistError> {
    draft.persist_noclobber(path).map(drop)
}

pub fn rename(old: &Path, new: &Path) -> io::Result<()> {
    fs::rename(old, new)
}

pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}

pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// Creates a symbolic link or, where that takes a privilege, a file that holds the target's path.
pub fn create_pointer(target: &Path, pointer: &Path) -> io::Result<()> {
    symlink(target, pointer)
}

/// Returns the target that [`create_pointer`] stored.
pub fn read_pointer(pointer: &Path) -> io::Result<PathBuf> {
    fs::read_link(pointer)
}

/// Copies those of a file's extended attributes that `to` accepts.
pub fn copy_attributes(from: &File, to: &File) {
    let (mut names, mut value) = ([0; 4 << 10], Vec::new());
    let length = rustix::fs::flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        value.resize(64 << 10, 0);
        if let Ok(length) = rustix::fs::fgetxattr(from, name, &mut value[..]) {
            let flags = rustix::fs::XattrFlags::empty();
            let _ = rustix::fs::fsetxattr(to, name, &value[..length], flags);
        }
    }
}

/// Whether any process has the file open or mapped for writing, or `None` if that cannot be told.
/// `file` must be open for reading only.
#[cfg(target_os = "linux")]
pub fn has_writers(file: &File) -> Option<bool> {
    use std::os::fd::AsRawFd;

    const F_SETSIG: libc::c_int = 10;
    // SAFETY: these commands take an integer, and the descriptor is open while `file` is borrowed.
    let control = |command, argument: libc::c_int| match unsafe {
        libc::fcntl(file.as_raw_fd(), command, argument)
    } {
        -1 => Err(io::Error::last_os_error().kind()),
        _ => Ok(()),
    };
    // The kernel grants a read lease only on a file without writers. One who comes while it is held
    // is announced by a signal, which must be one that is ignored, and not the usual SIGIO.
    control(F_SETSIG, libc::SIGURG).ok()?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => control(libc::F_SETLEASE, libc::F_UNLCK).ok().map(|()| false),
        Err(kind) => (kind == io::ErrorKind::WouldBlock).then_some(true),
    }
}

#[cfg(target_os = "macos")]
pub fn has_writers(_: &File) -> Option<bool> {
    None
}
