//! A likely mistake gets its fix in the same reply, which saves the model a round trip.

use serde_json::json;

use crate::support::{Home, assert_contains};

#[test]
fn common_exceptions_name_their_fix() {
    let home = Home::new();
    let mut client = home.start();
    for (code, hint) in [
        ("await runtime.discovered_servers()", "drop the `await`"),
        ("{'content': 'a'}.splitlines()", "keys ['content']; a tool's text is in `.text`"),
        ("asyncio.get_running_loop()", "only in code with a top-level `await`"),
        ("open('/srv/shop/app.py')", "reach them through an MCP tool"),
    ] {
        client.run(code).fails_with(hint);
    }
    let reply = client.run("open('/workspace/a/b')").fails_with("FileNotFoundError");
    assert!(!reply.text.contains("hint:"), "{}", reply.text);
}

#[test]
fn an_argument_that_the_tool_does_not_declare_is_pointed_out() {
    let home = Home::with_stub();
    let mut client = home.start();
    assert_eq!(
        client.run("await mcp_stub.get_user_info(user_id=1, from_='a')").fields.get("notes"),
        None
    );
    let notes = client.run("await mcp_stub.get_user_info(user_id=1, from_='a', limit=1)").notes();
    assert_contains(&notes, "`limit` was sent, but is not an argument of ");
}

#[test]
fn a_schema_with_room_for_other_arguments_gets_no_note() {
    let home = Home::new();
    for (others, is_noted) in [(true, false), (false, true)] {
        let schema = json!({"properties": {"a": {}}, "additionalProperties": others});
        home.write("tools.json", json!([{"name": "echo", "inputSchema": schema}]).to_string());
        let catalog = format!("catalog={}", home.path("tools.json").display());
        home.configure("stub", home.stub("stub", &[&catalog]));
        let reply = home.start().run("await mcp_stub.echo(b=1)");
        assert_eq!(reply.fields.get("notes").is_some(), is_noted, "{}", reply.text);
    }
}

#[test]
fn an_empty_search_says_where_to_look() {
    let search = "await runtime.search_tool_docs('xylophone')";
    assert_contains(&Home::new().start().run(search).notes(), "No servers are configured");
    assert_contains(&Home::with_stub().start().run(search).notes(), "dir() of a server: mcp_stub");
}

#[test]
fn a_missing_server_is_traced_to_a_broken_file() {
    let home = Home::new();
    home.write("MCPs/clock.json", r#"{"mcpServers": {"clock": {"command": "x" "args": []}}}"#);
    let mut client = home.start();
    for code in ["mcp_clock", "mcp_servers['clock']", "await runtime.search_tool_docs('clock')"] {
        assert_contains(&client.run(code).notes(), "Part of the configuration cannot be read");
    }
    assert_eq!(client.run("1 / 0").fields.get("notes"), None);
}

#[test]
fn a_timeout_says_when_asking_for_longer_is_no_use() {
    let home = Home::new().env("MCP_BRIDGE_MAX_TIMEOUT", "2");
    let mut client = home.start();
    let mut sleep_past =
        |timeout| client.call(json!({"code": "await asyncio.sleep(600)", "timeout": timeout}));
    assert_eq!(sleep_past(1).fields.get("notes"), None);
    assert_contains(&sleep_past(600).notes(), "allows no longer: use `background: true`");
}

#[test]
fn a_search_of_a_folder_that_is_not_granted_says_so() {
    let home = Home::new();
    let mut client = home.start();
    client.ok("import glob, os; from pathlib import Path");
    for search in [
        "glob.glob('/srv/sales/*.csv')",
        "glob.iglob(b'/srv/sales/**/a.csv', recursive=True)",
        "glob.glob('*.csv', root_dir='/srv/sales')",
        "os.walk('/srv/sales/')",
        "os.walk(top=Path('/srv/sales'))",
        "Path('/srv/sales').glob('*.csv')",
        "Path('/srv').glob('sales/*.csv')",
        "Path('/srv/sales').rglob('*.csv')",
    ] {
        let reply = client.run(&format!("list({search}) + list({search})"));
        let notes = reply.notes();
        assert_eq!(notes.matches("`mcp-bridge folders add /srv/sales`").count(), 1, "{search}");
        assert!(reply.success().starts_with("[]"));
    }
    let own = "glob.glob('*.csv'), glob.glob('/tmp/*.csv'), glob.glob('/projects/a/*'), list(os.walk('a'))";
    assert_eq!(client.ok(own), "([], [], [], [])");
}

#[test]
fn a_file_past_the_size_limit_names_the_setting() {
    let home = ["STORE", "WORKSPACE", "TMP"]
        .iter()
        .fold(Home::new(), |home, name| home.env(&format!("MCP_BRIDGE_MAX_{name}"), "1m"));
    let code = "open('/projects/file', 'wb').truncate(2 << 20)";
    home.start().run(code).fails_with("MCP_BRIDGE_MAX_STORE");
}

#[test]
fn a_progress_bar_costs_one_line() {
    let home = Home::new();
    let mut client = home.start();
    let code = r#"
import sys
print("a,b", end="\r\n")
for done in range(1, 5001):
    for stream in (sys.stdout, sys.stderr): print(f"\r{'#' * 60} {done}/5000", end="", file=stream)
print("\nend")
"#;
    let (reply, bar) = (client.run(code), format!("{} 5000/5000", "#".repeat(60)));
    assert_eq!(
        [&reply.fields["stdout"], &reply.fields["stderr"]],
        [&json!(["a,b", bar, "end"]), &json!([bar])]
    );
    assert_eq!(client.ok("runtime.last_output().count('\\r')"), "5001");
}

#[test]
fn a_shorter_redraw_uncovers_no_part_of_a_secret() {
    let home = Home::new();
    let secret = "k7Qw9zR2mXv4Lp8Tn3Yb";
    home.configure("api", json!({"command": "true", "env": {"API_TOKEN": secret}}));
    let text = home.start().ok(&format!("print('{secret} is in use\\rdone')"));
    assert!(text.starts_with("done") && !text.contains(&secret[4..]), "{text}");
}
