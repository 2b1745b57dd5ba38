//! Tool calls from the sandbox to stdio servers, well-behaved and not.

use serde_json::json;

use crate::support::{Home, assert_contains};

#[test]
fn a_server_starts_on_first_use_and_stays_warm() {
    let home = Home::with_stub().server("unused", &[]);
    let mut client = home.start();
    assert_eq!(
        client.value("[runtime.discovered_servers(), LOADED_MCP_SERVERS]"),
        json!([["stub", "unused"], []])
    );
    client.ok("await mcp_stub.echo()");
    client.call(json!({"code": "await mcp_stub.echo()", "session": "other"})).success();
    assert_eq!(
        (home.journal("stub", "start").len(), home.journal("unused", "start").len()),
        (1, 0)
    );
    assert_eq!(client.value("[server['name'] for server in LOADED_MCP_SERVERS]"), json!(["stub"]));
}

#[test]
fn an_entry_gives_its_server_arguments_environment_and_directory() {
    let home = Home::new().env("UNRELATED", "x");
    let mut entry = home.stub("notes", &[]);
    entry["env"] = json!({"MODE": "read"});
    entry["cwd"] = json!(home.path("stub"));
    entry["description"] = "My notes".into();
    home.write("elsewhere.json", json!({"mcpServers": {"notes": entry}}).to_string());
    let path = home.path("elsewhere.json");
    let home = home.server("notes", &["loses"]).env("MCP_SERVERS_CONFIG", path);
    let mut client = home.start();
    let probe = client.value("(await mcp_notes.probe()).data");
    assert_eq!(
        (&probe["args"], &probe["cwd"]),
        (&json!(["--stub-name=notes"]), &json!(home.path("stub")))
    );
    assert_eq!(
        (probe["env"]["MODE"].as_str(), probe["env"]["UNRELATED"].as_str()),
        (Some("read"), None)
    );
    assert_eq!(
        client.value("runtime.discovered_servers(detailed=True)"),
        json!([{"name": "notes", "description": "My notes"}])
    );
    let described = client.value("runtime.describe_server('notes')");
    assert_eq!(
        Vec::from_iter(described.as_object().unwrap().keys()),
        ["name", "alias", "cwd", "instructions", "resource_templates", "tools"]
    );
    assert_eq!(described["tools"], client.value("runtime.list_tools_sync('notes')"));
    assert_eq!(described["tools"][1]["alias"], "get_user_info");
    assert_eq!(
        client.value("(await runtime.list_tools('notes'))[1]['inputSchema']"),
        described["tools"][1]["input_schema"]
    );
}

#[test]
fn awkward_names_and_values_survive() {
    let home = Home::new().server("My-Server", &[]);
    let code = r#"
big = 2**70
print((await mcp_my_server.get_user_info({"user-id": big}, from_="é天")).data)
print((await mcp_servers["My-Server"]["get-user.Info"](user_id=-big, from_="\ud800")).data)
print((await runtime.call_tool("My-Server", "echo", {"z": 1.5, "a": {"y": big, "b": None}})).data)
"#;
    let expected = "{'user-id': 1180591620717411303424, 'from': 'é天'}\n\
                    {'user-id': -1180591620717411303424, 'from': '\\ud800'}\n\
                    {'z': 1.5, 'a': {'y': 1180591620717411303424, 'b': None}}";
    assert_eq!(home.start().ok(code), expected);
}

#[test]
fn results_are_untouched() {
    let home = Home::with_stub();
    let code = r#"
sent = {"extra": 1, "content": [{"type": "hologram"}, {"type": "text", "text": "a"}, {"text": "b", "type": "text"}]}
r = await mcp_stub.verbatim(json_text=json.dumps(sent))
json.dumps(r) == json.dumps(sent), r["isError"], r.text, r.data
"#;
    assert_eq!(home.start().ok(code), r"(True, False, 'a\nb', 'a\nb')");
}

#[test]
fn a_thirty_mebibyte_result_arrives() {
    let home = Home::with_stub();
    assert_eq!(home.start().ok("len((await mcp_stub.big(size=30 << 20)).text) >> 20"), "30");
}

#[test]
fn unruly_servers_of_both_eras_work() {
    // The legacy fixture exits on `server/discover`; the modern one refuses `initialize`.
    for option in ["legacy", "modern", "noisy", "paged", "endless-cursor"] {
        let home = Home::new().server("stub", &[option]);
        let code = "names = dir(mcp_stub)\n(await mcp_stub.echo(n=1)).data, 'elicit' in names, len(names) == len(set(names))";
        assert_eq!(home.start().ok(code), "({'n': 1}, True, True)", "{option}");
        if option == "noisy" {
            assert_contains(
                &home.read("MCPs/logs/bridge.log"),
                "[INFO] [mcp:stub] chatter chatter",
            );
        }
    }
}

#[test]
fn gathered_calls_overlap() {
    // No call returns until all fifty have reached the server.
    let home = Home::with_stub();
    let code =
        "len(await asyncio.gather(*(mcp_stub.rendezvous(parties=50, ms=200) for _ in range(50))))";
    assert_eq!(home.start().ok(code), "50");
}

#[test]
fn errors_are_typed_and_helpful() {
    let home = Home::with_stub();
    let mut client = home.start();
    let code = r#"
try: await mcp_stub.fail()
except runtime.ToolError as error: print(error.result.text, isinstance(error, (runtime.MCPError)), isinstance(error, RuntimeError))
(await runtime.call_tool("stub", "fail"))["isError"]
"#;
    assert_eq!(client.ok(code), "no such row True True\nTrue");
    client.run("await mcp_stub.ecko()").fails_with("has no tool 'ecko'\nhint: did you mean echo?");
    client
        .run("mcp_servers['stbu']")
        .fails_with("Unknown MCP server 'stbu'\nhint: did you mean stub?");
    client.run("mcp_stbu").fails_with("hint: the nearest servers are mcp_stub");
    client
        .run("await mcp_stub.get_user_info(from_='a')")
        .fails_with("needs user-id; nothing was sent");
    client.run("await mcp_stub.big(wrong=1)").fails_with("(MCP error -32602)");
    client.run("await mcp_stub.echo(x=object())").fails_with("has no JSON form");
}

#[test]
fn the_servers_argument_starts_and_confines() {
    let home = Home::with_stub().server("other", &[]);
    let mut client = home.start();
    let reply = client.call(json!({"code": "await runtime.list_servers()", "servers": "stub"}));
    assert_eq!(reply.fields, json!({"stdout": ["('stub',)"], "servers": ["stub"]}));
    assert_eq!(home.journal("stub", "start").len(), 1);
    client
        .call(json!({"code": "await mcp_other.echo()", "servers": ["stub"]}))
        .fails_with("not among this run's `servers`");
    assert!(home.journal("other", "start").is_empty());
    assert_eq!(
        client
            .call(json!({"code": "1", "servers": ["stbu"]}))
            .fails_with("did you mean stub?")
            .status(),
        "validation_error"
    );
}

#[test]
fn a_failed_run_lists_its_writes() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    let code = "for n in range(3): await mcp_stub.write(id=n); await mcp_stub.echo()\nawait mcp_stub.write(id=3, then='never')";
    let reply = client.call(json!({"code": code, "timeout": 5}));
    assert_eq!(
        reply.fields["writes"],
        json!([{"server": "stub", "tool": "write", "completed": 3, "inFlight": 1, "failed": 0}])
    );
    reply.fails_with("writes: stub.write: 3 completed, 1 in flight, outcome unknown");
    home.await_journal("stub", "cancelled", 1);
}

#[test]
fn the_clock_stops_while_a_server_starts() {
    let home = Home::new().server("stub", &["start-after=go"]);
    let mut client = home.start();
    let params = json!({"name": "run_python", "arguments": {"code": "await mcp_stub.echo()", "timeout": 1}, "_meta": {"progressToken": 1}});
    let id = client.send("tools/call", params);
    client.await_progress("Running for 2s");
    home.open_gate("go");
    client.reply(id).success();
}

#[test]
fn calls_beyond_the_limit_wait_and_once_cancelled_are_never_sent() {
    let home = Home::with_concurrent_stub(1000);
    let code = r#"
calls = asyncio.gather(*(mcp_stub.write(id=n, then="never") for n in range(1500)))
while runtime.list_servers_sync() and not os.path.exists("/projects/full"): await asyncio.sleep(0.01)
calls.cancel()
await asyncio.gather(calls, return_exceptions=True)
await mcp_stub.echo()
"#;
    let mut client = home.start();
    let id = client.begin(json!({"code": format!("import os{code}")}));
    home.await_journal("stub", "write", 64);
    home.write("MCPs/user_tools/full", "");
    client.reply(id).success();
    assert_eq!(home.journal("stub", "write").len(), 64);
}

#[test]
fn a_call_reported_as_never_sent_is_not_sent_by_a_later_run() {
    let home = Home::with_stub();
    let mut client = home.start();
    assert_contains(&client.ok("asyncio.gather(mcp_stub.write(id=1)); None"), "never sent");
    assert!(!client.ok("asyncio.gather(mcp_stub.write(id=2))").contains("stderr"));
    assert_eq!(home.journal("stub", "write"), ["2"]);
}

#[test]
fn new_tools_underscored_tools_and_an_argument_called_self_work() {
    let home = Home::with_stub();
    home.write("odd.json", json!([{"name": "天気"}, {"name": "_list"}]).to_string());
    home.configure(
        "odd",
        home.stub("odd", &[&format!("catalog={}", home.path("odd.json").display())]),
    );
    let code = "from mcp.servers.odd import *\nawait mcp_stub.grow()\n(await mcp_stub.sprouted()).text, (await mcp_stub.echo(self=1)).data, _list, mcp_odd._";
    assert_eq!(home.start().ok(code), "('new', {'self': 1}, <tool odd._list>, <tool odd._>)");
}

#[test]
fn an_argument_that_json_cannot_hold_is_named_with_its_tool() {
    let home = Home::with_stub();
    let mut client = home.start();
    for (arguments, cause) in [
        ("price=float('nan')", "ValueError: stub.write was not called: `price` is nan, which JSON"),
        ("rows=[{}, {'x': -1e999}]", "stub.write was not called: `rows[1]['x']` is -inf"),
        ("tags=[object()]", "TypeError: stub.write was not called: `tags[0]`: a value of type"),
        ("loop=(a := [], a.append(a))", "Circular reference"),
    ] {
        client.run(&format!("await mcp_stub.write(id=1, {arguments})")).fails_with(cause);
    }
    assert!(home.journal("stub", "write").is_empty());
}
