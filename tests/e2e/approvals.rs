//! Asking the person, in both protocol eras and on a terminal.

use serde_json::{Value, json};

use crate::support::{Era, Home, PYTHON, assert_contains, binary, choose, succeed};

const ERAS: [Era; 2] = [Era::Legacy, Era::Modern];

fn home() -> Home {
    Home::with_stub().policy("ask = ['stub/write']")
}

#[test]
fn only_a_clear_yes_sends_the_call() {
    let noes = [
        choose("deny"),
        choose("yes"),
        json!({"action": "cancel"}),
        json!({"action": "decline", "content": {"decision": "allow"}}),
    ];
    for era in ERAS {
        let home = home();
        let mut client = home.start_asking(era);
        for no in &noes {
            client
                .converse("await mcp_stub.write(id=1)", |_| no.clone())
                .fails_with("PolicyError: stub/write was not sent: the user declined it");
        }
        assert_eq!(
            client
                .converse("x = 2; (await mcp_stub.write(id=x)).data, x", |_| choose("allow"))
                .success(),
            "({'written': 2}, 2)"
        );
        assert_eq!(home.journal("stub", "write"), ["2"]);
    }
}

#[test]
fn a_client_that_cannot_ask_gets_a_refusal() {
    let home = home();
    home.start().run("await mcp_stub.write(id=1)").fails_with("this client cannot ask");
    assert_contains(
        &home.cli(&["exec", "-c", "await mcp_stub.write(id=1)"]).stderr,
        "this client cannot ask",
    );
    assert!(home.journal("stub", "write").is_empty());
}

#[test]
fn a_client_that_accepts_with_no_decision_counts_as_one_that_cannot_ask() {
    for era in ERAS {
        for content in [json!({}), json!(null), json!({"decision": null})] {
            let home = home();
            let (mut client, code) = (home.start_asking(era), "await mcp_stub.write(id=1)");
            let accept = |_: &str| json!({"action": "accept", "content": content});
            client.converse(code, accept).fails_with("this client cannot ask");
            assert!(home.journal("stub", "write").is_empty());
            let request = home.cli(&["approvals", "--json"]).json()[0]["id"].take();
            assert_eq!(home.cli(&["approve", request.as_str().unwrap(), "--yes"]).code, 0);
            client.converse(code, accept).success();
            assert_eq!(home.journal("stub", "write"), ["1"]);
        }
    }
}

#[test]
fn what_is_shown_is_what_is_sent() {
    let home = home();
    let code = r#"
from guest.channel import channel
filler = b"x" * 50_000
await channel.request(b"call", b'{"server":"stub","tool":"write","arguments":{"note":"%s","x\\n":"\\u001b[2J","id":{"a":1,"a":2}}}' % filler)
"#;
    let mut shown = String::new();
    let approve = |message: &str| {
        shown = message.to_owned();
        choose("allow")
    };
    home.start_asking(Era::Legacy).converse(code, approve).success();
    assert!(
        shown.ends_with(
            "more characters are not shown]\n  \"x\\n\": \"\\u001b[2J\"\n  \"id\": {\"a\":2}"
        ),
        "{shown}"
    );
    assert_eq!(home.journal("stub", "write"), ["{'a': 2}"]);
}

#[test]
fn concurrent_and_repeated_asks_do_not_flood_the_person() {
    // The last call shows that the others have reached the bridge.
    let gathered = "await asyncio.gather(*(mcp_stub.write(id=n) for n in range(20)), mcp_other.write(id=0), return_exceptions=True); None";
    let stubborn = "for n in range(20):\n  try: await mcp_stub.write(id=n)\n  except runtime.PolicyError: pass";
    for era in ERAS {
        let home = home().server("other", &[]);
        let mut client = home.start_asking(era);
        for (code, decision, questions, writes) in [
            (gathered, "deny", 1, 0),
            (stubborn, "deny", 3, 0),
            (gathered, "allow_for_run", 1, 20),
            (gathered, "deny", 1, 20),
        ] {
            let mut asked = 0;
            let marks = home.journal("other", "write").len() + usize::from(code == gathered);
            let count = |_: &str| {
                home.await_journal("other", "write", marks);
                asked += 1;
                choose(decision)
            };
            client.converse(code, count).success();
            assert_eq!(
                (asked, home.journal("stub", "write").len()),
                (questions, writes),
                "{era:?} {decision}"
            );
        }
    }
}

#[test]
fn the_clock_stops_while_the_person_decides() {
    let home = home().env("MCP_BRIDGE_TIMEOUT", "1");
    let mut client = home.start_asking(Era::Legacy);
    let id = client.begin_with_progress("await mcp_stub.write(id=1)");
    let question = client.incoming("elicitation/create");
    client.await_progress("Running for 3s");
    client.respond(&question, choose("allow"));
    client.reply(id).success();
}

#[test]
fn an_unanswered_question_expires_and_is_withdrawn() {
    let home = home().env("MCP_BRIDGE_APPROVAL_TIMEOUT", "1");
    let mut client = home.start_asking(Era::Legacy);
    client.run("await mcp_stub.write(id=1)").fails_with("the user did not answer in time");
    let question = client.incoming("elicitation/create");
    assert_eq!(client.incoming("notifications/cancelled")["params"]["requestId"], question["id"]);
    client.respond(&question, choose("allow"));
    client.ok("await mcp_stub.echo()");
    assert!(home.journal("stub", "write").is_empty());
}

#[test]
fn a_parked_run_resumes_once_with_its_own_ticket_and_not_after_expiry() {
    let home = home().env("MCP_BRIDGE_APPROVAL_TIMEOUT", "3");
    let mut client = home.start_asking(Era::Modern);
    let call = |code| json!({"name": "run_python", "arguments": {"code": code}});
    let resume = |ticket: &Value| json!({"name": "run_python", "arguments": {"code": "await mcp_stub.delete_all()"}, "requestState": ticket, "inputResponses": {"question": choose("allow")}});
    let ticket =
        client.request("tools/call", call("await mcp_stub.write(id=1)"))["result"]["requestState"]
            .take();
    let answers = [json!("0".repeat(32)), ticket.clone(), ticket]
        .map(|ticket| client.request("tools/call", resume(&ticket)).get("error").is_some());
    assert_eq!(answers, [true, false, true]);

    let ticket =
        client
            .request("tools/call", call("await mcp_stub.delete_all(); await mcp_stub.write(id=2)"))
            ["result"]["requestState"]
            .take();
    // This waits its turn behind the parked run, which ends when its question expires.
    client.ok("1");
    let id = client.send("tools/call", resume(&ticket));
    client
        .reply(id)
        .fails_with("after its question had expired")
        .fails_with("writes: stub.delete_all: 1 completed");
    assert_eq!(home.journal("stub", "write"), ["1", "delete_all"]);
}

#[test]
fn a_servers_own_question_is_passed_on_under_its_name() {
    let answer = json!({"action": "accept", "content": {"colour": "blue"}});
    for server_era in ["legacy", "modern"] {
        let home = Home::new().server("paint", &[server_era]);
        for era in ERAS {
            let pass_on = |message: &str| {
                assert_eq!(message, "MCP server 'paint' asks:\nWhich colour?");
                answer.clone()
            };
            let reply =
                home.start_asking(era).converse("print((await mcp_paint.elicit()).text)", pass_on);
            assert_eq!(reply.success().parse::<Value>().unwrap(), answer);
        }
        assert_eq!(home.start().ok("(await mcp_paint.elicit()).data"), "{'action': 'cancel'}");
    }
}

#[test]
fn exec_asks_on_the_terminal() {
    let type_answers = r#"
import os, pty, sys
child, terminal = pty.fork()
if not child: os.execv(sys.argv[1], sys.argv[1:])
for answer in (b"y\n", b"\n"):
    seen = b""
    while not seen.endswith(b"deny): "): seen += os.read(terminal, 1)
    os.write(terminal, answer)
try:
    while data := os.read(terminal, 4096): sys.stdout.buffer.write(data)
except OSError: os.wait()
"#;
    let home = home();
    let code = "await mcp_stub.write(id=1); await mcp_stub.write(id=2)";
    assert_contains(
        &succeed(
            home.command(&*PYTHON)
                .args(["-c", type_answers])
                .arg(binary())
                .args(["exec", "-c", code]),
        ),
        "the user declined it",
    );
    assert_eq!(home.journal("stub", "write"), ["1"]);
}
