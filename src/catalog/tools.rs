//! One server's tools. Definitions stay as their JSON text, which is compact and exact.

use std::borrow::Cow;
use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::alias::{self, Aliases};
use super::schema;
use crate::base::problem::Problem;

#[derive(Debug)]
pub struct Tool {
    pub name: String,
    pub alias: String,
    pub read_only: bool,
    pub destructive: bool,
    /// Without annotations, nothing says whether it reads or writes.
    pub is_annotated: bool,
    pub definition: Box<RawValue>,
    parameters: IndexSet<String>,
    /// Those whose names Python cannot spell, by the names that it can.
    respelled: HashMap<String, String>,
    required: Vec<String>,
    /// The schema names its arguments and has no room for others.
    is_closed: bool,
}

impl Tool {
    fn parse(definition: Box<RawValue>) -> Option<Self> {
        // The rest, which is often most of it, is parsed only when it is read.
        let members: HashMap<String, &RawValue> = serde_json::from_str(definition.get()).ok()?;
        let member = |key| {
            members.get(key).map_or(Some(Value::Null), |json| serde_json::from_str(json.get()).ok())
        };
        let (name, annotations) = (member("name")?.as_str()?.to_owned(), member("annotations")?);
        let schema = &member("inputSchema")?;
        let fields = schema::fields(schema);
        let allows_others = ["additionalProperties", "patternProperties", "anyOf", "oneOf"]
            .iter()
            .any(|key| schema.get(key).is_some_and(|rule| *rule != false));
        Some(Self {
            name,
            alias: String::new(),
            read_only: annotations["readOnlyHint"] == true,
            // The specification's default is true.
            destructive: annotations["destructiveHint"] != false,
            is_annotated: annotations.as_object().is_some_and(|hints| !hints.is_empty()),
            parameters: fields.iter().map(|field| field.name.to_owned()).collect(),
            respelled: fields
                .iter()
                .rev()
                .map(|field| (alias::identifier(field.name), field.name.to_owned()))
                .filter(|(identifier, name)| identifier != name)
                .collect(),
            // A server that gives a required argument a default accepts a call without it.
            required: fields
                .iter()
                .filter(|field| field.required && field.schema.get("default").is_none())
                .map(|field| field.name.to_owned())
                .collect(),
            is_closed: !fields.is_empty() && !allows_others,
            definition,
        })
    }

    pub fn parsed(&self) -> Value {
        serde_json::from_str(self.definition.get()).unwrap_or_default()
    }

    pub fn parameter_names(&self) -> impl Iterator<Item = &str> {
        self.parameters.iter().map(String::as_str)
    }

    pub fn lacks_parameter(&self, name: &str) -> bool {
        self.is_closed && !self.parameters.contains(name)
    }

    /// Leaves out each `None` that stands for "not given", which strict servers would refuse.
    pub fn omit_nulls(&self, arguments: &mut IndexMap<String, Cow<'_, RawValue>>) {
        let may_hold_null = |value: &RawValue| {
            let json = value.get().as_bytes();
            !json.starts_with(b"\"") && memchr::memmem::find(json, b"null").is_some()
        };
        if !arguments.values().any(|value| may_hold_null(value)) {
            return;
        }
        let root = &self.parsed()["inputSchema"];
        for field in schema::fields(root) {
            let given = arguments.get_mut(field.name).filter(|value| may_hold_null(value));
            let Some(given) = given else { continue };
            match serde_json::from_str(given.get()) {
                Ok(Value::Null) if schema::omits_null(root, &field) => {
                    drop(arguments.shift_remove(field.name))
                }
                Ok(mut tree) if field.alternatives.is_empty() => {
                    schema::omit_nulls(root, field.schema, &mut tree);
                    to_raw_value(&tree).into_iter().for_each(|json| *given = Cow::Owned(json));
                }
                _ => {}
            }
        }
    }

    /// Gives arguments their real names (`from` for `from_`, `user-id` for `user_id`), or
    /// returns the required ones that are missing.
    pub fn bind<V>(
        &self,
        arguments: IndexMap<String, V>,
    ) -> Result<IndexMap<String, V>, Vec<&str>> {
        let renamed = |given: &String| {
            if self.parameters.contains(given) {
                return None;
            }
            let declared = self.respelled.get(given).map(String::as_str);
            let keyword = given.strip_suffix('_').filter(|name| alias::identifier(name) == *given);
            declared.or(keyword).filter(|name| !arguments.contains_key(*name)).map(str::to_owned)
        };
        let names: Vec<_> = arguments.keys().map(renamed).collect();
        let bound: IndexMap<_, _> = arguments
            .into_iter()
            .zip(names)
            .map(|((given, value), name)| (name.unwrap_or(given), value))
            .collect();
        let required = self.required.iter().map(String::as_str);
        let missing: Vec<_> = required.filter(|name| !bound.contains_key(*name)).collect();
        if missing.is_empty() { Ok(bound) } else { Err(missing) }
    }
}

/// What a server says of itself besides its tools.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Introduction {
    pub instructions: Option<String>,
    pub resource_templates: Vec<Box<RawValue>>,
}

#[derive(Debug, Default)]
pub struct ToolSet {
    pub introduction: Introduction,
    /// For the user, such as why a tool was left out. They are not cached.
    pub remarks: Vec<Problem>,
    tools: Vec<Tool>,
    /// By name and by alias.
    positions: HashMap<String, usize>,
}

impl ToolSet {
    /// A definition without a name, or with one already seen, costs only itself.
    pub fn new(definitions: Vec<Box<RawValue>>, is_enabled: impl Fn(&str) -> bool) -> Self {
        let mut set = Self::default();
        for tool in definitions.into_iter().filter_map(Tool::parse) {
            if is_enabled(&tool.name) && !set.positions.contains_key(&tool.name) {
                set.positions.insert(tool.name.clone(), set.tools.len());
                set.tools.push(tool);
            }
        }
        let mut aliases = Aliases::default();
        aliases.assign(set.tools.iter().map(|tool| tool.name.as_str()));
        for (position, tool) in set.tools.iter_mut().enumerate() {
            tool.alias = aliases.get(&tool.name).unwrap_or_default().to_owned();
            set.positions.entry(tool.alias.clone()).or_insert(position);
        }
        set
    }

    pub fn find(&self, name_or_alias: &str) -> Option<&Tool> {
        self.positions.get(name_or_alias).map(|position| &self.tools[*position])
    }

    /// The definitions, as a JSON list.
    pub fn to_json(&self) -> String {
        crate::base::json::encode(
            &self.tools.iter().map(|tool| &tool.definition).collect::<Vec<_>>(),
        )
    }

    pub fn all(&self) -> &[Tool] {
        &self.tools
    }
}
