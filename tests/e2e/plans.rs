//! Plans, judged by what the fixture server really receives.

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
    let cut = question("for n in range(60): await mcp_stub.write(body='x' * 1000, id=n)");
    assert_contains(&cut, "x… [882 more characters are not shown],\"id\":49}\n    and 10 more\n");
    assert_contains(&cut, "Not everything is shown: 10 writes left out, and 50 shortened.");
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
        .call(json!({"code": "await plan.apply()", "timeout": 1}))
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
