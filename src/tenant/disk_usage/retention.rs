//! Applies `MCP_BRIDGE_RETENTION_DAYS` to logs, backups and caches, which have no limit of their
//! own.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use super::files;
use crate::base::settings::{Paths, Settings};
use crate::base::{sync, text};

const INTERVAL: Duration = Duration::from_hours(1);

/// Deletes expired files once an hour, for ever. It returns at once if no retention is set.
pub async fn enforce(settings: Arc<Settings>) {
    while let Some(retention) = settings.retention {
        let settings = settings.clone();
        let deleting = sync::blocking(move || {
            super::with_all_users(&settings.paths)
                .iter()
                .map(|it| delete_older(it, retention))
                .sum()
        });
        if let Ok(count @ 1..) = deleting.await {
            let files = text::counted(count, "old file");
            tracing::info!("Deleted {files}, as MCP_BRIDGE_RETENTION_DAYS asks");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// Deletes one user's files that are older than `retention`, and returns how many it deleted.
fn delete_older(paths: &Paths, retention: Duration) -> usize {
    // Spare the guest's code, which running sandboxes mount, and the vector cache, which has its
    // own limit and is slow to rebuild.
    let spared = [crate::sandbox::guest_dir(paths), paths.cache_dir().join("vectors")];
    let folders = [paths.backups_dir(), paths.cache_dir(), paths.shapes_dir()];
    let all = folders.iter().flat_map(|folder| files::under(folder)).chain(files::logs(paths));
    all.filter(|(path, found)| {
        let age = found.modified().ok().and_then(|modified| modified.elapsed().ok());
        age > Some(retention) && !spared.iter().any(|folder| path.starts_with(folder))
    })
    .filter(|(path, _)| fs::remove_file(path).is_ok())
    .count()
}
