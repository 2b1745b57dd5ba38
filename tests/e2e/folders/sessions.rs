//! Grants that change while a bridge runs, and what the model is told of them.

use std::fs;

use serde_json::json;

use super::{grant, home_with_data, start_in};
use crate::support::{Finished, Home, assert_contains, binary, eventually, processes_marked};

/// Podman makes a missing folder again as it starts a sandbox, so none may be starting when one goes.
fn await_the_spare(home: &Home) {
    home.await_log("A spare sandbox is ready");
}

fn read_file(home: &Home) -> String {
    format!("print(open({}).read())", json!(home.path("data/file")))
}

#[test]
fn a_new_grant_reaches_new_sessions_and_older_ones_are_told_how() {
    let home = Home::new();
    home.write("data/file", "from the host");
    let mut client = home.start();
    client.ok("open('/projects/shared', 'w').write('a')");
    let missing = client.run(&format!("open({})", json!(home.path("data/sales.csv"))));
    assert_contains(
        &home.mask(&missing.text),
        "the user can run `mcp-bridge folders add $HOME/data`",
    );

    // By now there is a spare without the folder.
    grant(&home, &home.path("data"), false);
    let code = format!(
        "open('/projects/shared', 'a').write('b'); open('/projects/new', 'w').close()\n{}",
        read_file(&home)
    );
    assert_eq!(client.call(json!({"code": code, "session": "new"})).success(), "from the host");
    assert_contains(&client.run("1").notes(), "after this session began");
    assert_eq!(
        client
            .ok("open('/projects/shared', 'a').write('c'), open('/projects/new', 'a').write('c')"),
        "(1, 1)"
    );
    client.run(&read_file(&home)).fails_with("runtime.reset()");
    client.ok("runtime.reset()");
    assert_eq!(client.ok(&read_file(&home)), "from the host");
}

#[test]
fn taking_a_folder_back_ends_the_sessions_that_have_it_at_once() {
    let home = home_with_data(true);
    let mut client = start_in(&home, &home.path("data"));
    client.ok(&home.start_marked_child());
    let code = format!(
        "import time; open({}, 'w').close(); time.sleep(600)",
        json!(home.path("data/busy"))
    );
    let busy = client.begin(json!({"code": code, "session": "busy", "timeout": 120}));
    home.await_file("data/busy");
    assert!(!processes_marked(&home.marker()).is_empty());

    grant(&home, &home.path("data"), false);
    client.reply(busy).fails_with("read-only");
    eventually("the idle session ends too", || processes_marked(&home.marker()).is_empty());
    let reply = client.run("runtime.folders()[0]['write']");
    assert_contains(
        &home.mask(&reply.notes()),
        "because the user made the folder $HOME/data read-only",
    );
    assert!(reply.text.starts_with("False"), "{}", reply.text);

    fs::remove_file(home.path("MCPs/folders.toml")).unwrap();
    let reply = client.run(&read_file(&home)).fails_with("FileNotFoundError");
    assert_contains(&reply.notes(), "the user took back the folder");
}

#[test]
fn a_vanished_folder_costs_a_note() {
    let home = home_with_data(true).env("MCP_BRIDGE_LOG_LEVEL", "debug");
    home.write("gone/file", "");
    grant(&home, &home.path("gone"), true);
    let mut older = home.start();
    older.ok("kept = 1");
    await_the_spare(&home);
    fs::rename(home.path("gone"), home.path("moved")).unwrap();
    home.write("MCPs/folders.toml", home.read("MCPs/folders.toml") + "# Read it again.\n");
    assert_eq!(older.ok("kept"), "1");
    older.finish();

    let reply = home.start().run(&read_file(&home));
    assert_contains(&home.mask(&reply.notes()), "$HOME/gone: it does not exist");
    assert!(reply.success().starts_with("from the host"));
    assert!(!home.path("gone").exists());
}

#[test]
#[ignore = "needs root, to mount a file system that cannot map owners; .ci/run runs it"]
fn a_write_grant_that_would_change_owners_is_refused_with_the_reason() {
    let home = home_with_data(true).env("MCP_BRIDGE_RUNTIME", "builtin");
    let script = r#"mount -t ramfs none ~/data && "$0" exec -c 'print(runtime.folders())'"#;
    let ran =
        Finished::of(home.command("unshare").args(["--mount", "sh", "-c", script]).arg(binary()));
    assert_contains(&ran.stdout, "'write': False");
    assert_contains(&ran.stderr, "its file system cannot give new files to the folder's owner");
}

#[test]
fn the_instructions_and_the_manual_name_the_folders() {
    let home = home_with_data(false);
    let mut client = home.start();
    assert_contains(
        &home.mask(client.greeting["instructions"].as_str().unwrap()),
        "$HOME/data (read-only)",
    );
    assert_contains(
        &home.mask(&client.ok("print(runtime.capability_summary())")),
        "- `$HOME/data` (read-only)",
    );
}

#[test]
fn a_read_only_folder_inside_a_writable_one_stays_so_when_it_is_deleted_or_replaced() {
    let home = home_with_data(true).env("MCP_BRIDGE_LOG_LEVEL", "debug");
    home.write("data/raw/file", "");
    grant(&home, &home.path("data/raw"), false);
    let mut older = start_in(&home, &home.path("data"));
    await_the_spare(&home);
    fs::remove_dir_all(home.path("data/raw")).unwrap();
    let mut newer = home.start();
    newer
        .run(&format!("import os; os.chdir({}); os.mkdir('raw')", json!(home.path("data"))))
        .fails_with("Read-only");
    home.write("data/raw/file", "new");
    let reply = older.run("1");
    assert_contains(&home.mask(&reply.notes()), "$HOME/data/raw was replaced after this session");
    for client in [&mut older, &mut newer] {
        client.run("open('raw/file', 'w')").fails_with("Read-only");
    }
}

#[test]
fn a_path_that_cannot_be_granted_gets_a_hint_that_works() {
    let home = home_with_data(false);
    let mut client = home.start();
    client
        .run("open('~/data/file')")
        .fails_with(&format!("full path of {}", home.path("data").display()));
    client.run("open('/home/me/a.csv')").fails_with("move them out of the home folder's top");
}

#[test]
fn no_hint_asks_for_a_grant_that_the_user_has_made() {
    let home = home_with_data(false);
    home.write("more/a.csv", "");
    let mut client = start_in(&home, &home.path("data"));
    let more = json!(home.path("more"));
    let attempts = [
        format!("open({more} + '/a.csv')"),
        format!("import glob; glob.glob({more} + '/*.csv')"),
        "open('file', 'w')".to_owned(),
    ];
    for attempt in &attempts {
        assert_contains(&client.run(attempt).text, "`mcp-bridge folders add ");
    }
    grant(&home, &home.path("more"), false);
    grant(&home, &home.path("data"), true);
    for attempt in &attempts {
        let text = client.run(attempt).text;
        assert_contains(&text, "the user has already granted");
        assert!(!text.contains("folders add"), "{text}");
    }
}
