//! The Git repository around the working directory, which is what clients mean by a project.

use std::path::{Path, PathBuf};

use super::files::Files;
use crate::os;

pub struct Repository {
    /// The root of the Git checkout, or the working directory if it is not in one.
    pub top: PathBuf,
    /// The root of the main checkout, which differs from `top` only in a linked worktree.
    pub main: PathBuf,
}

impl Repository {
    pub fn around(working_dir: &Path, files: &Files) -> Self {
        let top = working_dir.ancestors().find(|folder| folder.join(".git").exists());
        let top = top.unwrap_or(working_dir).to_owned();
        Self { main: main_checkout(&top, files).unwrap_or_else(|| top.clone()), top }
    }
}

fn main_checkout(top: &Path, files: &Files) -> Option<PathBuf> {
    let pointer = Some(top.join(".git")).filter(|path| path.is_file())?;
    let git_dir = top.join(files.text(&pointer).ok()?.strip_prefix("gitdir:")?.trim());
    // Any folder can claim to be a worktree, so check that the main repository points back to this
    // one.
    let named_back = git_dir.join(files.text(&git_dir.join("gitdir")).ok()?.trim());
    if os::paths::real(&named_back).ok()? != os::paths::real(&pointer).ok()? {
        return None;
    }
    let git_dir = os::paths::real(&git_dir).ok()?;
    let shared = git_dir.parent().filter(|folder| folder.ends_with("worktrees"))?.parent()?;
    let main = if shared.ends_with(".git") { shared.parent()? } else { shared };
    Some(main.to_owned())
}
