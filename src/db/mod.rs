//! One tenant's SQLite database, which every bridge and command that shares the state folder uses.
//!
//! This module opens and migrates it and runs transactions. Each feature owns its tables and their
//! SQL. Every method blocks, so async code calls them through `sync::blocking`.

mod columns;
mod migrations;
mod reserve;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, Params, TransactionBehavior};

pub use self::columns::{Json, Time};
use crate::base::file_lock::FileLock;
use crate::base::files;
use crate::base::problem::{During, Problem, Result};
use crate::base::sync::Lock;
use crate::os::{self, storage};

/// How often a process checks for another process's change. It polls only while it waits for one.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const FILE_NAME: &str = "bridge.sqlite";

/// Why a transaction was rolled back.
pub enum Error {
    Sql(rusqlite::Error),
    /// The code inside the transaction refused the change; SQLite itself did not fail.
    Refused(Problem),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Refused(problem)
    }
}

pub type SqlResult<T> = std::result::Result<T, Error>;

/// A function that moves the state files of a release without a database into the database.
pub type Import = fn(&mut Connection, &Path) -> SqlResult<Imported>;

#[derive(Default)]
pub struct Imported {
    /// Whether the import is finished. It must run again if an older bridge was still using a file.
    pub is_complete: bool,
    /// For each file that could not be read and was left in place, the reason.
    pub unreadable: Vec<Problem>,
}

#[derive(Clone)]
pub struct Database(Arc<Shared>);

struct Shared {
    state_dir: PathBuf,
    import: Import,
    /// The open connection, which is `None` until the database is first used.
    open: Lock<Option<Open>>,
}

struct Open {
    connection: Connection,
    imported: Imported,
}

impl Database {
    pub fn new(state_dir: PathBuf, import: Import) -> Self {
        Self(Arc::new(Shared { state_dir, import, open: Lock::default() }))
    }

    pub fn folder_in(state_dir: &Path) -> PathBuf {
        state_dir.join("database")
    }

    fn path(&self, name: &str) -> PathBuf {
        Self::folder_in(&self.0.state_dir).join(name)
    }

    /// Returns the path of a lock file that shows whether a row's owner is alive, which the row
    /// cannot show by itself.
    pub fn lock_path(&self, kind: &str, id: impl std::fmt::Display) -> PathBuf {
        self.path(&format!("locks/{kind}-{id}"))
    }

    /// Returns the problems with the files that the import could not read. They are known only
    /// after the database's first use.
    pub fn unreadable_files(&self) -> Vec<Problem> {
        self.0.open.lock().iter().flat_map(|open| open.imported.unreadable.clone()).collect()
    }

    /// Runs `query` on one snapshot of the database.
    pub fn read<T>(&self, query: impl FnOnce(&Connection) -> SqlResult<T>) -> Result<T> {
        self.with_connection("read", |connection| query(&*connection.transaction()?))
    }

    /// Commits `change` atomically. The commit survives a kill, but not always a power cut.
    pub fn write<T>(&self, change: impl FnOnce(&Connection) -> SqlResult<T>) -> Result<T> {
        self.with_connection("write", |connection| transact(connection, change))
    }

    /// Like [`Database::write`], but the change and all before it are on the disk when it returns.
    pub fn write_durably<T>(&self, change: impl FnOnce(&Connection) -> SqlResult<T>) -> Result<T> {
        self.with_connection("write", |connection| transact_durably(connection, change))
    }

    /// Sets disk space aside for [`Database::write_using_reserve`], if there is any to spare.
    pub fn reserve_space(&self) {
        reserve::fill(&self.path("reserve"));
    }

    /// Like [`Database::write`], for the record of something that has happened already. On a full
    /// disk, it gives up the reserved space and tries again.
    pub fn write_using_reserve<T>(
        &self,
        change: impl Fn(&Connection) -> SqlResult<T>,
    ) -> Result<T> {
        self.with_connection("write", |connection| match transact(connection, &change) {
            Err(Error::Sql(error)) if error.sqlite_error_code() == Some(ErrorCode::DiskFull) => {
                let _ = fs::remove_file(self.path("reserve"));
                // After this checkpoint, SQLite overwrites its log from the start and so needs no
                // new space.
                let _ = connection.pragma_update(None, "wal_checkpoint", "RESTART");
                transact(connection, &change)
            }
            changed => changed,
        })
    }

    fn with_connection<T>(
        &self,
        verb: &str,
        work: impl FnOnce(&mut Connection) -> SqlResult<T>,
    ) -> Result<T> {
        let attempt = || format!("cannot {verb} the database {}", self.path(FILE_NAME).display());
        let mut slot = self.0.open.lock();
        let open = match &mut *slot {
            Some(open) => open,
            None => slot.insert(self.open().map_err(|problem| problem.during(attempt()))?),
        };
        let importing_then_working = || {
            if !open.imported.is_complete {
                open.imported = (self.0.import)(&mut open.connection, &self.0.state_dir)?;
            }
            work(&mut open.connection)
        };
        importing_then_working().map_err(|error| match error {
            Error::Sql(error) => explain(&error, &open.connection).during(attempt()),
            Error::Refused(problem) => problem,
        })
    }

    fn open(&self) -> Result<Open> {
        let (folder, path) = (Database::folder_in(&self.0.state_dir), self.path(FILE_NAME));
        files::create_private_dir(&folder).map_err(|error| Problem::from_error(&error))?;
        // Changing the journal mode does not wait for other connections, so processes take turns to
        // open the database.
        let _turn = FileLock::exclusive(&folder.join("opening.lock")).during("cannot lock it")?;
        let mut connection = Connection::open(&path).map_err(|it| Problem::from_error(&it))?;
        // Set permissions by path, because closing another descriptor of the file would drop
        // SQLite's locks on it.
        let _ = os::files::set_mode(&path, files::PRIVATE);
        match configure(&connection, &folder).and_then(|()| migrations::run(&mut connection)) {
            Ok(()) => Ok(Open { connection, imported: Imported::default() }),
            Err(Error::Sql(error)) => Err(explain(&error, &connection)),
            Err(Error::Refused(problem)) => Err(problem),
        }
    }
}

fn configure(connection: &Connection, folder: &Path) -> SqlResult<()> {
    connection.busy_timeout(LOCK_TIMEOUT)?;
    // Keep SQLite's log files on close. That spares each command two syncs, and lets the database
    // be read on a full disk.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // WAL needs memory that all users of the file share, which a network file system cannot give.
    let journal_mode = if storage::is_on_a_network(folder) { "TRUNCATE" } else { "WAL" };
    connection.pragma_update(None, "journal_mode", journal_mode)?;
    // The log is copied into the database only at its size limit, so that storing one large list of
    // tools does not wait for that.
    Ok(connection.execute_batch(
        "PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST;
         PRAGMA cache_size = -64; PRAGMA journal_size_limit = 8388608;
         PRAGMA wal_autocheckpoint = 2000;",
    )?)
}

/// Runs `change` in a transaction that takes the write lock first, so that what it has read still
/// holds when it writes.
pub fn transact<T>(
    connection: &mut Connection,
    change: impl FnOnce(&Connection) -> SqlResult<T>,
) -> SqlResult<T> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let result = change(&transaction)?;
    transaction.commit()?;
    Ok(result)
}

/// Like [`transact`], but the change and all before it are on the disk when it returns.
pub fn transact_durably<T>(
    connection: &mut Connection,
    change: impl FnOnce(&Connection) -> SqlResult<T>,
) -> SqlResult<T> {
    connection.pragma_update(None, "synchronous", "FULL")?;
    let changed = transact(connection, change);
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    changed
}

/// Runs `sql`, and returns the first column of each row.
pub fn column<T: FromSql>(
    connection: &Connection,
    sql: &str,
    values: impl Params,
) -> SqlResult<Vec<T>> {
    Ok(connection.prepare(sql)?.query_map(values, |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// Turns an SQLite error into a problem with a cause and a fix, which SQLite's own messages, such
/// as "disk I/O error", lack.
fn explain(error: &rusqlite::Error, connection: &Connection) -> Problem {
    let problem = Problem::new(error.to_string());
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => {
            Problem::from_error(&std::io::Error::from(os::Errno::NOSPC))
                .hint("free some disk space")
        }
        Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => {
            os::last_error_of(connection).map_or(problem, |it| Problem::from_error(&it))
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => problem.hint(
            "the user can move its folder away to start afresh, which loses jobs, plans and approvals",
        ),
        Some(ErrorCode::DatabaseBusy) => problem.hint("another bridge may be suspended; try again"),
        _ => problem,
    }
}
