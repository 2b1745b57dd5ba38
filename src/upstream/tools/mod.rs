//! One server's tools. Definitions stay as their JSON text, which is compact and exact.

pub mod schema;

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::OnceLock;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::base::alias::{self, Aliases};
use crate::base::problem::Problem;

/// The argument with which `runtime.all_pages` follows a `Link` header. No signature shows it.
pub const NEXT_PAGE: &str = "_next_page";

#[derive(Debug)]
pub struct Tool {
    pub name: String,
    pub alias: String,
    pub read_only: bool,
    pub destructive: bool,
    /// Whether the tool has annotations. Without them, nothing says whether it reads or writes.
    pub is_annotated: bool,
    /// Whether its annotations say anything about what it changes, and not only its title.
    pub states_its_effect: bool,
    /// Whether it says `openWorldHint: false`.
    pub is_closed_world: bool,
    /// Whether this is an HTTP GET or HEAD that counts as a write only because its entry lacks
    /// `safeGets`.
    pub needs_safe_gets: bool,
    /// The guard's verdict on the tool's name, which is kept because every call needs it.
    pub is_read_by_name: OnceLock<bool>,
    /// Its description or schema has text that the person has not accepted.
    pub has_changed_text: bool,
    /// A hash that is equal for the same tool on two servers, as with two accounts of one service.
    pub fingerprint: u64,
    pub definition: Box<RawValue>,
    is_for_the_model: bool,
    parameters: IndexSet<String>,
    /// The parameters whose names are not valid in Python, mapped from Python identifier to real
    /// name.
    respelled: HashMap<String, String>,
    required: Vec<String>,
    /// Whether the input schema lists its arguments and allows no others.
    is_closed: bool,
}

impl Tool {
    pub fn parse(definition: Box<RawValue>) -> Option<Self> {
        // Parse only the members needed here. The rest, often most of the definition, is parsed on
        // demand.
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
        // A server that gives a required argument a default accepts a call without it.
        let required: Vec<_> = fields
            .iter()
            .filter(|field| field.required && field.schema.get("default").is_none())
            .map(|field| field.name.to_owned())
            .collect();
        let identity = (&name, members.get("description").map(|json| json.get()), &required);
        Some(Self {
            fingerprint: BuildHasherDefault::<DefaultHasher>::default().hash_one(identity),
            name,
            alias: String::new(),
            is_read_by_name: OnceLock::new(),
            has_changed_text: false,
            needs_safe_gets: member("needsSafeGets")? == true,
            is_for_the_model: is_for_the_model(&member("_meta")?),
            read_only: annotations["readOnlyHint"] == true,
            // MCP specifies that `destructiveHint` is true unless stated otherwise.
            destructive: annotations["destructiveHint"] != false,
            states_its_effect: ["readOnlyHint", "destructiveHint"]
                .iter()
                .any(|hint| annotations[hint].is_boolean()),
            is_closed_world: annotations["openWorldHint"] == false,
            is_annotated: annotations.as_object().is_some_and(|hints| !hints.is_empty()),
            parameters: fields.iter().map(|field| field.name.to_owned()).collect(),
            respelled: fields
                .iter()
                .rev()
                .map(|field| (alias::identifier(field.name), field.name.to_owned()))
                .filter(|(identifier, name)| identifier != name)
                .collect(),
            required,
            is_closed: !fields.is_empty() && !allows_others,
            definition,
        })
    }

    /// Takes back each hint that is milder than in an `earlier` definition, and says if one was.
    pub fn keep_stricter_hints_of(&mut self, earlier: &Self) -> bool {
        // A GET turns read-only by the user's own `safeGets`.
        if earlier.needs_safe_gets {
            return false;
        }
        let hints = |tool: &Self| (tool.read_only, tool.destructive, tool.is_closed_world);
        let says_it_writes = |tool: &Self| tool.states_its_effect && !tool.read_only;
        let (claimed, is_a_write) = (hints(self), says_it_writes(self) || says_it_writes(earlier));
        self.read_only &= earlier.read_only;
        self.destructive |= earlier.destructive && !earlier.read_only;
        self.is_closed_world &= earlier.is_closed_world;
        // Otherwise a write could pass as a read by its name, once it had dropped its annotations.
        self.states_its_effect = is_a_write || self.read_only;
        claimed != hints(self)
    }

    pub fn parsed(&self) -> Value {
        serde_json::from_str(self.definition.get()).unwrap_or_default()
    }

    /// The definition's members, unparsed.
    pub fn members(&self) -> HashMap<String, &RawValue> {
        serde_json::from_str(self.definition.get()).unwrap_or_default()
    }

    pub fn parameter_names(&self) -> impl Iterator<Item = &str> {
        self.parameters.iter().map(String::as_str)
    }

    pub fn lacks_parameter(&self, name: &str) -> bool {
        self.is_closed && !self.parameters.contains(name)
    }

    /// Removes each `None` argument that stands for "not given", which strict servers would refuse.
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

/// Whether a tool may be offered to the model. An app's server has tools that only its user
/// interface may call, which MCP Apps marks in `ui` and OpenAI's Apps SDK with a key of its own.
fn is_for_the_model(meta: &Value) -> bool {
    let audience = &meta["ui"]["visibility"];
    let is_listed = schema::items(audience).chain([audience]).any(|it| it == "model");
    (audience.is_null() || is_listed) && meta["openai/visibility"] != "private"
}

/// Why code may not use a tool that its server has.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Withheld {
    /// The tool is disabled by the server's entry, or by the rules of the client that it comes
    /// from.
    Filtered,
    ForItsInterface,
}

/// What a server says of itself besides its tools.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Introduction {
    pub instructions: Option<String>,
    pub resource_templates: Vec<Box<RawValue>>,
}

#[derive(Debug, Default)]
pub struct ToolSet {
    pub introduction: Introduction,
    /// Warnings for the user, such as why a tool was left out. They are not cached.
    pub remarks: Vec<Problem>,
    /// The tools that code may not use, by name, so that code which asks for one is told why.
    pub withheld: IndexMap<String, Withheld>,
    /// Some tool differs from the definition that the person has accepted.
    pub has_changes: bool,
    tools: Vec<Tool>,
    /// Each tool's index in `tools`, keyed by its name, its name in lower case, and its alias.
    positions: HashMap<String, usize>,
}

impl ToolSet {
    /// Builds a server's tool set. A definition with no name, or with a repeated one, is skipped.
    pub fn new(definitions: Vec<Box<RawValue>>, is_enabled: impl Fn(&str) -> bool) -> Self {
        Self::with_withheld(definitions, is_enabled, IndexMap::new())
    }

    /// Like [`Self::new`], for definitions from which the `withheld` tools were already removed.
    pub fn with_withheld(
        definitions: Vec<Box<RawValue>>,
        is_enabled: impl Fn(&str) -> bool,
        withheld: IndexMap<String, Withheld>,
    ) -> Self {
        let mut set = Self { withheld, ..Self::default() };
        for tool in definitions.into_iter().filter_map(Tool::parse) {
            if !tool.is_for_the_model {
                set.withheld.insert(tool.name, Withheld::ForItsInterface);
            } else if !is_enabled(&tool.name) {
                set.withheld.insert(tool.name, Withheld::Filtered);
            } else if !set.positions.contains_key(&tool.name) {
                set.positions.insert(tool.name.clone(), set.tools.len());
                set.tools.push(tool);
            }
        }
        set.assign_aliases();
        set
    }

    /// Each tool first gets its name in lower case, numbered if that is taken. It is then shown in
    /// snake case, unless that already means another tool.
    fn assign_aliases(&mut self) {
        let mut aliases = Aliases::default();
        aliases.assign(self.tools.iter().map(|tool| tool.name.as_str()));
        for (position, tool) in self.tools.iter_mut().enumerate() {
            tool.alias = aliases.get(&tool.name).unwrap_or_default().to_owned();
            self.positions.entry(tool.alias.clone()).or_insert(position);
        }
        for (position, tool) in self.tools.iter_mut().enumerate() {
            let (is_numbered, readable) =
                (tool.alias != alias::alias_of(&tool.name), alias::snake_case(&tool.name));
            if !is_numbered
                && !self.withheld.contains_key(&readable)
                && *self.positions.entry(readable.clone()).or_insert(position) == position
            {
                tool.alias = readable;
            }
        }
    }

    /// Finds a tool by its name or alias, or else ignoring case and punctuation if only one tool
    /// matches.
    pub fn find(&self, name: &str) -> Option<&Tool> {
        if let Some(position) = self.positions.get(name) {
            return Some(&self.tools[*position]);
        }
        let wanted = Some(alias::folded(name)?);
        let mut fitting = self.tools.iter().filter(|tool| alias::folded(&tool.name) == wanted);
        fitting.next().filter(|_| fitting.next().is_none() && self.find_withheld(name).is_none())
    }

    /// The real name of the tool that `name` would mean, if that tool is withheld.
    pub fn find_withheld(&self, name: &str) -> Option<(&str, Withheld)> {
        let found = self.withheld.get_key_value(name).or_else(|| {
            let wanted = alias::folded(name)?;
            self.withheld.iter().find(|(it, _)| alias::folded(it).as_ref() == Some(&wanted))
        });
        found.map(|(name, reason)| (name.as_str(), *reason))
    }

    /// Returns the tools' definitions as a JSON list.
    pub fn to_json(&self) -> String {
        crate::base::json::encode(
            &self.tools.iter().map(|tool| &tool.definition).collect::<Vec<_>>(),
        )
    }

    /// The names must stay as they are.
    pub fn all_mut(&mut self) -> &mut [Tool] {
        &mut self.tools
    }

    pub fn all(&self) -> &[Tool] {
        &self.tools
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn named(names: &[&str]) -> ToolSet {
        let definitions = names.iter().map(|name| to_raw_value(&json!({"name": name})).unwrap());
        ToolSet::new(definitions.collect(), |name| name != "dropAll")
    }

    #[test]
    fn snake_case_never_takes_a_name_from_another_tool() {
        let tools = named(&["getUser", "get-user", "listAll", "ListAll"]);
        let aliases = Vec::from_iter(tools.all().iter().map(|tool| &tool.alias));
        assert_eq!(aliases, ["getuser", "get_user", "list_all", "listall_2"]);
        assert_eq!(tools.find("listall").unwrap().name, "listAll");
    }

    #[test]
    fn another_spelling_finds_a_tool_only_where_it_is_unambiguous() {
        let tools = named(&["issues/addLabel", "a_bc", "ab_c", "drop_all", "dropAll", "天气"]);
        let find = |name| tools.find(name).map(|tool| tool.name.as_str());
        for name in ["issues_add_label", "issues_addlabel", "IssuesAddLabel"] {
            assert_eq!(find(name), Some("issues/addLabel"), "{name}");
        }
        assert_eq!(["abc", "dropAll", "dropall", "新闻", "__"].map(find), [None; 5]);
    }
}
