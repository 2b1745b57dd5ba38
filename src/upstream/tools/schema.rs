//! What a tool's JSON Schema says of an object's fields. References may be broken or cyclic.

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

/// The most steps in one walk of a schema, which bounds the work on cyclic or exponential
/// references.
const MOST_STEPS: usize = 200;

pub struct Field<'a> {
    pub name: &'a str,
    pub schema: &'a Value,
    /// The field's other schemas, where the object is a union whose variants each declare the
    /// field.
    pub alternatives: Vec<&'a Value>,
    pub required: bool,
}

impl<'a> Field<'a> {
    pub fn schemas(&self) -> impl Iterator<Item = &'a Value> {
        [self.schema].into_iter().chain(self.alternatives.clone())
    }
}

/// The fields of a tool's whole input or output.
pub fn fields(root: &Value) -> Vec<Field<'_>> {
    Walk::of(root).fields(root)
}

/// One traversal of a schema, limited to a fixed number of steps.
pub struct Walk<'a> {
    root: &'a Value,
    steps: usize,
}

impl<'a> Walk<'a> {
    pub fn of(root: &'a Value) -> Self {
        Self { root, steps: 0 }
    }

    /// Counts one step of the walk, and returns whether it is still within the limit.
    pub fn step(&mut self) -> bool {
        self.steps += 1;
        self.steps <= MOST_STEPS
    }

    /// Follows a schema's `$ref`s. A broken or endless reference gives the schema that allows
    /// anything.
    pub fn resolve(&mut self, mut schema: &'a Value) -> &'a Value {
        while let Some(reference) = schema["$ref"].as_str() {
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            schema = target.filter(|_| self.step()).unwrap_or(&Value::Null);
        }
        schema
    }

    /// Returns an object's fields, looking through references, `allOf` and unions. A field of a
    /// union is required only if every variant requires it.
    pub fn fields(&mut self, schema: &'a Value) -> Vec<Field<'a>> {
        let mut declared = IndexMap::new();
        let required = self.gather(schema, &mut declared);
        for name in &required {
            declared.entry(name).or_default();
        }
        let fields = declared.into_iter().map(|(name, mut schemas)| {
            let schema = if schemas.is_empty() { &Value::Null } else { schemas.remove(0) };
            Field { name, schema, alternatives: schemas, required: required.contains(name) }
        });
        fields.collect()
    }

    /// Adds the properties of `schema` to `declared`, and returns the names of the required ones.
    fn gather(
        &mut self,
        schema: &'a Value,
        declared: &mut IndexMap<&'a str, Vec<&'a Value>>,
    ) -> IndexSet<&'a str> {
        let schema = self.resolve(schema);
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            declared.entry(name).or_default().push(property);
        }
        let mut required: IndexSet<_> =
            items(&schema["required"]).filter_map(Value::as_str).collect();
        let mut gather = |part| self.step().then(|| self.gather(part, declared));
        required.extend(items(&schema["allOf"]).filter_map(&mut gather).flatten());
        let kinds = variants(schema).filter(|variant| variant["type"] != "null");
        let in_all = kinds.filter_map(gather).reduce(|so_far, next| &so_far & &next);
        required.extend(in_all.into_iter().flatten());
        required
    }

    /// Whether `schema` allows null, which it does unless it says otherwise.
    fn allows_null(&mut self, schema: &'a Value) -> bool {
        let schema = self.resolve(schema);
        if schema["nullable"] == true || schema["x-nullable"] == true || !self.step() {
            return true;
        }
        let is_listed = |key, wanted: &Value| {
            schema
                .get(key)
                .is_none_or(|listed| listed == wanted || items(listed).any(|item| item == wanted))
        };
        is_listed("type", &"null".into())
            && is_listed("enum", &Value::Null)
            && schema.get("const").is_none_or(Value::is_null)
            && items(&schema["allOf"]).all(|part| self.allows_null(part))
            && (variants(schema).next().is_none()
                || variants(schema).any(|variant| self.allows_null(variant)))
    }
}

/// Whether `None` for this field means "not given": it is optional, and may not be null.
pub fn omits_null(root: &Value, field: &Field<'_>) -> bool {
    !field.required && !field.schemas().any(|schema| Walk::of(root).allows_null(schema))
}

/// Removes from `value`, at any depth, the nulls that [`omits_null`] applies to.
pub fn omit_nulls(root: &Value, schema: &Value, value: &mut Value) {
    let mut walk = Walk::of(root);
    match value {
        Value::Object(members) => {
            for field in walk.fields(schema) {
                match members.get_mut(field.name) {
                    Some(Value::Null) if omits_null(root, &field) => {
                        drop(members.shift_remove(field.name))
                    }
                    Some(member) if field.alternatives.is_empty() => {
                        omit_nulls(root, field.schema, member)
                    }
                    _ => {}
                }
            }
        }
        Value::Array(elements) => {
            let schema = walk.resolve(schema);
            let kinds = [schema].into_iter().chain(variants(schema));
            if let [item] = kinds.filter_map(|kind| kind.get("items")).collect::<Vec<_>>()[..] {
                elements.iter_mut().for_each(|element| omit_nulls(root, item, element));
            }
        }
        _ => {}
    }
}

pub fn variants(schema: &Value) -> impl Iterator<Item = &Value> {
    items(&schema["anyOf"]).chain(items(&schema["oneOf"]))
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
