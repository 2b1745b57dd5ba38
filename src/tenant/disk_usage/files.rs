//! Lists the files in the bridge's own folders, without following links.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use crate::audit::query::{self, Kind};
use crate::base::settings::Paths;

pub type Found = (PathBuf, Metadata);

/// Lists everything under `folder` that is not a folder, at any depth. A folder that cannot be read
/// counts as empty.
pub fn under(folder: &Path) -> impl Iterator<Item = Found> + use<> {
    let entries = |folder: &Path| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        Vec::from_iter(entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))))
    };
    let mut waiting = entries(folder);
    std::iter::from_fn(move || {
        loop {
            match waiting.pop()? {
                (path, found) if found.is_dir() => waiting.extend(entries(&path)),
                file => return Some(file),
            }
        }
    })
}

/// Lists the log files. They are found by name, since settings can put them among other files.
pub fn logs(paths: &Paths) -> impl Iterator<Item = Found> {
    let audit = Kind::ALL.into_iter().flat_map(|kind| kind.files(paths)).map(|(_, path)| path);
    let all = audit.chain(query::parts(&paths.console_log_path()));
    all.filter_map(|path| {
        Some((path.clone(), path.symlink_metadata().ok().filter(Metadata::is_file)?))
    })
}
