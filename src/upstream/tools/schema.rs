//! What a tool's JSON Schema says of an object's fields. References may be broken or cyclic.

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

/// Bounds the work on cyclic and exponential references.
const MOST_STEPS: usize = 200;

pub struct Field<'a> {
    pub name: &'a str,
    pub schema: &'a Value,
    /// What else it may be, where the object is one of several kinds.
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

/// One bounded look into a schema.
pub struct Walk<'a> {
    root: &'a Value,
    steps: usize,
}

impl<'a> Walk<'a> {
    pub fn of(root: &'a Value) -> Self {
        Self { root, steps: 0 }
    }

    /// Counts a step, and says whether there was one left.
    pub fn step(&mut self) -> bool {
        self.steps += 1;
        self.steps <= MOST_STEPS
    }

    /// A broken or endless reference leads to the schema that allows anything.
    pub fn resolve(&mut self, mut schema: &'a Value) -> &'a Value {
        while let Some(reference) = schema["$ref"].as_str() {
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            schema = target.filter(|_| self.step()).unwrap_or(&Value::Null);
        }
        schema
    }

    /// Through references, `allOf` and unions. A union requires only what all its kinds do.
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

    /// Adds to `declared`, and returns the required names.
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

    /// True where the schema does not say.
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
