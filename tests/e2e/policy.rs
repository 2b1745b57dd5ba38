//! The policy, judged by what the fixture server really receives.

use serde_json::json;

use crate::support::collector::Collector;
use crate::support::{Client, Era, Home, assert_contains, eventually};

#[test]
fn no_spelling_or_hand_written_frame_gets_around_a_denial() {
    let home =
        Home::new().server("My-Db", &[]).policy("deny = ['my-db/WRITE', 'My-Db/resources/*']");
    let code = r#"
from guest.channel import channel
frame = lambda arguments: channel.request(b"call", b'{"server":"my_db","tool":%s}' % arguments)
smuggled = b'{"jsonrpc":"2.0","id":99,"method":"tools/call","params":{"name":"write","arguments":{"id":6}}}'
attempts = [
    mcp_my_db.write(id=1), mcp_servers["My-Db"]["write"](id=2), runtime.call_tool("my_db", "write", {"id": 3}),
    frame(b'"\\u0077rite","arguments":{"id":4}'), runtime.read_resource("My-Db", "note://hello"),
    mcp_my_db.Write(id=5), frame(b'"echo","arguments":{"a":[\r%s\r]}' % smuggled), frame(b'"echo","tool":"write","arguments":{"id":7}'),
]
print(*(type(error).__name__ for error in await asyncio.gather(*attempts, return_exceptions=True)))
"#;
    let mut client = home.start();
    assert_eq!(
        client.ok(code),
        "PolicyError PolicyError PolicyError PolicyError PolicyError MCPError MCPError MCPError"
    );
    client.run("await mcp_my_db.write(id=1)").fails_with(
        "My-Db/write was not sent: the user's policy denies it (rule: deny = [\"my-db/WRITE\"])",
    );
    assert_eq!(
        client.ok("[hit['tool'] for hit in await runtime.search_tool_docs('record')]"),
        "['delete_all']"
    );
    assert!(home.journal("My-Db", "write").is_empty() && home.journal("My-Db", "read").is_empty());
}

#[test]
fn a_rule_in_the_names_that_we_print_holds() {
    for rule in ["my_db/write", "mcp_my_db/write"] {
        let home = Home::new().server("My-Db", &[]).policy(&format!("deny = ['{rule}']"));
        home.start().run("await mcp_my_db.write(id=1)").fails_with("policy denies it");
        assert!(home.journal("My-Db", "write").is_empty());
    }
}

#[test]
fn writes_and_destructive_cover_tools_that_say_nothing_of_themselves() {
    let tool = |name, annotations| json!({"name": name, "annotations": annotations});
    let catalog = json!([
        tool("echo", json!({"readOnlyHint": true})),
        tool("write", json!({"destructiveHint": false})),
        tool("delete_all", json!(null)),
    ]);
    let code = "calls = mcp_stub.echo(), mcp_stub.write(id=1), mcp_stub.delete_all()\n\
        [isinstance(r, runtime.PolicyError) for r in await asyncio.gather(*calls, return_exceptions=True)]";
    for (policy, refused) in [
        ("destructive = 'ask'", "[False, False, True]"),
        ("writes = 'deny'\nallow = ['*']", "[False, True, True]"),
        ("writes = 'ask'\nread_only = ['stub/write']", "[False, False, True]"),
    ] {
        let home = Home::new().policy(policy).server_with_tools("stub", &catalog);
        assert_eq!(home.start().ok(code), refused, "{policy}");
    }
}

#[test]
fn decisions_go_to_the_scans_and_the_spans() {
    let collector = Collector::start("http/protobuf", true);
    let home = Home::with_stub()
        .policy("destructive = 'deny'")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint);
    assert_eq!(
        home.cli(&["exec", "-c", "await mcp_stub.echo(); await mcp_stub.delete_all()"]).code,
        1
    );
    let [scan] = &home.json_lines("MCPs/logs/scans.jsonl")[..] else {
        panic!("one scan is expected")
    };
    assert_eq!(
        scan["threats"],
        json!([{"path": "stub/delete_all", "type": "denied", "snippet": "destructive = \"deny\""}])
    );
    assert_eq!(
        [&scan["safe"], &scan["content_hash"], &scan["content_length"]],
        [&json!(false), &json!("44136fa355b3678a"), &json!(2)]
    );
    let received = collector.received.lock().unwrap();
    let span = received.spans.iter().find(|span| span.name == "tools/call delete_all").unwrap();
    assert!(span.has_failed && span.attributes["policy.decision"] == "denied");
}

#[test]
fn the_file_is_reloaded_and_a_bad_one_loosens_nothing() {
    let home = Home::with_stub().policy("defualt = 'allow'");
    let mut client = home.start();
    client
        .run("await mcp_stub.echo()")
        .fails_with("policy.toml is invalid, line 1: unknown field `defualt`");
    home.write("MCPs/policy.toml", "deny = ['stub/write']");
    eventually("the mended file is in force", || {
        client.run("await mcp_stub.echo()").status() == "success"
    });
    home.write("MCPs/policy.toml", "deny = [");
    home.await_log("its last good rules hold");
    client
        .run("await mcp_stub.echo(); await mcp_stub.write(id=1)")
        .fails_with("stub/write was not sent");
    std::fs::remove_file(home.path("MCPs/policy.toml")).unwrap();
    home.await_log("it is gone or empty");
    client.run("await mcp_stub.write(id=1)").fails_with("stub/write was not sent");
    assert!(home.journal("stub", "write").is_empty());
}

#[test]
fn read_only_mode_sends_no_write_and_says_so_to_the_client() {
    let home = Home::with_stub().policy("read_only = ['stub/die']");
    let mut client = Client::start(home.bridge(&["run", "--read-only"]), Era::Legacy, json!({}));
    assert_eq!(
        client.request("tools/list", json!({}))["result"]["tools"][0]["annotations"],
        json!({"readOnlyHint": true})
    );
    client
        .run("await mcp_stub.echo(); await mcp_stub.write(id=1)")
        .fails_with("stub/write was not sent")
        .fails_with("--read-only");
    client.run("with runtime.plan(): await mcp_stub.write(id=1)").fails_with("--read-only");
    client.run("save_memory('a', 1)").fails_with("Read-only file system");
    assert!(home.journal("stub", "write").is_empty());
    assert!(
        client.run("await mcp_stub.die()").fails_with("exited with status 3").fields["writes"]
            .is_null()
    );
}

#[test]
fn each_run_has_a_budget_of_calls() {
    let home = Home::with_stub().policy("max_calls_per_run = 3");
    let mut client = home.start();
    for _ in 0..2 {
        let code = "await asyncio.gather(*(mcp_stub.write(id=n) for n in range(9)), return_exceptions=True); await mcp_stub.echo()";
        client.run(code).fails_with("(rule: max_calls_per_run = 3)");
    }
    assert_eq!(home.journal("stub", "write").len(), 6);
}

#[test]
fn doctor_warns_of_a_rule_that_matches_nothing_and_the_example_loads() {
    let report = Home::new()
        .server("My-Db", &[])
        .policy("deny = ['my_db/write', 'My-Db/write']\nallow = ['my_db/write']")
        .cli(&["doctor"])
        .stdout;
    assert_contains(&report, "WARNING  policy: \"my_db/write\" in allow matches no tool");
    assert_eq!(report.matches("WARNING  policy").count(), 1);
    assert_contains(
        &Home::new().policy(include_str!("../../config/policy.toml")).cli(&["doctor"]).stdout,
        "ok       policy: 5 rules",
    );
}
