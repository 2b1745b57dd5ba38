//! How a description's schemas become signatures.

use serde_json::{Value, json};

use super::{Site, sent, signatures};
use crate::support::Home;

/// `post_a` takes and gives the schema `Main`.
fn home_with(site: &Site, version: &str, schemas: Value) -> Home {
    let main = json!({"required": true, "content": {"application/json": {"schema": to("Main")}}});
    let paths = json!({"/a": {"post": {"requestBody": main, "responses": {"201": main}}}});
    let description =
        json!({"openapi": version, "paths": paths, "components": {"schemas": schemas}});
    site.home(&description, json!({}))
}

fn to(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn signature(version: &str, schemas: Value) -> String {
    signatures(&home_with(&Site::new(), version, schemas)).remove(0)
}

#[test]
fn references_may_be_circular_or_multiply() {
    let main = json!({"type": "object", "properties": {"kids": {"type": "array", "items": to("Main")}, "loop": to("Loop")}});
    let tree = "{'kids': NotRequired[list[dict]], 'loop': NotRequired[Any]}";
    assert_eq!(
        signature("3.0.3", json!({"Main": main, "Loop": to("Loop")})),
        format!("post_a(body: {tree}) -> {tree}")
    );

    let mut schemas =
        json!({"Main": {"type": "object", "properties": {"a": to("0"), "z": {"type": "integer"}}}});
    for level in 0..30 {
        let fields = (0..30).map(|field| (field.to_string(), to(&(level + 1).to_string())));
        schemas[level.to_string()] =
            json!({"type": "object", "properties": Value::from_iter(fields)});
    }
    let home = home_with(&Site::new(), "3.0.3", schemas);
    let body = "(await runtime.query_tool_docs('api', detail='full'))[0]['inputSchema']['properties']['body']";
    assert_eq!(
        home.start().value(&format!("{body}['properties']['z']")),
        json!({"type": "integer"})
    );
}

#[test]
fn all_of_is_merged_and_a_field_may_travel_one_way() {
    let base = json!({"type": "object", "required": ["id"], "properties": {
        "id": {"type": "integer", "readOnly": true},
        "secret": {"type": "string", "writeOnly": true},
    }});
    let more = json!({"required": ["name", "secret"], "properties": {"name": {"type": "string"}}});
    assert_eq!(
        signature("3.0.3", json!({"Main": {"allOf": [to("Base"), more]}, "Base": base})),
        "post_a(body: {'secret': str, 'name': str}) -> {'id': int, 'name': str}"
    );
}

#[test]
fn null_is_offered_as_each_version_says() {
    let schemas = json!({"Text": {"type": "string"}, "Main": {"type": "object", "properties": {
        "typed": {"type": "string", "nullable": true},
        "untyped": {"allOf": [to("Text")], "nullable": true},
        "sibling": {"$ref": "#/components/schemas/Text", "nullable": true, "enum": ["a"]},
        "union": {"anyOf": [to("Text"), {"type": "null"}]},
    }}});
    let site = Site::new();
    let home = home_with(&site, "3.0.3", schemas.clone());
    let fields = "{'typed': NotRequired[str | None], 'untyped': NotRequired[str], 'sibling': NotRequired[str], 'union': NotRequired[str | None]}";
    assert_eq!(signatures(&home), [format!("post_a(body: {fields}) -> {fields}")]);
    // The reply, which is the request, fits none of this and is accepted all the same.
    let request = sent(
        &mut home.start(),
        "post_a(body=dict.fromkeys(['typed', 'untyped', 'sibling', 'union']))",
    );
    assert_eq!(request["body"], r#"{"typed":null,"untyped":null,"union":null}"#);
    assert!(signature("3.1.0", schemas).contains("'sibling': NotRequired[Literal['a']]"));
}
