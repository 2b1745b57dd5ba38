//! A call's arguments as a flat list of values, each with the name that says what it is.

use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;

use super::names::words_of;
use crate::base::problem::{During, Result};

/// Words that leave the meaning of a name as it is: `channel_id` names a channel.
const QUALIFIERS: &[&str] =
    &["address", "id", "identifier", "key", "list", "name", "number", "slug", "value"];

pub(super) struct Leaf {
    /// The last telling word of its name, in the singular: `channel` for `{"channels": [{"id": 1}]}`.
    pub noun: String,
    pub value: String,
    pub is_number: bool,
}

pub struct Arguments(pub(super) Vec<Leaf>);

impl Arguments {
    pub fn parse(json: &[u8]) -> Result<Self> {
        Self::parse_without_texts_over(json, usize::MAX)
    }

    /// Leaves out each argument that is a longer text, such as a file's content, without copying it.
    pub(super) fn parse_without_texts_over(json: &[u8], bytes: usize) -> Result<Self> {
        let attempt = "the guard cannot read the arguments";
        let members: IndexMap<String, &RawValue> = serde_json::from_slice(json).during(attempt)?;
        let mut arguments = Self(Vec::new());
        for (name, value) in members {
            if value.get().len() <= bytes || !value.get().starts_with('"') {
                arguments.add_member("", name, serde_json::from_str(value.get()).during(attempt)?);
            }
        }
        Ok(arguments)
    }

    fn add_member(&mut self, parent: &str, name: String, value: Value) {
        self.add(&noun_of(&name).unwrap_or_else(|| parent.to_owned()), value);
        // A key can be data too, as in a map from email addresses to roles.
        if name.contains(['@', '/']) {
            self.add(parent, name.into());
        }
    }

    fn add(&mut self, noun: &str, value: Value) {
        let (value, is_number) = match value {
            Value::String(text) => (text, false),
            Value::Number(number) => (number.to_string(), true),
            Value::Array(items) => return items.into_iter().for_each(|item| self.add(noun, item)),
            Value::Object(members) => {
                return members.into_iter().for_each(|(name, it)| self.add_member(noun, name, it));
            }
            Value::Null | Value::Bool(_) => return,
        };
        self.0.push(Leaf { noun: noun.to_owned(), value, is_number });
    }
}

fn noun_of(name: &str) -> Option<String> {
    let singular = |word: String| match word.strip_suffix("ies") {
        Some(stem) => format!("{stem}y"),
        None if word.ends_with("ss") => word,
        None if word.ends_with("sses") => word[..word.len() - 2].to_owned(),
        None => word.strip_suffix('s').unwrap_or(&word).to_owned(),
    };
    words_of(name).into_iter().map(singular).rfind(|word| !QUALIFIERS.contains(&word.as_str()))
}
