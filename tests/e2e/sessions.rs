//! Sessions: what persists, what ends them, and their order. This suite runs on every runtime.

use serde_json::json;

use crate::support::{Home, assert_contains, eventually, is_in_a_sandbox};

#[test]
fn state_survives_exceptions_and_exits_but_not_a_reset() {
    let home = Home::new();
    let mut client = home.start();
    client.ok("import os, sys; x = 1; open('note', 'w').write('kept')");
    client.run("1 / 0").fails_with("ZeroDivisionError");
    client.run("await asyncio.sleep(0); sys.exit(4)").fails_with("exit: 4");
    assert_eq!(client.ok("sys.exit(0)"), "Success (no output)");
    assert_contains(
        &client.ok("runtime.reset(); x, open('/workspace/note').read()"),
        "(1, 'kept')\nnote: The session was reset",
    );
    assert_eq!(client.ok("import os; 'x' in globals(), os.listdir()"), "(False, [])");
}

#[test]
fn runs_of_one_session_keep_their_order() {
    let home = Home::new();
    let mut client = home.start();
    client.begin(json!({"code": "seen = []"}));
    (0..100).for_each(|n| _ = client.begin(json!({"code": format!("seen.append({n})")})));
    assert_eq!(client.ok("seen == list(range(100))"), "True");
}

#[test]
fn sessions_are_separate_and_run_side_by_side() {
    let home = Home::with_stub();
    let mut client = home.start();
    let ids = ["a", "b"].map(|name| {
        let code = format!("import os; open('{name}', 'w'); await mcp_stub.rendezvous(parties=2, ms=0); os.listdir()");
        client.begin(json!({"code": code, "session": name}))
    });
    assert_eq!(ids.map(|id| client.reply(id).success()), ["['a']", "['b']"]);
}

#[test]
fn a_timeout_interrupts_and_keeps_the_state() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("import time; cleaned = 0");
    let stalls = [
        "while True: pass",
        "time.sleep(99)",
        "await asyncio.sleep(99)",
        "asyncio.run(mcp_stub.gate(file='never'))",
    ];
    for stall in stalls {
        let reply = client.call(json!({"code": format!("try:\n  print('so far')\n  {stall}\nfinally: cleaned += 1"), "timeout": 1}));
        assert_eq!(
            (reply.status(), &reply.fields["stdout"], reply.fields.get("notes")),
            ("timeout", &json!(["so far"]), None),
            "{stall}"
        );
        assert_contains(&reply.text, "Interrupted at:\n  File \"<run ");
    }
    assert_eq!(client.ok("cleaned"), "4");
}

#[test]
fn code_that_will_not_stop_is_killed() {
    let home = Home::new();
    let mut client = home.start();
    client.ok("x = 1");
    let code = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); print('so far')\nwhile True: pass";
    let reply = client.call(json!({"code": code, "timeout": 1}));
    assert_eq!((reply.status(), &reply.fields["stdout"]), ("timeout", &json!(["so far"])));
    assert_contains(&reply.notes(), "lost because the code ignored the interrupt and was killed");
    assert_eq!(client.ok("'x' in globals()"), "False");
}

#[test]
fn output_survives_a_crash() {
    let home = Home::new();
    let mut client = home.start();
    let reply = client.run("import os; print('last words', end=''); os.kill(os.getpid(), 11)");
    assert_eq!(
        (&reply.fields["stdout"], &reply.fields["exitCode"]),
        (&json!(["last words"]), &json!(139))
    );
    assert_contains(&reply.notes(), "lost because the interpreter was killed by SIGSEGV");
    assert_eq!(client.ok("1"), "1");
}

#[test]
fn cancelling_interrupts_the_code_and_its_calls() {
    let home = Home::with_stub();
    let mut client = home.start();
    let running =
        client.begin(json!({"code": "x = 1; await mcp_stub.gate(file='never')", "timeout": 120}));
    let queued = client.begin(json!({"code": "x = 2"}));
    home.await_journal("stub", "waiting", 1);
    client.cancel(queued);
    client.cancel(running);
    home.await_journal("stub", "cancelled", 1);
    assert_eq!(client.ok("x"), "1");
    assert!(client.unclaimed.is_empty(), "{:?}", client.unclaimed);
}

#[test]
fn tool_calls_are_refused_between_runs() {
    let home = Home::with_stub();
    let mut client = home.start();
    let code = r#"
import os, threading, time
def later():
    while not os.path.exists("/projects/go"): time.sleep(0.01)
    try: asyncio.run(mcp_stub.write(id=1))
    except runtime.MCPError as error: open("/projects/refusal", "w").write(str(error))
threading.Thread(target=later).start()
"#;
    client.ok(code);
    home.write("MCPs/user_tools/go", "");
    eventually("the call is refused", || {
        home.read("MCPs/user_tools/refusal") == "tools cannot be used between runs"
    });
    assert!(home.journal("stub", "write").is_empty());
}

#[test]
fn a_call_made_the_moment_that_a_run_has_ended_is_not_taken_for_part_of_it() {
    let home = Home::with_stub();
    let mut client = home.start();
    // As on a busy machine, the interpreter stalls after its last frame until the thread is sending.
    let code = r#"
import os, sys, threading, time
def call():
    try: asyncio.run(mcp_stub.write(id=1))
    except runtime.MCPError as error: open("/projects/refusal", "w").write(str(error))
def write_and_stall(descriptor, data, write=os.write):
    written = write(descriptor, data)
    if bytes(data).startswith(b"\ndone"):
        os.write = write
        (thread := threading.Thread(target=call)).start()
        while "frame_id" not in sys._current_frames()[thread.ident].f_code.co_varnames: time.sleep(0.01)
    return written
os.write = write_and_stall
"#;
    client.ok(code);
    eventually("the call has failed", || !home.read("MCPs/user_tools/refusal").is_empty());
    assert_eq!(home.read("MCPs/user_tools/refusal"), "tools cannot be used between runs");
}

#[test]
fn at_the_cap_the_longest_idle_session_ends_and_busy_ones_make_a_run_wait() {
    let home = Home::with_stub().env("MCP_BRIDGE_MAX_SESSIONS", "2");
    let mut client = home.start();
    for session in ["a", "b", "c"] {
        client.call(json!({"code": "x = 1", "session": session})).success();
    }
    let busy = ["b", "c"].map(|session| {
        client.begin(json!({"code": "await mcp_stub.gate(file='go'); x", "session": session}))
    });
    let waiting = client.begin(json!({"code": "import os; os.path.exists('/projects/opened'), 'x' in globals()", "session": "a"}));
    home.await_journal("stub", "waiting", 2);
    home.write("MCPs/user_tools/opened", "");
    home.open_gate("go");
    assert_eq!(busy.map(|id| client.reply(id).success()), ["1", "1"]);
    let reply = client.reply(waiting);
    assert_eq!(reply.fields["stdout"], json!(["(True, False)"]));
    assert_contains(&reply.notes(), "the longest idle of 2 sessions (MCP_BRIDGE_MAX_SESSIONS)");
}

#[test]
fn an_idle_session_ends_and_its_next_reply_says_so() {
    let home = Home::new().env("MCP_BRIDGE_SESSION_IDLE_TIMEOUT", "1");
    let mut client = home.start();
    client.ok(&format!("x = 1; {}", home.start_marked_child()));
    eventually("the sandbox is gone", || !is_in_a_sandbox(&home.marker()));
    let reply = client.run("'x' in globals()");
    assert_eq!(reply.fields["stdout"], json!(["False"]));
    assert_contains(&reply.notes(), "it was idle for 1s");
}

#[test]
fn state_lost_by_a_cancelled_run_is_reported_by_the_next() {
    let home = Home::new();
    let mut client = home.start();
    let id = client.begin(json!({"code": "import signal; signal.signal(2, signal.SIG_IGN); open('/projects/began', 'w')\nwhile True: pass"}));
    home.await_file("MCPs/user_tools/began");
    client.cancel(id);
    assert_contains(&client.run("1").notes(), "lost because the code ignored the interrupt");
}

#[test]
fn an_invalid_run_takes_no_sessions_place() {
    let home = Home::new().env("MCP_BRIDGE_MAX_SESSIONS", "1");
    let mut client = home.start();
    client.ok("x = 1");
    client
        .call(json!({"code": "1", "session": "other", "servers": "typo"}))
        .fails_with("Unknown MCP server");
    assert_eq!(client.ok("x"), "1");
}

#[test]
fn after_a_restart_a_lost_name_is_explained_and_its_code_can_be_read() {
    let home = Home::new();
    let mut first = home.start();
    let code =
        "import os.path\nrows = [1, 2]\nawait asyncio.sleep(0)\ndef total(): return sum(rows)";
    first.ok(code);
    first.call(json!({"code": "elsewhere = 1", "session": "other"})).success();
    assert!(!first.run("typo").fails_with("NameError").text.contains("hint:"));
    first.finish();

    let mut second = home.start();
    second.run("unheard_of").fails_with("this session is new, so it has no variables yet");
    for name in ["rows", "total", "os"] {
        second.run(name).fails_with(&format!("`{name}` was lost")).fails_with("runtime.history()");
    }
    assert!(!second.run("elsewhere").fails_with("NameError").text.contains("hint:"));
    let oldest = second.value("runtime.history()[0]");
    assert_eq!(
        [&oldest["code"], &oldest["lost"], &oldest["exact"]],
        [&json!(code), &json!(true), &json!(true)]
    );
    assert_eq!(second.value("[run['lost'] for run in runtime.history(1)]"), json!([false]));

    // Another project's model reads none of it.
    let mut elsewhere = home.bridge(&["exec", "-c", "runtime.history()"]);
    assert_eq!(crate::support::succeed(elsewhere.current_dir(home.path("MCPs"))), "[]\n");
}
