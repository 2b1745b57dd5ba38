//! Getting the value out of a tool's result, in each of the shapes that real servers send.

use serde_json::{Value, json};

use crate::support::{Client, Home, assert_contains};

fn texts(texts: &[&str]) -> Value {
    json!({"content": Vec::from_iter(texts.iter().map(|text| json!({"type": "text", "text": text})))})
}

fn structured(text: &[&str], value: Value) -> Value {
    let mut result = texts(text);
    result["structuredContent"] = value;
    result
}

fn with_block(mut result: Value, block: Value) -> Value {
    result["content"].as_array_mut().unwrap().push(block);
    result
}

fn with_file(result: Value, text: &str) -> Value {
    with_block(result, json!({"type": "resource", "resource": {"uri": "repo://a", "text": text}}))
}

/// Has the server send `result`, which becomes `r`.
fn receive(client: &mut Client, result: &Value) {
    client.ok(&format!("r = await mcp_stub.verbatim(json_text={})", json!(result.to_string())));
}

#[test]
fn data_json_and_rows_of_every_shape() {
    let (one, two) = (r#"{"a": 1}"#, r#"{"a": 2}"#);
    let (row, rows) = (json!({"a": 1}), json!([{"a": 1}, {"a": 2}]));
    let (list, literal) = (rows.to_string(), "[{'a': 1}, {'a': 2}]");
    let (wrapped, as_text) = (json!({"result": rows}), json!({"content": list}));
    let own = json!({"result": 1});
    let home = Home::with_stub();
    let mut client = home.start();
    for (result, expected) in [
        (texts(&[one]), json!([row, row, [row]])),
        (texts(&[one, two]), json!([rows, rows, rows])),
        (texts(&["[1,", "2]"]), json!([[1, 2], [1, 2], [1, 2]])),
        (texts(&[literal]), json!([literal, rows, rows])),
        (structured(&[one, two], wrapped.clone()), json!([wrapped, rows, rows])),
        (structured(&[], json!({"result": []})), json!([{"result": []}, [], []])),
        (structured(&[&list], as_text.clone()), json!([as_text, rows, rows])),
        (structured(&[&own.to_string()], own.clone()), json!([own, own, [own]])),
        (with_file(texts(&["Fetched"]), one), json!([format!("Fetched\n{one}"), row, [row]])),
        (with_file(texts(&[one]), "notes"), json!([row, row, [row]])),
    ] {
        receive(&mut client, &result);
        assert_eq!(client.value("[r.data, r.json(), r.rows]"), expected, "{result}");
    }
}

#[test]
fn prose_is_rows_from_a_tool_that_gives_no_json() {
    let home = Home::with_stub();
    let mut client = home.start();
    for prose in [&[][..], &["no rows"], &["ann", "bob"], &["1,200"], &["..."]] {
        receive(&mut client, &texts(prose));
        assert_eq!(client.value("[r.data, r.rows]"), json!([prose.join("\n"), prose]));
        client.run("r.json()").fails_with("neither JSON nor a Python literal, so use `.text`");
    }
    receive(&mut client, &texts(&[r#""ann""#]));
    assert_eq!(client.value("r.rows"), json!(["ann"]));
}

const NOT_ROWS: &str = "prose in place of its rows";

#[test]
fn prose_is_not_rows_from_a_tool_that_has_given_json() {
    let error = texts(&["Database error: no such table"]);
    for (earlier, is_remembered) in [
        (texts(&[r#"[{"a": 1}]"#]), true),
        (texts(&["[{'a': 1}]"]), false),
        (structured(&["[1]"], json!({"content": "[1]"})), false),
    ] {
        let home = Home::with_stub();
        let mut client = home.start();
        receive(&mut client, &earlier);
        receive(&mut client, &error);
        for rows in ["r.rows", "runtime.last_results()[-1].rows"] {
            client.run(rows).fails_with(NOT_ROWS).fails_with("no such table");
        }
        receive(&mut client, &texts(&[r#""Error: no table""#]));
        client.run("r.rows").fails_with(NOT_ROWS).fails_with("no table");
        receive(&mut client, &texts(&[]));
        assert_eq!(client.ok("r.rows"), "[]");
        if is_remembered {
            let mut later = home.start();
            receive(&mut later, &error);
            later.run("r.rows").fails_with(NOT_ROWS);
        }
    }
}

#[test]
fn prose_is_not_rows_in_the_results_of_a_plan() {
    let tools =
        json!([{"name": "verbatim", "inputSchema": {}, "outputSchema": {"type": "object"}}]);
    let home = Home::new().server_with_tools("stub", &tools);
    let mut client = home.start();
    let call = format!("mcp_stub.verbatim(json_text={})", json!(texts(&["Try later"]).to_string()));
    client.ok(&format!("with runtime.plan() as plan: await {call}\n[r] = await plan.apply()"));
    for rows in ["r.rows", "plan.writes()[0]['result'].rows"] {
        client.run(rows).fails_with(NOT_ROWS);
    }
}

#[test]
fn prose_is_not_rows_from_a_tool_that_declares_json_or_reports_a_failure() {
    let wrapping = |kind| json!({"type": "object", "properties": {"result": {"type": kind}}});
    for (schema, is_error, raises) in [
        (json!({"type": "object"}), false, true),
        (wrapping("array"), false, true),
        (wrapping("string"), false, false),
        (wrapping("string"), true, true),
    ] {
        let tools = json!([{"name": "verbatim", "inputSchema": {}, "outputSchema": schema}]);
        let home = Home::new().server_with_tools("stub", &tools);
        let mut result = texts(&["Try later"]);
        result["isError"] = is_error.into();
        let arguments = json!({"json_text": result.to_string()});
        let code = format!("(await runtime.call_tool('stub', 'verbatim', {arguments})).rows");
        let reply = home.start().run(&code);
        if raises {
            reply.fails_with(NOT_ROWS);
        } else {
            assert_eq!(reply.success(), "['Try later']");
        }
    }
}

#[test]
fn the_text_of_an_embedded_resource_is_text() {
    let home = Home::with_stub();
    let mut client = home.start();
    receive(&mut client, &with_file(texts(&["Fetched"]), "green tea"));
    assert_eq!(client.value("r.text"), "Fetched\ngreen tea");
}

#[test]
fn a_key_of_the_data_is_found_on_the_result() {
    let home = Home::with_stub();
    let mut client = home.start();
    receive(&mut client, &texts(&[r#"{"entities": [1], "isError": true, "content": 2}"#]));
    assert_eq!(
        client.ok("r.get('entities', []), r['entities'], 'entities' in r, r.get('x', 0), 'x' in r"),
        "([1], [1], True, 0, False)"
    );
    // The protocol's own keys never come from the data.
    assert_eq!(
        client.ok("r['isError'], r.get('isError'), r['content'][0]['type'], list(r)"),
        "(False, None, 'text', ['content'])"
    );
    client.run("r['x']").fails_with("the tool's own value is in `.data`");
}

#[test]
fn a_final_result_shows_its_data_and_all_that_came_with_it() {
    let home = Home::with_stub();
    let mut client = home.start();
    let link = json!({"type": "resource_link", "uri": "repo://a"});
    for (result, shown) in [
        (texts(&[r#"{"a": null}"#]), "{'a': None}"),
        (texts(&["one\ntwo"]), "one\ntwo"),
        (structured(&["one\ntwo"], json!({"content": "one\ntwo"})), "one\ntwo"),
        (with_block(texts(&["See"]), link), "See\n{'type': 'resource_link', 'uri': 'repo://a'}"),
    ] {
        receive(&mut client, &result);
        assert_eq!(client.ok("r"), shown);
    }
    assert_eq!(
        client.ok("asyncio.gather(mcp_stub.echo(n=1), runtime.call_tool('stub', 'fail'))"),
        "[{'n': 1}, 'The tool reported an error: no such row']"
    );
    let reply = client.run("await mcp_stub.picture()");
    assert_eq!((&*reply.text, &reply.result["content"][1]["type"]), ("Success", &json!("image")));
    let too_many = client.ok("[await mcp_stub.picture()] * 11");
    assert_contains(&too_many, "An image was not shown: over the display limit");
}

#[test]
fn data_that_only_describes_an_image_is_displayed_as_data() {
    let home = Home::with_stub();
    let mut client = home.start();
    receive(&mut client, &texts(&[r#"{"mimeType": "image/png"}"#]));
    assert_eq!(client.ok("display(r)"), "{'mimeType': 'image/png'}");
}
