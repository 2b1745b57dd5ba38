//! Checks arguments against a tool's input schema.

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde_json::{Value, json};

use crate::base::text;
use crate::upstream::tools::Tool;

const LOCATION: &str = "mem:///input";

pub struct Validator(Schemas, SchemaIndex);

impl Validator {
    /// Loads the standard's own schemas, which are many small allocations that are never freed. Made
    /// on first use in a busy process, they would be scattered, and each would keep a page of memory.
    pub fn load_meta_schemas() {
        let mut compiler = Compiler::new();
        let _ = compiler.add_resource(LOCATION, json!({}));
        let _ = compiler.compile(LOCATION, &mut Schemas::new());
    }

    /// Compiles a tool's input schema. Returns `None` if it is invalid, as many servers' schemas
    /// are.
    pub fn of(tool: &Tool) -> Option<Self> {
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        // An empty loader replaces the default, which would read any file that a server's `$ref`
        // names.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let mut schema = tool.parsed()["inputSchema"].take();
        admit_nulls(&mut schema);
        compiler.add_resource(LOCATION, schema).ok()?;
        let index = compiler.compile(LOCATION, &mut schemas).ok()?;
        Some(Self(schemas, index))
    }

    /// Describes the first way in which `arguments` violate the schema, or returns `None` if they
    /// fit.
    pub fn mismatch(&self, arguments: &Value) -> Option<String> {
        let error = self.0.validate(arguments, self.1).err()?;
        let ValidationError { instance_location, kind, .. } = deepest(&error);
        let place = instance_location.to_string();
        let place = place.strip_prefix('/').unwrap_or("arguments");
        Some(text::shorten(&format!("{place}: {kind}"), 200).into_owned())
    }
}

/// Rewrites `nullable` and `x-nullable` in standard JSON Schema. Calls obey those keywords, but the
/// validator does not know them.
fn admit_nulls(schema: &mut Value) {
    match schema {
        Value::Array(parts) => parts.iter_mut().for_each(admit_nulls),
        Value::Object(keywords) => {
            keywords.values_mut().for_each(admit_nulls);
            if !["nullable", "x-nullable"]
                .iter()
                .any(|key| keywords.get(*key) == Some(&json!(true)))
            {
                return;
            }
            if let Some(name @ Value::String(_)) = keywords.get_mut("type") {
                *name = json!([name]);
            }
            let nulls = [
                ("type", json!("null")),
                ("enum", Value::Null),
                ("anyOf", json!({"type": "null"})),
            ];
            for (key, null) in nulls {
                let allowed = keywords.get_mut(key).and_then(Value::as_array_mut);
                if let Some(allowed) = allowed.filter(|allowed| !allowed.contains(&null)) {
                    allowed.push(null);
                }
            }
        }
        _ => {}
    }
}

/// Returns the most deeply nested cause of a validation error. Among a union's alternatives, the
/// one that matched furthest gives the most useful message.
fn deepest<'a, 's, 'v>(error: &'a ValidationError<'s, 'v>) -> &'a ValidationError<'s, 'v> {
    let causes = error.causes.iter().rev().map(deepest);
    causes.max_by_key(|cause| cause.instance_location.tokens.len()).unwrap_or(error)
}
