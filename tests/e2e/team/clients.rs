//! The habits of real clients over HTTP, scripted after their documentation: new sessions for
//! each call, and streams that are dropped.

use std::io::Read;
use std::net::Shutdown;

use serde_json::{Value, json};

use crate::support::team::{MCP_HEADERS, Team, bearer};
use crate::support::{Era, Home, assert_contains};

/// Returns the header that names the new MCP session.
fn open_session_as(name: &str, team: &Team, token: &str) -> String {
    let client = json!({"name": name, "version": "1"});
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
    let hello = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
    let headers = [&*bearer(token), "Content-Type: application/json", "Accept: text/event-stream"];
    let response = team.send("POST /mcp", &headers, &hello.to_string());
    let session = format!("Mcp-Session-Id: {}", response.header("mcp-session-id"));
    team.post(
        token,
        &[&session],
        &json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
    );
    session
}

fn call(id: u64, code: &str) -> Value {
    let params = json!({"name": "run_python", "arguments": {"code": code}});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
}

#[test]
fn web_chats_keep_their_variables_from_one_mcp_session_to_the_next() {
    let home = Home::new();
    let token = home.token("alice");
    let team = home.serve();
    for (name, value) in [("Anthropic/ClaudeAI", 41), ("openai-mcp", 57)] {
        let first = open_session_as(name, &team, &token);
        team.post(&token, &[&first], &call(1, &format!("x = {value}")));
        team.send("DELETE /mcp", &[&bearer(&token), &first], "");
        let second = open_session_as(name, &team, &token);
        let reply = team.post(&token, &[&second], &call(1, "x + 1")).text;
        assert_contains(&reply, &format!("\"text\":\"{}\"", value + 1));
    }
}

#[test]
fn a_session_for_each_call_does_not_push_out_a_window() {
    let home = Home::new().env("MCP_BRIDGE_MAX_RATE", "1000");
    let token = home.token("alice");
    let team = home.serve();
    let mut window = team.client(&token, Era::Legacy);
    window.ok("x = 1");
    for _ in 0..70 {
        open_session_as("openai-mcp", &team, &token);
    }
    assert_eq!(window.ok("x"), "1");
}

#[test]
fn the_next_reply_counts_the_writes_of_a_run_whose_stream_was_dropped() {
    let home = Home::with_stub();
    let token = home.token("alice");
    let team = home.serve();
    let session = team.open_session(&token);
    let authorization = bearer(&token);
    let headers = [&[&*authorization, &session], &MCP_HEADERS[..]].concat();
    let code = "await mcp_stub.write(id=1, then='go'); await mcp_stub.write(id=2)";
    let mut stream = team.begin("POST /mcp", &headers, &call(1, code).to_string());
    home.await_journal("stub", "write", 1);
    stream.shutdown(Shutdown::Write).unwrap();
    // The bridge closes its side once it has noticed.
    let _ = stream.read_to_end(&mut Vec::new());
    home.open_gate("go");

    let other_window = team.post(&token, &[&team.open_session(&token)], &call(1, "1")).text;
    assert!(!other_window.contains("earlier"), "{other_window}");
    let next = team.post(&token, &[&session], &call(2, "1")).text;
    assert_contains(&next, "earlier writes: stub.write: 2 completed");
    let later = team.post(&token, &[&session], &call(3, "await mcp_stub.write(id=3)")).text
        + &team.post(&token, &[&session], &call(4, "1")).text;
    assert!(!later.contains("earlier"), "{later}");
}

#[test]
fn the_next_reply_counts_the_writes_of_a_cancelled_run() {
    let home = Home::with_stub();
    let token = home.token("alice");
    let team = home.serve();
    let clients =
        [team.client(&token, Era::Legacy), team.client(&token, Era::Modern), home.start()];
    for (earlier, mut client) in clients.into_iter().enumerate() {
        let run = client.begin_with_progress(
            "await mcp_stub.write(id=1); await mcp_stub.report_progress(file='never')",
        );
        client.await_progress("stub: ");
        home.await_journal("stub", "write", earlier + 1);
        client.cancel(run);
        let reply = client.run("1");
        let writes =
            json!({"server": "stub", "tool": "write", "completed": 1, "inFlight": 0, "failed": 0});
        assert_eq!(reply.fields["earlierWrites"][0], writes);
        assert_contains(&reply.notes(), "cancelled or its reply was lost");
        assert_eq!(client.ok("2"), "2");
    }
}

#[test]
fn a_cancellation_that_crosses_the_reply_does_not_hide_its_writes() {
    let home = Home::with_stub();
    let mut client = home.start();
    let run = client.begin(json!({"code": "await mcp_stub.write(id=1)"}));
    client.response(run);
    client.cancel(run);
    assert_contains(&client.ok("1"), "earlier writes: stub.write: 1 completed");
}
