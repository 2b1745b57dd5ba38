//! Editing the configuration while the bridge runs.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Client, Era, Home, assert_contains, eventually, is_running};

#[track_caller]
fn await_servers(client: &mut Client, names: &[&str]) {
    eventually(&format!("the servers are {names:?}"), || {
        client.value("sorted(mcp_servers)") == json!(names)
    });
}

fn file_with(home: &Home, name: &str) -> String {
    json!({"mcpServers": {name: home.stub(name, &[])}}).to_string()
}

#[test]
fn every_way_of_saving_takes_effect_and_sessions_keep_their_variables() {
    let home = Home::new();
    let mut client = home.start();
    client.ok("x = 1");

    home.write(".config/mcp/servers/a.json", file_with(&home, "in_new_folder"));
    await_servers(&mut client, &["in_new_folder"]);
    home.write(".config/mcp/servers/a.json", file_with(&home, "in_place"));
    await_servers(&mut client, &["in_place"]);
    home.write("draft", file_with(&home, "renamed"));
    fs::rename(home.path("draft"), home.path(".config/mcp/servers/a.json")).unwrap();
    await_servers(&mut client, &["renamed"]);
    assert_eq!(client.ok("(await mcp_renamed.echo(x=x)).data"), "{'x': 1}");

    fs::remove_dir_all(home.path(".config")).unwrap();
    await_servers(&mut client, &[]);
    client.run("await mcp_renamed.echo()").fails_with("'renamed' is no longer configured");
    eventually("the server is stopped", || !is_running(home.pids("renamed", "start")[0]));
    home.write(".config/mcp/servers/a.json", file_with(&home, "back"));
    await_servers(&mut client, &["back"]);
}

#[test]
fn symlinked_dotfiles_are_followed_to_their_targets() {
    let home = Home::new();
    home.write("dotfiles/claude.json", file_with(&home, "a"));
    home.write("dotfiles/cursor/mcp.json", "{}");
    symlink("dotfiles/claude.json", home.path(".claude.json")).unwrap();
    symlink(home.path("dotfiles/cursor"), home.path(".cursor")).unwrap();
    let mut client = home.start();
    await_servers(&mut client, &["a"]);
    home.write("dotfiles/claude.json", file_with(&home, "b"));
    await_servers(&mut client, &["b"]);
    home.write("dotfiles/cursor/mcp.json", file_with(&home, "c"));
    await_servers(&mut client, &["b", "c"]);
    fs::remove_file(home.path(".cursor")).unwrap();
    await_servers(&mut client, &["b"]);
}

#[test]
fn only_a_changed_server_restarts_and_only_after_its_calls_finish() {
    let home = Home::with_stub().server("other", &[]);
    let mut client = home.start();
    client.ok("await mcp_other.echo()");
    let slow = client
        .begin(json!({"code": "(await mcp_stub.gate(file='go')).data['pid']", "session": "slow"}));
    home.await_journal("stub", "waiting", 1);
    let mut described = home.stub("other", &[]);
    described["description"] = "Only words".into();
    home.configure("other", described);
    home.configure("stub", home.stub("stub", &["changed"]));
    home.await_log("MCP server stub restarts with its new definition");
    let old = home.pids("stub", "start");
    assert!(old.len() == 1 && is_running(old[0]));

    home.open_gate("go");
    assert_eq!(client.reply(slow).success(), old[0].to_string());
    home.await_journal("stub", "start", 2);
    assert!(!is_running(old[0]));
    assert_contains(&client.ok("(await mcp_stub.probe()).data['args']"), "--stub-changed");
    assert_contains(&client.ok("runtime.discovered_servers(detailed=True)"), "Only words");
    assert_eq!(home.journal("other", "start").len(), 1);
}

#[test]
fn a_half_saved_file_keeps_its_last_good_servers() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    for (content, warning) in
        [("", "stub.json: it is empty"), ("{\"mcpServers\": {\n\"stu", "stub.json:2: ")]
    {
        home.write("MCPs/stub.json", content);
        home.await_log(warning);
        client.ok("await mcp_stub.echo()");
    }
    assert_eq!(home.journal("stub", "start").len(), 1);
    home.write("MCPs/stub.json", "{}");
    await_servers(&mut client, &[]);
}

#[test]
fn rewrites_that_change_no_server_cause_no_churn() {
    let home = Home::new();
    let state = |startups: u32| {
        json!({"numStartups": startups, "mcpServers": {"stub": home.stub("stub", &[])}}).to_string()
    };
    home.write(".claude.json", state(0));
    let mut client = home.start();
    for startups in 1..100 {
        home.write(".claude.json", state(startups));
        client.ok("await mcp_stub.echo()");
    }
    home.write("MCPs/last.json", file_with(&home, "last"));
    await_servers(&mut client, &["last", "stub"]);
    let log = home.read("MCPs/logs/bridge.log");
    assert_eq!(
        (log.matches("Discovered").count(), home.journal("stub", "start").len()),
        (2, 1),
        "{log}"
    );
}

#[test]
fn an_alias_never_moves_to_another_server() {
    let home = Home::new().server("my-db", &[]);
    let mut client = home.start();
    fs::remove_file(home.path("MCPs/my-db.json")).unwrap();
    home.configure("my.db", home.stub("my.db", &[]));
    await_servers(&mut client, &["my.db"]);
    assert_eq!(client.ok("runtime.describe_server('my.db')['alias']"), "'my_db_2'");
}

#[test]
fn where_watching_fails_the_files_are_polled() {
    let home = Home::new();
    let _client =
        Client::start(home.bridge_denied("max_inotify_instances", &[]), Era::Legacy, json!({}));
    home.await_log("Cannot watch files, so polling");
    home.write("MCPs/a.json", file_with(&home, "a"));
    home.await_log("Discovered 1 MCP servers");
}

#[test]
fn plugins_extensions_parents_and_switches_are_watched() {
    let home = Home::new();
    let mut client = home.start();
    let installed = json!({"plugins": {"p@shop": [{"installPath": home.path("plugin")}]}});
    home.write("plugin/.mcp.json", file_with(&home, "a"));
    home.write(".claude/plugins/installed_plugins.json", installed.to_string());
    home.write(".claude/settings.json", r#"{"enabledPlugins": {"p@shop": true}}"#);
    await_servers(&mut client, &["plugin:p:a"]);

    let deny = |rule: &str| {
        let settings = json!({"permissions": {"deny": [rule]}});
        home.write("project/.claude/settings.local.json", settings.to_string());
    };
    client.ok("await mcp_plugin_p_a.echo()");
    deny("mcp__plugin_p_a__echo");
    eventually("the tool is denied", || {
        client.run("await mcp_plugin_p_a.echo()").text.contains("client denies the tool 'echo'")
    });
    let refusal = client.run("await mcp_plugin_p_a.Echo()").fails_with("PolicyError");
    assert!(!refusal.text.contains("did you mean"), "{}", refusal.text);
    deny("mcp__plugin_p_a");
    await_servers(&mut client, &[]);
    client.run("mcp_servers['plugin_p_a']").fails_with("is not available: it is switched off");

    home.write(".mcp.json", file_with(&home, "above"));
    await_servers(&mut client, &["above"]);
    for name in ["first", "second"] {
        let manifest = json!({"name": name, "server": {"mcp_config": home.stub(name, &[])}});
        let extensions = ".config/Claude/Claude Extensions";
        home.write(&format!("{extensions} Settings/x.{name}.json"), r#"{"isEnabled": true}"#);
        home.write(&format!("{extensions}/x.{name}/manifest.json"), manifest.to_string());
        eventually("the extension loads", || client.ok("list(mcp_servers)").contains(name));
    }
}

#[test]
fn a_server_keeps_running_when_it_is_adopted() {
    let home = Home::new();
    home.write(".cursor/mcp.json", file_with(&home, "a"));
    let mut client = home.start();
    client.ok("await mcp_a.echo()");
    assert_eq!(home.cli(&["adopt", "cursor"]).code, 0);
    let kept = home.read("MCPs/adopted/cursor.json");
    home.write(
        "MCPs/adopted/cursor.json",
        kept.replace("\"args\"", "\"description\": \"Moved\", \"args\""),
    );
    eventually("the edit shows", || {
        client.ok("runtime.discovered_servers(detailed=True)").contains("Moved")
    });
    client.ok("await mcp_a.echo()");
    assert_eq!(home.journal("a", "start").len(), 1);
}
