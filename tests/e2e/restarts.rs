//! Servers that die, hang or never start.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Home, assert_contains, eventually, is_running, signal};

#[test]
fn calls_in_flight_fail_with_the_last_words_and_are_not_resent() {
    let home = Home::with_stub();
    let mut client = home.start();
    let code =
        "await asyncio.gather(mcp_stub.gate(file='never'), mcp_stub.die(), return_exceptions=True)";
    let reply = client.run(code);
    assert_eq!(
        reply
            .text
            .matches("it exited with status 3; its stderr ended with:\\n  fatal: out of widgets")
            .count(),
        2,
        "{}",
        reply.text
    );
    assert_contains(&reply.text, "writes: stub.die: 0 completed, 1 in flight, outcome unknown");
    client.ok("await mcp_stub.echo()");
    assert_eq!(
        (home.journal("stub", "write"), home.journal("stub", "start").len()),
        (vec!["die".to_owned()], 2)
    );
}

#[test]
fn a_killed_server_comes_back_unasked_and_its_grandchild_does_not_linger() {
    let home = Home::new().server("stub", &["stubborn"]);
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    signal(home.pids("stub", "start")[0], Signal::KILL);
    home.await_journal("stub", "start", 2);
    home.await_log("MCP server stub ended: it was killed by SIGKILL");
    eventually("the grandchild is gone", || !is_running(home.pids("stub", "grandchild")[0]));
}

#[test]
fn each_session_that_used_a_server_is_told_once_of_its_restart() {
    let home = Home::with_stub();
    let mut client = home.start();
    let mut is_told = |session, code| {
        let reply = client.call(json!({"code": code, "session": session}));
        reply.notes().contains("MCP server 'stub' was restarted")
    };
    let echo = "await mcp_stub.echo()";
    assert_eq!([is_told("a", echo), is_told("b", "await mcp_stub.die()")], [false; 2]);
    assert_eq!(
        ["a", "a", "b", "new"].map(|session| is_told(session, echo)),
        [true, false, true, false]
    );
}

#[test]
fn a_crash_loop_rests_until_a_use_or_a_change() {
    let home = Home::new().server("stub", &["crash-if=broken"]);
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    home.open_gate("broken");
    client.run("await mcp_stub.die()");
    home.await_log("MCP server stub keeps failing; it rests");
    assert_eq!(home.journal("stub", "start").len(), 5);
    client
        .run("await mcp_stub.echo()")
        .fails_with("did not start: it exited with status 1")
        .fails_with("cannot open the database");
    assert_eq!(home.journal("stub", "start").len(), 6);
    home.configure("stub", home.stub("stub", &[]));
    home.await_journal("stub", "start", 7);
    client.ok("await mcp_stub.echo()");
}

#[test]
fn a_hung_server_delays_only_its_own_callers() {
    let home = Home::with_stub().server("hung", &["start-after=never"]);
    let mut client = home.start();
    client.begin(json!({"code": "await mcp_hung.echo()", "session": "stuck"}));
    home.await_journal("hung", "start", 1);
    client.ok("await mcp_stub.echo()");
    client.finish();
    eventually("the hung server is gone", || !is_running(home.pids("hung", "start")[0]));
}

#[test]
fn configured_timeouts_and_tool_filters_hold() {
    let home = Home::new();
    let entry = |name, options, extra: &str| {
        let stub = home.stub(name, options);
        format!(
            "[mcp_servers.{name}]\ncommand = {}\nargs = {}\n{extra}\n",
            stub["command"], stub["args"]
        )
    };
    let slow_start = entry("hung", &["start-after=never"], "startup_timeout_sec = 0.2");
    home.write(
        ".codex/config.toml",
        slow_start + &entry("stub", &[], "tool_timeout_sec = 0.2\ndisabled_tools = ['write']"),
    );
    let mut client = home.start();
    client.run("await mcp_hung.echo()").fails_with("it was not ready within 200ms");
    client
        .run("await mcp_stub.gate(file='never')")
        .fails_with("no answer within its configured timeout of 200ms");
    client.run("await mcp_stub.write(id=1)").fails_with("has no tool 'write'");
}
