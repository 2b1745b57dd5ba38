//! An interrupt stops its own run and no other, whenever it comes. This suite runs on every runtime.

use std::fs::File;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Home, eventually, process_status, processes_marked, signal};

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
fn an_interrupt_at_any_step_leaves_the_session_whole() {
    let home = Home::with_stub();
    let mut client = home.start();
    // Python handles signals on entering a function and after a built-in one returns.
    let harness = r#"
import gc, signal, sys
gc.disable()  # CPython can crash when a profiler raises inside a collection.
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
    sys.setprofile(count)
    return taken
"#;
    client.ok(&format!("{harness}_ = interrupt_next_run_at(1)"));
    let mut interrupted = 0;
    for step in 1.. {
        let reply =
            client.run("await asyncio.sleep(0); await mcp_stub.echo(); delete_memory('key')");
        assert!(!reply.text.contains("Warning"), "at step {step}: {}", reply.text);
        if reply.status() != "success" {
            reply.fails_with("interrupted");
            interrupted += 1;
        }
        let lock = File::open(home.path("MCPs/user_tools/memory")).unwrap();
        assert!(lock.try_lock().is_ok(), "at step {step}, the memories stayed locked");
        let next = format!("await mcp_stub.echo(); _ = print(interrupt_next_run_at({}))", step + 1);
        let printed = client.ok(&next);
        let taken: u32 = printed.parse().unwrap_or_else(|_| panic!("after step {step}: {printed}"));
        if taken < step {
            break;
        }
    }
    assert!(interrupted > 200, "only {interrupted} runs were interrupted");
}
