//! A description takes at most ten times its size in memory, plus 20 MB, whatever it shares.

use serde_json::{Value, json};

use super::{Site, described, to};
use crate::support::{Bridge, Reply, assert_contains};

const USES: usize = 1400;

/// Loads, searches and lists the description, checks the memory that took, and then runs `code`.
#[track_caller]
fn within_its_memory(paths: Value, components: Value, code: &str) -> Reply {
    let mut description = described(paths);
    description["components"] = components;
    let bound = 10 * description.to_string().len() as u64 / 1_000_000 + 20;
    let home = Site::new().home(&description, json!({})).env("MCP_BRIDGE_INDEX_TIMEOUT", "50");
    let mut client = home.start();
    client.ok("import contextlib");
    let before = client.peak_data_megabytes();
    client.ok("await runtime.search_tool_docs('post')\nwith contextlib.suppress(runtime.MCPError): dir(mcp_api)\nNone");
    let growth = client.peak_data_megabytes().saturating_sub(before);
    assert!(growth <= bound, "{growth} MB, where {bound} are allowed");
    client.run(code)
}

fn long_enum() -> Value {
    json!({"type": "string", "enum": Vec::from_iter((0..80_000).map(|it| format!("v{it:06}")))})
}

fn taking(schema: Value) -> Value {
    let content = json!({"content": {"application/json": {"schema": schema}}});
    json!({"post": {"requestBody": content, "responses": {"200": content}}})
}

fn many_paths(item: &Value) -> Value {
    Value::from_iter((0..USES).map(|it| (format!("/{it}"), item.clone())))
}

const BODY: &str = "print(json.dumps(runtime.query_tool_docs_sync('api', 'post_0', 'full')[0]['inputSchema']['properties']['body']";

#[test]
fn properties_may_share_a_long_value() {
    let long_default = json!({"type": "string", "default": "x".repeat(800_000)});
    for (shared, expected) in [
        (long_enum(), r#"{"type": "string", "examples": ["v000000", "v000001", "v000002"]}"#),
        (long_default, r#"{"type": "string"}"#),
    ] {
        let properties = Value::from_iter((0..USES).map(|it| (format!("p{it}"), to("Shared"))));
        let paths = json!({"/0": taking(json!({"type": "object", "properties": properties}))});
        let code = format!("{BODY}['properties']['p1399']))");
        let reply = within_its_memory(paths, json!({"schemas": {"Shared": shared}}), &code);
        assert_eq!(reply.success(), expected);
    }
}

#[test]
fn operations_may_share_a_large_schema() {
    let zones = Vec::from_iter((0..5000).map(|it| format!("zone/{it}")));
    let shared =
        json!({"properties": {"zone": {"type": "string", "enum": zones}, "on": {"enum": ["a"]}}});
    let components = json!({"schemas": {"Shared": shared}});
    let code = format!("{BODY}))");
    let body = within_its_memory(many_paths(&taking(to("Shared"))), components, &code).success();
    assert_contains(&body, r#""examples": ["zone/0", "zone/1", "zone/2"]}, "on": {"enum": ["a"]}"#);
}

#[test]
fn operations_may_share_long_descriptions_of_parameters() {
    let long =
        |it| json!({"name": format!("p{it}"), "in": "query", "description": "word ".repeat(400)});
    let components =
        json!({"parameters": Value::from_iter((0..8).map(|it| (it.to_string(), long(it))))});
    let uses =
        Vec::from_iter((0..8).map(|it| json!({"$ref": format!("#/components/parameters/{it}")})));
    let paths = many_paths(&json!({"post": {"parameters": uses}}));
    assert_eq!(within_its_memory(paths, components, "len(dir(mcp_api))").success(), "1400");
}

#[test]
fn tools_that_cannot_be_made_small_enough_are_refused_early() {
    let paths = many_paths(&json!({"$ref": "#/components/pathItems/a"}));
    let components = json!({"pathItems": {"a": {"post": {"description": "x".repeat(800_000)}}}});
    within_its_memory(paths, components, "dir(mcp_api)")
        .fails_with("its tools are over the limit of");
}
