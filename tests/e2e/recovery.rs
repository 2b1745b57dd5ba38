//! What the bridge does when the machine runs short of something, and when the shortage is over.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::support::{Bridge, Client, Era, Home, assert_contains, eventually};

#[test]
fn memory_goes_back_to_the_system_after_a_large_plan() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    let before = client.memory_megabytes("RssAnon");
    client.ok("with runtime.plan() as plan:\n  for id in range(200): await mcp_stub.write(id=id, rows=[{'a': 1}] * 2000)\n\
        len(plan.writes())");
    eventually("the memory is given back", || client.memory_megabytes("RssAnon") <= before + 5);
}

#[test]
fn each_loss_of_audit_records_is_warned_of_and_counted() {
    let home = Home::new();
    let traces = home.path("MCPs/logs/traces.jsonl");
    let count = |words: &str| home.read("MCPs/logs/bridge.log").matches(words).count();
    let mut client = home.start();
    for outage in 1..=2 {
        eventually("a folder takes the file's place", || {
            let _ = fs::remove_file(&traces);
            fs::create_dir_all(&traces).is_ok()
        });
        client.ok("1");
        eventually("the loss is reported", || count("Audit records are being lost") == outage);
        fs::remove_dir(&traces).unwrap();
        client.ok("1");
        eventually("its end is reported", || count("again, after the loss of") == outage);
    }
}

#[test]
fn without_inotify_the_limit_on_projects_still_holds_between_runs() {
    let home = Home::new().env("MCP_BRIDGE_MAX_STORE", "1m");
    let bridge = home.bridge_denied("max_inotify_instances", &[]);
    let mut client = Client::start(bridge, Era::Legacy, json!({}));
    client.ok("1");
    home.await_log("Cannot watch a user's /projects, so it is scanned instead");
    home.await_log("fs.inotify.max_user_instances");
    let mut files = 0;
    eventually("the session is ended", || {
        files += 1;
        home.write(&format!("MCPs/user_tools/{files}"), [0; 100_000]);
        home.cli(&["audit", "--kind=sessions", "--json"]).stdout.contains("process_exit")
    });
    assert_contains(&client.run("1").notes(), "between runs, /projects grew past its limit");
}

#[test]
fn auto_keeps_to_the_runtime_that_worked_when_it_fails_for_a_while() {
    let home = Home::new().env("MCP_BRIDGE_RUNTIME", "auto");
    let socket = home.path("dead.sock");
    drop(UnixListener::bind(&socket).unwrap());
    let home = home.env("CONTAINER_HOST", &socket).env("DOCKER_HOST", &socket);
    let token = home.token("alice");
    let team = home.serve();
    let mut client = team.client(&token, Era::Legacy);
    client.ok("1");

    // No sandbox can start while the guest's files cannot be unpacked, which even root cannot
    // do in `/proc`.
    let (cache, run) = (home.path("MCPs/cache"), json!({"code": "1", "session": "other"}));
    eventually("a link takes the folder's place", || {
        let _ = fs::remove_dir_all(&cache);
        symlink("/proc/self", &cache).is_ok()
    });
    client.call(run.clone()).fails_with("because the builtin runtime does not work");
    fs::remove_file(&cache).unwrap();
    client.call(run).success();
    assert_eq!(home.read("MCPs/logs/bridge.log").matches("Passed over the podman").count(), 1);
}
