//! One user's excess costs only that user.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use super::{ping, two_users};
use crate::support::team::{MCP_HEADERS, bearer};
use crate::support::{Bridge, Home, PATIENCE, assert_contains, eventually, processes_marked};

#[test]
fn a_flood_gets_429_and_others_go_on() {
    let home = Home::new().env("MCP_BRIDGE_MAX_RATE", "1");
    let [alice, bob] = two_users(&home);
    let team = home.serve();
    let session = team.open_session(&alice);
    assert_eq!(team.post(&alice, &[&session], &json!(vec![ping(); 50])).status, 429);
    let refusal = (0..200)
        .map(|_| team.post(&alice, &[&session], &ping()))
        .find(|it| it.status != 200)
        .unwrap();
    assert_eq!((refusal.status, refusal.header("retry-after")), (429, "1"));
    assert_contains(&refusal.text, "MCP_BRIDGE_MAX_RATE");
    assert_eq!(team.initialize(&bob, "2025-11-25").status, 200);
    eventually("she may go on", || team.post(&alice, &[&session], &ping()).status == 200);
}

#[test]
fn open_requests_and_their_bytes_are_bounded_for_each_user() {
    let home =
        Home::new().env("MCP_BRIDGE_REQUEST_TIMEOUT", "600").env("MCP_BRIDGE_MAX_RATE", "9999");
    let [alice, bob] = two_users(&home);
    let team = home.serve();
    for (count, length, limit) in [(5, 8 << 20, "32 MiB"), (129, 9, "128 open requests")] {
        let length = format!("Content-Length: {length}");
        let unfinished = || team.begin("POST /mcp", &[&bearer(&alice), &length], "");
        let mut open: Vec<_> = (0..count).map(|_| unfinished()).collect();
        eventually(limit, || {
            open.push(unfinished());
            team.initialize(&alice, "2025-11-25").text.contains(limit)
        });
        assert_eq!(team.initialize(&bob, "2025-11-25").status, 200);
        drop(open);
        eventually("the room is free again", || {
            team.initialize(&alice, "2025-11-25").status == 200
        });
    }
}

#[test]
fn slow_and_oversized_requests_are_cut_off() {
    let home = Home::new().env("MCP_BRIDGE_REQUEST_TIMEOUT", "2");
    let token = home.token("alice");
    let team = home.serve();
    let with =
        |header| team.send("POST /mcp", &[&bearer(&token), MCP_HEADERS[0], header], "").status;
    assert_eq!([with("Content-Length: 9000000"), with("Content-Length: 9")], [413, 408]);
    assert_eq!(team.send("POST /sign-in", &["Content-Length: 9"], "").status, 408);
    let mut stalled = TcpStream::connect(&team.host).unwrap();
    stalled.set_read_timeout(Some(PATIENCE)).unwrap();
    stalled.write_all(b"POST /mcp HTTP/1.1\r\n").unwrap();
    stalled.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_large_request_takes_at_most_ten_times_its_size() {
    let home = Home::new();
    let token = home.token("alice");
    let team = home.serve();
    let headers = [&*bearer(&token), &team.open_session(&token), MCP_HEADERS[0], MCP_HEADERS[1]];
    let before = team.memory_megabytes("VmHWM");
    for (padding, answer) in [
        (format!("[{}0]", "0,".repeat(4_000_000)), "over the limit of 10000 JSON values"),
        (format!("[{}{{}}]", r#"{"":{}},"#.repeat(1_000_000)), "over the limit of 10000"),
        (format!(r#""{}""#, "0,".repeat(4_000_000)), r#""id":1"#),
    ] {
        let params = format!(r#"{{"name": "run_python", "arguments": {{"other": {padding}}}}}"#);
        let call =
            format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}"#);
        assert_contains(&team.send("POST /mcp", &headers, &call).text, answer);
        let growth = team.memory_megabytes("VmHWM").saturating_sub(before);
        assert!(growth <= 80, "{growth} MB for {answer}");
    }
}

#[test]
fn the_least_recently_used_mcp_session_makes_way() {
    let home = Home::new();
    let token = home.token("alice");
    let team = home.serve();
    let [kept, old] = [(); 2].map(|()| team.open_session(&token));
    team.post(&token, &[&kept], &ping());
    (0..63).for_each(|_| drop(team.open_session(&token)));
    assert_eq!([kept, old].map(|it| team.post(&token, &[&it], &ping()).status), [200, 404]);
}

#[test]
fn a_user_at_a_limit_can_still_cancel_and_use_the_console() {
    let home = Home::new().env("MCP_BRIDGE_MAX_RATE", "1");
    let token = home.token("alice");
    let team = home.serve();
    let session = team.open_session(&token);
    let cancel =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    eventually("she is refused", || team.post(&token, &[&session], &ping()).status == 429);
    assert_eq!(team.post(&token, &[&session], &cancel).status, 202);
    assert_eq!(team.visit(&token, "GET /approvals", "").status, 200);
}

#[test]
fn a_closed_window_gives_up_its_sandbox() {
    let home = Home::new();
    let token = home.token("alice");
    let team = home.serve();
    let session = team.open_session(&token);
    let call = json!({"name": "run_python", "arguments": {"code": home.start_marked_child()}});
    team.post(
        &token,
        &[&session],
        &json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}),
    );
    assert!(!processes_marked(&home.marker()).is_empty());
    team.send("DELETE /mcp", &[&bearer(&token), &session], "");
    eventually("it ends", || processes_marked(&home.marker()).is_empty());
}
