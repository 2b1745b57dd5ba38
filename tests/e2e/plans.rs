//! Plans, judged by what the fixture server really receives.

mod labels;

use serde_json::json;

use crate::support::{Client, Era, Home, assert_contains, choose, eventually};

fn record(client: &mut Client, writes: u32) -> String {
    client.ok(&format!("with runtime.plan() as plan:\n  for n in range(1, {writes} + 1): await mcp_stub.write(id=(await mcp_stub.echo(n=n)).data['n'])\nplan"))
}

fn numbers(range: impl Iterator<Item = u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

#[test]
fn a_hundred_writes_ask_once_and_each_succeeds_exactly_once_despite_a_failure() {
    for era in [Era::Legacy, Era::Modern] {
        let home = Home::with_stub().policy("ask = ['stub/write']");
        let mut client = home.start_asking(era);
        assert_eq!(
            record(&mut client, 100),
            "Plan 1: 100 writes, none sent\n  100 x stub.write\n    {\"id\":1}\n    {\"id\":2}\n    and 98 more"
        );
        client
            .converse("await plan.apply()", |_| choose("deny"))
            .fails_with("plan 1 was not sent: the user declined it");
        assert!(home.journal("stub", "write").is_empty());

        home.open_gate("fail-40");
        let mut questions = Vec::new();
        let mut approve = |message: &str| {
            questions.push(message.to_owned());
            choose("allow")
        };
        client
            .converse("await plan.apply()", &mut approve)
            .fails_with("write 40 of 100 (stub.write) failed: record 40 is locked");
        assert_contains(&client.ok("plan"), "39 completed, 0 skipped, 61 to go");
        std::fs::remove_file(home.path("stub/fail-40")).unwrap();
        for _ in 0..2 {
            let code =
                "[result.data['written'] for result in await plan.apply()] == list(range(1, 101))";
            assert_eq!(client.converse(code, &mut approve).success(), "True");
        }
        assert_eq!(home.journal("stub", "write"), numbers(1..=100));
        assert_eq!(questions.len(), 1);
        assert_contains(&questions[0], "100 x stub.write");
    }
}

#[test]
fn an_approval_shows_writes_whole_and_redacted_or_says_what_it_leaves_out() {
    let home = Home::new().policy("writes = 'ask'");
    let mut entry = home.stub("stub", &[]);
    entry["env"] = json!({"API_TOKEN": "tok-12345678"});
    home.configure("stub", entry);
    let mut client = home.start_asking(Era::Legacy);
    let mut question = |writes: &str| {
        let mut shown = String::new();
        let code =
            format!("with runtime.plan() as plan:\n  {writes}\nprint(plan)\nawait plan.apply()");
        let reply = client.converse(&code, |message| {
            shown = message.to_owned();
            choose("deny")
        });
        assert!(!reply.text.contains("tok-1") && !shown.contains("tok-1"), "{}", reply.text);
        shown
    };
    let whole = question("await mcp_stub.write(id='x' * 187 + 'tok-' + '12345678', to='y' * 3000)");
    assert!(
        whole.ends_with(&format!("x[redacted]\",\"to\":\"{}\"}}", "y".repeat(3000))),
        "{whole}"
    );
    let cut = question("for n in range(130): await mcp_stub.write(body=f'x{n}' * 300, id=n)");
    assert_contains(&cut, "more characters are not shown],\"id\":129}\n    and 10 more\n");
    assert_contains(&cut, "Not everything is shown: 10 writes left out, and 120 shortened.");

    let grouped = question(
        "for n in range(1, 100): await mcp_stub.write(id=n, body='KEY=made-up\\n' * 50 if n == 77 else 'Closing as stale.')",
    );
    let expected = format!(
        "  99 x stub.write\n    write 77: {}\n    98 alike (1-76, 78-99), such as {}\n      id varies: 1-76, 78-99",
        json!({"id": 77, "body": "KEY=made-up\n".repeat(50)}),
        json!({"id": 1, "body": "Closing as stale."}),
    );
    assert!(grouped.ends_with(&expected), "{grouped}");
    let many = question(
        "for n in range(900): await mcp_stub.write(id=10**9 if n == 600 else 7 * n + 1000, to=f'user{n}@example.' + ('org' if n == 800 else 'com'))",
    );
    assert_contains(&many, "write 801: {\"id\":6600,\"to\":\"user800@example.org\"}");
    assert_contains(&many, "id varies: 899 values from 1000 to 1000000000: 1000, 1007, ");
    assert!(many.len() < 13_000, "{}", many.len());
}

#[test]
fn a_choice_is_never_applied_to_a_write_that_nobody_was_told_of() {
    for (choice, expected) in [("skip", "1 3 4"), ("retry", "1 2 3 3 4")] {
        let home = Home::with_stub();
        let mut client = home.start();
        client.ok("with runtime.plan() as plan:\n  for n in (1, 2, 3, 4): await mcp_stub.write(id=n, then='go' if n == 3 else None)");
        home.open_gate("fail-2");
        client.run("await plan.apply()").fails_with("write 2 of 4 (stub.write) failed");
        std::fs::remove_file(home.path("stub/fail-2")).unwrap();
        let again = format!("await plan.apply({choice}=True)");
        let cut = client.call(json!({"code": again, "timeout": 5})).fails_with("1 in flight");
        assert_eq!(cut.text.contains("skipped write 2 of 4 (stub.write)"), choice == "skip");
        home.open_gate("go");
        let sent = home.journal("stub", "write");
        client.run(&again).fails_with("write 3 of 4 (stub.write) may or may not have happened");
        assert_eq!(home.journal("stub", "write"), sent);
        assert_eq!(client.ok(&again).contains("skipped write 3 of 4"), choice == "skip");
        assert_eq!(home.journal("stub", "write").join(" "), expected);
    }
}

#[test]
fn apply_stops_between_writes_before_the_deadline_and_says_how_to_go_on() {
    let tools = json!([{"name": "rendezvous", "inputSchema": {}}]);
    let home = Home::new().server_with_tools("stub", &tools);
    let mut client = home.start();
    client.ok("with runtime.plan() as plan:\n  for _ in range(4): await mcp_stub.rendezvous(parties=1, ms=1200)");
    client
        .call(json!({"code": "await plan.apply(keep_going=True)", "timeout": 4}))
        .fails_with("since the run's time is nearly over")
        .fails_with("go on with `await runtime.plan(1).apply()`");
    assert_eq!(client.value("runtime.plans()[0]['unknown']"), 0);
    assert_contains(&client.ok("await runtime.plan(1).apply()"), "4 completed");
}

#[test]
fn the_results_print_as_a_summary_and_are_a_list() {
    let home = Home::with_stub();
    let mut client = home.start();
    record(&mut client, 200);
    assert_eq!(
        client.ok("(results := await plan.apply())"),
        "Plan 1: 200 writes, 200 completed, 0 skipped, 0 to go\n\
         apply() returns each write's result; [0] has {'written': 1}"
    );
    let uses = "[isinstance(results, list), len(json.loads(json.dumps(results))), results[-1].data, results == list(results)]";
    assert_eq!(client.value(uses), json!([true, 200, {"written": 200}, true]));
}

#[test]
fn an_unknown_argument_is_said_to_be_sent_only_if_it_was() {
    let schema = json!({"type": "object", "properties": {"id": {}}});
    let tools = ["write", "delete_all"].map(|name| json!({"name": name, "inputSchema": schema}));
    let home = Home::new().server_with_tools("stub", &json!(tools));
    let home = home.policy("deny = ['stub/delete_all']");
    let mut client = home.start();
    let mut notes = |code: &str| client.run(code).notes();
    assert_contains(&notes("await mcp_stub.write(id=1, state=2)"), "`state` was sent, but");
    let recording = "with runtime.plan(): await mcp_stub.write(id=1, state=2)";
    assert_contains(&notes(recording), "`state` was recorded, but");
    assert_eq!(notes("await mcp_stub.delete_all(state=2)"), "null");
}

#[test]
fn a_write_of_unknown_outcome_waits_for_an_explicit_choice() {
    for (choice, expected) in [("skip", "1 2 3"), ("retry", "1 2 2 3")] {
        let home = Home::with_stub();
        let mut client = home.start();
        record(&mut client, 3);
        home.open_gate("die-2");
        client
            .run("await plan.apply()")
            .fails_with("write 2 of 3 (stub.write) may or may not have happened");
        std::fs::remove_file(home.path("stub/die-2")).unwrap();
        client.run("await plan.apply()").fails_with("apply(retry=True) or apply(skip=True)");
        client.run("await plan._ask('send_next')").fails_with("has stopped the plan");
        assert_eq!(home.journal("stub", "write"), ["1", "2"]);
        client.ok(&format!("await plan.apply({choice}=True)"));
        assert_eq!(home.journal("stub", "write").join(" "), expected);
    }
}

#[test]
fn progress_outlives_a_timeout_and_the_sandbox() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("with runtime.plan() as plan:\n  for n in (1, 2, 3): await mcp_stub.write(id=n, then='never' if n == 2 else None)");
    client
        .call(json!({"code": "await plan.apply()", "timeout": 5}))
        .fails_with("1 completed, 1 in flight");
    client.run("import os; os._exit(1)");
    client.run("await runtime.plan(1).apply()").fails_with("may or may not have happened");
    client
        .call(json!({"code": "runtime.plan(1)", "session": "other"}))
        .fails_with("this session has no plan 1");
    assert_eq!(
        client.ok("[result and result.data for result in await runtime.plan(1).apply(skip=True)]"),
        "[None, None, {'written': 3}]"
    );
    assert_eq!(home.journal("stub", "write"), numbers(1..=3));
}

#[test]
fn deny_rules_hold_at_apply_before_anything_is_sent() {
    let home = Home::with_stub();
    let mut client = home.start();
    client
        .ok("with runtime.plan() as plan: await mcp_stub.write(id=1); await mcp_stub.delete_all()");
    home.write("MCPs/policy.toml", "deny = ['stub/delete_all', 'stub/echo']");
    eventually("the policy is in force", || {
        client.run("await mcp_stub.echo()").status() == "error"
    });
    client.run("await plan.apply()").fails_with("stub/delete_all was not sent");
    assert!(home.journal("stub", "write").is_empty());
}

#[test]
fn misuse_is_explained_and_sends_nothing() {
    let home = Home::with_stub();
    home.write("unmarked.json", json!([{"name": "echo", "inputSchema": {}}]).to_string());
    home.configure(
        "wiki",
        home.stub("wiki", &[&format!("catalog={}", home.path("unmarked.json").display())]),
    );
    let mut client = home.start();
    let reply = client
        .run("with runtime.plan() as plan: (await mcp_stub.write(id=1)).data")
        .fails_with("stub.write was recorded in the plan and not sent");
    assert!(!reply.text.contains("read_only"));
    client.run("await plan.apply()").fails_with("the plan is incomplete");
    client
        .run("with runtime.plan(): (await mcp_wiki.echo())['content']")
        .fails_with("add read_only = [\"wiki/echo\"] to policy.toml");
    for use_of_it in ["r", "f'see {r}'", "str(r)", "'%s' % (r,)", "r.id"] {
        let block = format!("r = await mcp_stub.write(id=1); await mcp_stub.write(id={use_of_it})");
        client.run(&format!("with runtime.plan(): {block}")).fails_with("has no result yet");
    }
    client
        .run("with runtime.plan(): late = mcp_stub.write(id=1)\nawait late")
        .fails_with("await it inside the `with` block");
    client
        .run("with runtime.plan():\n  for n in range(9): await mcp_stub.write(id='x' * 2**20)")
        .fails_with("over the plan limit");
    let threaded = "with runtime.plan() as plan: await asyncio.to_thread(lambda: asyncio.run(mcp_stub.write(id=1)))\nplan";
    assert_contains(&client.ok(threaded), "1 write, none sent");
    assert!(home.journal("stub", "write").is_empty());
}
