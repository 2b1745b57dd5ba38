//! What a server receives of the arguments that code gives.

use serde_json::json;

use crate::support::Home;

#[test]
fn none_is_left_out_unless_the_schema_allows_null() {
    let number = json!({"type": "number"});
    let filter = json!({"type": "object", "properties": {"since": number, "label": {}}});
    let properties = json!({
        "needed": number, "page": number, "state": {"enum": ["open"]}, "by_reference": {"$ref": "#/$defs/n"},
        "either": {"anyOf": [number, {"type": "string"}]},
        "typed": {"type": ["number", "null"]}, "optional": {"anyOf": [number, {"type": "null"}]},
        "legacy": {"type": "number", "nullable": true}, "any": {},
        "filters": {"anyOf": [{"type": "array", "items": filter}, {"type": "null"}]},
    });
    let schema = json!({"properties": properties, "required": ["needed"], "$defs": {"n": number}});
    let home =
        Home::new().server_with_tools("stub", &json!([{"name": "echo", "inputSchema": schema}]));
    let call = "(await mcp_stub.echo(**dict.fromkeys('needed page state by_reference either typed \
        optional legacy any'.split()), filters=[{'since': None, 'label': None}])).data";
    let sent = json!({
        "needed": null, "typed": null, "optional": null, "legacy": null, "any": null,
        "filters": [{"label": null}],
    });
    assert_eq!(home.start().value(call), sent);
}
