//! Edits JSON with comments in place, keeping its layout.

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use super::not_a_map;
use super::section::{Change, Section};
use crate::base::problem::{During, Result};
use crate::config::discovery::document::JSONC;

pub fn edit(text: &str, section: Section<'_>, changes: &[Change<'_>]) -> Result<String> {
    let root = CstRootNode::parse(text, &JSONC).during("it cannot be parsed")?;
    let document = root.value().and_then(|value| value.to_serde_value()).unwrap_or_default();
    let keys = section.dialect.section(&document, section.project);
    for (name, fields) in changes {
        if let Some(fields) = fields {
            let top = root.object_value_or_create().ok_or_else(|| not_a_map("the top level"))?;
            merge(&keys.iter().chain([name]).try_fold(top, |it, key| child(&it, key))?, fields)?;
            continue;
        }
        let servers = root
            .object_value()
            .and_then(|top| keys.iter().try_fold(top, |object, key| object.object_value(key)));
        // Remove every copy of a repeated name, or the one left behind would take effect.
        while let Some(entry) = servers.as_ref().and_then(|servers| servers.get(name)) {
            entry.remove();
        }
    }
    Ok(root.to_string())
}

fn child(object: &CstObject, key: &str) -> Result<CstObject> {
    let is_null =
        object.get(key).and_then(|member| member.value()?.to_serde_value()) == Some(Value::Null);
    if is_null {
        Ok(object.object_value_or_set(key))
    } else {
        object.object_value_or_create(key).ok_or_else(|| not_a_map(key))
    }
}

/// Sets `fields` in a JSON object. Other members stay, and a member that already has the right
/// value keeps its formatting.
fn merge(object: &CstObject, fields: &Value) -> Result<()> {
    for (key, value) in fields.as_object().into_iter().flatten() {
        match object.get(key) {
            _ if value.is_object() => merge(&child(object, key)?, value)?,
            Some(member)
                if member.value().and_then(|present| present.to_serde_value()).as_ref()
                    == Some(value) => {}
            Some(member) => member.set_value(input(value)),
            None => drop(object.append(key, input(value))),
        }
    }
    Ok(())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.iter().map(|(key, value)| (key.clone(), input(value))).collect(),
        ),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Null => CstInputValue::Null,
    }
}
