//! Files by their paths, and open files.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::{NamedTempFile, PersistError, TempDir};
use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION, FILETIME};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, PROTECTED_DACL_SECURITY_INFORMATION, SECURITY_ATTRIBUTES,
    SetFileSecurityW,
};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, CreateDirectoryW, FILE_FLAG_BACKUP_SEMANTICS,
    FILE_FLAG_OPEN_REPARSE_POINT, GetFileInformationByHandle,
};

use super::account::private_descriptor;
use super::{check, wide};
use crate::os::{FileTime, Kind, Status};

/// Virus scanners and indexers open a new file for a moment, during which it cannot be renamed.
const RENAME_ATTEMPTS: u32 = 20;
const RENAME_PAUSE: Duration = Duration::from_millis(25);

impl Status {
    pub fn of(file: &File) -> io::Result<Self> {
        let (found, mut details) = (file.metadata()?, BY_HANDLE_FILE_INFORMATION::default());
        // SAFETY: the handle is open while `file` is borrowed, and `details` outlives the call.
        check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &raw mut details) })?;
        let kind = match found.file_type() {
            kind if kind.is_symlink() => Kind::Link,
            kind if kind.is_dir() => Kind::Directory,
            _ => Kind::File,
        };
        Ok(Self {
            kind,
            device: details.dwVolumeSerialNumber.into(),
            inode: u64::from(details.nFileIndexHigh) << 32 | u64::from(details.nFileIndexLow),
            links: details.nNumberOfLinks.into(),
            mode: 0o777,
            owner: (0, 0),
            size: found.len(),
            accessed: since_1970(details.ftLastAccessTime),
            modified: since_1970(details.ftLastWriteTime),
            changed: since_1970(details.ftLastWriteTime),
            born: found.created().ok(),
        })
    }

    pub fn at(path: &Path) -> io::Result<Self> {
        Self::opened_with(path, 0)
    }

    pub fn of_entry(path: &Path) -> io::Result<Self> {
        Self::opened_with(path, FILE_FLAG_OPEN_REPARSE_POINT)
    }

    fn opened_with(path: &Path, flags: u32) -> io::Result<Self> {
        // A directory can be opened only with this flag.
        let flags = flags | FILE_FLAG_BACKUP_SEMANTICS;
        Self::of(&File::options().access_mode(0).custom_flags(flags).open(path)?)
    }
}

/// Windows counts in steps of 100 nanoseconds since 1601.
fn since_1970(time: FILETIME) -> FileTime {
    let steps = i64::from(time.dwHighDateTime) << 32 | i64::from(time.dwLowDateTime);
    (steps / 10_000_000 - 11_644_473_600, steps % 10_000_000 * 100)
}

/// Returns a path in the form that may be longer than 260 characters.
#[allow(clippy::disallowed_methods)]
fn verbatim(path: &Path) -> io::Result<PathBuf> {
    match (path.parent().filter(|parent| *parent != ""), path.file_name()) {
        (Some(parent), Some(name)) => Ok(parent.canonicalize()?.join(name)),
        _ => Ok(path.to_owned()),
    }
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    if path == "" || path.is_dir() {
        return Ok(());
    }
    path.parent().map(create_private_dir).transpose()?;
    let (name, descriptor) = (wide(verbatim(path)?), private_descriptor()?);
    let attributes = SECURITY_ATTRIBUTES {
        nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
        lpSecurityDescriptor: descriptor.0,
        bInheritHandle: 0,
    };
    // SAFETY: the name ends with a zero, and both it and the descriptor outlive the call.
    let created = check(unsafe { CreateDirectoryW(name.as_ptr(), &raw const attributes) });
    created.or_else(|error| if path.is_dir() { Ok(()) } else { Err(error) })
}

pub fn private_temp_dir(builder: &mut tempfile::Builder) -> io::Result<TempDir> {
    builder.tempdir().and_then(|directory| set_mode(directory.path(), 0o700).map(|()| directory))
}

pub fn open_private(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    let (is_new, file) = (!path.exists(), options.open(path)?);
    if is_new { set_mode(path, 0o600).map(|()| file) } else { Ok(file) }
}

/// A mode for the owner alone becomes a private access list. Any other leaves the inherited one.
pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    if mode & 0o077 != 0 {
        return Ok(());
    }
    let (name, descriptor) = (wide(verbatim(path)?), private_descriptor()?);
    let parts = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
    // SAFETY: the name ends with a zero, and both it and the descriptor outlive the call.
    check(unsafe { SetFileSecurityW(name.as_ptr(), parts, descriptor.0) })
}

pub fn is_readable(path: &Path) -> bool {
    File::options().read(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path).is_ok()
}

pub fn open_regular(path: &Path) -> io::Result<Option<File>> {
    match Status::of_entry(path) {
        Ok(found) if found.kind == Kind::File => File::open(path).map(Some),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(None),
    }
}

/// Unlike `persist`, the standard library's rename can replace a file that is open.
pub fn replace(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    let draft = draft.keep()?.1;
    rename(&draft, path).inspect_err(|_| _ = fs::remove_file(&draft))
}

pub fn publish(mut draft: NamedTempFile, path: &Path) -> Result<(), PersistError> {
    let (path, mut attempts) = (verbatim(path).unwrap_or(path.to_owned()), 0);
    loop {
        match draft.persist_noclobber(&path) {
            Err(failed) if waited_to_retry(&failed.error, &mut attempts) => draft = failed.file,
            published => return published.map(drop),
        }
    }
}

pub fn rename(old: &Path, new: &Path) -> io::Result<()> {
    let mut attempts = 0;
    loop {
        match fs::rename(old, new) {
            Err(error) if waited_to_retry(&error, &mut attempts) => {}
            renamed => return renamed,
        }
    }
}

/// Pauses and returns `true` if a rename that failed with `error` should be tried again.
fn waited_to_retry(error: &io::Error, attempts: &mut u32) -> bool {
    let code = error.raw_os_error().map(i32::cast_unsigned);
    *attempts += 1;
    let may_pass = matches!(code, Some(ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION));
    (may_pass && *attempts < RENAME_ATTEMPTS).then(|| std::thread::sleep(RENAME_PAUSE)).is_some()
}

pub fn read_exact_at(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        let length @ 1.. = file.seek_read(buffer, offset)? else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        (buffer, offset) = (&mut buffer[length..], offset + length as u64);
    }
    Ok(())
}

pub fn write_all_at(file: &File, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        let length @ 1.. = file.seek_write(bytes, offset)? else {
            return Err(io::ErrorKind::WriteZero.into());
        };
        (bytes, offset) = (&bytes[length..], offset + length as u64);
    }
    Ok(())
}

pub fn create_pointer(target: &Path, pointer: &Path) -> io::Result<()> {
    fs::write(pointer, target.as_os_str().as_encoded_bytes())
}

pub fn read_pointer(pointer: &Path) -> io::Result<PathBuf> {
    fs::read_to_string(pointer).map(PathBuf::from)
}

pub fn copy_attributes(_: &File, _: &File) {}

pub fn has_writers(_: &File) -> Option<bool> {
    None
}
