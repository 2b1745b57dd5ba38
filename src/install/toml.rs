//! Edits TOML in place, keeping its comments and layout.

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::edit::{Change, Section};
use super::not_a_map;
use crate::base::problem::{During, Result};

pub fn edit(text: &str, section: Section<'_>, changes: &[Change<'_>]) -> Result<String> {
    let mut document: DocumentMut = text.parse().during("it cannot be parsed")?;
    let unchanged = document.to_string();
    let keys = section.dialect.section(&Value::Null, section.project);
    let servers =
        keys.into_iter().try_fold(document.as_table_mut() as &mut dyn TableLike, child)?;
    for (name, fields) in changes {
        match fields {
            Some(fields) => merge(child(servers, name)?, fields)?,
            None => drop(servers.remove(name)),
        }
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

/// Members that `fields` does not name stay, and so does the spelling of those that it repeats.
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

/// TOML has no null.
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
