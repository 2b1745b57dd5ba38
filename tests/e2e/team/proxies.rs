//! What proxies and load balancers need. `tests/peers` adds a real nginx.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::ping;
use crate::support::team::{MCP_HEADERS, bearer};
use crate::support::{Home, PATIENCE, assert_contains};

#[test]
fn an_idle_connection_outlasts_the_time_for_a_request_until_its_own_limit() {
    let home = Home::new().env("MCP_BRIDGE_REQUEST_TIMEOUT", "1");
    home.token("alice");
    let connect = |host: &str| {
        let stream = TcpStream::connect(host).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    };
    let is_answered = |mut stream: &TcpStream| {
        stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: any\r\n\r\n").unwrap();
        BufReader::new(stream).lines().any(|line| line.unwrap() == "ok")
    };
    let team = home.serve();
    let idle = connect(&team.host);
    assert!(is_answered(&idle));
    for _ in 0..2 {
        let mut stalled = connect(&team.host);
        stalled.write_all(b"GET /healthz HTTP/1.1\r\n").unwrap();
        stalled.read_to_end(&mut Vec::new()).unwrap();
    }
    assert!(is_answered(&idle));

    drop(team);
    let home = home.env("MCP_BRIDGE_KEEP_ALIVE_TIME", "1");
    let team = home.serve();
    connect(&team.host).read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_trailing_slash_and_any_accept_that_covers_a_stream_are_served() {
    let home = Home::new();
    let token = home.token("alice");
    let team = home.serve();
    let (proof, session) = (bearer(&token), team.open_session(&token));
    for accept in ["Accept: text/event-stream", "Accept: */*", "X-Accept: none"] {
        let headers = [&*proof, &session, MCP_HEADERS[0], accept];
        assert_contains(&team.send("POST /mcp/", &headers, &ping().to_string()).text, "\"result\"");
    }
}

#[test]
fn it_serves_under_the_path_of_its_public_url_whether_or_not_a_proxy_removes_that() {
    let home = Home::new().env("MCP_BRIDGE_PUBLIC_URL", "https://example.test/tools/bridge/mcp");
    let token = home.token("alice");
    let team = home.serve();
    let (proof, session) = (bearer(&token), team.open_session(&token));
    for base in ["/tools/bridge", ""] {
        let headers = [&*proof, &session, MCP_HEADERS[0], MCP_HEADERS[1]];
        let answer = team.send(&format!("POST {base}/mcp"), &headers, &ping().to_string());
        assert_contains(&answer.text, "\"result\"");
        for page in ["/", "/runs", "/servers"] {
            let page = team.visit(&token, &format!("GET {base}{page}"), "").text;
            assert_contains(&page, "href=\"/tools/bridge/jobs\"");
            assert_eq!(page.matches("=\"/").count(), page.matches("=\"/tools/bridge/").count());
        }
        let form = format!("token={token}&next=/runs");
        let signed_in = team.visit("", &format!("POST {base}/sign-in"), &form);
        let visit = signed_in.header("location").strip_suffix("runs").unwrap();
        assert!(visit.starts_with("/tools/bridge/visit-"), "{visit}");
        assert_contains(signed_in.header("set-cookie"), &format!("; Path={visit};"));
    }
}
