//! Edits TOML in place, keeping its comments and layout.

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde_json::Value;
use toml_edit::{DocumentMut, Item, RawString, Table, TableLike};

use super::not_a_map;
use super::section::{Change, Section};
use crate::base::problem::{During, Result};

pub fn edit(text: &str, section: Section<'_>, changes: &[Change<'_>]) -> Result<String> {
    let mut document: DocumentMut = text.parse().during("it cannot be parsed")?;
    let unchanged = document.to_string();
    let keys = section.dialect.section(&Value::Null, section.project);
    let mut notes = Vec::new();
    let servers =
        keys.into_iter().try_fold(document.as_table_mut() as &mut dyn TableLike, child)?;
    for (name, fields) in changes {
        match fields {
            Some(fields) => merge(child(servers, name)?, fields)?,
            None => notes.extend(servers.remove(name).as_ref().and_then(notes_above)),
        }
    }
    // Restore comments from the bottom up, so that those which end up together keep their order.
    notes.sort();
    for (position, notes) in notes.iter().rev() {
        put_back(&mut document, *position, notes);
    }
    // Restore the file's CRLF line ends, which toml_edit does not preserve.
    Ok(match document.to_string() {
        edited if edited == unchanged => text.to_owned(),
        edited if text.contains("\r\n") => edited.replace("\r\n", "\n").replace('\n', "\r\n"),
        edited => edited,
    })
}

/// Returns the comments above a table, and its position in the file. toml_edit would delete them
/// with the table, although they may be about anything.
fn notes_above(entry: &Item) -> Option<(isize, String)> {
    let table = entry.as_table()?;
    let notes = table.decor().prefix()?.as_str().filter(|prefix| prefix.contains('#'))?;
    Some((table.position()?, notes.trim_end().to_owned() + "\n"))
}

/// Puts the comments of a removed table above the first table after `position`, or else at the end.
fn put_back(document: &mut DocumentMut, position: isize, notes: &str) {
    let mut positions = Vec::new();
    for_each_header(document, &mut |table| positions.extend(table.position()));
    let Some(next) = positions.into_iter().filter(|other| *other > position).min() else {
        let own = document.trailing().as_str().unwrap_or_default();
        return document.set_trailing(format!("{notes}{own}"));
    };
    for_each_header(document, &mut |table| {
        if table.position() == Some(next) {
            let own = table.decor().prefix().and_then(RawString::as_str).unwrap_or_default();
            let prefix = format!("{notes}{own}");
            table.decor_mut().set_prefix(prefix);
        }
    });
}

fn for_each_header(parent: &mut Table, visit: &mut impl FnMut(&mut Table)) {
    for (_, item) in parent.iter_mut() {
        let tables = match item {
            Item::Table(table) => vec![table],
            Item::ArrayOfTables(tables) => tables.iter_mut().collect(),
            _ => continue,
        };
        for table in tables {
            if !table.is_implicit() && !table.is_dotted() {
                visit(table);
            }
            for_each_header(table, visit);
        }
    }
}

fn child<'a>(table: &'a mut dyn TableLike, key: &str) -> Result<&'a mut dyn TableLike> {
    if !table.contains_key(key) {
        let mut new = Table::new();
        new.set_implicit(true);
        table.insert(key, Item::Table(new));
    }
    table.get_mut(key).and_then(Item::as_table_like_mut).ok_or_else(|| not_a_map(key))
}

/// Sets `fields` in a TOML table. Other members stay, and a member that already has the right value
/// keeps its formatting.
fn merge(table: &mut dyn TableLike, fields: &Value) -> Result<()> {
    for (key, value) in fields.as_object().into_iter().flatten() {
        let present = table.get(key).and_then(Item::as_value);
        let present =
            present.and_then(|it| Value::deserialize(it.clone().into_deserializer()).ok());
        if value.is_object() {
            merge(child(table, key)?, value)?;
        } else if let Some(new) = to_toml(value).filter(|_| present.as_ref() != Some(value)) {
            table.insert(key, Item::Value(new));
        }
    }
    Ok(())
}

/// Converts JSON to TOML, dropping nulls, which TOML does not have.
fn to_toml(value: &Value) -> Option<toml_edit::Value> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => {
            number.as_i64().map(Into::into).or(number.as_f64().map(Into::into))?
        }
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().filter_map(to_toml).collect(),
        Value::Object(members) => {
            members.iter().filter_map(|(key, value)| Some((key, to_toml(value)?))).collect()
        }
    })
}
