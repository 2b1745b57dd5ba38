//! Each actor made to panic in turn, through the fault points of a debug build.
#![cfg(debug_assertions)]

use serde_json::json;

use crate::support::{Bridge, Home, Reply, assert_contains, eventually};

const SESSION: &str = "session";
const RUNTIME: &str = "sandbox runtime";
const CONNECTION: &str = "connection to that server";

/// Opening the gate that has an actor's name then makes that actor panic.
fn with_faults(home: Home) -> Home {
    let gates = home.path("stub");
    home.env("MCP_BRIDGE_FAULT_DIR", gates)
}

/// Whether the error is exactly that `part` failed: before the code ran, or in its tool call.
fn blames(reply: &Reply, part: &str) -> bool {
    let cause = reply.fields["error"].as_str().and_then(|error| error.lines().next());
    let failure = format!("internal error: the bridge's {part} failed and is being restarted");
    let attempt = cause.and_then(|cause| cause.strip_suffix(&failure));
    matches!(attempt, Some("" | "MCPError: " | "MCPError: stub.echo failed: "))
}

#[test]
fn callers_get_an_answer_the_actor_comes_back_and_nothing_leaks() {
    let home = with_faults(Home::with_stub());
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    let baseline = client.settled_resources();
    // The actors that panic, and the parts that a caller may then be told have failed.
    let rounds: [(&[&str], &[&str]); 9] = [
        (&["execution"], &[SESSION]),
        (&["session"], &[SESSION]),
        (&["sessions"], &[SESSION]),
        (&["runtime"], &[RUNTIME]),
        (&["upstream"], &[CONNECTION]),
        (&["registry"], &[CONNECTION]),
        (&["config_watcher"], &[]),
        (&["audit"], &[]),
        (&["supervisor", "audit"], &[SESSION, RUNTIME, CONNECTION]),
    ];
    let mut requests = Vec::new();
    for (round, (actors, parts)) in rounds.into_iter().enumerate() {
        let mut run = |code: &str| {
            let reply = client.call(json!({"code": code, "servers": "stub"}));
            assert!(
                reply.status() == "success" || parts.iter().any(|part| blames(&reply, part)),
                "a panic of {actors:?} does not explain this:\n{}",
                reply.text
            );
            requests.push(reply.request_id().to_owned());
            reply
        };
        actors.iter().for_each(|actor| home.open_gate(actor));
        // Between them, a config change and this run give every actor a message.
        home.configure("extra", json!({"command": "unused", "description": round.to_string()}));
        eventually(&format!("{actors:?} panic"), || {
            run("x = 1; await mcp_stub.echo()");
            actors.iter().all(|actor| !home.path(&format!("stub/{actor}")).exists())
        });
        home.await_log(&format!("a fault was injected into {}", actors[0]));
        let check =
            "await mcp_stub.echo(); print(runtime.discovered_servers(True)[0]['description'])";
        eventually(&format!("all works after {actors:?}"), || {
            let reply = run(check);
            reply.status() == "success" && reply.fields["stdout"] == json!([round.to_string()])
        });
    }
    client.await_resources(baseline);
    client.finish();
    let executions = home.cli(&["audit", "--json", "--limit=100000"]).stdout;
    requests.iter().for_each(|request| assert_contains(&executions, request));
}

#[test]
fn an_idle_session_that_a_panic_takes_says_so() {
    let home = with_faults(Home::new());
    let mut client = home.start();
    client.ok("x = 1");
    home.open_gate("sessions");
    client.call(json!({"code": "1", "session": "other"}));
    assert_contains(&client.run("1").notes(), "lost because of an internal error");
}

#[test]
fn a_job_outlasts_a_panic_of_the_jobs_actor() {
    let home = with_faults(Home::with_stub());
    let mut client = home.start();
    home.open_gate("jobs");
    let job = client.background("await mcp_stub.gate(file='go'); 6 * 7");
    home.await_log("The Jobs actor failed and restarts");
    client.run("1").fails_with(&job);
    home.open_gate("jobs");
    home.open_gate("go");
    assert_eq!(client.look(&job, 60).success(), "42");
    assert_eq!(client.ok("1"), "1");
}
