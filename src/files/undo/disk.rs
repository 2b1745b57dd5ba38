//! Reads and changes what is in a folder without following any link, since code can leave links
//! there. Everything here blocks.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use crate::base::limits::{KIB, MIB};
use crate::base::text;
pub use crate::os::Kind;
use crate::os::{self, Errno, FileTime, Status};

/// A file up to this size is recognised by its content, and a larger one by its size and time.
const LARGEST_DIGESTED: u64 = MIB as u64;
const ESCAPED_IN_A_NAME: &AsciiSet = &CONTROLS.add(b'%');

/// A file's name or a link's target. It need not be UTF-8, so it is stored percent-encoded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Name(pub OsString);

impl From<String> for Name {
    fn from(stored: String) -> Self {
        Self(os::paths::from_bytes(&Cow::from(percent_decode_str(&stored))).into())
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        percent_encode(name.0.as_encoded_bytes(), ESCAPED_IN_A_NAME).to_string()
    }
}

/// A file's inode number and its time of birth, since file systems reuse the numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity(pub u64, pub u64);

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
    fn of(found: Status) -> Self {
        let Status { kind, inode, links, mode, owner, size, accessed, modified, born, .. } = found;
        let born = born.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let identity = Identity(inode, born.map_or(0, |born| born.as_nanos() as u64));
        Self {
            kind,
            identity,
            links,
            mode,
            owner,
            size,
            modified,
            accessed,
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
pub struct Directory(Arc<os::directory::Directory>);

impl Directory {
    /// Opens a directory of the bridge's own, to which a link may lead.
    pub fn trusted(path: &Path) -> io::Result<Self> {
        Ok(Self(os::directory::Directory::trusted(path)?.into()))
    }

    /// Opens the directory at an absolute path that has no link in it.
    pub fn at(path: &Path) -> io::Result<Self> {
        Self::trusted("/".as_ref())?.descend(path.strip_prefix("/").unwrap_or(path))
    }

    fn descend(&self, path: &Path) -> io::Result<Self> {
        path.components()
            .try_fold(self.clone(), |parent, step| Ok(Self(parent.0.enter(plain(step)?)?.into())))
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
    directory: Arc<os::directory::Directory>,
    name: OsString,
}

impl Entry {
    pub fn state(&self) -> io::Result<Option<State>> {
        let mut state = match self.directory.status_with_birth(&self.name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => State::of(found?),
        };
        if state.kind == Kind::Link {
            state.target = Some(Name(self.directory.read_link(&self.name)?));
        }
        Ok(Some(state))
    }

    pub fn read(&self) -> io::Result<File> {
        self.open_file(false)
    }

    pub fn overwrite(&self) -> io::Result<File> {
        self.open_file(true).and_then(|file| file.set_len(0).map(|()| file))
    }

    /// Opens a regular file. If its mode shuts its owner out, the owner gets permission for the
    /// moment that the opening takes.
    fn open_file(&self, for_writing: bool) -> io::Result<File> {
        let open = || self.directory.open_file(&self.name, for_writing);
        let file = match open() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let mode = self.state()?.ok_or(error)?.mode;
                self.set_mode(mode | if for_writing { 0o200 } else { 0o400 })?;
                let opened = open();
                self.set_mode(mode).and(opened)?
            }
            opened => opened?,
        };
        if file.metadata()?.is_file() { Ok(file) } else { Err(Errno::INVAL.into()) }
    }

    pub fn create_file(&self) -> io::Result<File> {
        self.directory.create_file(&self.name, 0o600)
    }

    pub fn create_directory(&self) -> io::Result<()> {
        self.directory.create_directory(&self.name, 0o700)
    }

    pub fn create_link(&self, target: &Name) -> io::Result<()> {
        self.directory.create_link(&self.name, &target.0)
    }

    pub fn hard_link_at(&self, new: &Self) -> io::Result<()> {
        self.directory.hard_link(&self.name, &new.directory, &new.name)
    }

    pub fn move_to(&self, new: &Self) -> io::Result<()> {
        self.directory.rename(&self.name, &new.directory, &new.name)
    }

    pub fn remove(&self, kind: Kind) -> io::Result<()> {
        self.directory.remove(&self.name, kind)
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.directory.set_mode(&self.name, mode)
    }

    pub fn set_times(&self, like: &State) -> io::Result<()> {
        self.directory.set_times(&self.name, like.accessed, like.modified)
    }

    pub fn set_owner(&self, (user, group): (u32, u32)) -> io::Result<()> {
        self.directory.set_owner(&self.name, Some(user), group)
    }

    /// Lists the names in the directory that this entry is.
    pub fn names(&self) -> io::Result<Vec<Name>> {
        self.directory.enter(&self.name)?.names()?.map(|name| name.map(Name)).collect()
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
    os::files::copy_attributes(from, to);
    Ok(())
}
