//! Extracts search terms from deep in a tool's input schema: nested fields and enum values.

use std::collections::HashMap;

use indexmap::IndexSet;
use serde_json::Value;

use super::terms::words;
use super::verbs;
use crate::upstream::tools::Tool;
use crate::upstream::tools::schema::{self, Field, Walk, items, variants};

const INNER_FIELD: f32 = 0.2;
const CHOICE: f32 = 0.3;
/// The search weight of a value that an editing tool can set. It is high because such values say
/// what the tool does: `state: "closed"` is how it closes an issue.
const SETTING: f32 = 4.0;
/// An enum with more values than this holds data, such as time zones, and is not indexed.
const MOST_CHOICES: usize = 24;

/// For each server, the enum values that any of its tools lists for a field of a given name. API
/// descriptions often list them where the field is a filter, and omit them where it is set.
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

    /// Calls `add` with each nested text of a tool and its search weight. `root` is its input
    /// schema.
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

/// Returns the strings that a field's `enum` or `const` allows, for the field or for its items.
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
