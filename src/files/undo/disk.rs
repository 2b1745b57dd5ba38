//! Reads and changes what is in a folder without following any link, since code can leave links
//! there. Everything here blocks.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::base::limits::{KIB, MIB};
use crate::base::text;
use crate::os::files as system;

/// A file up to this size is recognised by its content, and a larger one by its size and time.
const LARGEST_DIGESTED: u64 = MIB as u64;
const ESCAPED_IN_A_NAME: &AsciiSet = &CONTROLS.add(b'%');

/// A file's name or a link's target. It need not be UTF-8, so it is stored percent-encoded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Name(pub OsString);

impl From<String> for Name {
    fn from(stored: String) -> Self {
        Self(OsString::from_vec(Cow::from(percent_decode_str(&stored)).into_owned()))
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        percent_encode(name.0.as_bytes(), ESCAPED_IN_A_NAME).to_string()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File,
    Directory,
    Link,
    /// A socket, a FIFO or a device.
    Special,
}

/// A file's inode number and its time of birth, since file systems reuse the numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity(pub u64, pub u64);

/// Seconds and nanoseconds since 1970.
pub type FileTime = (i64, i64);

/// All that is known of a file, a directory or a link, apart from a file's content.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct State {
    pub kind: Kind,
    pub identity: Identity,
    pub links: u64,
    pub mode: u32,
    pub owner: (u32, u32),
    pub size: u64,
    pub modified: FileTime,
    accessed: FileTime,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

impl State {
    fn of(found: &Metadata) -> Self {
        let kind = match found.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_dir() => Kind::Directory,
            kind if kind.is_symlink() => Kind::Link,
            _ => Kind::Special,
        };
        let born = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self {
            kind,
            identity: Identity(found.ino(), born.map_or(0, |born| born.as_nanos() as u64)),
            links: found.nlink(),
            mode: found.mode() & 0o7777,
            owner: (found.uid(), found.gid()),
            size: found.len(),
            modified: (found.mtime(), found.mtime_nsec()),
            accessed: (found.atime(), found.atime_nsec()),
            target: None,
            digest: None,
        }
    }

    /// Whether the two have the same content, as far as that can be told without reading it.
    pub fn looks_like(&self, other: &Self) -> bool {
        let stamp = |it: &Self| (it.kind == Kind::File).then_some((it.size, it.modified));
        (self.kind, &self.target, stamp(self)) == (other.kind, &other.target, stamp(other))
    }
}

/// An open directory.
#[derive(Clone)]
pub struct Directory(Arc<OwnedFd>);

impl Directory {
    /// Opens a directory of the bridge's own, to which a link may lead.
    pub fn trusted(path: &Path) -> io::Result<Self> {
        Ok(Self(Arc::new(File::open(path)?.into())))
    }

    /// Opens the directory at an absolute path that has no link in it.
    pub fn at(path: &Path) -> io::Result<Self> {
        Self::open(CWD, "/".as_ref())?.descend(path.strip_prefix("/").unwrap_or(path))
    }

    fn open(parent: impl AsFd, name: &OsStr) -> io::Result<Self> {
        let flags = system::WITHOUT_ACCESS | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(Arc::new(fs::openat(parent, name, flags, Mode::empty())?)))
    }

    fn descend(&self, path: &Path) -> io::Result<Self> {
        path.components().try_fold(self.clone(), |parent, step| Self::open(&parent.0, plain(step)?))
    }

    /// Returns the entry at a relative path. The empty path names this directory itself.
    pub fn entry(&self, path: impl AsRef<Path>) -> io::Result<Entry> {
        let mut steps = path.as_ref().components();
        let name = steps.next_back().map_or(Ok(".".as_ref()), plain)?.to_owned();
        Ok(Entry { directory: self.descend(steps.as_path())?.0, name })
    }
}

fn plain(step: Component<'_>) -> io::Result<&OsStr> {
    if let Component::Normal(name) = step { Ok(name) } else { Err(Errno::INVAL.into()) }
}

/// Granted folders by their paths, which are all that recording and undoing can reach.
#[derive(Clone, Default)]
pub struct Roots(pub Vec<(PathBuf, Directory)>);

impl Roots {
    /// Returns the innermost folder that holds `path`, and the rest of the path.
    pub fn split<'a>(&self, path: &'a Path) -> io::Result<(&(PathBuf, Directory), &'a Path)> {
        let holders = self.0.iter().filter_map(|it| Some((it, path.strip_prefix(&it.0).ok()?)));
        holders.min_by_key(|(_, rest)| rest.as_os_str().len()).ok_or(Errno::NOENT.into())
    }

    pub fn entry(&self, path: &Path) -> io::Result<Entry> {
        self.split(path).and_then(|((_, root), rest)| root.entry(rest))
    }
}

/// A name in an open directory, at which there may be nothing.
pub struct Entry {
    directory: Arc<OwnedFd>,
    name: OsString,
}

impl Entry {
    fn open_with(&self, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::CLOEXEC;
        Ok(fs::openat(&self.directory, &self.name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub fn state(&self) -> io::Result<Option<State>> {
        let mut state = match self.open_with(system::WITHOUT_ACCESS) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => State::of(&opened?.metadata()?),
        };
        if state.kind == Kind::Link {
            let target = fs::readlinkat(&self.directory, &self.name, Vec::new())?;
            state.target = Some(Name(OsString::from_vec(target.into_bytes())));
        }
        Ok(Some(state))
    }

    pub fn read(&self) -> io::Result<File> {
        self.open_file(OFlags::RDONLY, 0o400)
    }

    pub fn overwrite(&self) -> io::Result<File> {
        self.open_file(OFlags::WRONLY, 0o200).and_then(|file| file.set_len(0).map(|()| file))
    }

    /// Opens a regular file. If its mode shuts its owner out, the owner gets `permission` for the
    /// moment that the opening takes.
    fn open_file(&self, access: OFlags, permission: u32) -> io::Result<File> {
        let open = || self.open_with(access | OFlags::NOFOLLOW | OFlags::NONBLOCK);
        let file = match open() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let mode = self.state()?.ok_or(error)?.mode;
                self.set_mode(mode | permission)?;
                let opened = open();
                self.set_mode(mode).and(opened)?
            }
            opened => opened?,
        };
        if file.metadata()?.is_file() { Ok(file) } else { Err(Errno::INVAL.into()) }
    }

    pub fn create_file(&self) -> io::Result<File> {
        self.open_with(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)
    }

    pub fn create_directory(&self) -> io::Result<()> {
        Ok(fs::mkdirat(&self.directory, &self.name, Mode::RWXU)?)
    }

    pub fn create_link(&self, target: &Name) -> io::Result<()> {
        Ok(fs::symlinkat(&target.0, &self.directory, &self.name)?)
    }

    pub fn hard_link_at(&self, new: &Self) -> io::Result<()> {
        Ok(fs::linkat(&self.directory, &self.name, &new.directory, &new.name, AtFlags::empty())?)
    }

    pub fn move_to(&self, new: &Self) -> io::Result<()> {
        Ok(fs::renameat(&self.directory, &self.name, &new.directory, &new.name)?)
    }

    pub fn remove(&self, kind: Kind) -> io::Result<()> {
        let flags = if kind == Kind::Directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(fs::unlinkat(&self.directory, &self.name, flags)?)
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        system::set_mode_without_following(self.directory.as_fd(), &self.name, mode)
    }

    pub fn set_times(&self, like: &State) -> io::Result<()> {
        let time = |(seconds, nanoseconds)| Timespec { tv_sec: seconds, tv_nsec: nanoseconds };
        let times =
            Timestamps { last_access: time(like.accessed), last_modification: time(like.modified) };
        Ok(fs::utimensat(&self.directory, &self.name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn set_owner(&self, (user, group): (u32, u32)) -> io::Result<()> {
        let (user, group) = (Some(fs::Uid::from_raw(user)), Some(fs::Gid::from_raw(group)));
        Ok(fs::chownat(&self.directory, &self.name, user, group, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Lists the names in the directory that this entry is.
    pub fn names(&self) -> io::Result<Vec<Name>> {
        let listing = fs::Dir::new(self.open_with(OFlags::DIRECTORY | OFlags::NOFOLLOW)?)?;
        let mut names = Vec::new();
        for item in listing {
            names.push(Name(OsStr::from_bytes(item?.file_name().to_bytes()).to_owned()));
        }
        names.retain(|name| name.0 != "." && name.0 != "..");
        Ok(names)
    }

    /// Returns the digest of a file in the given `state`, unless it is too large to have one.
    pub fn digest(&self, state: &State) -> Option<String> {
        let is_small = state.kind == Kind::File && state.size <= LARGEST_DIGESTED;
        Some(text::digest(is_small.then(|| self.start(LARGEST_DIGESTED))?.ok()?, 32))
    }

    /// Reads a file's first `limit` bytes.
    pub fn start(&self, limit: u64) -> io::Result<Vec<u8>> {
        let mut content = Vec::with_capacity(8 * KIB);
        io::Read::read_to_end(&mut io::Read::take(self.read()?, limit), &mut content)?;
        Ok(content)
    }

    /// Whether both are files that can be read, and have the same content.
    pub fn has_the_content_of(&self, other: &Self) -> bool {
        let compare = || -> io::Result<bool> {
            let (one, other) = (self.read()?, other.read()?);
            let size = one.metadata()?.len();
            if size != other.metadata()?.len() {
                return Ok(false);
            }
            let capacity = size.clamp(1, 256 * KIB as u64) as usize;
            let [mut one, mut other] =
                [one, other].map(|it| BufReader::with_capacity(capacity, it));
            loop {
                let (left, right) = (one.fill_buf()?, other.fill_buf()?);
                let length = left.len().min(right.len());
                if length == 0 || left[..length] != right[..length] {
                    return Ok(left.is_empty() && right.is_empty());
                }
                one.consume(length);
                other.consume(length);
            }
        };
        compare().unwrap_or(false)
    }
}

/// Copies a file's content, and those of its extended attributes that `to` accepts. Where the file
/// system has reflinks, the standard library makes the two share their blocks.
pub fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    io::copy(&mut from, &mut to)?;
    let (mut names, mut value) = ([0; 4 * KIB], Vec::new());
    let length = fs::flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        value.resize(64 * KIB, 0);
        if let Ok(length) = fs::fgetxattr(from, name, &mut value[..]) {
            let _ = fs::fsetxattr(to, name, &value[..length], fs::XattrFlags::empty());
        }
    }
    Ok(())
}
