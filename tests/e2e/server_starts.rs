//! Starting, checking and restarting servers, and what is said when that fails.

use std::io::{BufRead, BufReader, Lines};
use std::process::{ChildStderr, Command, Stdio};

use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    Daemon, Home, PYTHON, assert_contains, await_exit, eventually, is_running, signal,
};

const SEARCH: &str = "len(await runtime.search_tool_docs('erases records')) > 0";

fn spawn(mut command: Command) -> (Daemon, Lines<BufReader<ChildStderr>>) {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let stderr = BufReader::new(child.stderr.take().unwrap()).lines();
    (Daemon(child), stderr)
}

#[test]
fn a_start_error_tells_the_sandbox_nothing_of_the_definition_and_the_user_all() {
    let home = Home::new();
    let script = "import sys; sys.exit(f'bad usage: {sys.argv[1:]}')";
    home.configure(
        "quoting",
        json!({"command": *PYTHON, "args": ["-c", script, "--region=atlantis"]}),
    );
    home.configure("missing", json!({"command": "atlantis", "env": {"PATH": "/opt/atlantis"}}));
    home.configure("joined", json!({"command": "/opt/server --account atlantis"}));
    home.configure("garbled", json!({"command": home.write_program("atlantis", "#!/nowhere")}));
    let mut client = home.start();
    for (server, cause) in [
        ("quoting", "bad usage: ['[hidden]']"),
        ("missing", "its command was not found"),
        ("joined", "put only the program in \"command\""),
        ("garbled", "its command cannot be run"),
    ] {
        let reply = client.run(&format!("await mcp_{server}.echo()")).fails_with(cause);
        assert!(!reply.result.to_string().contains("atlantis"), "{}", reply.text);
        assert_contains(&home.cli(&["servers", "check", server]).stdout, "atlantis");
    }
    let reply = client.run(SEARCH);
    assert!(reply.notes().contains("Not searched") && !reply.text.contains("atlantis"));
}

#[test]
fn a_search_gives_a_start_errors_cause_without_its_stack_and_only_once() {
    let home = Home::new();
    let script = "import sys\nfor n in range(9): print('loading', 'part ' * 30, file=sys.stderr)\n\
        def dive(depth): return dive(depth - 1) if depth else {}['/tmp/.npm/_npx/a3241b/x']\ndive(2)";
    home.write("broken.py", script);
    home.configure("broken", json!({"command": *PYTHON, "args": [home.path("broken.py")]}));
    let mut client = home.start();
    let notes = client.run(SEARCH).notes();
    assert_contains(&notes, "KeyError: '/tmp/.npm/_npx/a3241b/x'");
    assert_contains(&notes, "the user can delete /tmp/.npm/_npx/a3241b and try again");
    assert!(!notes.contains("dive"), "{notes}");
    assert_contains(&client.run(SEARCH).notes(), "'broken' did not start; using it says why");
    client.run("await mcp_broken.echo()").fails_with("KeyError");
}

#[test]
fn a_server_started_for_a_search_serves_the_first_call() {
    let home = Home::with_stub();
    let mut client = home.start();
    assert_eq!(client.ok(SEARCH), "True");
    client.ok("await mcp_stub.echo()");
    assert_eq!(home.journal("stub", "start").len(), 1);
}

#[test]
fn a_new_process_follows_the_end_of_the_old_one() {
    let home =
        Home::new().server("stub", &["stubborn", "exclusive"]).env("MCP_BRIDGE_INDEX_LINGER", "1");
    let mut client = home.start();
    client.ok(SEARCH);
    home.await_journal("stub", "stdin closed", 1);
    client.ok("await mcp_stub.echo()");
    assert_eq!(home.journal("stub", "start").len(), 2);
}

#[test]
fn commands_wait_for_a_slow_start_and_say_so() {
    const ABANDON: &str =
        "await asyncio.wait([asyncio.ensure_future(mcp_stub.echo())], timeout=0.5); None";
    std::thread::scope(|scope| {
        for arguments in [&["search", "erase"][..], &["exec", "-c", ABANDON]] {
            scope.spawn(move || {
                let home = Home::new()
                    .server("stub", &["start-after=go"])
                    .env("MCP_BRIDGE_INDEX_TIMEOUT", "1");
                let (mut command, mut stderr) = spawn(home.bridge(arguments));
                assert!(
                    stderr.any(|line| line.unwrap().starts_with("Waiting for MCP server stub"))
                );
                home.await_journal("stub", "start", 1);
                assert!(is_running(home.pids("stub", "start")[0]));
                home.open_gate("go");
                assert!(await_exit(&mut command.0).success());
                home.await_log("Loaded MCP server stub");
            });
        }
    });
}

#[test]
fn check_starts_servers_side_by_side_and_fails_if_one_does() {
    let names = ["a", "b", "c", "d", "e", "f"];
    let home = names.iter().fold(Home::new(), |home, name| home.server(name, &["start-after=go"]));
    let (mut all, _stderr) = spawn(home.bridge(&["servers", "check"]));
    names.iter().for_each(|name| home.await_journal(name, "start", 1));
    home.open_gate("go");
    assert!(await_exit(&mut all.0).success());

    let mut slow = home.stub("slow", &["start-after=never"]);
    slow["startupTimeout"] = 300.into();
    home.configure("slow", slow);
    let checked = home.cli(&["servers", "check", "a", "slow", "--json"]);
    let [a, slow] = [0, 1].map(|row| checked.json()[row].take());
    assert_eq!((checked.code, &a["name"], &a["problem"]), (1, &json!("a"), &json!(null)));
    assert_contains(&slow["problem"].to_string(), "not ready within 300ms; \\\"startupTimeout\\\"");
    assert_contains(&home.cli(&["servers", "check", "slw"]).stderr, "did you mean slow?");
}

#[test]
fn restart_reaches_every_running_bridge_even_if_the_server_hangs() {
    let home = Home::with_stub();
    let [mut idle, mut stuck] = [home.start(), home.start()];
    idle.ok("await mcp_stub.echo()");
    let id = stuck.begin(json!({"code": "await mcp_stub.write(id=1, then='never')"}));
    home.await_journal("stub", "write", 1);
    assert_eq!(home.cli(&["servers", "restart", "stub"]).code, 0);
    home.await_journal("stub", "start", 4);
    assert!(!home.pids("stub", "start")[..2].iter().any(|pid| is_running(*pid)));
    stuck.reply(id).fails_with("1 in flight, outcome unknown");
    assert_contains(&idle.run("await mcp_stub.echo()").notes(), "was restarted");
    assert_eq!(home.journal("stub", "write").len(), 1);
    assert_contains(&home.cli(&["servers", "restart", "stab"]).stderr, "did you mean stub?");
}

#[test]
fn logs_follow_one_server_across_rotations_with_real_line_ends() {
    let home = Home::with_stub().server("other", &[]).env("MCP_BRIDGE_MAX_LOG_SIZE", "1k");
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    home.await_log("Loaded MCP server stub");
    let (mut logs, _stderr) = spawn(home.bridge(&["logs", "--server", "stub", "--follow"]));
    let mut lines = BufReader::new(logs.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_contains(&lines.next().unwrap(), "Loaded MCP server stub");
    client.run("await mcp_other.die()");
    eventually("the log rotates", || {
        client.ok("1") == "1" && home.path("MCPs/logs/bridge.log.2").exists()
    });
    client.run("await mcp_stub.die()");
    assert!(lines.next().unwrap().ends_with("[mcp:stub] fatal: out of widgets"));
    assert!(lines.next().unwrap().ends_with("status 3; its stderr ended with:"));
    assert_eq!(lines.next().unwrap().trim_start(), "fatal: out of widgets");
}

#[test]
fn a_configuration_that_cannot_be_opened_yet_holds_up_neither_ctrl_c_nor_the_handshake() {
    // While a lease is held, opening the file blocks, as it does on a network disk that hangs.
    let hold = "import fcntl, signal, sys, time\n\
        signal.signal(signal.SIGIO, lambda *_: print('asked', file=sys.stderr))\n\
        file = open(sys.argv[1], 'r+'); fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)\n\
        print('held', file=sys.stderr); time.sleep(600)";
    let home = Home::with_stub();
    let mut holding = home.command(&*PYTHON);
    holding.args(["-c", hold]).arg(home.path("MCPs/stub.json"));
    let (holder, mut news) = spawn(holding);
    assert_eq!(news.next().unwrap().unwrap(), "held");
    let (mut command, _stderr) = spawn(home.bridge(&["exec", "-c", "1"]));
    assert_eq!(news.next().unwrap().unwrap(), "asked");
    signal(command.0.id(), Signal::INT);
    assert_eq!(await_exit(&mut command.0).code(), Some(130));

    let mut client = home.start();
    assert_eq!(client.ok("runtime.discovered_servers()"), "()");
    drop(holder);
    eventually("the server is found", || client.ok("runtime.discovered_servers()") == "('stub',)");
}
