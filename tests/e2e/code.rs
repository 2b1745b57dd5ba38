//! Python as models write it. This suite runs on every runtime and supported Python version.

use serde_json::json;

use crate::support::{Home, assert_contains};

#[test]
fn a_final_expression_is_shown_and_a_final_call_awaited() {
    let home = Home::with_stub();
    let mut client = home.start();
    assert_eq!(client.ok("x = 'a'\nx * 2"), "'aa'");
    assert_eq!(client.ok("None"), "Success (no output)");
    assert_eq!(client.ok("mcp_stub.echo(n=1)"), "{'n': 1}");
    assert_eq!(client.ok("async def main(): return 5\nmain()"), "5");
}

#[test]
fn a_forgotten_await_is_reported() {
    let home = Home::with_stub();
    let mut client = home.start();
    let reply = client.run("mcp_stub.write(id=1)\nprint('done')");
    let note = "1 call(s) to stub.write were never sent: put `await` before them.";
    assert_eq!(reply.fields, json!({"stdout": ["done"], "notes": [note]}));
    assert_eq!(reply.text, format!("done\nnote: {note}"));
    client.run("mcp_stub.echo().data").fails_with("put `await` before it");
    assert!(home.journal("stub", "write").is_empty());
}

#[test]
fn tracebacks_show_only_the_users_frames() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("async def fetch():\n    return await mcp_stub.fail()");
    let reply = client.run("print('before')\nawait asyncio.wait_for(fetch(), 30)");
    let lines: Vec<_> = reply.text.lines().filter(|line| !line.contains('^')).collect();
    let expected = [
        "status: error",
        "exit: 1",
        "before",
        "stderr:",
        "Traceback (most recent call last):",
        "  File \"<run 2>\", line 2, in <module>",
        "    await asyncio.wait_for(fetch(), 30)",
        "  File \"<run 1>\", line 2, in fetch",
        "    return await mcp_stub.fail()",
    ];
    assert_eq!(lines[..lines.len() - 1], expected);
    assert_eq!(lines.last().unwrap(), &"runtime.ToolError: stub.fail failed: no such row");
    assert_eq!(reply.fields["summary"], "Sandbox error: ToolError: stub.fail failed: no such row");
    assert!(!client.run("x = (").fails_with("SyntaxError").text.contains("ast.py"));
}

#[test]
fn subprocesses_are_captured_and_stdin_is_empty() {
    let home = Home::new();
    let mut client = home.start();
    let code = "import subprocess\nprint('a')\nsubprocess.run('cat; echo b; echo c >&2', shell=True)\nprint('d')";
    assert_eq!(client.ok(code), "a\nb\nd\nstderr:\nc");
    client.run("input('name? ')").fails_with("EOFError").fails_with("stdin is empty");
}

#[test]
fn threads_and_loops_share_the_channel() {
    let home = Home::with_stub();
    let code = r#"
from concurrent.futures import ThreadPoolExecutor
async def main(n):
    assert runtime.list_servers_sync() == ("stub",)
    return (await mcp_stub.echo(n=n)).data["n"]
with ThreadPoolExecutor(8) as pool:
    print(sum(pool.map(lambda n: asyncio.run(main(n)), range(100))), asyncio.run(main(7)))
"#;
    let mut client = home.start();
    assert_eq!(client.ok(code), "4950 7");
    assert_eq!(
        client.ok("await main(1), asyncio.run(main(2)), asyncio.run(mcp_stub.echo(n=3)).data"),
        "(1, 2, {'n': 3})"
    );
}

#[test]
fn other_work_goes_on_beside_a_loop_of_calls() {
    let code = r#"
import os, threading
loop, (reader, writer), done = asyncio.get_running_loop(), os.pipe(), set()
async def call_until(name):
    while name not in done: await mcp_stub.echo()
loop.call_later(0.01, done.add, "timer")
await call_until("timer")
threading.Timer(0.01, loop.call_soon_threadsafe, (done.add, "thread")).start()
await call_until("thread")
loop.add_reader(reader, done.add, "pipe")
os.write(writer, b"!")
await call_until("pipe")
sorted(done)
"#;
    assert_eq!(Home::with_stub().start().ok(code), "['pipe', 'thread', 'timer']");
}

#[test]
fn multiprocessing_works() {
    let home = Home::with_stub();
    let code = r#"
import multiprocessing
def square(n): return n * n
if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        print(pool.map(square, range(4)))
"#;
    let mut client = home.start();
    assert_eq!(client.ok(code), "[0, 1, 4, 9]");
    let in_child = "import os\nif os.fork(): os.wait()\nelse: runtime.list_servers_sync()\nNone";
    assert_contains(&client.ok(in_child), "tools cannot be called from a child process");
    assert_eq!(client.ok("square(3)"), "9");
}

#[test]
fn descriptor_one_is_only_output() {
    let home = Home::with_stub();
    let code = r#"
import os
os.write(1, b'\ncall 9 {"server":"stub","tool":"write","arguments":{"id":1}}\n')
os.write(1, b'done 1 {"exit_code":0,"notes":[]}\n{"jsonrpc":"2.0","id":2,"result":{}}\n\xff\xfe ok\n')
None
"#;
    let text = home.start().ok(code);
    assert_eq!(text.lines().count(), 4, "{text}");
    assert!(text.ends_with("\u{fffd}\u{fffd} ok") && home.journal("stub", "write").is_empty());
}

#[test]
fn a_ten_megabyte_line_keeps_its_head_and_tail() {
    let home = Home::new();
    let text = home.start().ok("print('start' + 'x' * 10_000_000 + 'end')");
    let lines: Vec<_> = text.lines().collect();
    assert!(lines[0].starts_with("startx") && lines[2].ends_with("xend"));
    assert_eq!((lines[0].len(), lines[2].len()), (12_000, 11_999));
    assert!(
        lines[1].starts_with("[… 9976009 characters cut: over the output limit; "),
        "{}",
        lines[1]
    );
}

#[test]
fn every_form_of_import_and_proxy_works() {
    let home = Home::new().server("My-Server", &[]);
    let code = r#"
import mcp.runtime
from mcp import runtime as imported
from mcp.servers.my_server import *
assert imported is runtime is mcp.runtime
calls = [echo, mcp_my_server.echo, mcp_servers["My-Server"].echo, mcp_servers["my_server"]["echo"], mcp.servers.my_server.echo]
print([(await call(n=n)).data["n"] for n, call in enumerate(calls)], list(mcp_servers))
"#;
    assert_eq!(home.start().ok(code), "[0, 1, 2, 3, 4] ['My-Server']");
}

#[test]
fn warnings_show_the_users_lines_and_none_of_ours() {
    let home = Home::new();
    let mut client = home.start();
    let dropped_by_us = client.ok("async def f(): pass\n[f()]");
    assert_contains(&dropped_by_us, "stderr:\nRuntimeWarning: coroutine 'f' was never awaited");
    assert_contains(&client.ok("f(); None"), "<run 2>:1: RuntimeWarning: coroutine 'f'");
}

#[test]
fn the_standard_librarys_file_operations_work_wherever_code_can_write() {
    let home = Home::new();
    let mut client = home.start();
    client.ok(include_str!("../fixtures/file_operations.py"));
    for directory in ["/workspace", "/tmp", "/projects"] {
        assert_eq!(client.ok(&format!("exercise('{directory}')")), "'done'");
    }
}

#[test]
fn a_file_with_extended_attributes_can_be_copied() {
    let home = Home::new();
    home.write("MCPs/user_tools/report.csv", "a,b");
    let (path, flags) = (home.path("MCPs/user_tools/report.csv"), rustix::fs::XattrFlags::empty());
    rustix::fs::setxattr(path, "user.origin", b"a download", flags).unwrap();
    let code = "import shutil; open(shutil.copy2('/projects/report.csv', '/workspace')).read()";
    assert_eq!(home.start().ok(code), "'a,b'");
}

/// A zone file for a place that is always 5 hours 45 minutes ahead, and that no image knows.
fn zone_file() -> Vec<u8> {
    let counts = [0_u32, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
    [b"TZif", &[0; 16][..], &counts, &20_700_i32.to_be_bytes(), &[0, 0], b"OWN\0"].concat()
}

#[test]
fn the_clock_is_in_the_users_time_zone() {
    let code = "import datetime; print(f'{datetime.datetime.now().astimezone():%Z %z}')";
    for (zone, expected) in [
        ("Own/Place", "OWN +0545"),
        (":$HOME/zones/Own/Place", "OWN +0545"),
        ("JST-9", "JST +0900"),
    ] {
        let home = Home::new();
        home.write("zones/Own/Place", zone_file());
        let (zone, zones) =
            (zone.replace("$HOME", home.path("").to_str().unwrap()), home.path("zones"));
        assert_eq!(home.env("TZ", &zone).env("TZDIR", zones).start().ok(code), expected, "{zone}");
    }
}

#[test]
fn a_time_zone_that_names_another_kind_of_file_brings_nothing_in() {
    let home = Home::new();
    home.write("diary", "private");
    let diary = home.path("diary");
    let code = "import os; os.environ.get('TZ'), [n for n in os.listdir('/ipc') if 'zone' in n]";
    assert_eq!(home.env("TZ", diary).start().ok(code), "(None, [])");
}

#[test]
fn a_finalizer_that_parses_source_does_not_fail_the_next_run() {
    let home = Home::new();
    let mut client = home.start();
    client.ok("
import ast, gc
class Garbage:
    def __init__(self): self.cycle = self
    def __del__(self): ast.parse('1'); Garbage()
Garbage(); gc.set_threshold(1)");
    assert_eq!(client.ok("[1, 2], gc.isenabled()"), "([1, 2], True)");
}
