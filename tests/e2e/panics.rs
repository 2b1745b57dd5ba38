//! Each actor made to panic in turn, through the fault points of a debug build.
#![cfg(debug_assertions)]

use serde_json::json;

use crate::support::{Home, assert_contains, eventually};

/// Opening the gate that has an actor's name then makes that actor panic.
fn with_faults(home: Home) -> Home {
    let gates = home.path("stub");
    home.env("MCP_BRIDGE_FAULT_DIR", gates)
}

#[test]
fn callers_get_an_answer_the_actor_comes_back_and_nothing_leaks() {
    let home = with_faults(Home::with_stub());
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    let baseline = client.settled_resources();
    let rounds: [&[&str]; 9] = [
        &["execution"],
        &["session"],
        &["sessions"],
        &["runtime"],
        &["upstream"],
        &["registry"],
        &["config_watcher"],
        &["audit"],
        &["supervisor", "audit"],
    ];
    let mut requests = Vec::new();
    for (round, actors) in rounds.into_iter().enumerate() {
        actors.iter().for_each(|actor| home.open_gate(actor));
        // Between them, a config change and this run give every actor a message.
        home.configure("extra", json!({"command": "unused", "description": round.to_string()}));
        eventually(&format!("{actors:?} panic"), || {
            let reply =
                client.call(json!({"code": "x = 1; await mcp_stub.echo()", "servers": "stub"}));
            assert!(
                reply.status() == "success"
                    || reply.text.contains("internal error")
                    || reply.text.contains("stub"),
                "{}",
                reply.text
            );
            requests.push(reply.request_id().to_owned());
            actors.iter().all(|actor| !home.path(&format!("stub/{actor}")).exists())
        });
        home.await_log(&format!("a fault was injected into {}", actors[0]));
        let check = format!(
            "assert runtime.discovered_servers(True)[0]['description'] == '{round}'; await mcp_stub.echo()"
        );
        eventually(&format!("all works after {actors:?}"), || {
            client.run(&check).status() == "success"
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
