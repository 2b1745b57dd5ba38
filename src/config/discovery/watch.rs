//! Watches exactly the files and directories that a configuration scan consulted, without recursive
//! watches.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};

use super::Footprint;
use super::document::has_extension;
use crate::base::sync::Lock;

const MOST_LINKS: usize = 40;

#[derive(Default, PartialEq)]
struct Interest {
    /// The paths to watch: each file, and every link and the first missing folder on the way to it.
    paths: BTreeSet<PathBuf>,
    listed_directories: BTreeSet<PathBuf>,
}

impl Interest {
    fn of(footprint: &Footprint) -> Self {
        let mut interest = Self::default();
        for file in &footprint.files {
            interest.follow(file);
        }
        for directory in &footprint.listed_directories {
            let resolved = interest.follow(directory);
            interest.listed_directories.extend(resolved.is_dir().then_some(resolved));
        }
        interest
    }

    /// Resolves `path` as far as it exists, noting every place where a change would redirect it.
    fn follow(&mut self, path: &Path) -> PathBuf {
        let components = |path: &Path| path.iter().map(OsString::from).collect::<VecDeque<_>>();
        let (mut reached, mut ahead, mut links) = (PathBuf::new(), components(path), 0);
        while let Some(name) = ahead.pop_front() {
            if name == ".." {
                reached.pop();
                continue;
            }
            reached.push(name);
            if let Some(target) = reached.read_link().ok().filter(|_| links < MOST_LINKS) {
                links += 1;
                self.paths.insert(reached.clone());
                reached.pop();
                ahead = components(&target).into_iter().chain(ahead).collect();
            } else if !reached.is_dir() {
                break;
            }
        }
        self.paths.insert(reached.clone());
        reached
    }

    fn directories(&self) -> BTreeSet<&Path> {
        self.paths
            .iter()
            .filter_map(|path| path.parent())
            .chain(self.listed_directories.iter().map(PathBuf::as_path))
            .collect()
    }

    fn covers(&self, changed: &Path) -> bool {
        let is_listed =
            changed.parent().is_some_and(|parent| self.listed_directories.contains(parent))
                && may_be_listed(changed);
        let next = self.paths.range(changed.to_owned()..).next();
        is_listed || next.is_some_and(|path| path.starts_with(changed))
    }
}

/// Whether a new path in a listed directory could be a configuration file or a folder, whose name
/// may have dots too. Editors' swap files are neither.
fn may_be_listed(path: &Path) -> bool {
    path.extension().is_none()
        || ["json", "toml"].iter().any(|extension| has_extension(path, extension))
        || path.is_dir()
}

pub struct Watch {
    watcher: RecommendedWatcher,
    interest: Arc<Lock<Interest>>,
}

impl Watch {
    pub fn new(on_change: impl Fn() + Send + 'static) -> notify::Result<Self> {
        let interest = Arc::<Lock<Interest>>::default();
        let shared = interest.clone();
        let is_relevant = move |event: Event| {
            event.need_rescan()
                || !event.kind.is_access()
                    && event.paths.iter().any(|path| shared.lock().covers(path))
        };
        let handler = move |event: notify::Result<Event>| {
            if event.map_or(true, &is_relevant) {
                on_change();
            }
        };
        let config = notify::Config::default().with_event_kinds(notify::EventKindMask::CORE);
        Ok(Self { watcher: RecommendedWatcher::new(handler, config)?, interest })
    }

    /// Updates the watches to cover `footprint`. Returns whether they changed, in which case a file
    /// may have changed before its watch began.
    pub fn cover(&mut self, footprint: &Footprint) -> notify::Result<bool> {
        let interest = Interest::of(footprint);
        let wanted: BTreeSet<PathBuf> =
            interest.directories().into_iter().map(Path::to_owned).collect();
        let previous = std::mem::replace(&mut *self.interest.lock(), interest);
        for obsolete in
            previous.directories().into_iter().filter(|directory| !wanted.contains(*directory))
        {
            let _ = self.watcher.unwatch(obsolete);
        }
        // Watch every directory again, since one may have been replaced by another of the same
        // name.
        wanted
            .iter()
            .try_for_each(|directory| self.watcher.watch(directory, RecursiveMode::NonRecursive))?;
        Ok(previous != *self.interest.lock())
    }
}
