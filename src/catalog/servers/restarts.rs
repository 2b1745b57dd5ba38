//! The user's requests to restart servers. Every function here blocks.
//!
//! The requests are database rows. Running bridges do not poll for them: they watch a signal file,
//! which each request rewrites.

use std::collections::BTreeMap;

use crate::base::files;
use crate::base::problem::{During, Result};
use crate::base::settings::Paths;
use crate::config::discovery::Files;
use crate::db::Database;

pub fn request(server: &str, database: &Database, paths: &Paths) -> Result<()> {
    let sql = "REPLACE INTO restart_requests (server) VALUES (?1) RETURNING id";
    let id: u64 = database.write(|it| Ok(it.query_row(sql, [server], |row| row.get(0))?))?;
    let signal = paths.restart_signal_path();
    files::write_atomically(&signal, id.to_string().as_bytes(), files::PRIVATE)
        .during(signal.display())
}

/// Returns the ID of each server's latest restart request. The signal file is read through `files`,
/// so that the configuration watcher watches it.
pub fn latest(database: &Database, paths: &Paths, files: &Files) -> BTreeMap<String, u64> {
    if files.text(&paths.restart_signal_path()).is_err() {
        return BTreeMap::new();
    }
    let reading = database.read(|connection| {
        let mut query = connection.prepare("SELECT server, id FROM restart_requests")?;
        let rows = query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    });
    reading.unwrap_or_default()
}
