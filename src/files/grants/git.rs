//! Finds a folder's git hooks and configuration, which code must not change because they run on the
//! host.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::paths::Route;
use crate::os;

const LONGEST_POINTER: u64 = 8192;

/// Returns the paths that git owns for `folder`: `.git`, wherever it points as a link or a file,
/// its hooks and configuration, and each link on the way. Some may not exist.
pub fn own_places(folder: &Path) -> Vec<PathBuf> {
    let dot_git = folder.join(".git");
    let own = pointer(&dot_git, "gitdir: ").map_or(dot_git.clone(), |path| folder.join(path));
    // A linked worktree shares the hooks and the configuration of the main one.
    let common = pointer(&own.join("commondir"), "").map_or(own.clone(), |path| own.join(path));
    // Follow the hooks folder, the configuration and each hook, since people link them to files in
    // their source tree.
    let hooks = common.join("hooks").read_dir().into_iter().flatten().flatten();
    let parts = ["hooks", "config"].map(|name| common.join(name));
    let paths = [dot_git, own, common].into_iter().chain(parts).chain(hooks.map(|it| it.path()));
    paths.flat_map(|path| Route::of(&path).places()).collect()
}

/// Reads the path that a git pointer file names after `prefix`.
fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let file = os::files::open_regular(&Route::of(file).end).ok()??;
    let mut content = Vec::new();
    file.take(LONGEST_POINTER).read_to_end(&mut content).ok()?;
    let path = content.strip_prefix(prefix.as_bytes())?.trim_ascii_end();
    Some(os::paths::from_bytes(path))
}
