//! Writes a tool's JSON Schema as a Python signature that shows exactly how to call the tool.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;

use super::brevity::{Brevity, WHOLE};
use super::shape::Shape;
use crate::base::alias;
use crate::upstream::tools::schema::{Field, Walk, fields, items, variants};

/// Beyond these counts of nested fields and choices, a signature says `...`. The full schema
/// remains available on request.
const MOST_INNER_FIELDS: usize = 12;
const MOST_CHOICES: usize = 12;
/// A learned return type may take this many characters for each field that a declared type could
/// show, up to `LEARNED_CHARS` in all.
const LEARNED_FIELD_CHARS: usize = 20;
const LEARNED_CHARS: usize = 500;
/// When a signature must leave fields out, it prefers to keep these, in this order, since they
/// identify a record.
#[rustfmt::skip]
const MAIN_FIELDS: [&str; 14] = [
    "id", "number", "name", "title", "state", "status", "login", "key", "sha", "path", "body", "text",
    "type", "description",
];
const LONGEST_LITERAL: usize = 64;
const DEEPEST_SCHEMA: usize = 12;
/// A tool definition with this key set gets types that Python can parse, in place of the shorter
/// `'key'?:` notation.
const PLAIN_PYTHON: &str = "plainPython";

#[derive(Debug, PartialEq, Serialize)]
pub struct Parameter {
    pub name: String,
    pub annotation: String,
    pub required: bool,
    /// The parameter's default value, as a Python literal.
    pub default: Option<String>,
    pub description: Option<String>,
}

/// A tool's signature, written as `await mcp_server.tool(required: type, optional: type = default)
/// -> type`. The return type is that of the result's `.data`.
pub struct Signature<'a> {
    pub server_alias: &'a str,
    pub tool_alias: &'a str,
    pub definition: &'a Value,
    /// The return type learned from results, which replaces a missing or uninformative declared
    /// one.
    pub learned: Option<&'a Shape>,
}

/// Writes a tool's signature with the least shortening.
#[cfg(any(test, fuzzing))]
pub fn signature(server_alias: &str, tool_alias: &str, definition: &Value) -> String {
    Signature { server_alias, tool_alias, definition, learned: None }.written(WHOLE)
}

impl Signature<'_> {
    pub(super) fn written(&self, brevity: Brevity) -> String {
        let Self { server_alias, tool_alias, definition, learned } = self;
        let parameters = parameters_with(definition, brevity);
        let more = (parameters.len() > brevity.parameters).then(|| "**more".to_owned());
        let parameters = parameters.into_iter().take(brevity.parameters).map(|parameter| {
            let Parameter { name, annotation, default, .. } = parameter;
            match (parameter.required, brevity.types_optional_parameters) {
                (true, _) => format!("{name}: {annotation}"),
                (false, true) => {
                    format!("{name}: {annotation} = {}", default.as_deref().unwrap_or("..."))
                }
                (false, false) => format!("{name}=..."),
            }
        });
        let room = LEARNED_CHARS.min(brevity.output_fields * LEARNED_FIELD_CHARS);
        let output = learned.map(|it| it.written(room)).or_else(|| declared(definition, brevity));
        format!(
            "await mcp_{server_alias}.{tool_alias}({}){}",
            Vec::from_iter(parameters.chain(more)).join(", "),
            output.map(|output| format!(" -> {output}")).unwrap_or_default()
        )
    }
}

fn declared(definition: &Value, brevity: Brevity) -> Option<String> {
    let schema = definition.get("outputSchema")?;
    Some(Types::of(schema, definition, Side::Output, brevity).name(schema, 0))
}

/// Whether a tool's return type must be learned, because its output schema is missing or as
/// uninformative as a plain `dict`.
pub fn needs_shape(definition: &Value) -> bool {
    declared(definition, WHOLE).is_none_or(|declared| declared == "Any" || declared == "dict")
}

/// Whether a tool declares that it returns a list or an object, not counting the wrapper that SDKs
/// put around a text.
pub fn declares_json(definition: &Value) -> bool {
    let root = &definition["outputSchema"];
    let value = match &fields(root)[..] {
        [only] if Shape::WRAPPERS.contains(&only.name) => only.schema,
        _ => root,
    };
    let name = Types::of(root, definition, Side::Output, WHOLE).name(value, WHOLE.output_depth);
    name.split(" | ").all(|kind| kind != "str" && kind != "Any")
}

/// Lists a tool's parameters, required ones first, under the names by which Python can pass them.
pub fn parameters(definition: &Value) -> Vec<Parameter> {
    parameters_with(definition, WHOLE)
}

fn parameters_with(definition: &Value, brevity: Brevity) -> Vec<Parameter> {
    let root = &definition["inputSchema"];
    let fields = fields(root);
    let mut uses: HashMap<String, usize> = HashMap::new();
    for field in &fields {
        *uses.entry(alias::identifier(field.name)).or_default() += 1;
    }
    let mut parameters: Vec<_> = fields
        .iter()
        .map(|field| {
            let (identifier, resolved) =
                (alias::identifier(field.name), Walk::of(root).resolve(field.schema));
            let is_ambiguous = uses[&identifier] > 1;
            let about = |key| field.schema.get(key).or(resolved.get(key));
            Parameter {
                // A name whose identifier would be ambiguous is shown in quotes, and has to be
                // passed in a dict.
                name: if identifier != field.name && is_ambiguous {
                    literal(&field.name.into())
                } else {
                    identifier
                },
                annotation: Types::of(root, definition, Side::Input, brevity).of_field(field, 0),
                required: field.required,
                default: about("default").map(literal),
                description: about("description").and_then(Value::as_str).map(str::to_owned),
            }
        })
        .collect();
    parameters.sort_by_key(|parameter| !parameter.required);
    parameters
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Input,
    Output,
}

struct Types<'a> {
    walk: Walk<'a>,
    side: Side,
    brevity: Brevity,
    nesting: usize,
    is_plain_python: bool,
}

impl<'a> Types<'a> {
    fn of(root: &'a Value, definition: &Value, side: Side, brevity: Brevity) -> Self {
        let is_plain_python = definition[PLAIN_PYTHON] == true;
        Self { walk: Walk::of(root), side, brevity, nesting: 0, is_plain_python }
    }

    fn of_field(&mut self, field: &Field<'a>, depth: usize) -> String {
        union(field.schemas().map(|schema| self.name(schema, depth)))
    }

    /// Writes `schema` as a Python type. `depth` counts the objects that enclose it.
    fn name(&mut self, schema: &'a Value, depth: usize) -> String {
        let schema = self.walk.resolve(schema);
        if !self.walk.step() || self.nesting >= DEEPEST_SCHEMA {
            return "Any".to_owned();
        }
        self.nesting += 1;
        let alternatives = self.alternatives(schema, depth);
        self.nesting -= 1;
        union(alternatives.into_iter().chain((schema["nullable"] == true).then(|| "None".into())))
    }

    fn alternatives(&mut self, schema: &'a Value, depth: usize) -> Vec<String> {
        if schema["x-file"] == true {
            return ["str", "bytes", "Path"].map(str::to_owned).into();
        }
        let choices = items(&schema["enum"]).chain(schema.get("const")).map(literal);
        let choices = listed(choices, self.brevity.choices, ", ");
        if !choices.is_empty() {
            return vec![format!("Literal[{choices}]")];
        }
        let kinds: Vec<_> =
            items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str).collect();
        let variants: Vec<_> = variants(schema).collect();
        match (&kinds[..], schema["allOf"].as_array().map(Vec::as_slice)) {
            _ if schema["properties"].is_object() && kinds.is_empty() => {
                vec![self.object(schema, depth)]
            }
            ([], _) | (["object"], _)
                if !variants.is_empty() && !schema["properties"].is_object() =>
            {
                variants.into_iter().map(|variant| self.name(variant, depth)).collect()
            }
            ([], Some([only])) => vec![self.name(only, depth)],
            ([], Some(_)) => vec![self.object(schema, depth)],
            _ => kinds.iter().map(|kind| self.kind(kind, schema, depth)).collect(),
        }
    }

    fn kind(&mut self, kind: &str, schema: &'a Value, depth: usize) -> String {
        match kind {
            "string" => "str".to_owned(),
            "integer" => "int".to_owned(),
            "number" => "float".to_owned(),
            "boolean" => "bool".to_owned(),
            "null" => "None".to_owned(),
            "array" => match self.name(&schema["items"], depth).as_str() {
                "Any" => "list".to_owned(),
                item => format!("list[{item}]"),
            },
            "object" => self.object(schema, depth),
            _ => "Any".to_owned(),
        }
    }

    fn object(&mut self, schema: &'a Value, depth: usize) -> String {
        let (deepest, most_fields) = match self.side {
            Side::Input => (self.brevity.input_depth, self.brevity.input_fields),
            Side::Output => (self.brevity.output_depth, self.brevity.output_fields),
        };
        if depth >= deepest {
            return "dict".to_owned();
        }
        let fields = self.walk.fields(schema);
        if fields.is_empty() {
            return match self.name(&schema["additionalProperties"], depth + 1).as_str() {
                "Any" => "dict".to_owned(),
                value => format!("dict[str, {value}]"),
            };
        }
        let more = if self.is_plain_python { "...: ..." } else { "..." };
        let most_fields = if depth == 0 { most_fields } else { MOST_INNER_FIELDS };
        let more = (fields.len() > most_fields).then(|| more.to_owned());
        let fields = self.most_useful(fields, most_fields);
        let is_partial = self.is_plain_python
            && self.brevity.uses_partial
            && fields.iter().all(|field| !field.required);
        let fields = fields.into_iter().map(|field| {
            let (key, kind) = (literal(&field.name.into()), self.of_field(&field, depth + 1));
            match (field.required || is_partial, self.is_plain_python) {
                (true, _) => format!("{key}: {kind}"),
                (false, true) => format!("{key}: NotRequired[{kind}]"),
                (false, false) => format!("{key}?: {kind}"),
            }
        });
        let object = format!("{{{}}}", Vec::from_iter(fields.chain(more)).join(", "));
        if is_partial { format!("Partial[{object}]") } else { object }
    }

    /// Picks the `count` most useful fields, and keeps their declared order. Taking the first ones
    /// would not do, since that order is often just alphabetical.
    fn most_useful(&self, fields: Vec<Field<'a>>, count: usize) -> Vec<Field<'a>> {
        let mut fields = Vec::from_iter(fields.into_iter().enumerate());
        fields.sort_by_cached_key(|(_, Field { name, required, .. })| {
            let name = name.to_lowercase();
            let is_needed = *required && self.side == Side::Input;
            let rank = MAIN_FIELDS.iter().position(|main| *main == name).unwrap_or(usize::MAX);
            (!is_needed, rank, name.ends_with("url"))
        });
        fields.truncate(count);
        fields.sort_by_key(|(position, _)| *position);
        fields.into_iter().map(|(_, field)| field).collect()
    }
}

fn union(alternatives: impl Iterator<Item = String>) -> String {
    let alternatives: indexmap::IndexSet<_> = alternatives.collect();
    if alternatives.is_empty() || alternatives.contains("Any") {
        "Any".to_owned()
    } else {
        listed(alternatives, MOST_CHOICES, " | ")
    }
}

fn listed(items: impl IntoIterator<Item = String>, most: usize, separator: &str) -> String {
    let mut items: Vec<_> = items.into_iter().take(most + 1).collect();
    items.iter_mut().skip(most).for_each(|excess| *excess = "...".to_owned());
    items.join(separator)
}

fn literal(value: &Value) -> String {
    let literal = match value {
        Value::Null => "None".to_owned(),
        Value::Bool(true) => "True".to_owned(),
        Value::Bool(false) => "False".to_owned(),
        Value::Number(number) => number.to_string(),
        // Single quotes need no escaping when the signature is printed as JSON.
        Value::String(text) => format!(
            "'{}'",
            crate::base::text::escape_controls(&text.replace('\\', "\\\\").replace('\'', "\\'"))
        ),
        Value::Array(items) => {
            format!("[{}]", listed(items.iter().map(literal), MOST_CHOICES, ", "))
        }
        Value::Object(members) => {
            let members = members.iter().map(|(key, value)| {
                format!("{}: {}", literal(&key.as_str().into()), literal(value))
            });
            format!("{{{}}}", listed(members, MOST_INNER_FIELDS, ", "))
        }
    };
    if literal.chars().count() > LONGEST_LITERAL { "...".to_owned() } else { literal }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn of(input: Value) -> String {
        signature("s", "t", &json!({"inputSchema": input}))
    }

    #[test]
    fn required_arguments_come_first_with_types_defaults_and_choices() {
        let input = json!({
            "properties": {
                "state": {"enum": ["open", "it's"], "default": "open"},
                "labels": {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}], "default": null},
                "user-id": {"type": ["integer", "string"]},
                "from": {"type": "object", "properties": {"x": {"type": "number"}, "y": {"additionalProperties": {"type": "boolean"}, "type": "object"}}, "required": ["x"]},
            },
            "required": ["user-id"],
        });
        let output = json!({"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]});
        assert_eq!(
            signature("s", "t", &json!({"inputSchema": input, "outputSchema": output})),
            "await mcp_s.t(user_id: int | str, state: Literal['open', 'it\\'s'] = 'open', labels: list[str] | None = None, \
             from_: {'x': float, 'y'?: dict[str, bool]} = ...) -> {'total': int}"
        );
    }

    #[test]
    fn references_may_be_broken_or_cyclic() {
        let input = json!({
            "$ref": "#/$defs/Arguments",
            "$defs": {
                "Arguments": {"properties": {"tree": {"$ref": "#/$defs/Node"}, "lost": {"$ref": "#/nowhere"}, "loop": {"$ref": "#/$defs/Loop"}}, "required": ["tree"]},
                "Node": {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}},
                "Loop": {"$ref": "#/$defs/Loop"},
            },
        });
        assert_eq!(
            of(input),
            "await mcp_s.t(tree: {'children'?: list[{'children'?: list[dict]}]}, lost: Any = ..., loop: Any = ...)"
        );
    }

    #[test]
    fn a_union_of_objects_gives_the_fields_of_all() {
        let kind = |name: &str, key: &str| {
            let properties = json!({"by": {"const": name}, key: {"type": "string"}});
            json!({"properties": properties, "required": ["by", key]})
        };
        for key in ["anyOf", "oneOf"] {
            assert_eq!(
                of(json!({key: [kind("s", "sku"), {"allOf": [kind("b", "barcode")]}]})),
                "await mcp_s.t(by: Literal['s'] | Literal['b'], sku: str = ..., barcode: str = ...)"
            );
        }
    }

    #[test]
    fn long_things_are_cut_and_clashing_names_quoted() {
        let input = json!({"properties": {"n": {"enum": Vec::from_iter(0..99), "default": "x".repeat(99)}, "a-b": {}, "a_b": {}}});
        assert_eq!(
            of(input),
            "await mcp_s.t(n: Literal[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, ...] = ..., 'a-b': Any = ..., a_b: Any = ...)"
        );
    }
}
