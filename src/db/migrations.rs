//! Brings a database's tables up to date. `PRAGMA user_version` counts the migrations applied.

use rusqlite::Connection;

use super::{SqlResult, transact};
use crate::base::problem::Problem;

/// The migrations, in order. Each one's file lies beside the code that uses its tables. Add new
/// ones at the end, and never change one that has been released.
const MIGRATIONS: &[&str] = &[
    include_str!("../jobs/tables.sql"),
    include_str!("../plans/tables.sql"),
    include_str!("../consent/requests/tables.sql"),
    include_str!("../catalog/servers/tables.sql"),
    include_str!("../consent/remembered.sql"),
    include_str!("../consent/guard/tables.sql"),
    include_str!("../catalog/changes.sql"),
    include_str!("../workflows/tables.sql"),
];

fn missing(connection: &Connection) -> SqlResult<&'static [&'static str]> {
    let version: usize = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let newer = || Problem::new("it was written by a newer mcp-bridge").hint("upgrade this one");
    Ok(MIGRATIONS.get(version..).ok_or_else(newer)?)
}

pub fn run(connection: &mut Connection) -> SqlResult<()> {
    // Check before taking the write lock, so that an up-to-date database opens on a full disk too.
    if missing(connection)?.is_empty() {
        return Ok(());
    }
    transact(connection, |transaction| {
        missing(transaction)?.iter().try_for_each(|sql| transaction.execute_batch(sql))?;
        Ok(transaction.pragma_update(None, "user_version", MIGRATIONS.len())?)
    })
}
