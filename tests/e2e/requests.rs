//! Approvals that wait in the state folder, for clients that cannot ask.

use serde_json::{Value, json};

use crate::database::connect;
use crate::support::{
    Client, Era, Home, PYTHON, assert_contains, binary, choose, eventually, succeed,
};

const WRITE: &str = "await mcp_stub.write(id=1, to='a')";

fn home() -> Home {
    Home::with_stub().policy("writes = 'ask'")
}

fn open(home: &Home) -> Vec<Value> {
    home.cli(&["approvals", "--json"]).json().as_array().unwrap().clone()
}

/// Runs code that is refused, and returns the ID that its error names.
fn leave(client: &mut Client, code: &str) -> String {
    let reply = client.run(code).fails_with("PolicyError").fails_with("make the same call again");
    reply.text.split("`mcp-bridge approve ").nth(1).unwrap()[..12].to_owned()
}

fn approve(home: &Home, id: &str) -> String {
    succeed(&mut home.bridge(&["approve", id, "--yes"]))
}

fn await_request(home: &Home) -> String {
    eventually("a request is open", || !open(home).is_empty());
    open(home)[0]["id"].as_str().unwrap().to_owned()
}

#[test]
fn an_approval_is_for_exactly_one_call_once_in_any_bridge() {
    let home = home();
    let mut client = home.start();
    let id = leave(&mut client, WRITE);
    assert_eq!(leave(&mut client, "await mcp_stub.write(to='a', id=1)"), id);
    let [request] = &open(&home)[..] else { panic!("there must be one request") };
    let fields = ["server", "tool", "arguments", "rule"].map(|key| &request[key]);
    assert_eq!(json!(fields), json!(["stub", "write", {"id": 1, "to": "a"}, "writes = \"ask\""]));
    assert!(request["client"].is_string() && request["time"].is_string());
    assert_contains(&home.cli(&["approve", &id]).stderr, "add --yes");
    assert_contains(&approve(&home, &id), "\"to\": \"a\"");
    assert_contains(&home.cli(&["approve", &id, "--yes"]).stderr, "answered already");

    let other = leave(&mut client, "await mcp_stub.write(id=1, to='b')");
    home.start().ok(WRITE);
    assert_eq!(leave(&mut client, WRITE), id);
    succeed(&mut home.bridge(&["deny", &other]));
    client.run("await mcp_stub.write(id=1, to='b')").fails_with("the user declined it");
    assert_eq!(home.journal("stub", "write"), ["1"]);
    client.finish();
    let scans = home.json_lines("MCPs/logs/scans.jsonl");
    let answers = scans.iter().filter(|scan| scan["source"] == "approval");
    let answers = answers.map(|scan| json!([scan["threats"][0]["type"], scan["via"]]));
    assert_eq!(
        Value::from_iter(answers),
        json!([["approved", "command"], ["declined", "command"]])
    );
}

#[test]
fn an_approval_beats_no_deny_rule_and_holds_for_no_other_definition() {
    let home = home();
    approve(&home, &leave(&mut home.start(), WRITE));
    home.write("MCPs/policy.toml", "writes = 'deny'");
    home.start().run(WRITE).fails_with("the user's policy denies it");
    home.write("MCPs/policy.toml", "writes = 'ask'");
    home.configure("stub", home.stub("stub", &["legacy"]));
    leave(&mut home.start(), WRITE);
    assert!(home.journal("stub", "write").is_empty());
}

#[test]
fn requests_and_approvals_expire() {
    let home = home().env("MCP_BRIDGE_APPROVAL_TIMEOUT", "1");
    let mut client = home.start();
    let id = leave(&mut client, WRITE);
    eventually("the request expires", || open(&home).is_empty());
    assert_contains(&home.cli(&["approve", &id, "--yes"]).stderr, "has expired");
    eventually("one is approved in time", || {
        home.cli(&["approve", &leave(&mut client, WRITE), "--yes"]).code == 0
    });
    eventually("the approval expires", || home.cli(&["deny", &id]).stderr.contains("has expired"));
    leave(&mut client, WRITE);
    assert_contains(&home.cli(&["approve", "../x", "--yes"]).stderr, "there is no request");
}

#[test]
fn requests_are_bounded_and_hold_no_secret() {
    let home = Home::new().policy("writes = 'ask'");
    let mut entry = home.stub("stub", &[]);
    entry["env"] = json!({"API_TOKEN": "tok-12345678"});
    home.configure("stub", entry);
    let mut client = home.start();
    let id = leave(&mut client, "await mcp_stub.write(id='tok-' + '12345678', to='\\x1b[2J')");
    let flood = |start| {
        format!(
            "errors = await asyncio.gather(*(mcp_stub.write(id={start}00 + n) for n in range(20)), return_exceptions=True)\nprint(errors[-1])"
        )
    };
    for start in 1..10 {
        assert_contains(&client.ok(&flood(start)), "a run may leave 10; a plan needs only one");
    }
    assert_contains(&client.ok(&flood(10)), "100 requests are open already");
    assert_eq!(open(&home).len(), 100);
    let stored = "SELECT request FROM approval_requests WHERE id = ?1";
    let stored: String = connect(&home).query_row(stored, [&id], |row| row.get(0)).unwrap();
    let seen = stored + &approve(&home, &id);
    assert!(seen.contains("[redacted]") && !seen.contains("tok-1") && !seen.contains('\x1b'));
}

#[test]
fn a_plan_of_200_writes_is_approved_once_from_a_shell() {
    let home = home();
    let mut client = home.start();
    client.ok("with runtime.plan() as plan:\n  for n in range(1, 202): await mcp_stub.write(id=n)");
    approve(&home, &leave(&mut client, "await plan.apply()"));
    // With a write dropped, it is no longer the plan that was approved.
    let id = leave(&mut client, "plan.drop(201); await plan.apply()");
    assert_eq!((&open(&home)[0]["plan"], &open(&home)[0]["writes"]), (&json!(1), &json!(200)));
    assert_eq!(approve(&home, &id).matches("stub.write {\"id\":").count(), 200);
    home.open_gate("fail-100");
    client.run("await plan.apply()").fails_with("write 100 of 201");
    std::fs::remove_file(home.path("stub/fail-100")).unwrap();
    home.start().ok("await runtime.plan(1).apply(); None");
    assert_eq!(home.journal("stub", "write"), Vec::from_iter((1..=200).map(|n| n.to_string())));
}

#[test]
fn a_refused_skip_skips_nothing_and_a_plans_approval_expires() {
    let home = home();
    let mut client = home.start();
    client.ok("with runtime.plan() as plan:\n  for n in range(1, 5): await mcp_stub.write(id=n)");
    (1..5).for_each(|number| home.open_gate(&format!("fail-{number}")));
    approve(&home, &leave(&mut client, "await plan.apply()"));
    client.ok("await plan.apply(keep_going=True); plan.drop(4)");
    (1..5).for_each(|number| {
        std::fs::remove_file(home.path(&format!("stub/fail-{number}"))).unwrap()
    });
    home.open_gate("fail-3");
    let id = leave(&mut client, "await plan.apply(skip=True)");
    assert_eq!(leave(&mut client, "await plan.apply(skip=True)"), id);
    approve(&home, &id);
    client.run("await plan.apply(skip=True)").fails_with("write 3 of 4");
    assert_eq!(home.journal("stub", "write"), ["2"]);
    let home = home.env("MCP_BRIDGE_APPROVAL_TIMEOUT", "1");
    let mut client = home.start();
    eventually("it is asked about again", || {
        client.run("await runtime.plan(1).apply()").text.contains("mcp-bridge approve")
    });
}

#[test]
fn two_jobs_that_wait_for_the_same_call_need_an_approval_each() {
    let home = home();
    let mut client = home.start();
    let jobs = ["a", "b"].map(|session| {
        client.call(json!({"code": WRITE, "session": session, "background": true})).job()
    });
    for count in 1..=2 {
        approve(&home, &await_request(&home));
        home.await_journal("stub", "write", count);
    }
    jobs.iter().for_each(|job| drop(client.look(job, 60).success()));
}

#[test]
fn a_job_waits_for_the_answer_and_its_looks_say_so() {
    let home = home();
    let mut client = home.start();
    let job = client.background(&format!("{WRITE}; {WRITE}"));
    let id = await_request(&home);
    eventually("the look tells", || {
        client.look(&job, 0).notes().contains(&format!("approve {id}"))
    });
    approve(&home, &id);
    home.await_journal("stub", "write", 1);
    succeed(&mut home.bridge(&["deny", &await_request(&home)]));
    client.look(&job, 60).fails_with("the user declined it");

    let job = client.background(WRITE);
    await_request(&home);
    succeed(&mut home.bridge(&["jobs", "cancel", &job]));
    assert!(open(&home).is_empty());
    let home = home.env("MCP_BRIDGE_APPROVAL_TIMEOUT", "2");
    let mut client = home.start();
    let job = client.background(WRITE);
    client.look(&job, 60).fails_with("the user did not answer in time");
    assert_eq!(home.journal("stub", "write"), ["1"]);
}

#[test]
fn an_open_question_makes_no_reply_late_and_either_way_of_answering_ends_the_other() {
    let home = home().env("MCP_BRIDGE_REPLY_WITHIN", "1");
    let mut client = home.start_asking(Era::Legacy);
    let job = client.run(&format!("{WRITE}; await mcp_stub.write(id=2)")).job();
    let next_question = |client: &mut Client| {
        let is_question = |message: &Value| message["method"] == "elicitation/create";
        eventually("the client is asked", || {
            client.look(&job, 1).job();
            client.unclaimed.iter().any(is_question)
        });
        client.incoming("elicitation/create")
    };
    let question = next_question(&mut client);
    approve(&home, &await_request(&home));
    assert_eq!(client.incoming("notifications/cancelled")["params"]["requestId"], question["id"]);
    let question = next_question(&mut client);
    await_request(&home);
    client.respond(&question, choose("allow"));
    eventually("the job ends", || client.look(&job, 1).status() == "success");
    assert!(open(&home).is_empty());
    client.finish();
    let scans = home.json_lines("MCPs/logs/scans.jsonl");
    let ways = scans.iter().filter(|scan| scan["source"] == "policy").map(|scan| &scan["via"]);
    assert_eq!(Vec::from_iter(ways), ["command", "elicitation"]);
}

#[test]
fn a_modern_client_is_asked_through_its_look_at_a_job() {
    let home = home();
    let mut client = home.start_asking(Era::Modern);
    let job = client.background(&format!(
        "await mcp_stub.echo()\nwhile not load_memory('go'): await asyncio.sleep(0.01)\n{WRITE}"
    ));
    client.call(json!({"code": "save_memory('go', 1)", "session": "other"})).success();
    let mut look = json!({"name": "run_python", "arguments": {"job": job, "timeout": 60}});
    look["requestState"] =
        client.request("tools/call", look.clone())["result"]["requestState"].take();
    look["inputResponses"] = json!({"question": choose("allow")});
    let id = client.send("tools/call", look);
    assert_contains(&client.reply(id).success(), "stub.write: 1 completed");
}

#[test]
fn newer_plans_do_not_push_out_one_whose_request_is_open() {
    let home = home();
    let mut client = home.start();
    let id =
        leave(&mut client, &format!("with runtime.plan() as plan: {WRITE}\nawait plan.apply()"));
    client.ok(&format!("for _ in range(40):\n  with runtime.plan(): {WRITE}"));
    assert_contains(&approve(&home, &id), "stub.write");
    client.ok("await plan.apply()");
    assert_eq!(home.journal("stub", "write"), ["1"]);
}

#[test]
fn a_request_closes_when_its_plan_changes_or_its_job_dies() {
    let home = home();
    let mut client = home.start();
    let refusal = |id: &str| home.cli(&["deny", id]).stderr;
    let id = leave(
        &mut client,
        &format!("with runtime.plan() as plan: {WRITE}; {WRITE}\nawait plan.apply()"),
    );
    client.ok("plan.drop(2)");
    assert!(open(&home).is_empty());
    assert_contains(&refusal(&id), "is closed, because its plan has changed");

    client.background("await plan.apply()");
    let id = await_request(&home);
    client.kill();
    assert!(open(&home).is_empty());
    assert_contains(&refusal(&id), "is closed, because the job that asked no longer waits");
}

#[test]
fn an_answer_is_kept_after_use_with_who_gave_it_how_and_when() {
    let home = home().env("USER", "tester");
    let began = jiff::Timestamp::now() - jiff::SignedDuration::from_millis(1);
    let id = leave(&mut home.start(), WRITE);
    approve(&home, &id);
    home.start().ok(WRITE);
    let asked =
        home.start_asking(Era::Legacy).converse("await mcp_stub.write(id=2)", |_| choose("deny"));
    asked.fails_with("the user declined it");
    assert_contains(&home.cli(&["deny", &id]).stderr, "answered already: tester approved it at");
    let history = home.cli(&["approvals", "--history", "--json"]).json();
    let rows = history.as_array().unwrap().iter().map(|row| {
        assert!(row["answered"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() >= began);
        json!([row["arguments"]["id"], row["answer"], row["by"], row["via"]])
    });
    assert_eq!(
        Value::from_iter(rows),
        json!([[1, "approved", "tester", "command"], [2, "declined", "tester", "elicitation"]])
    );
}

#[test]
fn approve_asks_on_the_terminal() {
    let type_answer = r#"
import os, pty, sys
child, terminal = pty.fork()
if not child: os.execv(sys.argv[2], sys.argv[2:])
seen = b""
while not seen.endswith(b"[y/N] "): seen += os.read(terminal, 1)
os.write(terminal, sys.argv[1].encode() + b"\n")
print(os.waitstatus_to_exitcode(os.wait()[1]))
"#;
    let home = home();
    let id = leave(&mut home.start(), WRITE);
    for (answer, code, still_open) in [("", "1\n", 1), ("y", "0\n", 0)] {
        let mut command = home.command(&*PYTHON);
        command.args(["-c", type_answer, answer]).arg(binary()).args(["approve", &id]);
        assert_eq!((&*succeed(&mut command), open(&home).len()), (code, still_open));
    }
}

#[test]
fn doctor_warns_of_a_file_server_that_could_approve() {
    let home = home();
    leave(&mut home.start(), WRITE);
    home.configure("files", json!({"command": "files", "args": [home.path("MCPs/database")]}));
    assert_contains(&home.cli(&["doctor"]).stdout, "can approve its own calls");
}
