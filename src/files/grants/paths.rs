//! Where a path really leads, and where file systems are mounted.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use crate::os::paths::{local, respell};

const MOST_LINKS: usize = 40;

/// The symbolic links that a path passes through, and where it ends. Whoever can change any of
/// these decides what the path means.
pub struct Route {
    pub links: Vec<PathBuf>,
    /// The fully resolved path, which need not exist.
    pub end: PathBuf,
}

impl Route {
    pub fn of(path: &Path) -> Self {
        // The path may be a stranger's, and Windows would send its host the user's credentials.
        let Some(path) = &local(path) else {
            return Self { links: Vec::new(), end: path.to_owned() };
        };
        let backwards = |path: &Path| -> Vec<OsString> {
            let steps = path.components().filter(|step| *step != Component::CurDir);
            steps.rev().map(|step| step.as_os_str().to_owned()).collect()
        };
        let (mut links, mut end, mut ahead) = (Vec::new(), PathBuf::new(), backwards(path));
        while let Some(step) = ahead.pop() {
            if step == ".." {
                end.pop();
                continue;
            }
            end.push(step);
            if let Some(target) = end.read_link().ok().filter(|_| links.len() < MOST_LINKS) {
                links.push(end.clone());
                end.pop();
                ahead.extend(backwards(&target));
            } else {
                respell(&mut end);
            }
        }
        Self { links, end }
    }

    pub fn places(self) -> impl Iterator<Item = PathBuf> {
        self.links.into_iter().chain([self.end])
    }
}

/// Lists the mount points from `/proc/self/mountinfo`, which only Linux has.
pub fn mount_points() -> std::io::Result<Vec<PathBuf>> {
    let mounts = std::fs::read("/proc/self/mountinfo")?;
    let unescape = |point: &str| {
        let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
        escapes.iter().fold(point.to_owned(), |point, (from, to)| point.replace(from, to)).into()
    };
    let mounts = String::from_utf8_lossy(&mounts);
    Ok(mounts.lines().filter_map(|line| line.split(' ').nth(4)).map(unescape).collect())
}

/// Whether `path`, or anything in the directory that it is, passes `test`. No link is followed.
pub fn any_at_or_below(path: &Path, test: &dyn Fn(&Path) -> bool) -> bool {
    let is_directory = path.symlink_metadata().is_ok_and(|found| found.is_dir());
    let entries = is_directory.then(|| path.read_dir().ok()).flatten().into_iter().flatten();
    test(path) || entries.flatten().any(|entry| any_at_or_below(&entry.path(), test))
}
