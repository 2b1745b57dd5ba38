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
        "PolicyError PolicyError PolicyError PolicyError PolicyError PolicyError MCPError MCPError"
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

/// For each set of arguments, whether `stub/echo` is sent, asks or is denied.
fn outcomes(home: &Home, calls: &str) -> String {
    home.start().ok(&format!(
        r#"
for arguments in {calls}:
    try: await runtime.call_tool("stub", "echo", arguments); print("sent", end=" ")
    except runtime.PolicyError as error: print("denied" if "denies" in str(error) else "asks", end=" ")
"#
    ))
    .trim()
    .to_owned()
}

fn rule(condition: &str, action: &str) -> String {
    format!("[[rule]]\ntool = 'stub/ech*'\nwhere = {{ {condition} }}\naction = '{action}'\n")
}

#[test]
fn the_first_rule_that_matches_counts_and_lifts_an_ask_but_no_deny() {
    let calls = "[{'repo': 'acme/secret'}, {'repo': 'acme/web'}, {'repo': 'other/web'}]";
    let rules = rule("repo = 'acme/secret'", "ask") + &rule("repo = ['x', 'acme/*']", "allow");
    for (settings, last_rule, expected) in [
        ("", "".into(), "asks sent sent"),
        ("default = 'ask'", "".into(), "asks sent asks"),
        ("ask = ['stub/*']", "".into(), "asks sent asks"),
        ("", rule("", "deny"), "asks sent denied"),
        ("deny = ['stub/echo']", "".into(), "denied denied denied"),
        ("default = 'deny'", "".into(), "denied denied denied"),
    ] {
        let home = Home::with_stub().policy(&format!("{settings}\n{rules}{last_rule}"));
        assert_eq!(outcomes(&home, calls), expected, "{settings} {last_rule}");
    }
}

#[test]
fn a_doubtful_argument_meets_a_restriction_and_never_an_allowance() {
    let doubtful = "[{}, {'repo': None}, {'repo': 5}, {'repo': ['acme/web']}, {'repo': 'acme/../b'}, \
        {'repo': 'acme/%2E%2e/b'}, {'repo': 'acme/web', 'Repo': 'b/c'}]";
    let home = Home::with_stub().policy(&(rule("repo = 'acme/*'", "allow") + &rule("", "deny")));
    assert_eq!(outcomes(&home, doubtful), ["denied"; 7].join(" "));
    let home = Home::with_stub().policy(&rule("repo = 'b/*'", "deny"));
    assert_eq!(outcomes(&home, doubtful), ["denied"; 7].join(" "));
    let respelled = "[{'repo': ' B/c'}, {'repo': 'a/b, b/c'}, {'repo': 'a/b'}]";
    assert_eq!(outcomes(&home, respelled), "denied denied sent");
}

#[test]
fn a_wildcard_that_allows_hides_no_other_address_or_host() {
    let allowed = rule("to = ['*@acme.example', 'https://*.acme.example/*']", "allow");
    let home = Home::with_stub().policy(&(allowed + &rule("", "deny")));
    let calls = "[{'to': to} for to in ('al@acme.example', 'https://www.acme.example/a?b=c@d', \
        'eve@evil.example, al@acme.example', 'https://evil.example/.acme.example/', \
        'https://evil.example?.acme.example/')]";
    assert_eq!(outcomes(&home, calls), "sent sent denied denied denied");
}

#[test]
fn rules_on_arguments_hold_in_plans_and_hide_only_a_tool_that_is_always_denied() {
    let home = Home::with_stub().policy(
        "writes = 'ask'\nrule = [{ tool = 'stub/write', where = { id = 'a*' }, action = 'allow' },\n\
         { tool = 'stub/write', action = 'deny' }, { tool = 'stub/delete_all', action = 'deny' }]",
    );
    let mut client = home.start();
    client.ok("with runtime.plan() as plan: await mcp_stub.write(id='a1')\nawait plan.apply()");
    client
        .run("with runtime.plan(): await mcp_stub.write(id='b1')")
        .fails_with("(rule: [[rule]] tool = \"stub/write\", action = \"deny\")");
    assert_eq!(home.journal("stub", "write"), ["a1"]);
    let found = client.ok("[hit['tool'] for hit in await runtime.search_tool_docs('record')]");
    assert_eq!(found, "['write']");
}

#[test]
fn a_malformed_rule_is_explained() {
    for (text, explanation) in [
        (rule("id = 5", "allow"), "line 3: each value in `where` must be a glob in quotes"),
        (rule("id = []", "deny"), "needs at least one glob"),
        ("[[rule]]\ntool = 'stub/*'".into(), "missing field `action`"),
        (rule("", "deny") + "guard = 'allow'", "unknown field `guard`"),
        ("[users.al]\ntrusted = ['*']".into(), "cannot have read_only, trusted"),
    ] {
        let finished =
            Home::with_stub().policy(&text).cli(&["exec", "-c", "await mcp_stub.echo()"]);
        assert_contains(&finished.stderr, explanation);
    }
}

#[test]
fn doctor_names_each_rule_that_can_have_no_effect() {
    let unknown_argument =
        "rule = [{ tool = 'stub/get*', where = { form = 'a' }, action = 'deny' }]";
    for (policy, warning) in [
        (
            "writes = 'ask'\nallow = ['stub/*']".into(),
            "\"stub/*\" in allow has no effect: writes = \"ask\" overrides it",
        ),
        ("deny = ['stub/*']\nask = ['stub/write']".into(), "in ask has no effect: deny = "),
        ("trusted = ['stub/echo']\nuntrusted = ['*']".into(), "in trusted has no effect"),
        ("guard = 'allow'\nuntrusted = ['*']".into(), "turns the guard off"),
        ("trusted = ['Stub/*']".into(), "in trusted matches no tool"),
        (rule("", "ask") + &rule("a = 'b'", "allow"), "an earlier [[rule]] matches"),
        (format!("default = 'deny'\n{}", rule("", "allow")), "default = \"deny\" overrides it"),
        (unknown_argument.into(), "names the argument \"form\""),
        ("[users.al]\nguard = 'allow'".into(), "section lifts nothing"),
    ] {
        let report = Home::with_stub().policy(&policy).cli(&["doctor"]).stdout;
        assert_contains(&report, warning);
        assert_eq!(report.matches("WARNING  policy").count(), 1, "{report}");
    }
    let sound = "default = 'ask'\nwrites = 'ask'\nallow = ['stub/*']\ntrusted = ['stub/echo']\n";
    let sound = format!("{sound}{}{}", rule("a = 'b'", "allow"), rule("", "deny"));
    let report = Home::with_stub().policy(&sound).cli(&["doctor"]).stdout;
    assert!(report.contains("policy: 4 rules") && !report.contains("WARNING  policy"), "{report}");
}

#[test]
fn a_clients_ask_rules_hold_before_and_after_adoption() {
    let stub = Home::new().stub("stub", &[]);
    let command = &stub["command"];
    let json_entry = r#"{"mcpServers": {"stub": {"command": COMMAND, "args": ARGS}}}"#;
    let gemini_rule = "[[rule]]\nmcpName = 'stub'\ntoolName = 'echo'\ndecision = 'ask_user'";
    let codex = "[mcp_servers.stub]\ncommand = COMMAND\nargs = ARGS\n\
        default_tools_approval_mode = 'prompt'\ntools.probe.approval_mode = 'approve'";
    let opencode = r#"{"permission": {"stub_*": "ask", "stub_probe": "allow"},
        "mcp": {"stub": {"type": "local", "command": COMMAND, "args": ARGS}}}"#;
    let zed = r#"{"agent": {"tool_permissions": {"tools": {"mcp:stub:echo": {"default": "confirm"}}}},
        "context_servers": {"stub": {"command": COMMAND, "args": ARGS}}}"#;
    let claude_rule = r#"{"permissions": {"ask": ["mcp__stub__echo", "mcp__other"]}}"#;
    for (client, files, found) in [
        (
            "claude-code",
            &[(".claude.json", json_entry), (".claude/settings.json", claude_rule)][..],
            "mcp__stub__echo",
        ),
        (
            "gemini",
            &[(".gemini/settings.json", json_entry), (".gemini/policies/a.toml", gemini_rule)],
            "mcp_stub_echo",
        ),
        ("codex", &[(".codex/config.toml", codex)], "*"),
        ("opencode", &[(".config/opencode/opencode.json", opencode)], "stub_*"),
        ("zed", &[(".config/zed/settings.json", zed)], "mcp:stub:echo"),
    ] {
        let home = Home::new().policy("allow = ['*']");
        let arguments = home.stub("stub", &[])["args"].to_string();
        for (path, text) in files {
            home.write(
                path,
                text.replace("COMMAND", &command.to_string()).replace("ARGS", &arguments),
            );
        }
        let run = || home.start().run("await mcp_stub.probe(); await mcp_stub.echo()");
        run().fails_with("stub/echo was not sent").fails_with("rule in the client's own settings");
        let report = home.cli(&["adopt", client]).stdout;
        assert_contains(&report, &format!("\"ask\" rule {found} still holds for stub."));
        assert_eq!(report.matches("still holds").count(), 1, "{report}");
        run().fails_with("stub/echo was not sent");
        assert_eq!(
            outcomes(&home.policy(&rule("a = 'b'", "allow")), "[{'a': 'b'}, {}]"),
            "sent asks"
        );
    }
}
