//! A description's schemas as the plain JSON Schema of a tool: with no references, `allOf` merged,
//! and cut off at a depth. What is cut off allows anything.

mod bodies;
mod subtypes;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ptr;
use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use self::subtypes::{Subtype, Subtypes};
use super::document::{Document, Version};
use super::node::Node;
use crate::base::limits::{KIB, MIB};
use crate::base::problem::Problem;
use crate::base::text;

/// The depths and levels of detail for a request's schema. Each is tried in turn, until the schema
/// fits the limits on parts and bytes.
#[rustfmt::skip]
const REQUEST_ATTEMPTS: [(usize, Detail); 6] = [
    (6, Detail::All), (6, Detail::ShortValues), (3, Detail::ShortValues), (2, Detail::ShortValues),
    (1, Detail::ShortValues), (1, Detail::Structure),
];
/// The depths and levels of detail to try for a response's schema, no deeper than a signature
/// shows.
const RESPONSE_ATTEMPTS: [(usize, Detail); 4] =
    [(2, Detail::All), (2, Detail::ShortValues), (1, Detail::ShortValues), (1, Detail::Structure)];
const MOST_PARTS: usize = 3000;
/// The estimated size of one subschema, apart from its names, texts and values.
const PART_BYTES: usize = 16;
const SHORT_VALUE_BYTES: usize = KIB;
/// The size limit for all the schemas of one operation together.
pub const OPERATION_BYTES: usize = MIB;
/// How many values of an `enum` are shown as examples when it is too long to keep.
const EXAMPLES: usize = 3;
/// The limit on a schema's nesting through references, lists and unions, which its depth does not
/// count.
const DEEPEST_NESTING: usize = 32;
const LONGEST_DESCRIPTION: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Argument,
    /// The schema describes a request body in which a binary string stands for a file.
    Upload,
    /// The schema describes a response, so descriptions, defaults and constraints are dropped.
    Response,
}

/// How much detail of a schema is kept, apart from how deep its nested objects go.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    All,
    /// Drops any long `enum`, `default` or `pattern`, which references would copy into every use.
    ShortValues,
    /// Keeps only types and properties, without values, descriptions or subtypes.
    Structure,
}

#[derive(Default)]
pub struct Schema<'a> {
    pub types: Vec<&'a str>,
    pub description: Option<&'a str>,
    pub properties: IndexMap<&'a str, Schema<'a>>,
    pub is_file: bool,
    /// Whether this is a multipart form, in which any field can be a file.
    pub is_multipart: bool,
    /// If this is the schema of a whole request body, how its fields are sent: `json` or `form`.
    pub body_kind: Option<&'static str>,
    /// The allowed values, if this is the schema of an argument that chooses a media type.
    media_types: Vec<String>,
    keywords: Vec<(&'a str, &'a Node<'a>)>,
    /// The first values of an `enum` that was too long to keep.
    examples: &'a [Node<'a>],
    /// If this is a subtype's discriminator property, the values of it that select that subtype.
    tags: Vec<&'a str>,
    /// The length to which the description is cut, where that differs from the usual limit.
    description_chars: Option<usize>,
    pub required: Vec<&'a str>,
    items: Option<Box<Schema<'a>>>,
    other_properties: Option<Box<Schema<'a>>>,
    pub variants: Vec<Schema<'a>>,
    /// Whether an explicit `None` is sent although the schema's type does not list null, since null
    /// may be how a field is cleared. Signatures do not offer `None` for it.
    passes_null: bool,
    /// Whether this property is left out because it is `readOnly` in a request or `writeOnly` in a
    /// response.
    is_absent: bool,
}

impl<'a> Schema<'a> {
    pub fn of_type(name: &'a str) -> Self {
        Self { types: vec![name], ..Self::default() }
    }

    pub fn file() -> Self {
        Self { is_file: true, ..Self::default() }
    }

    pub fn object(properties: IndexMap<&'a str, Self>, required: Vec<&'a str>) -> Self {
        Self { properties, required, ..Self::of_type("object") }
    }

    pub fn default_value(&self) -> Option<Value> {
        let (_, default) = self.keywords.iter().find(|(key, _)| *key == "default")?;
        serde_json::to_value(default).ok()
    }

    pub fn may_be_an_object(&self) -> bool {
        match &self.variants[..] {
            [] => self.types.is_empty() || self.types.contains(&"object"),
            variants => variants.iter().any(Self::may_be_an_object),
        }
    }

    /// The names of the properties that hold a file, or a list of them.
    pub fn file_properties(&self) -> Vec<String> {
        let own = self.properties.iter().filter(|(_, property)| property.holds_files());
        let own = own.map(|(name, _)| (*name).to_owned());
        own.chain(self.variants.iter().flat_map(Self::file_properties)).collect()
    }

    fn holds_files(&self) -> bool {
        self.is_file
            || self.items.as_deref().into_iter().chain(&self.variants).any(Self::holds_files)
    }
}

impl Serialize for Schema<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if let Some(description) = self.description {
            let chars = self.description_chars.unwrap_or(LONGEST_DESCRIPTION);
            map.serialize_entry("description", &text::shorten(description, chars))?;
        }
        if self.is_file {
            let text = json!({"type": "string"});
            let parts =
                json!({"base64": text, "text": text, "filename": text, "content_type": text});
            // `guest/api/uploads.py` finds file arguments by `x-file` and `x-multipart`.
            map.serialize_entry("x-file", &true)?;
            map.serialize_entry("anyOf", &json!([text, {"type": "object", "properties": parts}]))?;
            return map.end();
        }
        match self.types[..] {
            [] => {}
            [only] => map.serialize_entry("type", only)?,
            _ => map.serialize_entry("type", &self.types)?,
        }
        for (key, value) in &self.keywords {
            map.serialize_entry(key, value)?;
        }
        if !self.examples.is_empty() {
            map.serialize_entry("examples", self.examples)?;
        }
        if !self.tags.is_empty() {
            map.serialize_entry("enum", &self.tags)?;
        }
        if !self.media_types.is_empty() {
            let has_ranges = self.media_types.iter().any(|name| name.contains('*'));
            map.serialize_entry(if has_ranges { "examples" } else { "enum" }, &self.media_types)?;
        }
        if self.is_multipart {
            map.serialize_entry("x-multipart", &true)?;
        }
        if let Some(kind) = self.body_kind {
            map.serialize_entry("x-body", kind)?;
        }
        if self.passes_null {
            map.serialize_entry("x-nullable", &true)?;
        }
        if !self.properties.is_empty() {
            map.serialize_entry("properties", &self.properties)?;
        }
        if !self.required.is_empty() {
            map.serialize_entry("required", &self.required)?;
        }
        for (key, part) in
            [("items", &self.items), ("additionalProperties", &self.other_properties)]
        {
            if let Some(part) = part {
                map.serialize_entry(key, part)?;
            }
        }
        // Always write `anyOf` and never `oneOf`, since variants that were cut short may overlap.
        if !self.variants.is_empty() {
            map.serialize_entry("anyOf", &self.variants)?;
        }
        map.end()
    }
}

pub struct Schemas<'a> {
    document: &'a Document<'a>,
    subtypes: Subtypes<'a>,
    /// The size in bytes to which each schema is cut, as far as that is possible.
    most_bytes: usize,
    /// The size of the schemas read for the current operation. Once it exceeds [`OPERATION_BYTES`],
    /// no more are read.
    pub operation_bytes: Cell<usize>,
    /// A cache of response schemas, since many operations return the same type or a list of it. The
    /// key is the reference, and whether the response is a list.
    responses: RefCell<HashMap<(&'a str, bool), Rc<RawValue>>>,
    /// The references that could not be followed.
    pub broken: RefCell<IndexSet<Problem>>,
}

impl<'a> Schemas<'a> {
    pub fn new(document: &'a Document<'a>, most_bytes: usize) -> Self {
        let (operation_bytes, responses, broken) = Default::default();
        let subtypes = Subtypes::new(document);
        Self { document, subtypes, most_bytes, operation_bytes, responses, broken }
    }

    pub fn read(&self, node: &'a Node<'a>, usage: Use) -> Schema<'a> {
        let is_response = usage == Use::Response;
        let attempts = if is_response { &RESPONSE_ATTEMPTS[..] } else { &REQUEST_ATTEMPTS };
        let attempt = |&(depth, kept): &(usize, Detail)| {
            // A request's bare structure gets a larger limit, since it decides how the request is
            // sent, such as which fields are files.
            let is_needed = kept == Detail::Structure && !is_response;
            let most_bytes = if is_needed { OPERATION_BYTES / 2 } else { self.most_bytes };
            let path = Vec::new();
            let mut walk =
                Walk { schemas: self, usage, kept, parts: 0, bytes: 0, most_bytes, path };
            let schema = walk.read(node, depth);
            (!walk.is_over_its_limits()).then_some((schema, walk.bytes))
        };
        if self.operation_bytes.get() > OPERATION_BYTES {
            return Schema::default();
        }
        let (schema, bytes) = attempts.iter().find_map(attempt).unwrap_or_default();
        self.operation_bytes.update(|total| total + bytes);
        schema
    }

    pub fn response(&self, node: &'a Node<'a>) -> Option<Rc<RawValue>> {
        let only_reference =
            |node: &'a Node<'a>| node.get("$ref").text().filter(|_| node.members().count() == 1);
        let is_list = node.get("type").text() == Some("array") && node.members().count() == 2;
        let key =
            only_reference(if is_list { node.get("items") } else { node }).map(|it| (it, is_list));
        if let Some(known) = key.and_then(|key| self.responses.borrow().get(&key).cloned()) {
            return Some(known);
        }
        let json =
            to_raw_value(&self.read(node, Use::Response)).ok().filter(|it| it.get() != "{}")?;
        let json: Rc<RawValue> = json.into();
        self.responses.borrow_mut().extend(key.map(|key| (key, json.clone())));
        Some(json)
    }
}

struct Walk<'s, 'a> {
    schemas: &'s Schemas<'a>,
    usage: Use,
    kept: Detail,
    parts: usize,
    bytes: usize,
    most_bytes: usize,
    /// The schema nodes from the root down to the current one, for detecting recursion.
    path: Vec<&'a Node<'a>>,
}

impl<'a> Walk<'_, 'a> {
    fn is_over_its_limits(&self) -> bool {
        self.parts > MOST_PARTS || self.bytes > self.most_bytes
    }

    fn description_chars(&self) -> usize {
        LONGEST_DESCRIPTION.min(self.schemas.most_bytes / 8)
    }

    fn read(&mut self, node: &'a Node<'a>, depth: usize) -> Schema<'a> {
        let description_chars = Some(self.description_chars());
        let mut schema = Schema { description_chars, ..Schema::default() };
        self.bytes += PART_BYTES;
        self.merge(&mut schema, node, depth);
        let Schema { properties, required, .. } = &mut schema;
        required.retain(|name| properties.get(name).is_none_or(|property| !property.is_absent));
        if properties.values().any(|property| property.is_absent) {
            properties.retain(|_, property| !property.is_absent);
        }
        schema
    }

    /// Merges the keywords of `node` into `schema`. Where they conflict, the earlier value is kept.
    fn merge(&mut self, schema: &mut Schema<'a>, node: &'a Node<'a>, depth: usize) {
        self.parts += 1;
        if self.is_over_its_limits() || self.path.len() >= DEEPEST_NESTING {
            return;
        }
        // A schema that contains itself shows only its type where it recurs.
        let repeats = self.path.iter().filter(|outer| ptr::eq(**outer, node)).count();
        if repeats > 1 {
            return;
        }
        let depth = if repeats == 0 { depth } else { 0 };
        self.path.push(node);
        let (reference, document) = (node.get("$ref").text(), self.schemas.document);
        if reference.is_none() || document.version == Version::OpenApi31 {
            self.merge_keywords(schema, node, depth);
        }
        match reference.map(|reference| document.target(reference)) {
            Some(Ok(target)) => self.merge(schema, target, depth),
            Some(Err(problem)) => drop(self.schemas.broken.borrow_mut().insert(problem)),
            None => {}
        }
        self.path.pop();
    }

    fn merge_keywords(&mut self, schema: &mut Schema<'a>, node: &'a Node<'a>, depth: usize) {
        let is_request = self.usage != Use::Response;
        self.merge_type(schema, node);
        if depth > 0 && self.kept != Detail::Structure && schema.variants.is_empty() {
            self.merge_subtypes(schema, node, depth);
        }
        for (key, value) in node.members() {
            match key {
                "description" if is_request && self.kept != Detail::Structure => {
                    schema.description = schema.description.or(value.text());
                    self.bytes += value.text().map_or(0, str::len).min(self.description_chars());
                }
                "readOnly" if is_request => schema.is_absent |= value.is_true(),
                "writeOnly" if !is_request => schema.is_absent |= value.is_true(),
                "properties" if depth > 0 => {
                    for (name, property) in value.members().take(MOST_PARTS) {
                        self.bytes += name.len();
                        match schema.properties.get_mut(name) {
                            Some(known) => self.merge(known, property, depth - 1),
                            None => {
                                drop(schema.properties.insert(name, self.read(property, depth - 1)))
                            }
                        }
                    }
                }
                "required" if depth > 0 => {
                    for name in value.items().iter().take(MOST_PARTS).filter_map(Node::text) {
                        if !schema.required.contains(&name) {
                            schema.required.push(name);
                            self.bytes += name.len();
                        }
                    }
                }
                "items" if schema.items.is_none() => {
                    schema.items = Some(self.read(value, depth).into());
                }
                "additionalProperties" if depth > 0 && (value.is_map() || value.is_true()) => {
                    schema.other_properties = Some(self.read(value, depth - 1).into());
                }
                "anyOf" | "oneOf" if schema.variants.is_empty() => {
                    let kinds = value.items().iter().take(MOST_PARTS);
                    schema.variants = kinds.map(|it| self.read(it, depth)).collect();
                }
                _ if self.keeps(key, value) && schema.keywords.iter().all(|(it, _)| *it != key) => {
                    self.keep(schema, key, value);
                }
                _ => {}
            }
        }
        for part in node.get("allOf").items() {
            self.merge(schema, part, depth);
        }
    }

    fn keep(&mut self, schema: &mut Schema<'a>, key: &'a str, value: &'a Node<'a>) {
        let most = match self.kept {
            Detail::All => self.most_bytes,
            Detail::ShortValues => SHORT_VALUE_BYTES,
            Detail::Structure => return,
        };
        let bytes = bytes_up_to(value, most);
        if bytes <= most || self.kept == Detail::All {
            schema.keywords.push((key, value));
            self.bytes += key.len() + bytes;
        } else if let Some(examples) = value.items().get(..EXAMPLES).filter(|_| key == "enum") {
            schema.examples = examples;
            self.bytes += examples.iter().map(|it| bytes_up_to(it, self.most_bytes)).sum::<usize>();
        }
    }

    /// Adds a variant to `schema` for each subtype that the discriminator of `node` can select.
    fn merge_subtypes(&mut self, schema: &mut Schema<'a>, node: &'a Node<'a>, depth: usize) {
        let Some((property, subtypes)) = self.schemas.subtypes.of(node) else { return };
        // Stop if the walk is already inside a subtype, which would otherwise inherit its siblings
        // through its parent.
        let is_entered = |it: &Subtype<'a>| self.path.iter().any(|outer| ptr::eq(*outer, it.node));
        if subtypes.is_empty() || subtypes.iter().any(is_entered) {
            return;
        }
        for Subtype { node, tags } in subtypes.iter().take(MOST_PARTS) {
            let mut kind = self.read(node, depth);
            let tag = kind.properties.entry(property).or_default();
            if !tag.keywords.iter().any(|(key, _)| matches!(*key, "enum" | "const")) {
                tag.tags.clone_from(tags);
                self.bytes += property.len() + tags.iter().map(|it| it.len()).sum::<usize>();
            }
            schema.variants.push(kind);
        }
        // Without `oneOf` or `anyOf`, a value may also be of the parent type itself.
        if node.find("oneOf").or(node.find("anyOf")).is_none() {
            schema.variants.push(Schema::of_type("object"));
        }
    }

    fn merge_type(&self, schema: &mut Schema<'a>, node: &'a Node<'a>) {
        let declared = node.get("type");
        let is_nullable = node.get("nullable").is_true() || node.get("x-nullable").is_true();
        if schema.types.is_empty() {
            let names =
                declared.items().iter().chain([declared]).filter_map(|name| match name.text() {
                    Some("file") => Some("string"),
                    name => name.filter(|name| is_type(name)),
                });
            schema.types.extend(names);
            // YAML reads an unquoted `type: null` as the null value, not as the type's name.
            let lists_null =
                declared.items().contains(&Node::Null) || node.find("type") == Some(&Node::Null);
            if lists_null
                || is_nullable && !schema.types.is_empty() && !schema.types.contains(&"null")
            {
                schema.types.push("null");
            }
        }
        schema.passes_null |= is_nullable && self.usage != Use::Response;
        schema.is_file |= self.usage == Use::Upload
            && (declared.text() == Some("file")
                || matches!(node.get("format").text(), Some("binary" | "file"))
                || node.get("contentEncoding").text() == Some("binary")
                || node.find("contentMediaType").is_some()
                    && node.find("contentEncoding").is_none());
    }

    fn keeps(&self, key: &str, value: &Node<'_>) -> bool {
        match key {
            "enum" => !value.items().is_empty(),
            "const" => true,
            _ if self.usage == Use::Response => false,
            "default" => true,
            "format" | "pattern" | "contentEncoding" | "contentMediaType" => value.text().is_some(),
            "minimum" | "maximum" | "minLength" | "maxLength" | "minItems" | "maxItems" => {
                matches!(value, Node::Number(_))
            }
            _ => false,
        }
    }
}

/// Estimates the length of `value` as JSON, and stops counting once it exceeds `most`.
fn bytes_up_to(value: &Node<'_>, most: usize) -> usize {
    let parts = value.items().iter().map(|item| ("", item)).chain(value.members());
    let mut bytes = 3 + value.scalar().map_or(0, |text| text.len());
    for (key, part) in parts {
        let Some(rest) = most.checked_sub(bytes) else { break };
        bytes += key.len() + bytes_up_to(part, rest);
    }
    bytes
}

fn is_type(name: &str) -> bool {
    matches!(name, "string" | "integer" | "number" | "boolean" | "array" | "object" | "null")
}
