//! Applies `MCP_BRIDGE_RETENTION_DAYS` to logs, backups and caches, which have no limit of their
//! own, and deletes the kept versions of runs that are too old to be undone.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use super::files;
use crate::base::settings::{Paths, Settings};
use crate::base::{sync, text};
use crate::files::undo::UndoStore;

const INTERVAL: Duration = Duration::from_hours(1);
const FIRST_DELAY: Duration = Duration::from_mins(5);

/// Deletes expired files once an hour, for ever.
pub async fn enforce(settings: Arc<Settings>) {
    // Kept versions can wait, so that a start without a retention does no work for them.
    if settings.retention.is_none() {
        tokio::time::sleep(FIRST_DELAY).await;
    }
    loop {
        let settings = settings.clone();
        let deleting = sync::blocking(move || {
            let users = super::with_all_users(&settings.paths);
            users.iter().for_each(|paths| UndoStore::delete_expired(paths.undo_dir()));
            users.iter().filter_map(|paths| Some(delete_older(paths, settings.retention?))).sum()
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
