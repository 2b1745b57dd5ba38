//! Measures how much disk space each part of the state folder takes.

use indexmap::IndexMap;

use super::files::{self, Found};
use crate::base::settings::Paths;

const FOLDERS: [&str; 10] = [
    "outputs",
    "undo",
    "user_tools",
    "packages",
    "workflows",
    "database",
    "shapes",
    "cache",
    "search-model",
    "backups",
];

/// Returns the bytes in each part of the state folder, including those of a team's users. It
/// blocks.
pub fn of(paths: &Paths) -> IndexMap<&'static str, u64> {
    let length = |(_, found): Found| found.len();
    let mut sizes = IndexMap::new();
    for paths in &super::with_all_users(paths) {
        *sizes.entry("logs").or_default() += files::logs(paths).map(length).sum::<u64>();
        for name in FOLDERS {
            let files = files::under(&paths.state_dir.join(name));
            *sizes.entry(name).or_default() += files.map(length).sum::<u64>();
        }
    }
    sizes
}
