//! Tests of how an entry's fields are read, and which mistakes in them are reported.

use super::*;

fn own(entry: Value) -> Case {
    Case::new(&[]).with("MCPs/a.json", servers(json!({"a": entry})))
}

#[test]
fn roots_are_a_switch_or_a_list_of_folders() {
    let read = |roots| own(json!({"command": "x", "roots": roots}));
    assert_eq!(
        [json!(null), json!(true), json!(false)].map(|roots| read(roots).launch("a").roots),
        [RootsChoice::Automatic, RootsChoice::OfTheClient, RootsChoice::Withheld]
    );
    let case = read(json!(["~/notes", "docs"]));
    let folders = vec![case.path("notes"), "docs".to_owned()];
    assert_eq!(case.launch("a").roots, RootsChoice::Listed(folders));
    assert!(read(json!(["${NOTES}"])).obstacle("a").contains("NOTES, which is not set"));
    assert!(read(json!("~/notes")).diagnostics()[0].ends_with("true, false or a list of folders"));
}

#[test]
fn concurrency_is_a_positive_whole_number() {
    let read = |count| own(json!({"command": "x", "concurrency": count}));
    let counts = [json!(null), json!(4), json!(" 2")];
    assert_eq!(
        counts.map(|count| read(count).launch("a").concurrency.map(u16::from)),
        [None, Some(4), Some(2)]
    );
    for count in [json!(0), json!(1.5), json!(65536), json!(true)] {
        assert!(read(count).diagnostics()[0].ends_with("a whole number from 1 to 65535"));
    }
}

#[test]
fn startup_timeout_is_in_milliseconds_in_every_file() {
    let entry = json!({"command": "x", "startupTimeout": 90_000});
    let case = own(entry.clone())
        .with(".codex/config.toml", "[mcp_servers.c]\ncommand = 'x'\nstartupTimeout = 90000")
        .with(".config/zed/settings.json", json!({"context_servers": {"z": entry}}).to_string());
    let limits = ["a", "c", "z"].map(|name| case.launch(name).startup_timeout);
    assert_eq!(limits, [Some(Duration::from_secs(90)); 3]);
}

#[test]
fn claude_code_ignores_a_timeout_under_a_second() {
    let entries = servers(json!({
        "a": {"command": "x", "timeout": 999},
        "b": {"command": "x", "timeout": 1000},
    }));
    let limits = |variables| {
        let case = Case::new(variables).with(".claude.json", &entries);
        ["a", "b"].map(|name| case.launch(name).call_timeout.map(|limit| limit.as_secs()))
    };
    assert_eq!(limits(&[]), [None, Some(1)]);
    assert_eq!(limits(&[("MCP_TOOL_TIMEOUT", "7000")]), [Some(7), Some(1)]);
}

#[test]
fn an_oauth_client_is_read_in_each_clients_spelling() {
    let (url, redirect) = ("http://127.0.0.1:9/mcp", "http://localhost:7777/done");
    let claude = json!({"clientId": "id", "scopes": "read write", "callbackPort": 7777});
    let cursor =
        json!({"CLIENT_ID": "id", "CLIENT_SECRET": "${env:S}", "scopes": ["read", "write"]});
    let gemini = json!({"clientId": "id", "scopes": ["read", "write"], "redirectUri": redirect});
    let codex = format!(
        "mcp_oauth_callback_port = 7777\n[mcp_servers.codex]\nurl = '{url}'\n\
         scopes = ['read', 'write']\noauth = {{client_id = 'id', callback_url = '{redirect}'}}"
    );
    let case = Case::new(&[("S", "hush")])
        .with(".claude.json", servers(json!({"claude": {"url": url, "oauth": claude}})))
        .with(".cursor/mcp.json", servers(json!({"cursor": {"url": url, "auth": cursor}})))
        .with(".gemini/settings.json", servers(json!({"gemini": {"url": url, "oauth": gemini}})))
        .with(".codex/config.toml", codex);
    for (name, secret, callback_port, redirect_uri) in [
        ("claude", None, 7777, None),
        ("cursor", Some("hush"), 0, None),
        ("gemini", None, 0, Some(redirect)),
        ("codex", None, 7777, Some(redirect)),
    ] {
        let Endpoint::Remote(remote) = case.launch(name).endpoint else { panic!("{name}") };
        let expected = OAuthClient {
            id: Some("id".into()),
            secret: secret.map(Into::into),
            scope: Some("read write".into()),
            callback_port,
            redirect_uri: redirect_uri.map(Into::into),
        };
        // The names of stored shapes depend on this text.
        assert!(format!("{expected:?}").ends_with(&format!("redirect_uri: {redirect_uri:?} }}")));
        assert_eq!(remote.oauth, Some(expected), "{name}");
    }
}

#[test]
fn misspelt_keys_are_named_in_our_own_files_only() {
    let entry = json!({
        "command": "x", "arg": [], "disabled_tool": [], "startup_timeout": 1, "timeout": "30s",
        "includeTools": "a", "oauth": {"clientID": "a"},
        "autoApprove": [], "version": "1", "tools": ["*"], "trust": true, "_args": [],
    });
    let case = own(entry.clone())
        .with("MCPs/b.json", r#"{"mcpservers": {"b": {"url": "http://127.0.0.1:9"}}}"#)
        .with(".cursor/mcp.json", servers(json!({"c": entry})));
    let slips = case.discover().diagnostics.into_iter().map(|problem| {
        let cause = problem.cause.rsplit(": ").next().unwrap().to_owned();
        format!("{cause}; {}", problem.hint.unwrap())
    });
    let expected = [
        r#""arg" is ignored; did you mean "args"?"#,
        r#""disabled_tool" is ignored; did you mean "disabledTools"?"#,
        r#""startup_timeout" is ignored; did you mean "startupTimeout"?"#,
        r#""clientID" is ignored; did you mean "clientId"?"#,
        r#""timeout" is ignored; write it as milliseconds, such as 30000"#,
        r#""includeTools" is ignored; write it as a list of names"#,
        r#""mcpservers" is ignored; did you mean "mcpServers"?"#,
    ];
    assert_eq!(Vec::from_iter(slips), expected);
    assert_eq!(case.diagnostics()[0], "~/MCPs/a.json:1: server 'a': \"arg\" is ignored");
    assert_eq!(case.names(), ["a", "c"]);
}

#[test]
fn arguments_inside_a_command_are_told_from_a_path_with_spaces() {
    let read =
        |command| own(json!({"command": command})).with("bin/run", "").with("project/a b", "");
    for command in ["npx -y server --key=hush", "~/bin/run --all"] {
        assert_eq!(read(command).obstacle("a"), "its \"command\" has the arguments inside");
    }
    for command in ["a b", "~/Not Yet/installed"] {
        assert!(matches!(read(command).launch("a").endpoint, Endpoint::Local(_)), "{command}");
    }
}

#[test]
fn dangling_links_are_named() {
    let case = own(json!({"command": "x"})).with(".config/mcp/other", "");
    for link in ["MCPs/work.json", ".config/mcp/servers"] {
        std::os::unix::fs::symlink(case.path("gone"), case.path(link)).unwrap();
    }
    let expected = [
        "~/MCPs/work.json: it links to ~/gone, which is missing",
        "~/.config/mcp/servers: it links to ~/gone, which is missing",
    ];
    assert_eq!(case.diagnostics(), expected);
}

#[test]
fn each_of_many_malformed_entries_has_its_own_line() {
    let entries = Vec::from_iter((2..1202).map(|line| format!("\"s{line}\": {{}}"))).join(",\n");
    let case = Case::new(&[]).with("MCPs/a.json", format!("{{\"mcpServers\": {{\n{entries}}}}}"));
    let places = (2..1202).map(|line| format!("~/MCPs/a.json:{line}: server 's{line}'"));
    let diagnostics = case.diagnostics();
    assert!(diagnostics.iter().map(|it| it.split(" is ").next().unwrap().to_owned()).eq(places));
}
