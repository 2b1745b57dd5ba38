//! The console's guards, tried with requests that no browser would send. `tests/peers` has the pages.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::team::console_routes;
use crate::support::{Client, Console, Era, Home, assert_contains, eventually};

/// The whole response. `Host` is the console's own unless `headers` has one.
pub fn send(console: &Console, line: &str, headers: &[&str], body: &str) -> String {
    let host = format!("Host: {}", console.host);
    let host = (!headers.iter().any(|header| header.starts_with("Host"))).then_some(&*host);
    let headers: String =
        headers.iter().copied().chain(host).map(|it| format!("{it}\r\n")).collect();
    let form = format!(
        "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}",
        body.len()
    );
    let mut stream = TcpStream::connect(&console.host).unwrap();
    stream
        .write_all(
            format!("{line} HTTP/1.1\r\nConnection: close\r\n{headers}{form}\r\n\r\n{body}")
                .as_bytes(),
        )
        .unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn status(response: &str) -> &str {
    &response[9..12]
}

pub fn sign_in(console: &Console) -> String {
    let key = console.address.split_once("?key=").unwrap().1;
    let response = send(console, &format!("GET /?key={key}"), &[], "");
    assert_eq!(status(&response), "303");
    let cookie = response.split("set-cookie: ").nth(1).unwrap().lines().next().unwrap();
    assert!(cookie.contains("; HttpOnly; SameSite=Strict; Path=/visit-") && !cookie.contains(key));
    format!("Cookie: {}", cookie.split(';').next().unwrap())
}

#[test]
fn without_the_key_every_route_refuses() {
    let home = Home::new();
    let console = Console::start(&home, &["--no-open"]);
    let (cookie, origin) = (sign_in(&console), format!("Origin: http://{}", console.host));
    let mut routes = console_routes();
    routes.retain(|route| !route.contains('.'));
    assert!(routes.len() > 10);
    for path in routes.iter().map(String::as_str).chain(["/none", "/?key=", "/?key=0"]) {
        for method in ["GET", "POST"] {
            for wrong in ["Accept: */*", &format!("{cookie}0"), "Cookie: "] {
                let response = send(&console, &format!("{method} {path}"), &[&origin, wrong], "");
                assert_eq!(status(&response), "401", "{method} {path}");
                assert_contains(&response, "frame-ancestors 'none'");
                assert!(!response.contains("visit-"));
            }
        }
    }
    assert_eq!(status(&send(&console, "GET /runs", &[&cookie], "")), "200");
}

#[test]
fn only_a_post_from_its_own_page_to_its_own_host_approves() {
    let home = Home::with_stub().policy("writes = 'ask'");
    let mut client = home.start();
    client.run("await mcp_stub.write(id=1)").fails_with("`mcp-bridge console`");
    let open = || home.cli(&["approvals", "--json"]).json();
    let path = format!("/approvals/{}", open()[0]["id"].as_str().unwrap());
    let console = Console::start(&home, &["--no-open"]);
    let (cookie, origin) = (sign_in(&console), format!("Origin: http://{}", console.host));
    let moved = send(&console, &format!("GET {path}"), &[&cookie], "");
    let exact = moved.split("location: ").nth(1).unwrap().lines().next().unwrap();
    let page = send(&console, &format!("GET {exact}"), &[&cookie], "");
    let earlier = send(&console, &format!("GET {path}?shown=earlier"), &[&cookie], "");
    assert_contains(&earlier, "changed while it was shown");
    let shown = page.split("name=\"shown\" value=\"").nth(1).unwrap().split('"').next().unwrap();
    let (post, form) = (format!("POST {path}"), format!("choice=approve&shown={shown}"));
    let rebound = console.host.replace("127.0.0.1", "console.test");
    for headers in [
        &["Accept: */*"][..],
        &["Origin: null"],
        &["Origin: http://127.0.0.1:1"],
        &[&format!("Host: {rebound}"), &format!("Origin: http://{rebound}")],
    ] {
        assert_eq!(status(&send(&console, &post, &[headers, &[&cookie]].concat(), &form)), "403");
    }
    send(&console, &format!("GET {path}?{form}"), &[&cookie], "");
    assert_eq!(status(&send(&console, "GET /examine", &[&cookie], "")), "405");
    let stale = send(&console, &post, &[&cookie, &origin], "choice=approve&shown=earlier");
    assert_contains(&stale, "changed while it was shown");
    assert_ne!(open(), json!([]));
    assert_eq!(status(&send(&console, &post, &[&cookie, &origin], &form)), "303");
    client.ok("await mcp_stub.write(id=1)");
    eventually("both records say how it was answered", || {
        home.json_lines("MCPs/logs/scans.jsonl")
            .iter()
            .filter(|scan| scan["via"] == "console")
            .count()
            == 2
    });
}

#[test]
fn a_download_is_a_plain_delivered_file_and_nothing_else() {
    let home = Home::new().policy("# private");
    home.start().ok("deliver(b'<script>1</script>', 'a b.html')");
    std::os::unix::fs::symlink("../policy.toml", home.path("MCPs/outputs/link")).unwrap();
    let console = Console::start(&home, &["--no-open"]);
    let cookie = sign_in(&console);
    let get = |name: &str| send(&console, &format!("GET /files/{name}"), &[&cookie], "");
    for part in ["application/octet-stream", "attachment; filename*=UTF-8''a%20b.html", "nosniff"] {
        assert_contains(&get("a%20b.html"), part);
    }
    for name in ["link", "..%2Fpolicy.toml", "%2E%2E", "none"] {
        assert_eq!(status(&get(name)), "404", "{name}");
    }
}

#[test]
fn the_key_goes_to_the_browser_and_into_no_file() {
    let home = Home::new().env("MCP_BRIDGE_LOG_LEVEL", "debug");
    let browser = home.write_program(
        "browser",
        "#!/bin/sh\necho \"$1\" > \"$HOME/draft\"; mv \"$HOME/draft\" \"$HOME/opened\"",
    );
    let home = home.env("BROWSER", browser);
    let console = Console::start(&home, &[]);
    home.await_file("opened");
    assert_eq!(home.read("opened").trim(), console.address);
    let cookie = sign_in(&console);
    eventually("it has looked around", || {
        send(&console, "GET /", &[&cookie], "").contains("it starts")
    });
    let key = console.address.split_once("?key=").unwrap().1;
    assert_eq!(
        home.command("grep").args(["-rq", key]).arg(home.path("MCPs")).status().unwrap().code(),
        Some(1)
    );
    let port = console.host.split_once(':').unwrap().1;
    assert_contains(&home.cli(&["console", "--port", port]).stderr, "choose another");
}

#[test]
fn a_plan_is_shown_without_secrets_that_only_its_bridge_knows_and_with_its_repeats() {
    let home = Home::new();
    let mut entry = home.stub("stub", &[]);
    entry["env"] = json!({"API_TOKEN": "${ONLY_THERE:-none}"});
    home.configure("stub", entry);
    let mut bridge = home.bridge(&[]);
    bridge.env("ONLY_THERE", "swordfish");
    let mut client = Client::start(bridge, Era::Legacy, json!({}));
    let record = "with runtime.plan() as plan:\n  for n in (1, 2): await mcp_stub.write(id=n, key='sword' + 'fish')\n";
    home.open_gate("fail-2");
    client.run(&format!("{record}await plan.apply()")).fails_with("write 2 of 2");
    client.ok(record);
    let home = home.policy("writes = 'ask'");
    home.await_log("policy.toml");
    client.run("await plan.apply()").fails_with("approve");
    let id = home.cli(&["approvals", "--json"]).json()[0]["id"].as_str().unwrap().to_owned();
    let console = Console::start(&home, &["--no-open"]);
    let get = |path: &str| send(&console, &format!("GET {path}"), &[&sign_in(&console)], "");
    let page = get(get(&format!("/approvals/{id}"))
        .split("location: ")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap());
    for shown in [page, home.cli(&["approve", &id]).stdout] {
        assert_contains(&shown, "Plan 2 repeats 1 write");
        assert!(shown.contains("[redacted]") && !shown.contains("swordfish"), "{shown}");
    }
}

#[test]
fn every_page_tells_the_same_of_jobs_that_wait_and_are_cut_off() {
    let home = Home::with_stub().policy("ask = ['stub/write']");
    let mut client = home.start();
    let code = "await mcp_stub.echo(); await mcp_stub.write(id=1)";
    let jobs = ["one", "two"].map(|session| {
        client.call(json!({"code": code, "background": true, "session": session})).job()
    });
    let console = Console::start(&home, &["--no-open"]);
    let cookie = sign_in(&console);
    let get = |path: &str| send(&console, &format!("GET {path}"), &[&cookie], "");
    let both_are = |state: &str| {
        let badge = format!(">{state}</span>");
        let lists = ["/jobs", "/runs?server=stub"].map(|path| get(path).matches(&badge).count());
        lists == [2, 2] && jobs.iter().all(|job| get(&format!("/runs/{job}")).contains(&badge))
    };
    eventually("both wait", || both_are("Waits for you"));
    client.kill();
    eventually("both are cut off", || both_are("Cut off"));
    assert!(!get("/jobs").contains("Sandbox error"));
}
