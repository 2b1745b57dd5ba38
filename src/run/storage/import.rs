//! Moves the jobs, plans and requests that release 197c24a kept as files into the database.
//!
//! Each file is locked as its release would lock it, renamed so that an older bridge can no longer
//! change it, committed, and only then removed. After a kill at any step, the next import finds the
//! renamed file, and adds it unless its row is there already. A file that cannot be read stays.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::{Connection, params};
use serde::Deserialize;

use crate::base::fault;
use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Result};
use crate::base::records::{self, check_version};
use crate::consent::requests::{self, Answer, ApprovalRequest, Via};
use crate::db::{Imported, SqlResult, transact, transact_durably};
use crate::jobs::{self, JobRecord};
use crate::os::LockKind;
use crate::plans;

const TAKEN: &str = "importing";

pub fn run(connection: &mut Connection, state_dir: &Path) -> SqlResult<Imported> {
    let mut imported = Imported { is_complete: true, unreadable: Vec::new() };
    import_plans(connection, &state_dir.join("plans"), &mut imported)?;
    import_jobs(connection, &state_dir.join("jobs"), &mut imported)?;
    import_requests(connection, &state_dir.join("approvals"), &mut imported)?;
    Ok(imported)
}

/// Lists the files of one kind by their original names, including those that an interrupted import
/// had renamed.
fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_wanted =
        |path: &PathBuf| path.extension().is_some_and(|it| it == extension || it == TAKEN);
    paths.filter(is_wanted).map(|path| path.with_extension(extension)).collect()
}

/// Reads a file that is being imported, whether or not it has been renamed yet.
fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path.with_extension(TAKEN)).or_else(|_| fs::read(path)).during(path.display())
}

fn note_if_unreadable<T>(parsed: Result<T>, imported: &mut Imported) -> Option<T> {
    parsed.map_err(|it| imported.unreadable.push(it.during("a file was not imported"))).ok()
}

/// Imports one file: renames it, commits its row and removes it. The caller must hold the lock that
/// keeps older bridges from changing `path`.
fn take(
    connection: &mut Connection,
    path: &Path,
    insert: impl FnOnce(&Connection) -> SqlResult<()>,
) -> SqlResult<()> {
    let (taken, attempt) =
        (path.with_extension(TAKEN), format!("cannot import {}", path.display()));
    fault::exit_point();
    if !taken.exists() {
        match fs::rename(path, &taken) {
            // Another bridge has imported the file since this one read it.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            renamed => renamed.during(&attempt)?,
        }
    }
    fault::exit_point();
    // Sync the commit, since the row must survive a power cut before the file is removed.
    transact_durably(connection, |transaction| {
        insert(transaction).inspect(|()| fault::exit_point())
    })?;
    fault::exit_point();
    let _ = fs::remove_file(&taken);
    Ok(())
}

#[derive(Deserialize)]
struct JournalHeader {
    version: u32,
    id: u64,
    session: String,
    created_at: String,
}

fn import_plans(
    connection: &mut Connection,
    folder: &Path,
    imported: &mut Imported,
) -> SqlResult<()> {
    // The counter file's length is the last plan ID that was given out, which must not be reused.
    let last_id = folder.join("last-id").metadata().map_or(0, |counter| counter.len());
    let has_id = "SELECT 1 FROM sqlite_sequence WHERE name = 'plans' AND seq >= ?1";
    if last_id > 0 && !connection.prepare(has_id)?.exists([last_id])? {
        transact(connection, |transaction| {
            let sql = "INSERT OR IGNORE INTO plans VALUES (?1, '', '')";
            if transaction.execute(sql, [last_id])? > 0 {
                transaction.execute("DELETE FROM plans WHERE id = ?1", [last_id])?;
            }
            Ok(())
        })?;
    }
    for path in files_in(folder, "jsonl") {
        // An older bridge holds a journal's own lock while it applies the plan.
        let file = fs::File::open(path.with_extension(TAKEN)).or_else(|_| fs::File::open(&path));
        let Ok(file) = file else { continue };
        let Some(_lock) = FileLock::try_on(file, LockKind::Exclusive).during(path.display())?
        else {
            imported.is_complete = false;
            continue;
        };
        let Ok(content) = read(&path) else { continue };
        let first_line = content.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let header = serde_json::from_slice::<JournalHeader>(first_line).during(path.display());
        let header = header.and_then(|it| check_version(it.version, &path).map(|()| it));
        let Some(header) = note_if_unreadable(header, imported) else { continue };
        let events = content.get(first_line.len() + 1..).unwrap_or_default();
        take(connection, &path, |transaction| insert_plan(transaction, &header, events))?;
    }
    Ok(())
}

fn insert_plan(connection: &Connection, header: &JournalHeader, lines: &[u8]) -> SqlResult<()> {
    let JournalHeader { id, session, created_at, .. } = header;
    let is_there = "SELECT 1 FROM imported_plans WHERE old_id = ?1 AND created_at = ?2";
    if connection.prepare(is_there)?.exists(params![id, created_at])? {
        return Ok(());
    }
    connection.execute("INSERT INTO imported_plans VALUES (?1, ?2)", params![id, created_at])?;
    // An older bridge that keeps running can give out a plan ID that the database has used too.
    let sql = "INSERT INTO plans (id, session, created_at)
               VALUES (iif(?1 IN (SELECT id FROM plans), NULL, ?1), ?2, ?3) RETURNING id";
    let new_id = connection.query_row(sql, params![id, session, created_at], |row| row.get(0))?;
    if new_id != *id {
        tracing::warn!("Plan {id} of an older bridge is now plan {new_id}");
    }
    plans::import_journal(connection, new_id, lines)
}

fn import_jobs(
    connection: &mut Connection,
    folder: &Path,
    imported: &mut Imported,
) -> SqlResult<()> {
    let (running, ended): (Vec<_>, Vec<_>) = files_in(folder, "json")
        .into_iter()
        .partition(|path| FileLock::is_held_exclusively(&path.with_extension("owner")));
    let parse = |path: PathBuf| {
        let record = records::decode::<JobRecord>(&read(&path).ok()?, &path);
        Some((note_if_unreadable(record, imported)?, path))
    };
    let mut ended: Vec<_> = ended.into_iter().filter_map(parse).collect();
    ended.sort_by_key(|(record, _)| record.started_at);
    for (record, path) in ended {
        take(connection, &path, |it| jobs::save(it, &record.without_its_bridge()))?;
        for extension in ["owner", "cancel"] {
            let _ = fs::remove_file(path.with_extension(extension));
        }
    }
    imported.is_complete &= running.is_empty();
    Ok(())
}

#[derive(Deserialize)]
struct AnswerInFile {
    answer: Option<OldAnswer>,
}

#[derive(Deserialize)]
struct OldAnswer {
    is_approved: bool,
    via: Via,
}

fn import_requests(
    connection: &mut Connection,
    folder: &Path,
    imported: &mut Imported,
) -> SqlResult<()> {
    if files_in(folder, "json").is_empty() {
        return Ok(());
    }
    let _lock = FileLock::exclusive(&folder.join(".lock")).during(folder.display())?;
    let parse = |path: PathBuf| {
        let content = read(&path).ok()?;
        let request =
            note_if_unreadable(records::decode::<ApprovalRequest>(&content, &path), imported)?;
        let old = note_if_unreadable(records::decode::<AnswerInFile>(&content, &path), imported)?;
        Some((request, old.answer, path))
    };
    let mut found: Vec<_> = files_in(folder, "json").into_iter().filter_map(parse).collect();
    found.sort_by_key(|(request, ..)| request.asked_at);
    for (request, answer, path) in found {
        // The older release stored neither who answered nor when, but the file's time is close
        // enough.
        let at = path.metadata().and_then(|file| file.modified()).ok();
        let at = at.and_then(|at| Timestamp::try_from(at).ok()).unwrap_or(request.asked_at);
        let answer = answer.map(|OldAnswer { is_approved, via }| Answer {
            is_approved,
            via,
            by: "the user".into(),
            at,
            left_out: Vec::new(),
            used_by: None,
        });
        take(connection, &path, |transaction| insert_request(transaction, &request, answer))?;
    }
    Ok(())
}

/// Imports an approval request, unless its plan is gone or the same request has been made since.
fn insert_request(
    connection: &Connection,
    request: &ApprovalRequest,
    answer: Option<Answer>,
) -> SqlResult<()> {
    let is_useful = "SELECT 1 WHERE ?1 NOT IN (SELECT id FROM approval_requests)
                     AND (?2 IS NULL OR ?2 IN (SELECT old_id FROM imported_plans
                                               JOIN plans USING (created_at) WHERE id = old_id))";
    if connection.prepare(is_useful)?.exists(params![request.id, request.matter.plan_id()])? {
        requests::insert(connection, request, answer.as_ref())?;
    }
    Ok(())
}
