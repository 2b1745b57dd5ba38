//! Plans that survive their bridge, judged by what the fixture server really receives.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::database::{DATABASE, connect};
use crate::support::{Client, Home, PATIENCE, assert_contains, eventually, is_running};

const APPLY: &str = "await runtime.plan(1).apply(); None";

fn record(client: &mut Client, writes: u32, then: &str) -> String {
    client.ok(&format!("with runtime.plan() as plan:\n  for n in range(1, {writes} + 1): await mcp_stub.write(id=n, then={then})\nplan.id"))
}

fn states(client: &mut Client) -> Value {
    client.value("[write['state'] for write in runtime.plan(1).writes()]")
}

/// Without a pause, since the moments to catch last well under a millisecond.
fn spin_until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE);
        std::thread::yield_now();
    }
}

#[test]
fn kills_at_200_seeded_points_repeat_no_write_and_lose_none() {
    let home = Home::with_stub();
    // Each write waits at a gate of its own, so that no life gets far.
    record(&mut home.start(), 200, "f'go-{n}'");
    let mut seed = 1_u64;
    let mut below = |bound: u64| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) % bound
    };
    let received = || home.journal("stub", "write").len();
    let database = connect(&home);
    let events = || {
        database
            .query_row("SELECT max(id) FROM plan_events", [], |row| row.get::<_, u64>(0))
            .unwrap()
    };
    // What the model would do: look at the server, and say whether the unknown write happened.
    let go_on = || {
        eventually("the old server is gone", || {
            !home.pids("stub", "start").into_iter().any(is_running)
        });
        let plan = home.cli(&["plans", "1", "--json"]).json();
        let count = |state: &str| plan[state].as_u64().unwrap() as usize;
        let (done, unknown) = (count("completed") + count("skipped"), count("unknown"));
        assert!(unknown <= 1 && (done..=done + unknown).contains(&received()), "{plan}");
        let choice = if received() > done { "skip" } else { "retry" };
        json!({"code": format!("await runtime.plan(1).apply({choice}=True); None")})
    };
    for life in 0..200 {
        let (call, mut client) = (go_on(), home.start());
        let (sent, before) = (received(), events());
        client.begin(call);
        let longest_microseconds = match below(4) {
            // The plan must last for all the lives.
            _ if sent + 2 > life => 20_000,
            0 | 1 => {
                spin_until(|| events() != before);
                1000
            }
            point => {
                spin_until(|| received() > sent);
                if point == 3 {
                    let before = events();
                    home.open_gate(&format!("go-{}", sent + 1));
                    spin_until(|| events() != before);
                }
                1000
            }
        };
        let moment = Instant::now() + Duration::from_micros(below(longest_microseconds));
        spin_until(|| Instant::now() >= moment);
        client.kill();
    }
    let call = go_on();
    assert!(received() > 50, "the kills came only before the work");
    (1..=200).for_each(|number| home.open_gate(&format!("go-{number}")));
    home.start().call(call).success();
    assert_eq!(home.journal("stub", "write"), Vec::from_iter((1..=200).map(|n| n.to_string())));
}

#[test]
fn two_bridges_never_apply_one_plan_at_once_and_both_see_its_progress() {
    let home = Home::with_stub();
    let [mut first, mut second] = [home.start(), home.start()];
    record(&mut first, 3, "'go' if n == 2 else None");
    let applying = first.begin(json!({"code": APPLY}));
    home.await_journal("stub", "write", 2);
    second.run(APPLY).fails_with("plan 1 is being applied by another run");
    assert_eq!(states(&mut second), json!(["completed", "unknown", "pending"]));
    assert_eq!(
        second.value("[(it['id'], it['state']) for it in runtime.plans()]"),
        json!([[1, "unfinished"]])
    );
    assert_contains(&home.cli(&["plans"]).stdout, "1 of 3 completed, 1 unknown");
    home.open_gate("go");
    first.reply(applying).success();
    second.ok(APPLY);
    assert_eq!(home.journal("stub", "write"), ["1", "2", "3"]);
    assert_eq!(second.ok("runtime.plan(1).writes()[1]['result'].data"), "{'written': 2}");
    assert_contains(
        &home.cli(&["plans", "1"]).stdout,
        "2  completed  stub.write {\"id\":2,\"then\":\"go\"}",
    );
    for file in [DATABASE.to_owned(), format!("{DATABASE}-wal")] {
        assert_eq!(home.path(&file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn ids_never_repeat_and_a_half_applied_plan_is_never_evicted() {
    let home = Home::with_stub();
    let mut client = home.start();
    record(&mut client, 2, "None");
    home.open_gate("fail-2");
    client.run(APPLY).fails_with("write 2 of 2");
    client.ok("for _ in range(40):\n  with runtime.plan(): pass");
    assert_eq!(
        client.value("([it['id'] for it in runtime.plans()][:2], len(runtime.plans()))"),
        json!([[1, 11], 32])
    );
    client.run("runtime.plan(2)").fails_with("there is no plan 2");
    assert_eq!(connect(&home).execute("DELETE FROM plans WHERE id = 41", []).unwrap(), 1);
    assert_eq!(record(&mut home.start(), 1, "'other'"), "42");
    let fill = "for n in range(40):\n  with runtime.plan() as plan: await mcp_stub.write(id=f'a{n}'); await mcp_stub.write(id=2)\n  await plan.apply(keep_going=True)";
    client.run(fill).fails_with("the limit of 32 half-applied plans is reached");
}

#[test]
fn a_server_that_was_redefined_gets_none_of_the_plan() {
    let home = Home::with_stub();
    record(&mut home.start(), 2, "None");
    let mut entry = home.stub("stub", &[]);
    entry["env"] = json!({"DATABASE": "production"});
    home.configure("stub", entry);
    home.start().run(APPLY).fails_with("the definition of MCP server 'stub' has changed");
    assert!(home.journal("stub", "write").is_empty());
    let mut entry = home.stub("stub", &[]);
    entry["description"] = "Only words".into();
    home.configure("stub", entry);
    let elsewhere =
        crate::support::Finished::of(home.bridge(&["exec", "-c", APPLY]).current_dir("/"));
    assert_contains(&elsewhere.stderr, "or the folder that it runs in");
    home.start().ok(APPLY);
}

#[test]
fn mismatches_are_reported_before_anyone_is_asked_and_can_be_dropped() {
    let tags = json!({"anyOf": [{"type": "null"}, {"type": "array", "items": {"type": "string"}}]});
    let tools = json!([
        {"name": "write", "inputSchema": {"type": "object", "properties": {"id": {}, "tags": tags}}},
        {"name": "echo", "inputSchema": {"$ref": "file:///etc/passwd"}},
        {"name": "delete_all", "inputSchema": {"type": 7}},
    ]);
    let home = Home::new().server_with_tools("stub", &tools).policy("ask = ['stub/write']");
    let mut client = home.start();
    let reply = client.run("with runtime.plan() as plan:\n  for n in range(1, 121): await mcp_stub.write(id=n, tags=['a', 'b' if n % 5 else None])\n  await mcp_stub.echo(); await mcp_stub.delete_all()");
    assert_contains(&reply.notes(), "plan 1 has 24 writes with arguments that");
    client.run(APPLY).fails_with("write 5 (stub.write): tags/1: want string, but got null");
    assert_eq!(home.cli(&["approvals", "--json"]).json(), json!([]));
    client.run("await plan.apply(check=False)").fails_with("mcp-bridge approve");
    client.run("plan.drop(0)").fails_with("there is no write 0");
    client.ok("plan.drop(w for w in plan.writes() if w['mismatch'])");
    home.write("MCPs/policy.toml", "");
    home.start().ok(APPLY);
    assert_contains(&client.ok("plan"), "98 completed, 24 skipped, 0 to go");
    client.run("plan.drop(1)").fails_with("write 1 is completed");
}

#[test]
fn failures_can_be_passed_and_retried_and_a_second_recording_is_warned_of() {
    let home = Home::with_stub();
    let mut client = home.start();
    record(&mut client, 5, "None");
    home.open_gate("fail-2");
    home.open_gate("fail-4");
    let reply = client.run("[bool(result) for result in await plan.apply(keep_going=True)]");
    assert_contains(&reply.notes(), "2 of plan 1's writes failed, first write 2");
    assert_contains(&reply.success(), "[True, False, True, False, True]");
    assert_eq!(client.value("plan.writes()[3]['result'].text"), "record 4 is locked");
    assert_contains(
        &record(&mut client, 5, "None"),
        "Plan 2 repeats 3 writes that unfinished plan 1 has completed",
    );
    let again =
        "with runtime.plan() as again: await mcp_stub.write(id=1, then=None)\nawait again.apply()";
    client.run(again).fails_with("nothing was sent: Plan 3 repeats 1 write");
    std::fs::remove_file(home.path("stub/fail-4")).unwrap();
    client.ok("await runtime.plan(1).apply(skip=True); None");
    assert_eq!(home.journal("stub", "write"), ["1", "3", "5", "4"]);
}

#[test]
fn a_torn_journal_file_needs_a_choice_and_a_damaged_one_sends_nothing() {
    let home = Home::with_stub();
    record(&mut home.start(), 3, "None");
    let events = "SELECT group_concat(event || char(10), '') FROM plan_events";
    let events: String = connect(&home).query_row(events, [], |row| row.get(0)).unwrap();
    let whole = format!(
        "{}\n{events}",
        json!({"version": 1, "id": 1, "session": "default", "created_at": ""})
    );
    let start_with = |journal: &str| {
        std::fs::remove_dir_all(home.path("MCPs/database")).unwrap();
        home.write("MCPs/plans/1.jsonl", journal);
        home.start()
    };
    for (content, cause) in [
        (whole.replace("\"tool\"", "tool"), "plan 1 is damaged at event 1"),
        (whole.clone() + "{\"sending\":9}\n", "is damaged at event 5: there is no write 9"),
        (whole.replace("\"version\":1", "\"version\":2"), "written by a newer mcp-bridge"),
        (String::new(), "1.jsonl: EOF while parsing"),
    ] {
        let mut client = start_with(&content);
        // A file whose header cannot be read is left where it is, with a warning.
        let reply = client.run(APPLY);
        let is_left = home.path("MCPs/plans/1.jsonl").exists();
        reply.fails_with(if is_left { "there is no plan 1" } else { cause });
        assert_contains(&home.cli(&["plans"]).stderr, cause);
    }
    let mut client = start_with(&(whole + "{\"sendi"));
    for _ in 0..2 {
        client.run(APPLY).fails_with(
            "write 1 of 3 (stub.write) may or may not have happened: the journal is torn",
        );
    }
    assert!(home.journal("stub", "write").is_empty());
    client.ok("await runtime.plan(1).apply(retry=True); None");
    assert_eq!(home.journal("stub", "write"), ["1", "2", "3"]);
}

#[test]
fn a_write_that_cannot_be_journaled_is_not_sent() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let home = Home::with_stub();
    // A limit on the size of the bridge's files stands in for a full disk.
    let mut command = home.command("sh");
    command.args(["-c", "trap '' XFSZ; exec \"$0\""]).arg(crate::support::binary());
    let mut client = Client::start(command, crate::support::Era::Legacy, json!({}));
    record(&mut client, 2, "None");
    let (bridge, usual) = (Pid::from_raw(client.pid() as i32), getrlimit(Resource::Fsize));
    let current = Some(home.path(&format!("{DATABASE}-wal")).metadata().unwrap().len() + 5);
    prlimit(bridge, Resource::Fsize, Rlimit { current, ..usual }).unwrap();
    client.run(APPLY).fails_with("cannot write the journal").fails_with("File too large");
    assert!(home.journal("stub", "write").is_empty());
    prlimit(bridge, Resource::Fsize, usual).unwrap();
    client.ok(APPLY);
    assert_eq!(home.journal("stub", "write"), ["1", "2"]);
}
