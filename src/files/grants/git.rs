//! Where git keeps a folder's hooks and config, which run on the host.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::paths::Route;

const LONGEST_POINTER: u64 = 8192;

/// `.git`, wherever it leads as a link or as a file, and each link on the way. Some may not exist.
pub fn own_places(folder: &Path) -> Vec<PathBuf> {
    let dot_git = folder.join(".git");
    let own = pointer(&dot_git, "gitdir: ").map_or(dot_git.clone(), |path| folder.join(path));
    // A worktree shares the hooks and the config of the main one.
    let common = pointer(&own.join("commondir"), "").map_or(own.clone(), |path| own.join(path));
    // People link these, and single hooks, to files that they keep with their sources.
    let hooks = common.join("hooks").read_dir().into_iter().flatten().flatten();
    let parts = ["hooks", "config"].map(|name| common.join(name));
    let paths = [dot_git, own, common].into_iter().chain(parts).chain(hooks.map(|it| it.path()));
    paths.flat_map(|path| Route::of(&path).places()).collect()
}

/// The path that a file names after `prefix`.
fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    // A FIFO in its place must not block us.
    let mut options = std::fs::File::options();
    let options = options.read(true).custom_flags(libc::O_NONBLOCK);
    let file = file.is_file().then(|| options.open(file))?.ok()?;
    let mut content = Vec::new();
    file.take(LONGEST_POINTER).read_to_end(&mut content).ok()?;
    let path = content.strip_prefix(prefix.as_bytes())?.trim_ascii_end();
    Some(std::ffi::OsStr::from_bytes(path).into())
}
