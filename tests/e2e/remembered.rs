//! `approve --always`, `approvals --remembered` and `forget`.

use serde_json::{Value, json};

use crate::support::{Client, Home, assert_contains, succeed};

fn home() -> Home {
    Home::with_stub().policy("untrusted = ['stub/probe']")
}

/// A client that cannot ask, whose model has read outside text.
fn hijackable(home: &Home) -> Client {
    let mut client = home.start();
    client.ok("print((await mcp_stub.probe()).text)");
    client
}

fn write_to(addresses: &str) -> String {
    format!("await mcp_stub.write(id=1, to={addresses:?}.split())")
}

/// Runs code that is refused, and returns the ID of its request.
fn leave(client: &mut Client, code: &str) -> String {
    let reply = client.run(code).fails_with("PolicyError");
    reply.text.split("`mcp-bridge approve ").nth(1).unwrap()[..12].to_owned()
}

fn allow_always(home: &Home, client: &mut Client, code: &str) -> String {
    let shown = succeed(&mut home.bridge(&["approve", &leave(client, code), "--always", "--yes"]));
    client.ok(code);
    shown
}

fn remembered(home: &Home) -> Value {
    home.cli(&["approvals", "--remembered", "--json"]).json()
}

#[test]
fn an_answer_covers_its_targets_in_every_bridge_until_it_is_forgotten() {
    let home = home();
    let mut client = hijackable(&home);
    let shown = allow_always(&home, &mut client, &write_to("al@acme.example bo@acme.example"));
    assert_contains(&shown, "stub/probe");
    assert_contains(&shown, "from now on: stub/write with al@acme.example, bo@acme.example");
    let answer = &remembered(&home)[0];
    assert_eq!(answer["targets"], json!(["al@acme.example", "bo@acme.example"]));
    assert!(
        answer["via"] == "command" && answer["by"].is_string() && answer["answered"].is_string()
    );

    let mut other = hijackable(&home);
    other.ok(&write_to("bo@acme.example"));
    leave(&mut other, &write_to("bo@acme.example eve@evil.example"));
    leave(&mut other, &write_to(""));
    assert_contains(&home.cli(&["forget", "1", "stub/nothing"]).stderr, "matches 'stub/nothing'");
    other.ok(&write_to("al@acme.example"));
    assert_contains(&succeed(&mut home.bridge(&["forget", "1"])), "No longer allowed always");
    leave(&mut other, &write_to("al@acme.example"));
}

#[test]
fn an_answer_about_a_call_without_a_target_covers_no_call_that_has_one() {
    let home = home();
    let mut client = hijackable(&home);
    let shown = allow_always(&home, &mut client, "await mcp_stub.write(id=1)");
    assert_contains(&shown, "every call of stub/write");
    client.ok("await mcp_stub.write(id=2)");
    leave(&mut client, &write_to("eve@evil.example"));
}

#[test]
fn forget_takes_a_tool_a_server_or_everything_and_never_assumes_everything() {
    let home = home();
    let mut client = hijackable(&home);
    for selector in ["stub/write", "stub", "--all"] {
        allow_always(&home, &mut client, &write_to("al@acme.example"));
        assert_eq!(home.cli(&["forget"]).code, 2);
        assert_contains(&home.cli(&["approvals", "--remembered"]).stdout, "al@acme.example");
        succeed(&mut home.bridge(&["forget", selector]));
        assert_eq!(remembered(&home), json!([]), "{selector}");
    }
}

#[test]
fn always_is_refused_for_a_deletion_and_for_the_policys_own_question() {
    for (policy, code) in [
        ("untrusted = ['stub/probe']", "await mcp_stub.delete_all()"),
        ("writes = 'ask'", "await mcp_stub.write(id=1)"),
    ] {
        let home = Home::with_stub().policy(policy);
        let mut client = hijackable(&home);
        let refusal = home.cli(&["approve", &leave(&mut client, code), "--always", "--yes"]);
        assert_contains(&refusal.stderr, "cannot be approved for always");
        leave(&mut client, code);
        assert_eq!(remembered(&home), json!([]));
    }
}

#[test]
fn a_rule_lifts_the_guards_question_and_an_allow_list_does_not() {
    let rule = "rule = [{ tool = 'stub/write', where = { id = 'a*' }, action = 'allow' }]";
    let home =
        Home::with_stub().policy(&format!("untrusted = ['stub/probe']\nallow = ['*']\n{rule}"));
    let mut client = hijackable(&home);
    client.ok("await mcp_stub.write(id='a1')");
    leave(&mut client, "await mcp_stub.write(id='b1')");
}
