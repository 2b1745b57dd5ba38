//! An interrupt stops its own run and no other, whenever it comes.

use std::fs::File;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Home, assert_contains, eventually, process_status, processes_marked, signal};

const UNTIL_FILE: &str = "
import os
async def until(name):
    while not os.path.exists('/projects/' + name): await asyncio.sleep(0.01)
";

fn parent(pid: u32) -> u32 {
    process_status(pid, "PPid").unwrap().parse().unwrap()
}

#[test]
fn an_interrupt_that_is_held_up_never_hits_the_next_run() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok(&format!(
        "import subprocess; _ = subprocess.Popen(['sh', '-c', 'read _; : {}'], stdin=-1)",
        home.marker()
    ));
    eventually("the child runs", || processes_marked(&home.marker()).len() == 1);
    let sandbox_init = parent(parent(processes_marked(&home.marker())[0]));
    let first = client.begin(json!({
        "code": format!("{UNTIL_FILE}asyncio.ensure_future(mcp_stub.gate(file='never')); await until('end')"),
    }));
    home.await_journal("stub", "waiting", 1);

    // As on a busy machine, a signal waits at PID 1 while the cancelled code ends by itself.
    signal(sandbox_init, Signal::STOP);
    client.cancel(first);
    home.await_journal("stub", "cancelled", 1);
    home.write("MCPs/user_tools/end", "");
    let second = client.begin(json!({
        "code": format!("{UNTIL_FILE}open('/projects/began', 'w'); await until('go'); print('whole')"),
    }));
    home.await_file("MCPs/user_tools/began");
    signal(sandbox_init, Signal::CONT);
    eventually("PID 1 has dealt with its signals", || {
        process_status(sandbox_init, "State").is_none_or(|state| state.starts_with(['S', 'Z']))
    });
    home.write("MCPs/user_tools/go", "");
    let reply = client.reply(second);
    let printed = (&reply.fields["stdout"], reply.fields.get("stderr"));
    assert_eq!(printed, (&json!(["whole"]), None), "{}", reply.text);
}

#[test]
fn a_run_cancelled_as_it_starts_keeps_the_state() {
    let home = Home::new();
    let mut client = home.start();
    client.ok("x = 1");
    (0..2000).for_each(|file| home.write(&format!("MCPs/user_tools/0/{file}"), ""));
    let directory = |number: usize| home.path(&format!("MCPs/user_tools/{number}"));
    // Each further message moves the cancellation to a later point in the run's start.
    for messages_between in 0..16 {
        // The start is slow when there is much to measure in /projects.
        std::fs::rename(directory(messages_between), directory(messages_between + 1)).unwrap();
        let id = client.begin(json!({"code": "pass"}));
        (0..messages_between).for_each(|_| _ = client.request("tools/list", json!({})));
        client.cancel(id);
        assert_eq!(client.ok("x"), "1");
    }
}

#[test]
fn code_that_resumes_just_after_the_interrupt_is_still_stopped() {
    let home = Home::new();
    let mut client = home.start();
    let code = "
import signal
x = 1
asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)
await asyncio.sleep(0)
while True: pass
";
    assert_eq!(client.call(json!({"code": code, "timeout": 1})).status(), "timeout");
    assert_eq!(client.ok("x"), "1");
}

#[test]
fn code_that_catches_the_interrupt_still_gives_its_value() {
    let home = Home::new();
    let code = "try: await asyncio.sleep(99)\nexcept asyncio.CancelledError: pass\n'partial'";
    let reply = home.start().call(json!({"code": code, "timeout": 1}));
    assert_eq!((reply.status(), &reply.fields["stdout"]), ("timeout", &json!(["'partial'"])));
}

#[test]
fn a_cancellation_that_a_tasks_failure_replaces_is_repeated_and_the_session_lives() {
    let home = Home::new();
    let mut client = home.start();
    let code = "
async def fail_on_the_way_out():
    try: await asyncio.sleep(99)
    finally: raise KeyError
try: await asyncio.gather(fail_on_the_way_out())
except KeyError: handled = True
await asyncio.sleep(99)";
    assert_eq!(client.call(json!({"code": code, "timeout": 1})).status(), "timeout");
    assert_eq!(client.ok("handled"), "True");
}

#[test]
fn a_task_that_is_interrupted_or_exits_leaves_nothing_for_the_next_run() {
    let home = Home::new();
    let mut client = home.start();
    for ending in ["signal.raise_signal(signal.SIGINT)", "sys.exit(0)"] {
        let code = format!(
            "
import gc, signal, sys
async def ends(): {ending}
async def waits():
    try: await asyncio.sleep(99)
    finally:
        for _ in range(20): await asyncio.sleep(0)
        print('cleaned up')
await asyncio.gather(waits(), ends())
"
        );
        assert_contains(&client.run(&code).text, "cleaned up");
        let next = "for _ in range(50): await asyncio.sleep(0)\n_ = gc.collect()";
        assert_eq!(client.ok(next), "Success (no output)", "after {ending}");
    }
}

/// Runs `code` once for each of its steps, with an interrupt there. Returns those runs' replies.
fn interrupt_at_every_step(code: &str) -> Vec<String> {
    let home = Home::with_stub();
    let mut client = home.start();
    // Python handles signals on entering a function and after a built-in one returns.
    let harness = r#"
import contextlib, gc, io, signal, sys
gc.disable()  # CPython can crash when a profiler raises inside a collection.
gc.freeze()
delete_memory("key")
steps = None
def interrupt_next_run_at(step):
    """Returns how many steps the last run took before its interrupt or its end."""
    global steps
    def count(frame, event, _):
        global steps
        if (event, frame.f_code.co_name) == ("call", "_execute"): steps = 0
        if steps is None or event not in ("call", "c_return"): return
        steps += 1
        if steps == step or frame.f_code.co_name == "disarm":
            sys.setprofile(None)
            if steps == step: signal.raise_signal(signal.SIGINT)
    taken, steps = steps, None
    with contextlib.redirect_stderr(io.StringIO()): gc.collect()  # Half-made objects complain.
    sys.setprofile(count)
    return taken
"#;
    client.ok(&format!("{harness}_ = interrupt_next_run_at(1)"));
    let mut interrupted = Vec::new();
    for step in 1.. {
        assert!(step < 2000, "the steps never end");
        let reply = client.run(code);
        assert!(!reply.text.contains("'<module>' was never"), "at step {step}: {}", reply.text);
        if reply.status() != "success" {
            interrupted.push(reply.fails_with("interrupted").text);
        }
        let lock = File::open(home.path("MCPs/user_tools/memory")).unwrap();
        assert!(lock.try_lock().is_ok(), "at step {step}, the memories stayed locked");
        // Closing is not enough while a child that another test just forked holds a copy.
        lock.unlock().unwrap();
        let next = format!("await mcp_stub.echo(); _ = print(interrupt_next_run_at({}))", step + 1);
        let printed = client.ok(&next);
        let taken: u32 = printed.parse().unwrap_or_else(|_| panic!("after step {step}: {printed}"));
        if taken < step {
            break;
        }
    }
    interrupted
}

#[track_caller]
fn assert_no_warning(replies: &[String]) {
    assert_eq!(replies.iter().find(|reply| reply.contains("Warning")), None);
}

#[test]
fn a_call_can_be_interrupted_at_any_step() {
    let replies = interrupt_at_every_step("await asyncio.sleep(0); await mcp_stub.echo()");
    assert!(replies.len() > 200, "only {} runs were interrupted", replies.len());
    assert_no_warning(&replies);
}

/// Python itself may warn here, of the code's own coroutine that was never awaited.
#[test]
fn a_loop_of_the_codes_own_can_be_interrupted_at_any_step() {
    let replies = interrupt_at_every_step("asyncio.run(asyncio.sleep(0))");
    assert!(replies.len() > 200, "only {} runs were interrupted", replies.len());
}

#[test]
fn a_write_to_the_store_can_be_interrupted_at_any_step() {
    let replies =
        interrupt_at_every_step("try: delete_memory('key')\nfinally: delete_memory('key')");
    assert!(replies.len() > 100, "only {} runs were interrupted", replies.len());
    assert_no_warning(&replies);
}

#[test]
fn loading_saved_tools_can_be_interrupted_at_any_step() {
    let home = Home::new();
    home.write("MCPs/user_tools/user_tools.py", "def area(): return SIDE\nSIDE = 3\n");
    // Opening the saved tools again puts them as they are before a session's first run.
    let harness = r#"
import gc, signal, sys
gc.disable()
tools = sys.modules["guest.saved_tools.registry"].saved_tools
def interrupt_first_run_at(step):
    for name in ("area", "SIDE"): globals().pop(name, None)
    tools.open(globals())
    sys.modules["guest.saved_tools.statements"].parse.cache_clear()
    steps = None
    def count(frame, event, _):
        nonlocal steps
        if (event, frame.f_code.co_name) == ("call", "prepare_for") and steps is None: steps = 0
        if steps is None or event not in ("call", "c_return"): return
        steps += 1
        if steps == step or frame.f_code.co_name == "disarm":
            sys.setprofile(None)
            if frame.f_code.co_name != "disarm": signal.raise_signal(signal.SIGINT)
    sys.setprofile(count)
"#;
    let mut client = home.start();
    client.ok(harness);
    let mut interrupted = 0;
    // Python drops an interrupt that comes as it closes a generator, so one success is no end.
    let mut successes_in_a_row = 0;
    for step in 1.. {
        client.ok(&format!("interrupt_first_run_at({step})"));
        if client.run("area()").status() == "success" {
            successes_in_a_row += 1;
        } else {
            (interrupted, successes_in_a_row) = (interrupted + 1, 0);
        }
        assert_eq!(client.ok("area()"), "3", "after step {step}");
        if successes_in_a_row == 10 {
            break;
        }
    }
    assert!(interrupted > 200, "only {interrupted} runs were interrupted");
}
