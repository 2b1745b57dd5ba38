//! Tools that a server has and code may not use.

use serde_json::json;

use crate::support::Home;

#[test]
fn a_tool_that_is_not_for_the_model_is_hidden_from_code() {
    let tool = |name, meta| json!({"name": name, "description": "Widget", "_meta": meta});
    let visible_to = |audience| json!({"ui": {"visibility": audience}});
    let tools = json!([
        tool("echo", visible_to(json!(["app"]))),
        tool("write", visible_to(json!([]))),
        tool("big", json!({"openai/visibility": "private"})),
        tool("both", visible_to(json!(["app", "model"]))),
        tool("plain", json!({"ui": {"resourceUri": "ui://a"}})),
    ]);
    let home = Home::new().server_with_tools("app", &tools);
    // The second bridge has the tools from its cache.
    for _ in 0..2 {
        let mut client = home.start();
        let found = "[hit['tool'] for hit in await runtime.search_tool_docs('widget')]";
        for code in
            ["dir(mcp_app)", found, "[it['name'] for it in await runtime.list_tools('app')]"]
        {
            assert_eq!(client.value(code), json!(["both", "plain"]), "{code}");
        }
        client.run("runtime.query_tool_docs_sync('app', 'big')").fails_with("own user interface");
        for call in ["mcp_app.echo()", "mcp_app.Echo()", "runtime.call_tool('app', 'write')"] {
            client.run(&format!("await {call}")).fails_with("own user interface");
        }
        client.finish();
    }
}
