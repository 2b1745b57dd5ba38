//! How a description's schemas become signatures.

mod sizes;

use serde_json::{Value, json};

use super::{Site, described, parameter, sent, signatures};
use crate::support::{Home, assert_contains};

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
    let call = "post_a(body=dict.fromkeys(['typed', 'untyped', 'sibling', 'union']))";
    let reply = home.start().ok(&format!("r = await mcp_api.{call}"));
    assert!(reply.contains("`body['sibling']` is None"), "{reply}");
    assert_eq!(site.requests()[0]["body"], r#"{"typed":null,"untyped":null,"union":null}"#);
    assert!(signature("3.1.0", schemas).contains("'sibling': NotRequired[Literal['a']]"));
}

#[test]
fn an_operator_in_a_parameters_name_is_spelled_out() {
    let names = ["DateSent", "DateSent<", "DateSent>", "n[>=]", "n!=", "名前", "年齢"];
    let operation =
        json!({"operationId": "op", "parameters": names.map(|it| parameter(it, "query"))});
    let site = Site::new();
    let home = site.home(&described(json!({"/a": {"get": operation}})), json!({}));
    assert_eq!(
        signatures(&home)[0].replace(": str = ...", ""),
        "op(DateSent, DateSent_lt, DateSent_gt, n_gte, n_ne, 名前, 年齢)"
    );
    assert_eq!(
        sent(&mut home.start(), "op(DateSent_lt=9, DateSent_gt=1, n_gte=2, n_ne=3, 年齢=4)")["line"],
        "GET /v1/a?DateSent%3C=9&DateSent%3E=1&n%5B%3E%3D%5D=2&n%21%3D=3&%E5%B9%B4%E9%BD%A2=4"
    );
}

/// For the request and the reply, each kind's values of `kind` and its other own fields.
fn kinds(home: &Home) -> [Value; 2] {
    let mut client = home.start();
    client.ok("[docs] = await runtime.query_tool_docs('api', detail='full')\n\
        def kinds(schema): return [[it.pop('kind').get('enum'), *it] for kind in schema.get('anyOf', []) if (it := kind.get('properties'))]");
    ["docs['inputSchema']['properties']['body']", "docs['outputSchema']"]
        .map(|schema| client.value(&format!("kinds({schema})")))
}

#[test]
fn the_subtypes_of_a_discriminator_are_documented_however_they_are_declared() {
    let own = |field: &str| json!({"type": "object", "properties": {field: {"type": "integer"}}});
    let extending = |parent, field| json!({"allOf": [to(parent), own(field)]});
    let parent = |mapping| {
        let discriminator = json!({"propertyName": "kind", "mapping": mapping});
        json!({"type": "object", "properties": {"kind": {"type": "string"}}, "discriminator": discriminator})
    };
    let mapping =
        json!({"cat": "#/components/schemas/Cat", "tom": "Cat", "dog": "dog.json", "x": "Main"});
    let (cat, mapped) =
        (extending("Main", "lives"), json!([[["cat", "tom"], "lives"], [["dog"], "bark"]]));
    let mut listing = parent(mapping.clone());
    listing["oneOf"] = json!([to("Cat")]);
    let site = Site::new();
    for (schemas, expected) in [
        (json!({"Main": parent(mapping), "Cat": cat}), mapped.clone()),
        (json!({"Main": listing, "Cat": own("lives")}), mapped),
        (
            json!({"Main": parent(json!({})), "Cat": cat, "Lion": extending("Cat", "mane")}),
            json!([[["Cat"], "lives"], [["Lion"], "lives", "mane"]]),
        ),
        // A subtype that is asked for by name has no siblings.
        (
            json!({"Main": to("Cat"), "Pet": parent(json!({"cat": "Cat", "dog": "dog.json"})), "Cat": extending("Pet", "lives")}),
            json!([]),
        ),
    ] {
        let home = home_with(&site, "3.0.3", schemas.clone());
        home.write("apis/dog.json", own("bark").to_string());
        assert_eq!(kinds(&home), [expected.clone(), expected], "{schemas}");
        assert_contains(&signatures(&home)[0], "'lives': NotRequired[int]");
    }
}
