//! Reads and edits `folders.toml`. People edit it too, so the commands keep its comments and
//! encoding.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde::Deserialize;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, value};

use super::{Grant, exceptions};
use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Settings;
use crate::base::{files, text};
use crate::config::discovery::Files;
use crate::os;

const FORMAT_VERSION: i64 = 1;

#[derive(Deserialize)]
struct Versioned {
    version: Option<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Content {
    #[serde(rename = "version")]
    _version: Option<i64>,
    #[serde(default)]
    folder: Vec<Grant>,
}

pub(super) fn read(settings: &Settings, files: &Files) -> Result<Vec<Grant>> {
    let path = settings.paths.folders_path();
    let text = files.text_if_present(&path).unwrap_or(Ok(String::new()));
    text.and_then(|text| parse(&text, settings)).map_err(|problem| problem.during(path.display()))
}

fn parse(text: &str, settings: &Settings) -> Result<Vec<Grant>> {
    let mistake = |error: toml_edit::de::Error| {
        let line = text::line_at(text, error.span().map_or(0, |span| span.start));
        Problem::new(format!("line {line}: {}", error.message().trim()))
            .hint("mend it, or delete it and add the folders again")
    };
    let Versioned { version } = toml_edit::de::from_str(text).map_err(mistake)?;
    if version.is_some_and(|version| version > FORMAT_VERSION) {
        return Err(Problem::new("it was written by a newer mcp-bridge").hint("upgrade this one"));
    }
    let Content { folder: mut grants, .. } = toml_edit::de::from_str(text).map_err(mistake)?;
    for grant in &mut grants {
        grant.path = expand(&grant.path.to_string_lossy(), settings);
        exceptions::check(&grant.except)?;
    }
    Ok(grants)
}

fn expand(path: &str, settings: &Settings) -> PathBuf {
    Path::new(&settings.environment.expand_home(path)).components().collect()
}

/// Adds a grant to `folders.toml`, or updates the existing one for the same folder and users.
/// The exceptions that the folder had for them stay. Returns all that it now has.
pub fn add(grant: &Grant, settings: &Settings) -> Result<Vec<String>> {
    edit(settings, |entries| {
        let shares_a_user = |entry: &&Table| {
            let users = strings(entry, "users");
            users == grant.users || users.iter().any(|user| grant.users.contains(user))
        };
        let earlier =
            entries.iter().filter(|it| names(it, &grant.path, settings)).filter(shares_a_user);
        let except = earlier.flat_map(|entry| strings(entry, "except")).chain(grant.except.clone());
        let except = Vec::from_iter(IndexSet::<_>::from_iter(except));
        let fill_in = |entry: &mut Table| {
            entry["write"] = value(grant.write);
            if except != strings(entry, "except") {
                entry["except"] = value(Array::from_iter(&except));
            }
            if grant.undo { drop(entry.remove("undo")) } else { entry["undo"] = value(false) }
        };
        let mut is_listed = false;
        let is_same = |entry: &&mut Table| {
            names(entry, &grant.path, settings) && strings(entry, "users") == grant.users
        };
        for entry in entries.iter_mut().filter(is_same) {
            fill_in(entry);
            is_listed = true;
        }
        if !grant.users.is_empty() {
            leave_other_grants(entries, grant, settings);
        }
        if !is_listed {
            let path = value(&*grant.path.to_string_lossy());
            let mut entry = Table::from_iter([("path", path)]);
            fill_in(&mut entry);
            if !grant.users.is_empty() {
                entry["users"] = value(Array::from_iter(&grant.users));
            }
            entries.push(entry);
        }
        Ok(except)
    })
}

fn strings(entry: &Table, key: &str) -> Vec<String> {
    let values = entry.get(key).and_then(Item::as_array).into_iter().flatten();
    values.filter_map(|it| it.as_str()).map(str::to_owned).collect()
}

/// Takes the users of `grant` out of the folder's entries that have the other access, since those
/// would contradict it.
fn leave_other_grants(entries: &mut ArrayOfTables, grant: &Grant, settings: &Settings) {
    for position in (0..entries.len()).rev() {
        let contradicts = |entry: &&mut Table| {
            let write = entry.get("write").and_then(Item::as_bool).unwrap_or(false);
            names(entry, &grant.path, settings) && write != grant.write
        };
        let entry = entries.get_mut(position).filter(contradicts);
        let users = entry.and_then(|entry| entry.get_mut("users")?.as_array_mut());
        let Some(users) = users.filter(|users| !users.is_empty()) else { continue };
        users.retain(|user| grant.users.iter().all(|it| Some(&**it) != user.as_str()));
        // An entry with no users left would be a grant for stdio.
        if users.is_empty() {
            entries.remove(position);
        }
    }
}

/// Removes a folder's grant under the first of its `spellings` that is listed, and returns that
/// spelling.
pub fn remove<'a>(spellings: &'a [PathBuf; 2], settings: &Settings) -> Result<&'a Path> {
    edit(settings, |entries| {
        let is_listed = |path: &&PathBuf| entries.iter().any(|entry| names(entry, path, settings));
        let path = spellings.iter().find(is_listed).ok_or_else(|| {
            Problem::new(format!("{} is not a granted folder", spellings[0].display()))
                .hint("`mcp-bridge folders list` shows those that are")
        })?;
        entries.retain(|entry| !names(entry, path, settings));
        Ok(path.as_path())
    })
}

fn names(entry: &Table, path: &Path, settings: &Settings) -> bool {
    entry.get("path").and_then(Item::as_str).is_some_and(|named| expand(named, settings) == path)
}

fn edit<T>(settings: &Settings, change: impl FnOnce(&mut ArrayOfTables) -> Result<T>) -> Result<T> {
    let path = settings.paths.folders_path();
    let _lock = FileLock::exclusive(&settings.paths.state_dir.join("control/folders.lock"))
        .during(format_args!("cannot write to {}", settings.paths.state_dir.display()))?;
    // Refuse to edit a file that has a mistake, and leave it for its author to fix.
    read(settings, &Files::default())?;
    let original = std::fs::read(&path).unwrap_or_default();
    let text = text::decode(&original).unwrap_or_default();
    let mut document: DocumentMut = text.parse().during(path.display())?;
    document.entry("version").or_insert(value(FORMAT_VERSION));
    let entries = document.remove("folder").and_then(|item| item.into_array_of_tables().ok());
    let mut entries = entries.unwrap_or_default();
    let result = change(&mut entries)?;
    document["folder"] = entries.into();
    let edited = match document.to_string() {
        edited if text.contains("\r\n") => edited.replace("\r\n", "\n").replace('\n', "\r\n"),
        edited => edited,
    };
    // Write to a link's target, so that a file kept in a dotfiles repository stays linked.
    let target = os::paths::real(&path).unwrap_or(path);
    files::write_atomically(&target, &text::encode_like(&original, &edited), files::PRIVATE)
        .during(target.display())?;
    Ok(result)
}
