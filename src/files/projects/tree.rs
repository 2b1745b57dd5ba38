//! Walks a directory tree that somebody hostile may be changing, without following a link.

use std::ffi::OsStr;
use std::path::Path;

use crate::os::directory::Directory;
use crate::os::{Kind, Status};

/// The deepest level that a walk enters. It is limited because each level holds descriptors open.
pub const DEEPEST: usize = 64;

pub struct Entry<'a> {
    pub parent: &'a Directory,
    pub name: &'a OsStr,
    /// The entry's path relative to the root of the walk, whose own path is empty.
    pub path: &'a Path,
    pub status: Status,
}

pub trait Visitor {
    fn visit(&mut self, entry: &Entry<'_>);

    /// Called for a directory after `visit` and before its entries are listed.
    fn enter(&mut self, directory: &Directory, path: &Path);
}

/// Visits `path` and everything below it, skipping entries that vanish during the walk.
pub fn walk(root: &Directory, path: &Path, visitor: &mut impl Visitor) {
    let mut parent = None;
    for name in path.parent().into_iter().flatten() {
        let Ok(inner) = parent.as_ref().unwrap_or(root).enter(name) else { return };
        parent = Some(inner);
    }
    let name = path.file_name().unwrap_or(OsStr::new("."));
    walk_entry(parent.as_ref().unwrap_or(root), name, path, visitor);
}

fn walk_entry(parent: &Directory, name: &OsStr, path: &Path, visitor: &mut impl Visitor) {
    let Ok(status) = parent.status(name) else { return };
    visitor.visit(&Entry { parent, name, path, status });
    if status.kind != Kind::Directory || path.iter().count() >= DEEPEST {
        return;
    }
    let Ok(directory) = parent.enter(name) else { return };
    let Ok(names) = directory.names() else { return };
    visitor.enter(&directory, path);
    for name in names.map_while(Result::ok) {
        walk_entry(&directory, &name, &path.join(&name), visitor);
    }
}
