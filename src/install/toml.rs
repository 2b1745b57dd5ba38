//! Edits TOML in place, keeping its comments and layout.

use serde_json::Value;
use toml_edit::{Array, DocumentMut, Item, Table, TableLike};

use super::{ENTRY, not_a_map};
use crate::discovery::dialect::Dialect;
use crate::problem::{During, Result};

pub fn edit(text: &str, dialect: Dialect, fields: Option<&Value>) -> Result<String> {
    let mut document: DocumentMut = text.parse().during("it cannot be parsed")?;
    let unchanged = document.to_string();
    let servers = dialect
        .section(&Value::Null, "")
        .into_iter()
        .try_fold(document.as_table_mut() as &mut dyn TableLike, child)?;
    match fields {
        Some(fields) => merge(child(servers, ENTRY)?, fields)?,
        None if servers.remove(ENTRY).is_none() => return Ok(text.to_owned()),
        None => {}
    }
    // toml_edit writes its own line ends.
    Ok(match document.to_string() {
        edited if edited == unchanged => text.to_owned(),
        edited if text.contains("\r\n") => edited.replace("\r\n", "\n").replace('\n', "\r\n"),
        edited => edited,
    })
}

fn child<'a>(table: &'a mut dyn TableLike, key: &str) -> Result<&'a mut dyn TableLike> {
    if !table.contains_key(key) {
        let mut new = Table::new();
        new.set_implicit(true);
        table.insert(key, Item::Table(new));
    }
    table.get_mut(key).and_then(Item::as_table_like_mut).ok_or_else(|| not_a_map(key))
}

fn merge(table: &mut dyn TableLike, fields: &Value) -> Result<()> {
    for (key, value) in fields.as_object().into_iter().flatten() {
        let present = table.get(key).and_then(Item::as_value);
        match value {
            Value::Array(items) => {
                let wanted = items.iter().filter_map(Value::as_str);
                if !present.and_then(toml_edit::Value::as_array).is_some_and(|array| {
                    array.iter().filter_map(toml_edit::Value::as_str).eq(wanted.clone())
                }) {
                    table.insert(key, toml_edit::value(wanted.collect::<Array>()));
                }
            }
            Value::String(text) if present.and_then(toml_edit::Value::as_str) == Some(text) => {}
            Value::String(text) => drop(table.insert(key, toml_edit::value(text))),
            nested => merge(child(table, key)?, nested)?,
        }
    }
    Ok(())
}
