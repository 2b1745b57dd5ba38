//! `adopt`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Home, assert_contains, succeed};

const SECRET: &str = "sesame-4711";

fn adopt(home: &Home, arguments: &[&str]) -> String {
    succeed(&mut home.bridge(&[&["adopt"], arguments].concat()))
}

fn refusal(home: &Home, arguments: &[&str]) -> String {
    let finished = home.cli(&[&["adopt"], arguments].concat());
    assert_eq!(finished.code, 1, "{finished:?}");
    finished.stderr
}

fn names_in(servers: &Value) -> Vec<&str> {
    servers.as_object().unwrap().keys().map(String::as_str).collect()
}

fn json_in(home: &Home, file: &str) -> Value {
    home.read(file).parse().unwrap()
}

/// For each client, a file with a server that uses its variables, filters and time limits.
fn client_files(home: &Home) -> [(&'static str, &'static str, String); 5] {
    let stub = home.stub("db", &[]);
    let launch = format!(r#""command": {}, "args": {}"#, stub["command"], stub["args"]);
    let claude = format!(
        r#"{{"mcpServers": {{"db": {{{launch}, "env": {{"GOT": "${{API_KEY}}"}},
        "timeout": 2000}}}}}}"#
    );
    let codex = format!(
        "# Mine\n[mcp_servers.db]\ncommand = {} # why\nargs = {}\nenv_vars = ['API_KEY']\n\
         disabled_tools = ['write']\ntool_timeout_sec = 1.5\n",
        stub["command"], stub["args"]
    );
    let gemini = format!(
        "{{\"mcpServers\": {{\n  \"db\": {{ // Mine\n    {launch}, \
         \"env\": {{\"GOT\": \"$API_KEY\"}},\n    \
         \"excludeTools\": [\"write\"], \"timeout\": 1500}}\n}}}}\n"
    );
    let opencode = format!(
        r#"{{"tools": {{"db_write": false}}, "mcp": {{"db": {{"type": "local", {launch},
        "environment": {{"GOT": "{{file:key}}"}}, "timeout": {{"execution": 1500}}}}}}}}"#
    );
    let vscode = format!(
        r#"{{"servers": {{"db": {{{launch}, "env": {{"GOT": "${{env:API_KEY}}", "EDITOR": null}},
        "disabledTools": ["write"], "timeout": 1500}}}}}}"#
    );
    [
        ("claude-code", ".claude.json", claude),
        ("codex", ".codex/config.toml", codex),
        ("gemini", ".gemini/settings.json", gemini),
        ("opencode", ".config/opencode/opencode.json", opencode),
        ("vscode", ".config/Code/User/mcp.json", vscode),
    ]
}

/// The server's launch, its tools and how a slow call ends, as code sees them.
fn behaviour(home: &Home) -> (Value, Value, String) {
    let mut client = home.start();
    let probe =
        "{k: v for k, v in (await mcp_db.probe()).data.items() if k in ('args', 'env', 'cwd')}";
    let slow = "try: await mcp_db.gate(file='never')\nexcept Exception as error: print(error)";
    let tools = home.cli(&["tools", "db", "--json"]).json();
    let tools = tools.as_array().unwrap().iter().map(|tool| tool["tool"].clone()).collect();
    let has_key = format!("{SECRET:?} in (await mcp_db.probe()).data['env'].values()");
    assert_eq!(client.ok(&has_key), "True");
    (client.value(probe), tools, client.ok(slow))
}

#[test]
fn a_moved_server_behaves_as_before_and_undo_restores_the_file_exactly() {
    for position in 0..5 {
        let home = Home::new().env("API_KEY", SECRET).env("EDITOR", "vi");
        let (client, file, content) = &client_files(&home)[position];
        home.write(file, content);
        home.write(".config/opencode/key", SECRET);
        home.write(".claude/settings.json", r#"{"permissions": {"deny": ["mcp__db__write"]}}"#);
        succeed(&mut home.bridge(&["install", client]));
        let (registered, before) = (home.read(file), behaviour(&home));
        assert!(!before.1.as_array().unwrap().contains(&json!("write")), "{client}");

        assert_contains(&adopt(&home, &[client]), "Moved 1 server (db)");
        let kept = format!("MCPs/adopted/{client}.json");
        assert!(!home.read(file).contains("server.py"), "{client}");
        assert!(!(home.read(file) + &home.read(&kept)).contains(SECRET), "{client}");
        assert_eq!(json_in(&home, &kept)["version"], 1);
        assert_eq!(fs::metadata(home.path(&kept)).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(behaviour(&home), before, "{client}");

        adopt(&home, &[client, "--undo"]);
        assert_eq!((home.read(file), home.path(&kept).exists()), (registered, false));
    }
}

#[test]
fn undo_keeps_what_changed_in_the_file_since() {
    let home = Home::new().env("API_KEY", SECRET);
    for (client, file, content) in client_files(&home) {
        home.write(file, content);
        home.write(".config/opencode/key", SECRET);
        let kept = format!("MCPs/adopted/{client}.json");
        adopt(&home, &[client]);
        let (first, note) = (json_in(&home, &kept), if client == "codex" { "#" } else { "//" });
        home.write(file, format!("{note} Later\n{}", home.read(file)));
        adopt(&home, &[client, "--undo"]);
        assert_contains(&home.read(file), "Later");
        // Taking it again shows that it went back whole.
        adopt(&home, &[client]);
        assert_eq!(json_in(&home, &kept), first);
        fs::remove_file(home.path(&kept)).unwrap();
    }
}

#[test]
fn a_dry_run_changes_nothing_and_what_would_not_work_stays() {
    let home = Home::new().server("taken", &[]);
    let servers = json!({"servers": {
        "fine": {"command": "x", "env": {"API_KEY": SECRET}},
        "wiki": {"url": "http://127.0.0.1:9/mcp"},
        "asks": {"command": "${input:path}"},
        "boxed": {"command": "x", "sandboxEnabled": true, "sandbox": {"network": {"allowedDomains": ["a.test"]}}},
        "scoped": {"command": "x", "oauth_resource": "a"},
        "paused": {"command": "x", "disabled": true},
        "taken": {"command": "x"},
    }});
    let (file, content) = (".config/Code/User/mcp.json", format!("{servers:#}"));
    home.write(file, &content);
    assert_contains(&adopt(&home, &["vscode", "--dry-run"]), "Would move 2 servers (fine, wiki)");
    assert_contains(&refusal(&home, &["vscode", "fine", "asks"]), "'asks' cannot move: ${input");
    assert_contains(&refusal(&home, &["vscode", "fin"]), "vscode has no server 'fin'");
    assert_eq!((home.read(file), home.read("MCPs/adopted/vscode.json")), (content, String::new()));

    let report = home.mask(&adopt(&home, &["vscode"]));
    insta::assert_snapshot!(
        Vec::from_iter(report.lines().filter(|line| !line.contains("backups"))).join("\n")
    );
    let left = json_in(&home, file);
    assert_eq!(
        names_in(&left["servers"]),
        ["asks", "boxed", "scoped", "paused", "taken", "mcp-bridge"]
    );
    assert_contains(&adopt(&home, &["vscode"]), "vscode has no servers to move.");
    assert_contains(&home.cli(&["uninstall", "vscode"]).stdout, "adopt vscode --undo");
}

#[test]
fn a_server_of_one_project_stays_in_that_project() {
    let home = Home::new().env("MCP_BRIDGE_DISCOVERY", "own");
    let project = home.path("project").display().to_string();
    let entry = json!({"command": "x"});
    let state = json!({
        "mcpServers": {"anywhere": entry, "left": entry, "bridge": {"command": "mcp-bridge"}},
        "projects": {&project: {"mcpServers": {"here": entry}}},
    });
    home.write(".claude.json", state.to_string());
    adopt(&home, &["claude-code", "here", "anywhere"]);
    let names_from = |folder| {
        let listed = succeed(home.bridge(&["servers", "--json"]).current_dir(home.path(folder)));
        let listed: Value = listed.parse().unwrap();
        Value::from_iter(listed["servers"].as_array().unwrap().iter().map(|it| it["name"].clone()))
    };
    assert_eq!(
        ["project", "stub"].map(names_from),
        [json!(["here", "anywhere"]), json!(["anywhere"])]
    );
    assert_eq!(names_in(&json_in(&home, ".claude.json")["mcpServers"]), ["left", "bridge"]);

    adopt(&home, &["claude-code", "here", "--undo"]);
    assert_eq!(json_in(&home, ".claude.json")["projects"], state["projects"]);
    assert_eq!(names_from("project"), json!(["anywhere"]));
}

#[test]
fn nothing_is_overwritten_or_put_out_of_reach() {
    let home = Home::new();
    let (file, kept) = (".gemini/settings.json", "MCPs/adopted/gemini.json");
    let settings = |command: &str| json!({"mcpServers": {"a": {"command": command}}});
    let mut restricted = settings("x");
    restricted["mcp"] = json!({"allowed": ["a"]});
    home.write(file, restricted.to_string());
    assert_contains(&refusal(&home, &["gemini"]), "gemini's settings switch the bridge off");
    home.write(file, "{\"mcpServers\": {");
    assert_contains(&refusal(&home, &["gemini"]), "it cannot be parsed");

    // Twice, as after an interruption that left the entry in both places.
    for _ in 0..2 {
        home.write(file, settings("x").to_string());
        adopt(&home, &["gemini"]);
    }
    let stored = home.read(kept);
    assert_eq!(json_in(&home, kept)["servers"].as_array().unwrap().len(), 1);
    home.write(file, settings("y").to_string());
    assert_contains(&refusal(&home, &["gemini", "--undo"]), "now has another 'a'");
    assert_contains(&refusal(&home, &["gemini", "a"]), "a different server of that name");
    assert_eq!((home.read(kept), json_in(&home, file)), (stored.clone(), settings("y")));

    home.write(kept, stored.replace("\"version\": 1", "\"version\": 2"));
    assert_contains(&refusal(&home, &["gemini"]), "written by a newer mcp-bridge");
    assert_contains(&home.cli(&["servers"]).stdout, "written by a newer mcp-bridge");
}

#[test]
fn a_read_only_bridge_stays_so_with_a_warning() {
    let home = Home::new();
    home.write(".cursor/mcp.json", r#"{"mcpServers": {"a": {"command": "x"}}}"#);
    succeed(&mut home.bridge(&["install", "cursor", "--read-only"]));
    assert_contains(&home.cli(&["adopt", "cursor"]).stderr, "moved servers cannot write");
    assert_contains(&home.read(".cursor/mcp.json"), "--read-only");
}

#[test]
fn a_bridge_that_may_not_know_of_adoption_is_warned_of() {
    let home = Home::new();
    let old = json!({"command": "uvx", "args": ["mcp-server-code-execution-mode"]});
    home.write(
        ".cursor/mcp.json",
        json!({"mcpServers": {"old": old, "a": {"command": "x"}}}).to_string(),
    );
    let warnings = || home.cli(&["adopt", "cursor", "--dry-run"]).stderr;
    assert_contains(&warnings(), "'old' starts another copy of the bridge");
    succeed(&mut home.bridge(&["install", "cursor"]));
    assert_eq!(warnings(), "");
}

#[test]
fn comments_around_a_moved_entry_stay() {
    let home = Home::new();
    let toml = "model = 'a'\n# model = 'b'\n\n[mcp_servers.one]\ncommand = 'x'\n\n\
                # [mcp_servers.paused]\n[mcp_servers.two]\ncommand = 'x'\n\n\
                [[skills.config]]\npath = 'p'\n\n# Last\n[mcp_servers.three]\ncommand = 'x'\n";
    let json = "{\"context_servers\": {\n  // \"paused\": {},\n  \"four\": {\"command\": \"x\"},\n  \
                // Between\n\n  \"five\": {\"command\": \"x\"}\n  // Last\n}}\n";
    for (client, file, content) in
        [("codex", ".codex/config.toml", toml), ("zed", ".config/zed/settings.json", json)]
    {
        home.write(file, content);
        adopt(&home, &[client]);
        succeed(&mut home.bridge(&["uninstall", client]));
        let is_kept =
            |line: &&str| line.trim_start().starts_with(['#', '/']) || line.contains("skills");
        let kept = |text: &str| Vec::from_iter(text.lines().filter(is_kept)).join("\n");
        assert_eq!(kept(&home.read(file)), kept(content));
        assert!(!home.read(file).contains("command"), "{}", home.read(file));
    }
}

#[test]
fn a_remote_server_taken_from_codex_keeps_the_users_proxy() {
    let home = Home::new().env("https_proxy", "http://127.0.0.1:9");
    home.write(".codex/config.toml", "[mcp_servers.wiki]\nurl = 'https://wiki.invalid/mcp'\n");
    adopt(&home, &["codex"]);
    assert_contains(&home.read(".codex/config.toml"), r#"env_vars = ["https_proxy"]"#);
}
