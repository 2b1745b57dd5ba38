//! The Windows binary under Wine, with real containers and servers that are built for Windows.
//!
//! `docker_desktop.py` stands in for Docker Desktop's pipe and paths, and `bindfs` for its sharing
//! of folders. Wine is not Windows: it renames open files, and keeps access lists as Unix modes.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod files;
mod servers;
mod user;

use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use support::{Daemon, assert_contains, eventually, processes_marked, succeed};
use user::{BRIDGE, HOME, User, finish};

#[test]
fn the_example_a_plan_a_delivery_and_the_console_work() {
    let user = User::new();
    user.write("My Work/shop_server.py", include_str!("../../examples/shop_server.py"));
    user.configure(json!({
        "shop": {"command": "python", "args": ["shop_server.py"]},
        "notes": {"command": "python", "args": ["server.py"]},
    }));
    user.write("MCPs/policy.toml", "guard = 'allow'");
    let mut client = user.start();
    let answer = client.ok(include_str!("../../examples/hello.py"));
    assert_contains(&answer, "3600 orders; the best seller is coffee");
    assert_eq!(
        client.value("[__import__('sys').platform, *(await mcp_notes.arguments()).data]"),
        json!(["linux", "win32"])
    );

    client
        .ok("with runtime.plan() as plan:\n    for text in 'abc': await mcp_notes.note(text=text)");
    assert_eq!(user.read("My Work/notes.txt"), "");
    assert_eq!(client.ok("len(await plan.apply())"), "3");
    assert_eq!(user.read("My Work/notes.txt"), "abc");

    let reply = client.ok("deliver(b'a,b', 'größe.csv')");
    assert_contains(&reply, &format!(r"{HOME}\MCPs\outputs\größe.csv"));
    assert_eq!(user.read("MCPs/outputs/größe.csv"), "a,b");

    // The browser is a batch file that notes the address. The first bridge still has its logs open.
    user.write("My Work/browser.cmd", "@echo %1> address.txt");
    let mut console = user.bridge(&["console"]);
    let _console = Daemon(
        console
            .env("BROWSER", format!(r"{HOME}\My Work\browser.cmd"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    eventually("the browser is opened", || user.read("My Work/address.txt").ends_with('\n'));
    let address = user.read("My Work/address.txt").trim().trim_matches('"').to_owned();
    let mut fetch = Command::new("curl");
    let page = succeed(fetch.args(["-sSfL", "--noproxy", "*", "--cookie", "", &address]));
    assert_contains(&page, "Overview");
    let runs = user.cli(&["audit", "--json"]).json();
    assert_eq!(runs.as_array().unwrap().len(), 5, "{runs}");
    finish(client);
}

#[test]
fn install_and_adopt_edit_the_files_in_appdata() {
    let user = User::new();
    let (desktop, code) =
        ("AppData/Roaming/Claude/claude_desktop_config.json", "AppData/Roaming/Code/User/mcp.json");
    let entry = json!({"command": "python", "args": ["server.py"]});
    user.write(desktop, json!({"mcpServers": {"notes": entry}}).to_string());
    let with_variables = json!({"command": "python", "args": ["server.py", "${env:appData}${/}x"]});
    user.write(code, json!({"servers": {"other": with_variables}}).to_string());
    user.ok(&["install", "claude-desktop"]);
    user.ok(&["adopt", "claude-desktop"]);
    let servers = user.read(desktop).parse::<Value>().unwrap()["mcpServers"].take();
    assert_eq!(servers.as_object().unwrap().len(), 1, "{servers}");
    assert_eq!(servers["mcp-bridge"]["command"], BRIDGE);
    assert_eq!(
        user.start().value("[(await it.arguments()).data for it in (mcp_notes, mcp_other)]"),
        json!([["win32"], ["win32", format!(r"{HOME}\AppData\Roaming\x")]])
    );
}

#[test]
fn state_is_private_even_in_a_folder_that_is_not() {
    let user = User::new();
    user.write("MCPs/servers.json", "{}");
    user.start().ok("save_memory('a', 1)");
    user.ok(&["folders", "add", "."]);
    let for_others = |path: &str| user.path(path).metadata().unwrap().mode() & 0o007;
    assert_ne!(for_others("MCPs"), 0);
    for name in ["cache", "folders.toml", "logs", "logs/bridge.log", "user_tools"] {
        assert_eq!(for_others(&format!("MCPs/{name}")), 0, "{name}");
    }
}

#[test]
fn the_guard_knows_each_spelling_of_the_bridges_own_files() {
    let user = User::new();
    user.configure(json!({"notes": {"command": "python", "args": ["server.py"]}}));
    for path in [
        r"c:\USERS\root\mcps\policy.toml",
        r"%USERPROFILE%\MCPs\a.json",
        r"\\?\C:\users\root\MCPs\a",
        r"\\localhost\C$\users\root\MCPs\a",
        "file:///C:/users/root/MCPs/a",
    ] {
        let reply = user.start().run(&format!("await mcp_notes.note(text=r'{path}')"));
        reply.fails_with("it needs the user's approval");
    }
    user.start().ok(r"await mcp_notes.note(text=r'C:\users\root\MCPs2')");
    assert_eq!(user.read("My Work/notes.txt"), r"C:\users\root\MCPs2");
}

#[test]
fn the_scheduled_task_keeps_a_scheduler_with_its_variables_and_knows_time_zones() {
    let user = User::new();
    let source = "import time\ndef main(): deliver(time.strftime('%z').encode(), 'zone.txt')";
    user.write("My Work/zone.py", source);
    user.ok(&["workflow", "add", "zone", "zone.py", "--yes"]);
    let said =
        user.ok(&["workflow", "schedule", "zone", "* * * * * *", "--time-zone=Europe/Berlin"]);
    assert_contains(&said, "(Europe/Berlin)");
    user.write("My Work/variables", r#"{"version": 1, "variables": {"TZ": "Asia/Tokyo"}}"#);
    let task = Daemon(user.bridge(&["scheduler", "supervise", "variables"]).spawn().unwrap());
    eventually("the workflow has run", || user.read("MCPs/outputs/zone.txt") == "+0900");
    drop(task);
    eventually("the scheduler ends with the task", || processes_marked(BRIDGE).is_empty());
}

#[test]
fn what_windows_lacks_is_refused_at_once() {
    let user = User::new();
    for (runtime, cause) in
        [("builtin", "it needs Linux"), ("kubernetes", "not supported on Windows")]
    {
        let mut exec = user.bridge(&["exec", "-c", "1"]);
        assert_contains(
            &support::Finished::of(exec.env("MCP_BRIDGE_RUNTIME", runtime)).stderr,
            cause,
        );
    }
    user.configure(json!({"notes": {"command": "python", "sandboxEnabled": true}}));
    assert_contains(&user.ok(&["servers"]), "it cannot be confined");
    let refusal = user.cli(&["folders", "add", ".", "--write"]).stderr;
    assert_contains(&refusal, "changes in a folder cannot be undone on Windows");
    let refusal = user.cli(&["folders", "add", &HOME.to_uppercase()]).stderr;
    assert_contains(&refusal, "it holds the bridge's own state");
}
