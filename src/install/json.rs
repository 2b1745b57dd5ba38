//! Edits JSON with comments in place, keeping its layout.

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use super::{ENTRY, not_a_map};
use crate::discovery::dialect::Dialect;
use crate::discovery::document::JSONC;
use crate::problem::{During, Result};

pub fn edit(text: &str, dialect: Dialect, fields: Option<&Value>) -> Result<String> {
    let root = CstRootNode::parse(text, &JSONC).during("it cannot be parsed")?;
    let document = root.value().and_then(|value| value.to_serde_value()).unwrap_or_default();
    let section = dialect.section(&document, "");
    let Some(fields) = fields else {
        let servers = root
            .object_value()
            .and_then(|root| section.iter().try_fold(root, |object, key| object.object_value(key)));
        servers.and_then(|servers| servers.get(ENTRY)).into_iter().for_each(|entry| entry.remove());
        return Ok(root.to_string());
    };
    let top = root.object_value_or_create().ok_or_else(|| not_a_map("the top level"))?;
    merge(
        &section.iter().chain(&[ENTRY]).try_fold(top, |object, key| child(&object, key))?,
        fields,
    )?;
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

/// Members that `fields` does not name stay, and so does the spelling of those that it repeats.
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
        text => CstInputValue::String(text.as_str().unwrap_or_default().to_owned()),
    }
}
