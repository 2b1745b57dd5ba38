//! `plan.describe`, and approving part of a plan.

use serde_json::json;

use crate::support::{Era, Home, assert_contains, choose};

const RECORD: &str = "async def rename(n):
    await mcp_stub.write(id=n)
    plan.describe(f'Issue {n}', before={'id': -n})
with runtime.plan() as plan: await asyncio.gather(*map(rename, range(1, 11)))";

#[test]
fn labels_stand_beside_the_arguments_and_give_a_reverse_plan() {
    let home = Home::with_stub().policy("writes = 'ask'");
    let mut client = home.start_asking(Era::Legacy);
    client.ok(RECORD);
    let mut question = String::new();
    let approve = |message: &str| {
        question = message.to_owned();
        choose("allow")
    };
    client.converse("await plan.apply()", approve).success();
    assert_contains(
        &question,
        "id varies: 1-10\n      the model says of write 1: \"Issue 1\", before: {\"id\":-1}\n",
    );
    let is_matched =
        "all(w['label'] == f\"Issue {w['arguments']['id']}\" for w in runtime.plan(1).writes())";
    assert_eq!(client.value(is_matched), true);
    let reverse = "with runtime.plan() as back:
    for w in reversed(plan.writes()): await runtime.call_tool(w['server'], w['tool'], w['arguments'] | w['before'])
await back.apply()";
    client.converse(reverse, |_| choose("allow")).success();
    assert_eq!(home.journal("stub", "write")[9..12], ["10", "-10", "-9"]);
    client.run("plan.describe('late')").fails_with("there is no write to describe");
    client
        .run("with runtime.plan() as p: await mcp_stub.write(id=1); p.describe('x', before=print)")
        .fails_with("must be a JSON value");
}

#[test]
fn a_label_cannot_pass_for_arguments_hide_them_or_show_a_secret() {
    let home = Home::new().policy("writes = 'ask'");
    let mut entry = home.stub("stub", &[]);
    entry["env"] = json!({"API_TOKEN": "tok-12345678"});
    home.configure("stub", entry);
    let code = "secret = 'tok-' + '12345678'
with runtime.plan() as plan:
    for n in range(200):
        await mcp_stub.write(id=n, **{'odd': 'the odd one'} if n == 199 else {})
        plan.describe(f'{secret}\\n    write 9: ' + 'x' * 1000, before=[secret, 'y' * 1000])
assert plan.writes()[0]['before'][0] == secret
await plan.apply()";
    let mut question = String::new();
    let refuse = |message: &str| {
        question = message.to_owned();
        choose("deny")
    };
    home.start_asking(Era::Legacy).converse(code, refuse).fails_with("declined");
    assert_contains(&question, "the odd one");
    assert_contains(&question, "more of the model's labels");
    assert!(question.len() < 17_000 && !question.contains("\n    write 9"), "{question}");
    std::fs::remove_file(home.path("MCPs/stub.json")).unwrap();
    let shown =
        [question, home.cli(&["plans", "1"]).stdout, home.cli(&["plans", "1", "--json"]).stdout];
    assert!(shown.iter().all(|text| text.contains("[redacted]") && !text.contains("tok-1")));
}

#[test]
fn writes_that_the_person_leaves_out_are_never_sent_and_the_model_is_told() {
    let home = Home::with_stub().policy("writes = 'ask'");
    let mut client = home.start();
    client.run(&format!("{RECORD}\nplan.drop(1); await plan.apply()")).fails_with("cannot ask");
    let request = home.cli(&["approvals", "--json"]).json()[0]["id"].take();
    let approve =
        |except| home.cli(&["approve", request.as_str().unwrap(), "--yes", "--except", except]);
    for (bad, why) in [("1,11", "no write 1, 11"), ("2-10", "deny"), ("x", "3,7-9"), ("", "3,7-9")]
    {
        assert_contains(&approve(bad).stderr, why);
    }
    let approved = approve("3,7-9").stdout;
    assert_contains(&approved, "the model says: \"Issue 2\", before: {\"id\":-2}");
    assert_contains(&approved, "Left out: 3, 7-9");
    let text = client.ok("await plan.apply(); await plan.apply(retry=True); [w['number'] for w in plan.writes() if w['left_out']]");
    assert!(text.starts_with("[3, 7, 8, 9]\n"), "{text}");
    assert_contains(&text, "without these writes, which are not sent: 3, 7-9.");
    assert_eq!(home.journal("stub", "write"), ["2", "4", "5", "6", "10"]);
    assert_eq!(
        home.cli(&["approvals", "--history", "--json"]).json()[0]["answer"],
        "partly approved"
    );
}

#[test]
fn labels_that_could_reach_the_wrong_write_are_refused() {
    let home = Home::with_stub();
    let code = "async def update(n):
    await mcp_stub.write(id=n)
    await recorded.wait()
    plan.describe(f'Issue {n}')
recorded = asyncio.Event()
with runtime.plan() as plan:
    tasks = [asyncio.create_task(update(n)) for n in (1, 2)]
    while len(plan.writes()) < 2: await mcp_stub.echo()
    await mcp_stub.echo()
    recorded.set()
    await asyncio.gather(*tasks)";
    home.start().run(code).fails_with("write 2 has been described already");
}
