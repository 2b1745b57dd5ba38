//! What search reads deep in a tool's input: the fields inside its parameters, and their choices.

use std::collections::HashMap;

use indexmap::IndexSet;
use serde_json::Value;

use super::terms::words;
use super::verbs;
use crate::upstream::tools::Tool;
use crate::upstream::tools::schema::{self, Field, Walk, items, variants};

const INNER_FIELD: f32 = 0.2;
const CHOICE: f32 = 0.3;
/// What an editing tool can set is what it does: `state: "closed"` is how it closes an issue.
const SETTING: f32 = 4.0;
/// A longer list holds data, such as time zones, and says nothing about the tool.
const MOST_CHOICES: usize = 24;

/// The choices that each server lists anywhere for a field of a given name. Descriptions often give
/// them where the field is a filter, and leave them out where it is set.
#[derive(Default)]
pub struct Details<'a>(HashMap<&'a str, HashMap<String, IndexSet<String>>>);

impl<'a> Details<'a> {
    pub fn learn(&mut self, server: &'a str, tool: &Tool) {
        if !tool.definition.get().contains("\"enum\"") {
            return;
        }
        let (root, known) = (&tool.parsed()["inputSchema"], self.0.entry(server).or_default());
        for field in parameters_and_inner_fields(root).into_iter().flatten() {
            for choice in choices(root, &field) {
                let known = known.entry(field.name.to_owned()).or_default();
                if known.len() < MOST_CHOICES {
                    known.insert(choice.to_owned());
                }
            }
        }
    }

    /// Gives `add` each text with its weight. `root` is the tool's input schema.
    pub fn for_each(
        &self,
        server: &str,
        tool: &Tool,
        root: &Value,
        mut add: impl FnMut(&str, f32),
    ) {
        let edits = words(&tool.name).iter().any(|word| verbs::EDITING.contains(&word.as_str()));
        let [parameters, inner] = parameters_and_inner_fields(root);
        for field in &inner {
            add(field.name, INNER_FIELD);
            add(field.schema["description"].as_str().unwrap_or_default(), INNER_FIELD);
        }
        for field in parameters.iter().chain(&inner) {
            let own = choices(root, field);
            own.iter().for_each(|choice| add(choice, if edits { SETTING } else { CHOICE }));
            match field.schema["type"].as_str().filter(|_| edits && own.is_empty()) {
                Some("boolean") if words(field.name).len() == 1 => add(field.name, SETTING),
                Some("string") => {
                    let elsewhere = self.0.get(server).and_then(|known| known.get(field.name));
                    elsewhere.into_iter().flatten().for_each(|choice| add(choice, SETTING));
                }
                _ => {}
            }
        }
    }
}

fn parameters_and_inner_fields(root: &Value) -> [Vec<Field<'_>>; 2] {
    let parameters = schema::fields(root);
    let inner = parameters.iter().flat_map(|parameter| {
        let mut walk = Walk::of(root);
        let schema = walk.resolve(parameter.schema);
        walk.fields(schema.get("items").unwrap_or(schema))
    });
    let inner = inner.collect();
    [parameters, inner]
}

/// The texts that a field, or an item of it, may be.
fn choices<'a>(root: &'a Value, field: &Field<'a>) -> Vec<&'a str> {
    let (mut walk, mut unread, mut found) =
        (Walk::of(root), Vec::from_iter(field.schemas()), Vec::new());
    while let Some(schema) = unread.pop().filter(|_| walk.step()) {
        let schema = walk.resolve(schema);
        found.extend(items(&schema["enum"]).chain(schema.get("const")).filter_map(Value::as_str));
        unread.extend(variants(schema).chain(items(&schema["allOf"])).chain(schema.get("items")));
    }
    if found.len() > MOST_CHOICES { Vec::new() } else { found }
}
