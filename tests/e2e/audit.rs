//! The audit files, and the commands that read them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Home, assert_contains, signal};

fn keys(record: &Value) -> String {
    record.as_object().unwrap().keys().map(String::as_str).collect::<Vec<_>>().join(" ")
}

fn audit(home: &Home, options: &[&str]) -> Vec<Value> {
    home.cli(&[&["audit", "--json"], options].concat()).json().as_array().unwrap().clone()
}

fn column(records: &[Value], key: &str) -> Value {
    records.iter().map(|record| record[key].clone()).collect()
}

#[test]
fn a_run_leaves_every_record() {
    let home = Home::with_stub();
    home.write("MCPs/user_tools/old", "x");
    let mut client = home.start();
    client.ok("import os; open('edited', 'w').close()");
    let code = "await mcp_stub.echo(n=1); open('edited', 'w').write('abc'); os.rename('/projects/old', '/projects/new'); runtime.reset(); print('hi'); await mcp_stub.big()";
    let id = client.run(code).request_id().to_owned();
    client.finish();

    let execution = &audit(&home, &["--failed"])[0];
    assert_eq!(
        keys(execution),
        "type execution_id session_id language code stdout stderr status exit_code timed_out cancelled duration_ms sandbox_mode working_dir artifacts executed_at client session_key servers error tool_bytes reply_bytes label code_label"
    );
    assert_eq!(
        [
            &execution["execution_id"],
            &execution["code"],
            &execution["stdout"],
            &execution["status"]
        ],
        [&id, code, "hi\n", "error"]
    );
    assert_eq!(
        execution["artifacts"],
        json!({"created": ["/projects/new"], "modified": ["/workspace/edited"], "deleted": ["/projects/old"]})
    );
    assert!(
        home.path(&format!(
            "MCPs/logs/executions-{}.jsonl",
            &execution["executed_at"].as_str().unwrap()[..10]
        ))
        .exists()
    );

    let session = home.json_lines(&format!(
        "MCPs/logs/session-{}.jsonl",
        execution["session_id"].as_str().unwrap()
    ));
    assert_eq!(
        column(&session, "type"),
        json!(["session_start", "session_exec", "session_exec", "session_end"])
    );
    assert_eq!(keys(&session[0]), "type session_id name pid language started_at");
    assert_eq!(
        keys(&session[1]),
        "type session_id execution_id code stdout stderr duration_ms timed_out at"
    );
    assert_eq!(
        (&session[3]["reason"], &session[3]["executions_count"]),
        (&json!("manual"), &json!(2))
    );

    let events: Vec<_> = home
        .json_lines("MCPs/logs/traces.jsonl")
        .into_iter()
        .filter(|event| event["trace_id"] == id)
        .collect();
    let expected = [
        "message_received",
        "context_loaded",
        "tool_call_start",
        "tool_call_complete",
        "tool_call_start",
        "tool_call_error",
        "error",
        "response_sent",
        "complete",
    ];
    assert_eq!(column(&events, "event"), json!(expected));
    assert_eq!(
        (&events[0]["data"]["text"], &events[2]["data"]),
        (&json!(code[..100]), &json!({"tool": "echo", "args": {"n": 1}}))
    );
    assert_eq!(
        (&events[8]["data"]["tools_used"], &events[8]["data"]["total_steps"]),
        (&json!(["stub/big", "stub/echo"]), &json!(2))
    );

    let files = audit(&home, &["--kind=files", "--id", &id]);
    assert_eq!(
        keys(&files[0]),
        "timestamp operation path domain agent_id session_id success size_bytes execution_id"
    );
    assert_eq!(
        [column(&files, "domain"), column(&files, "size_bytes")],
        [json!(["workspace", "granted", "granted"]), json!([3, 1, 0])]
    );
    assert_eq!(
        column(&audit(&home, &["--kind=files", "--operation=delete", "--path=old"]), "agent_id"),
        json!(["test-client"])
    );
    assert!(
        fs::read_dir(home.path("MCPs/logs")).unwrap().all(|log| log
            .unwrap()
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777
            == 0o600)
    );
}

#[test]
fn the_calls_to_one_server_are_listed_each_with_its_own_end() {
    let home =
        Home::new().server("My-Db", &[]).server("other", &[]).env("MCP_BRIDGE_MAX_LOG_SIZE", "1k");
    let code = "await mcp_other.echo(); sizes = [1, None, 2, None]\n\
        await asyncio.gather(*(mcp_my_db.big(size=size) for size in sizes), return_exceptions=True)";
    home.cli(&["exec", "-c", code]);
    let calls = audit(&home, &["--server=My-Db"]);
    assert_eq!(
        column(&calls, "args"),
        json!([{"size": 1}, {"size": null}, {"size": 2}, {"size": null}])
    );
    assert_eq!(column(&calls, "status"), json!(["success", "error", "success", "error"]));
    assert_eq!(audit(&home, &["--server=my_db", "--failed"]).len(), 2);
    assert_eq!(audit(&home, &["--kind=calls"]).len(), 5);
    assert_contains(&home.cli(&["audit", "--server=other"]).stdout, "  other.echo {}\n");
}

#[test]
fn a_crash_leaves_the_start_of_the_run() {
    let home = Home::new();
    let mut client = home.start();
    client.begin(json!({"code": "open('/projects/began', 'w'); await asyncio.sleep(99)"}));
    home.await_file("MCPs/user_tools/began");
    signal(client.pid(), Signal::KILL);
    client.wait();
    let start = &home.json_lines("MCPs/logs/traces.jsonl")[0];
    assert_eq!(start["event"], "message_received");
    assert_contains(
        &home.cli(&["trace", start["trace_id"].as_str().unwrap()]).stdout,
        "no end was recorded",
    );
}

#[test]
fn secrets_and_control_characters_reach_no_log_or_reply() {
    let home = Home::new();
    let mut entry = home.stub("stub", &[]);
    entry["env"] = json!({"API_TOKEN": "tok-12345678"});
    home.configure("stub", entry);
    let mut client = home.start();
    let code = "token = (await mcp_stub.probe()).data['env']['API_TOKEN']\nawait mcp_stub.echo(token=token)\nprint(token)\nraise OSError('\\x1b[2J\\x9b' + '.' * 278 + token)";
    let reply = client.run(code);
    assert!(
        reply.fields["stdout"] == json!(["[redacted]"])
            && !reply.result.to_string().contains("tok-1")
    );
    client.finish();
    let logs: String = fs::read_dir(home.path("MCPs/logs"))
        .unwrap()
        .map(|log| fs::read_to_string(log.unwrap().path()).unwrap())
        .collect();
    let shown = home.cli(&["trace", reply.request_id()]).stdout;
    for text in [&logs, &shown] {
        assert!(
            !text.contains("tok-1")
                && !text.contains(['\x1b', '\u{9b}'])
                && text.contains("\\u001b[2J"),
            "{text}"
        );
    }
    let scans = audit(&home, &["--kind=scans"]);
    assert_eq!(column(&scans, "source"), json!(["arguments", "output"]));
    assert_eq!(
        keys(&scans[0]),
        "scan_id timestamp source content_hash content_length safe threats latency_ms trace_id"
    );
}

#[test]
fn three_bridges_lose_and_tear_no_line_across_rotations() {
    let home = Home::with_stub().env("MCP_BRIDGE_MAX_LOG_SIZE", "20k");
    let mut clients = [(); 3].map(|()| home.start());
    for (number, client) in clients.iter_mut().enumerate() {
        (0..20).for_each(|run| _ = client.begin(json!({"code": format!("for n in range(30): await mcp_stub.echo(mark=f'{number} {run} {{n}}')")})));
    }
    for mut client in clients {
        client.ok("1");
        client.finish();
    }
    let names = fs::read_dir(home.path("MCPs/logs"))
        .unwrap()
        .map(|log| log.unwrap().file_name().into_string().unwrap());
    let parts: Vec<_> = names.filter(|name| name.starts_with("traces.jsonl")).collect();
    let events: Vec<_> =
        parts.iter().flat_map(|name| home.json_lines(&format!("MCPs/logs/{name}"))).collect();
    let marks: BTreeSet<_> =
        events.iter().filter_map(|event| event["data"]["args"]["mark"].as_str()).collect();
    assert!(parts.len() > 3);
    assert_eq!((marks.len(), events.len(), audit(&home, &[]).len()), (1800, 2 * 1800 + 4 * 63, 63));
}

#[test]
fn a_full_disk_gives_one_warning_and_runs_go_on() {
    let home = Home::new().env("TRACE_LOG_PATH", "/dev/full");
    let mut client = home.start();
    (0..3).for_each(|_| assert_eq!(client.ok("1"), "1"));
    client.finish();
    let problems = home.cli(&["logs", "--json"]).json()["problems"].take();
    assert_eq!(problems.as_array().unwrap().len(), 1);
    assert_contains(
        problems[0].as_str().unwrap(),
        "cannot write /dev/full: No space left on device",
    );
}

#[test]
fn code_can_read_this_bridges_recent_activity_and_no_others() {
    let home = Home::with_stub();
    home.start().ok("'another bridge'");
    let mut client = home.start();
    client.run("await mcp_stub.echo(); await mcp_stub.fail()");
    assert_eq!(
        client.value("[(entry['kind'], entry['success']) for entry in runtime.get_audit_log()]"),
        json!([["tool_call", true], ["tool_call", false], ["run", false]])
    );
    assert_eq!(
        client.ok(
            "[entry['tool'] for entry in runtime.get_audit_log(1, server='stub', failed=True)]"
        ),
        "['fail']"
    );
}

#[test]
fn readers_take_the_newest_skip_junk_and_prune_on_request() {
    let home = Home::new();
    let record = |day: u32| {
        format!(
            "{}\n",
            json!({"timestamp": format!("2026-01-{day:02}T12:00:00.000Z"), "path": format!("/workspace/{day}")})
        )
    };
    home.write("MCPs/logs/fileops-audit.log.1", record(1));
    home.write(
        "MCPs/logs/fileops-audit.log",
        [record(2), "{torn\n".into(), record(3), record(4)].concat(),
    );
    let paths = |options: &[&str]| {
        column(&audit(&home, &[&["--kind=files"], options].concat()), "path")
            .to_string()
            .replace("/workspace/", "")
    };
    assert_eq!(
        [paths(&["--limit=2"]), paths(&["--since=2026-01-01", "--before=2026-01-03"])],
        [r#"["3","4"]"#, r#"["1","2"]"#]
    );
    assert_eq!(
        home.cli(&["audit", "--prune-before=2026-01-03"]).stdout,
        "Deleted 2 records from before 2026-01-03T00:00:00Z.\n"
    );
    assert_eq!(
        home.read("MCPs/logs/fileops-audit.log"),
        ["{torn\n".into(), record(3), record(4)].concat()
    );

    // A terabyte of holes, which no reader could get through within the test's patience.
    let log = fs::File::create(home.path("MCPs/logs/fileops-audit.log")).unwrap();
    log.write_all_at(format!("\n{}", record(5)).as_bytes(), 1 << 40).unwrap();
    assert_eq!(paths(&["--limit=1"]), r#"["5"]"#);
}

#[test]
fn a_trace_is_drawn_as_a_timeline() {
    let home = Home::new();
    let events = [
        (0, "mcp-bridge", "message_received", json!({"session": "default"})),
        (40, "mcp-bridge", "context_loaded", json!({"sandbox_mode": "builtin"})),
        (50, "git", "tool_call_start", json!({"tool": "log", "args": {"n": 5}})),
        (60, "git", "tool_call_start", json!({"tool": "log", "args": {"n": 6}})),
        (
            90,
            "git",
            "tool_call_error",
            json!({"tool": "log", "error": "it exited", "duration_ms": 30}),
        ),
        (
            230,
            "git",
            "tool_call_complete",
            json!({"tool": "log", "success": true, "duration_ms": 180}),
        ),
        (240, "mcp-bridge", "complete", json!({"duration_ms": 240})),
    ];
    let lines = events.map(|(at, mcp, event, data)| format!("{}\n", json!({"trace_id": "abc123", "ts": format!("2026-02-11T15:30:45.{at:03}Z"), "mcp": mcp, "event": event, "data": data})));
    home.write("MCPs/logs/traces.jsonl", lines.concat());
    let execution = json!({"execution_id": "abc123", "status": "success", "code": "a = 1\nprint(a)", "stdout": "1\n", "artifacts": {"created": ["/workspace/a"]}, "executed_at": "2026-02-11T15:30:45.000Z"});
    home.write("MCPs/logs/executions-2026-02-11.jsonl", execution.to_string());
    insta::assert_snapshot!(
        home.cli(&["trace", "abc"]).stdout
            + &home.cli(&["audit"]).stdout
            + &home.cli(&["trace", "zzz"]).stderr
    );
}

#[test]
fn the_newest_runs_are_those_that_began_last() {
    let home = Home::new();
    let run = |code: &str, second: u8, took: u64| json!({"code": code, "executed_at": format!("2026-01-01T00:00:{second:02}.000Z"), "duration_ms": took});
    let runs = [run("a", 2, 1), run("b", 3, 1), run("long", 1, 9000)].map(|it| format!("{it}\n"));
    home.write("MCPs/logs/executions-2026-01-01.jsonl", runs.concat());
    let newest = audit(&home, &["--limit", "2"]);
    assert_eq!([&newest[0]["code"], &newest[1]["code"]], ["a", "b"]);
}
