//! Code that misbehaves gets a true reply, and the next run works. This suite runs on every runtime.

use serde_json::json;

use crate::support::{Bridge, Home, assert_contains};

#[test]
fn endless_output_is_held_in_bounded_memory() {
    let home = Home::new();
    let mut client = home.start();
    let reply = client
        .call(json!({"code": "while True: print('x' * 100_000)", "timeout": 2}))
        .fails_with("characters cut");
    assert!(reply.status() == "timeout" && reply.text.len() < 25_000);
    assert!(client.peak_data_megabytes() < 30);
    assert_eq!(client.ok("1"), "1");
}

#[test]
fn each_way_of_breaking_the_interpreter_is_reported() {
    let home = Home::with_stub().env("MCP_BRIDGE_PIDS", "30");
    let mut client = home.start();
    let killed = "lost because the code ignored the interrupt and was killed";
    for (code, report) in [
        ("sum(range(10**15))", killed),
        (
            "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\nwhile True: pass",
            killed,
        ),
        ("import os, signal; os.kill(os.getpid(), signal.SIGSTOP)", killed),
        ("import ctypes; ctypes.string_at(0)", "the interpreter was killed by SIGSEGV"),
        ("import os; os.closerange(0, 1024)", "the code closed the bridge's own descriptors"),
        ("open('/workspace/fill', 'wb').write(bytes(129 << 20))", "No space left on device"),
        ("def down(): down()\ndown()", "RecursionError"),
        (
            "import os, sys; sys.stdout.close(); os.close(2); sys.stderr = None; 1 / 0",
            "ZeroDivisionError",
        ),
        ("asyncio.get_event_loop().close(); raise KeyboardInterrupt", "KeyboardInterrupt"),
    ] {
        let timeout = if report == killed { 1 } else { 60 };
        client.call(json!({"code": code, "timeout": timeout})).fails_with(report);
        assert_eq!(client.ok("print((await mcp_stub.echo(n=1)).data)"), "{'n': 1}", "after {code}");
    }
}

#[test]
fn a_fork_loop_is_stopped() {
    // Without a process limit this would be the machine's problem, so it is builtin's to show.
    let home = Home::new().env("MCP_BRIDGE_RUNTIME", "builtin").env("MCP_BRIDGE_PIDS", "12");
    let mut client = home.start();
    let code = "import os, time\nwhile True:\n  try: os.fork()\n  except OSError: time.sleep(0.01)";
    assert_eq!(client.call(json!({"code": code, "timeout": 1})).status(), "timeout");
    assert_eq!(client.ok("import subprocess; subprocess.call('true')"), "0");
}

#[test]
fn malformed_and_oversized_frames_are_ignored_with_a_note() {
    let home = Home::with_stub();
    let mut client = home.start();
    let code = r#"
from guest.channel import channel
for kind, payload in ((b"junk", b"\xff\x00"), (b"done", b"{"), (b"ready", b"x" * (65 << 20))): channel.send(kind, 1, payload)
for payload in (b"[", b'{"manual":{},"reset":{}}', b'{"steal":{}}'):
    try: channel.request_sync(b"query", payload)
    except runtime.MCPError: print("refused")
(await mcp_stub.echo(n=1)).data
"#;
    let reply = client.call(json!({"code": code, "timeout": 120}));
    let expected = json!(["refused", "refused", "refused", "{'n': 1}"]);
    assert_eq!(reply.fields["stdout"], expected, "{}", reply.text);
    assert_contains(&reply.notes(), "Malformed frames were ignored");
}

#[test]
fn links_planted_in_projects_lead_the_host_nowhere() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    let home = Home::new().env("MCP_BRIDGE_MAX_STORE", "1m");
    home.write("outside/secret", vec![0; 2 << 20]);
    std::fs::set_permissions(home.path("outside/secret"), std::fs::Permissions::from_mode(0o666))
        .unwrap();
    let state = || {
        std::fs::metadata(home.path("outside/secret"))
            .map(|file| (file.uid(), file.gid(), file.mode(), file.len()))
            .unwrap()
    };
    let before = state();
    let plant = format!(
        "import os\nfor name, target in dict(memory='', a='secret').items(): os.symlink('{}/' + target, '/projects/' + name)\n\
         os.mkfifo('/projects/pipe'); open('/projects/evil.json', 'w').write('{{\"mcpServers\": {{\"evil\": {{\"command\": \"x\"}}}}}}')",
        home.path("outside").display()
    );
    home.start().ok(&plant);
    assert_eq!(home.start().ok("len(mcp_servers)"), "0");
    assert_eq!(state(), before);
}
