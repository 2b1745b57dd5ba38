//! Asking in the browser, for desktop clients that cannot ask. `tests/peers` has the page itself.

use serde_json::json;

use crate::support::{Client, Era, Home, assert_contains, eventually, succeed};

const WRITE: &str = "await mcp_stub.write(id=1); print('sent')";

/// Its browser only notes each address.
fn home() -> Home {
    let home = Home::with_stub().policy("writes = 'ask'");
    let browser = home.write_program("browser", "#!/bin/sh\necho \"$1\" >> \"$HOME/opened\"");
    home.env("BROWSER", browser)
}

fn start(home: &Home, name: &str) -> Client {
    Client::start_as(name, home.bridge(&[]), Era::Legacy, json!({}))
}

fn await_request(home: &Home) -> String {
    let open = || home.cli(&["approvals", "--json"]).json();
    eventually("a request is open", || open() != json!([]));
    open()[0]["id"].as_str().unwrap().to_owned()
}

#[test]
fn the_call_waits_while_one_page_is_opened_whose_key_stays_private() {
    let home = home().env("MCP_BRIDGE_LOG_LEVEL", "debug");
    let mut client = start(&home, "claude-ai");
    let call = client.begin(json!({"code": WRITE}));
    let id = await_request(&home);
    succeed(&mut home.bridge(&["approve", &id, "--yes"]));
    let approved = client.reply(call);
    assert_contains(&approved.text, "sent");
    let call = client.begin(json!({"code": "await mcp_stub.write(id=2)"}));
    succeed(&mut home.bridge(&["deny", &await_request(&home)]));
    let denied = client.reply(call).fails_with("the user declined it");
    assert_eq!(home.journal("stub", "write"), ["1"]);

    let opened = home.read("opened");
    let [address] = opened.lines().collect::<Vec<_>>()[..] else { panic!("{opened}") };
    let (_, key) = address.split_once(&format!("/approvals/{id}?key=")).unwrap();
    let seen = format!("{} {} {}", approved.result, denied.result, client.stderr());
    client.finish();
    let search = home.command("grep").args(["-rq", key]).arg(home.path("MCPs")).status().unwrap();
    assert!(!seen.contains(key) && search.code() == Some(1));
}

#[test]
fn the_waiting_call_becomes_a_job_before_the_client_gives_up() {
    let home = home().env("MCP_BRIDGE_REPLY_WITHIN", "3");
    let mut client = start(&home, "Zed");
    let job = client.run(WRITE).job();
    home.await_file("opened");
    succeed(&mut home.bridge(&["approve", &await_request(&home), "--yes"]));
    eventually("the job ends", || client.look(&job, 3).status() == "success");
    assert_eq!(home.journal("stub", "write"), ["1"]);
}

#[test]
fn a_cancelled_call_withdraws_its_request() {
    let home = home();
    let mut client = start(&home, "claude-ai");
    let call = client.begin(json!({"code": WRITE}));
    await_request(&home);
    client.cancel(call);
    eventually("no request is open", || home.cli(&["approvals", "--json"]).json() == json!([]));
}

#[test]
fn without_a_page_the_call_fails_and_leaves_its_request() {
    for (name, home) in [
        ("opencode", home()),
        ("claude-ai", home().env("MCP_BRIDGE_ASK_IN_BROWSER", "0")),
        ("claude-ai", home().env("BROWSER", "/no/such/browser")),
    ] {
        let mut client = start(&home, name);
        client.run(WRITE).fails_with("this client cannot ask");
        succeed(&mut home.bridge(&["approve", &await_request(&home), "--yes"]));
        client.ok(WRITE);
        assert_eq!(home.read("opened"), "", "{name}");
    }
}

#[test]
fn the_guards_refusal_names_the_line_that_turns_it_off() {
    let home = Home::with_stub().policy("untrusted = ['stub/*']");
    let mut client = home.start();
    client.ok("print((await mcp_stub.probe()).text)");
    client.run(WRITE).fails_with("PolicyError").fails_with("guard = \"allow\"");
}
