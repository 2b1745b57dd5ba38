//! A directory whose entries are listed and examined without following a link.
//!
//! It is known by its path, so code that swaps a folder for a link during a walk could have names
//! and sizes from elsewhere listed. For that reason nothing can be opened or changed through it,
//! and undo and pods, which need that, are refused on Windows.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::os::{FileTime, Kind, Status};

pub struct Directory(PathBuf);

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "that is not supported on Windows"))
}

impl Directory {
    pub fn trusted(path: &Path) -> io::Result<Self> {
        // In this form of a path, names such as `NUL` and `a.` mean no more than they say.
        #[allow(clippy::disallowed_methods)]
        path.canonicalize().map(Self)
    }

    pub fn enter(&self, name: &OsStr) -> io::Result<Self> {
        match self.status(name)?.kind {
            Kind::Directory => Ok(Self(self.0.join(name))),
            _ => Err(io::ErrorKind::NotADirectory.into()),
        }
    }

    pub fn names(&self) -> io::Result<impl Iterator<Item = io::Result<OsString>> + use<>> {
        Ok(self.0.read_dir()?.map(|entry| Ok(entry?.file_name())))
    }

    pub fn status(&self, name: &OsStr) -> io::Result<Status> {
        Status::of_entry(&self.0.join(name))
    }

    pub fn status_with_birth(&self, name: &OsStr) -> io::Result<Status> {
        self.status(name)
    }

    pub fn read_link(&self, name: &OsStr) -> io::Result<OsString> {
        self.0.join(name).read_link().map(PathBuf::into_os_string)
    }

    pub fn as_file(&self) -> io::Result<File> {
        unsupported()
    }

    pub fn open_file(&self, _: &OsStr, _: bool) -> io::Result<File> {
        unsupported()
    }

    pub fn create_file(&self, _: &OsStr, _: u32) -> io::Result<File> {
        unsupported()
    }

    pub fn create_directory(&self, _: &OsStr, _: u32) -> io::Result<()> {
        unsupported()
    }

    pub fn create_link(&self, _: &OsStr, _: &OsStr) -> io::Result<()> {
        unsupported()
    }

    pub fn hard_link(&self, _: &OsStr, _: &Self, _: &OsStr) -> io::Result<()> {
        unsupported()
    }

    pub fn rename(&self, _: &OsStr, _: &Self, _: &OsStr) -> io::Result<()> {
        unsupported()
    }

    pub fn remove(&self, _: &OsStr, _: Kind) -> io::Result<()> {
        unsupported()
    }

    pub fn set_mode(&self, _: &OsStr, _: u32) -> io::Result<()> {
        unsupported()
    }

    pub fn set_owner(&self, _: &OsStr, _: Option<u32>, _: u32) -> io::Result<()> {
        unsupported()
    }

    pub fn set_times(&self, _: &OsStr, _: FileTime, _: FileTime) -> io::Result<()> {
        unsupported()
    }
}
