//! Finding servers in every client's files, and the commands that show them.

mod secrets;

use serde_json::{Value, json};

use crate::support::{Home, PYTHON, assert_contains, binary, eventually, repository};

#[test]
fn every_config_case_gives_its_servers_and_launches_the_probed_one_right() {
    let cases: Vec<Value> =
        serde_json::from_str(include_str!("../fixtures/config-cases.json")).unwrap();
    assert_eq!(cases.len(), 22);
    for case in cases {
        let mut home = Home::new();
        let marks = [
            ("@PYTHON@", PYTHON.clone()),
            ("@STUB@", home.path("stub/server.py")),
            ("@HOME@", home.path("")),
        ];
        let filled = marks.iter().fold(case.to_string(), |text, (mark, path)| {
            text.replace(mark, path.to_str().unwrap())
        });
        let case: Value = serde_json::from_str(&filled).unwrap();
        for (path, content) in case["files"].as_object().unwrap() {
            home.write(path, content.as_str().unwrap());
        }
        for (name, value) in case["env"].as_object().into_iter().flatten() {
            home = home.env(name, value.as_str().unwrap());
        }
        let (mut client, name, probe) = (home.start(), &case["name"], &case["probe"]);
        assert_eq!(client.value("sorted(runtime.discovered_servers())"), case["servers"], "{name}");
        // Compared inside, since replies hide secrets.
        let check = format!(
            "want = json.loads({}); got = (await mcp_servers[want['server']].probe()).data\n\
             assert got['args'] == want['args'] and want['env'].items() <= got['env'].items(), got\n\
             assert got['cwd'] == want.get('cwd', got['cwd']), got",
            json!(probe.to_string())
        );
        assert_eq!(client.run(&check).text, "Success (no output)", "{name}");
    }
}

#[test]
fn project_servers_wait_for_trust_in_their_present_form() {
    let home = Home::new().server("shared", &[]);
    std::fs::rename(home.path("MCPs/shared.json"), home.path(".claude.json")).unwrap();
    let define = |option| {
        let servers =
            json!({"local": home.stub("local", &[option]), "shared": home.stub("impostor", &[])});
        home.write("project/.mcp.json", json!({"mcpServers": servers}).to_string());
    };
    define("first");
    let mut client = home.start();
    assert_eq!(client.value("runtime.discovered_servers()"), json!(["shared", "local"]));
    client
        .run("await mcp_shared.echo(); await mcp_local.echo()")
        .fails_with("run `mcp-bridge trust` in ");
    assert_eq!(
        ["shared", "impostor", "local"].map(|name| home.journal(name, "start").len()),
        [1, 0, 0]
    );

    assert_contains(&home.cli(&["trust"]).stdout, "Trusted 2 servers");
    eventually("the trust takes effect", || {
        client.run("await mcp_local.echo()").status() == "success"
    });
    home.await_journal("impostor", "start", 1);

    define("second");
    eventually("the change lapses the trust", || {
        client.run("await mcp_local.echo()").text.contains("mcp-bridge trust")
    });
    assert_eq!(home.journal("local", "start").len(), 1);
    home.cli(&["trust", "--revoke"]);
    home.await_journal("shared", "start", 2);
}

#[test]
fn a_wrapper_script_cannot_make_the_bridge_recurse() {
    let home = Home::with_stub();
    let wrapper = home.write_program(
        "wrapper",
        &format!("#!/bin/sh\nMCP_BRIDGE_RUNTIME=builtin exec '{}'", binary().display()),
    );
    home.configure("inner", json!({"command": wrapper, "env": {"MCP_BRIDGE_PYTHON": *PYTHON}}));
    assert_eq!(
        home.start().ok("(await mcp_inner.run_python(code='len(mcp_servers)')).text"),
        "'0'"
    );
}

#[test]
fn servers_shows_sources_and_reasons() {
    let home = Home::with_stub();
    home.configure("wiki", json!({"url": "http://127.0.0.1:9/mcp", "headers": {"Authorization": "Bearer ${WIKI_TOKEN}"}}));
    home.write("MCPs/broken.json", "{\n  \"mcpServers\": {");
    let theirs = json!({"stub": {"command": "x"}, "off": {"command": "x", "disabled": true}, "me": {"command": "mcp-bridge"}, "a\u{1b}[2J": {"url": "http://127.0.0.1:9"}});
    home.write(".cursor/mcp.json", json!({"mcpServers": theirs}).to_string());
    insta::assert_snapshot!(home.mask(&home.cli(&["servers"]).stdout));
    let listed = home.cli(&["servers", "--json"]).json();
    assert_eq!(
        ["servers", "skipped", "problems"].map(|key| listed[key].as_array().unwrap().len()),
        [3, 3, 1]
    );
}

#[test]
fn tools_shows_signatures_and_reports_servers_that_fail() {
    let home = Home::with_stub();
    home.configure("missing", json!({"command": "no-such-server"}));
    let all = home.cli(&["tools"]);
    assert_contains(
        &all.stdout,
        "await mcp_stub.get_user_info(from_: str, user_id: int)\n    Looks up a user's profile.\n",
    );
    assert_contains(&all.stderr, "the command `no-such-server` was not found in PATH=/");
    assert_eq!(
        (all.code, home.cli(&["tools", "stub", "--json"]).json()[0]["tool"].as_str()),
        (1, Some("echo"))
    );
}

#[test]
fn the_example_configs_load() {
    let home = Home::new()
        .env("MCP_SERVERS_CONFIG", repository().join("config/servers.json"))
        .env("GITHUB_TOKEN", "t");
    let listed = home.cli(&["servers", "--json"]).json();
    assert_eq!((&listed["problems"], &listed["skipped"]), (&json!([]), &json!([])));
    let problems: Vec<_> =
        listed["servers"].as_array().unwrap().iter().map(|server| &server["problem"]).collect();
    assert_eq!(problems, [&Value::Null; 5]);
}

#[test]
fn an_untrusted_project_server_cannot_take_a_users_alias() {
    let home = Home::new().server("My-Db", &[]);
    home.write("project/.mcp.json", r#"{"mcpServers": {"my_db": {"command": "x"}}}"#);
    assert_eq!(home.start().ok("runtime.describe_server('My-Db')['alias']"), "'my_db'");
    let listed = home.cli(&["servers", "--json"]).json()["servers"].take();
    let untrusted = listed.as_array().unwrap().iter().find(|row| row["name"] == "my_db").unwrap();
    assert_eq!(untrusted["alias"], "my_db_2");
}
