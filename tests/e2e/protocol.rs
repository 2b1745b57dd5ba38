//! The bridge as an MCP server.

use serde_json::json;

use crate::support::{Client, Era, Home, assert_contains};

#[test]
fn both_eras_get_one_tool_and_one_resource() {
    let home = Home::with_stub();
    for era in [Era::Legacy, Era::Modern] {
        let mut client = Client::start(home.bridge(&["run"]), era, json!({}));
        assert_eq!(
            client.greeting["instructions"],
            "Use run_python to reach these MCP servers: stub."
        );
        let tools = client.request("tools/list", json!({}))["result"]["tools"].take();
        assert_eq!((tools.as_array().unwrap().len(), &tools[0]["name"]), (1, &json!("run_python")));
        let uri =
            client.request("resources/list", json!({}))["result"]["resources"][0]["uri"].take();
        assert_eq!(uri, "resource://mcp-server-code-execution-mode/capabilities");
        let manual = client.request("resources/read", json!({"uri": uri}))["result"]["contents"][0]
            ["text"]
            .take();
        assert_eq!(manual, client.value("runtime.capability_summary()"));
    }
}

#[test]
fn the_handshake_touches_no_runtime_and_no_server() {
    let home = Home::with_stub().env("MCP_BRIDGE_RUNTIME", "builtin");
    let python = home.write_program("python", "#!/bin/sh\ntouch \"$HOME/probed\"");
    let home = home.env("MCP_BRIDGE_PYTHON", python);
    let mut client = home.start();
    client.request("tools/list", json!({}));
    client.finish();
    assert!(!home.path("probed").exists() && home.journal("stub", "start").is_empty());
}

#[test]
fn replies_are_compact() {
    let home = Home::new();
    let mut client = home.start();
    let mut check = |arguments, text: &str, fields| {
        let reply = client.call(arguments);
        assert_eq!((reply.text.as_str(), &reply.fields), (text, &fields));
        reply.status();
        assert_eq!(reply.request_id().len(), 32);
    };
    check(json!({"code": "print(1)"}), "1", json!({"stdout": ["1"]}));
    check(json!({"code": "print(' \\n()')"}), "()", json!({"summary": "Success"}));
    check(
        json!({"code": "print('\\n  a \\r\\n\\n()\\n\\tb \\n \\n')"}),
        "  a \r\n\n()\n\tb ",
        json!({"stdout": ["  a ", "\tb "]}),
    );
    check(
        json!({"code": "print(' ')"}),
        "Success (no output)",
        json!({"summary": "Success (no output)"}),
    );
    check(
        json!({"code": "import sys; print('a'); print('b', file=sys.stderr)"}),
        "a\nstderr:\nb",
        json!({"stdout": ["a"], "stderr": ["b"]}),
    );
    check(
        json!({"code": "sys.exit(3)"}),
        "status: error\nexit: 3\nSandbox error: exit code 3",
        json!({"status": "error", "summary": "Sandbox error: exit code 3", "exitCode": 3, "error": "exit code 3"}),
    );
    check(
        json!({}),
        "status: validation_error\nMissing 'code' argument",
        json!({"status": "validation_error", "summary": "Missing 'code' argument", "error": "Missing 'code' argument"}),
    );
    check(
        json!({"code": "import time\ntry: time.sleep(60)\nexcept KeyboardInterrupt: pass", "timeout": "1"}),
        "status: timeout\nTimeout: execution exceeded 1s",
        json!({"status": "timeout", "summary": "Timeout: execution exceeded 1s", "timeoutSeconds": 1}),
    );
}

#[test]
fn junk_on_stdin_costs_nothing() {
    let home = Home::new();
    let mut client = home.start();
    for line in ["", "  \r", "hello", r#"{"jsonrpc":"2.0","id":900,"method":7}"#] {
        client.write_line(line);
    }
    assert_eq!(client.response(900)["error"]["code"], -32600);
    let unknown = client.request("tools/call", json!({"name": "run_js"}));
    assert_eq!(unknown["error"]["message"], "Unknown tool 'run_js': the only tool is run_python");
    assert_eq!(client.ok("1"), "1");
}

#[test]
fn a_batch_is_answered_with_one_array() {
    let home = Home::with_stub();
    let mut client = home.start();
    let run = |id, code| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "run_python", "arguments": {"code": code}}});
    let batch = json!([
        {"jsonrpc": "2.0", "id": 901, "method": "ping"},
        {"jsonrpc": "2.0", "method": "notifications/roots/list_changed"},
        {"jsonrpc": "2.0", "id": 902, "method": 7},
        run(903, "6 * 7"),
        run(904, "await mcp_stub.gate(file='never')"),
    ]);
    client.write_line(&batch.to_string());
    home.await_journal("stub", "waiting", 1);
    client.cancel(904);
    let mut answers = client.receive(|message| message.is_array()).as_array().unwrap().clone();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    assert_eq!(Vec::from_iter(answers.iter().map(|answer| &answer["id"])), [901, 902, 903]);
    assert_eq!(answers[1]["error"]["code"], -32600);
    assert_eq!(answers[2]["result"]["content"][0]["text"], "42");
    assert!(client.unclaimed.is_empty());
}

#[test]
fn a_client_that_hides_or_repeats_the_text_gets_no_structured_content() {
    for (name, setting, is_structured) in [
        ("claude-code", "auto", false),
        ("codex-mcp-client", "", false),
        ("gemini-cli-mcp-client", "", false),
        ("opencode", "", true),
        ("unheard-of", "", true),
        ("claude-code", "always", true),
        ("unheard-of", "never", false),
    ] {
        let home = Home::new().env("MCP_BRIDGE_STRUCTURED_CONTENT", setting);
        for era in [Era::Legacy, Era::Modern] {
            let reply = Client::start_as(name, home.bridge(&[]), era, json!({})).run("1");
            assert_eq!((&*reply.text, reply.fields.is_object()), ("1", is_structured), "{name}");
        }
    }
}

#[test]
fn another_process_that_holds_the_log_holds_up_nothing() {
    let home = Home::with_stub();
    home.write("MCPs/logs/bridge.log", "");
    let log = std::fs::File::open(home.path("MCPs/logs/bridge.log")).unwrap();
    log.lock().unwrap();
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    log.unlock().unwrap();
    home.await_log("Loaded MCP server stub");
}

#[test]
fn slow_steps_report_progress() {
    let home = Home::new().server("stub", &["start-after=go"]);
    let mut client = home.start();
    let id = client.begin_with_progress("await mcp_stub.echo()");
    client.await_progress("Starting MCP server stub");
    client.await_progress("Running for 1s");
    home.open_gate("go");
    client.reply(id).success();
}

#[test]
fn console_lines_have_the_documented_shape() {
    let home = Home::with_stub();
    let mut client = home.start();
    let request_id = client.run("await mcp_stub.echo()").request_id().to_owned();
    client.finish();
    let log = home.read("MCPs/logs/bridge.log");
    let lines: Vec<_> =
        log.lines().map(|line| line.split_at("[2026-02-11T15:30:45.123Z]".len())).collect();
    assert!(lines.iter().all(|(time, _)| time[1..25].parse::<jiff::Timestamp>().is_ok() && time.ends_with("Z]")), "{log}");
    assert_eq!(lines[0].1, " [INFO] [bridge:discovery] Discovered 1 MCP servers");
    assert_contains(
        &log,
        &format!(
            "[INFO] [bridge:upstream] Loaded MCP server stub {{\"request_id\":\"{request_id}\"}}"
        ),
    );
}

#[test]
fn a_bad_setting_stops_start_up() {
    let finished = Home::new().env("MCP_BRIDGE_PIDS", "many").cli(&[]);
    let expected = "error: MCP_BRIDGE_PIDS cannot be \"many\"\nhint: use a whole number from 4\n";
    assert_eq!((finished.code, &*finished.stdout, &*finished.stderr), (1, "", expected));
}

fn tokens(text: &str) -> usize {
    tiktoken_rs::o200k_base_singleton().encode_ordinary(text).len()
}

#[test]
fn the_tool_list_stays_within_230_tokens_however_many_servers_there_are() {
    for count in [0, 100] {
        let home = (0..count)
            .fold(Home::new(), |home, number| home.server(&format!("server-{number}"), &[]));
        for era in [Era::Legacy, Era::Modern] {
            // The mode with the longer list.
            let mut client = Client::start(home.bridge(&["run", "--read-only"]), era, json!({}));
            let list = client.request("tools/list", json!({}))["result"].to_string();
            assert!(tokens(&list) <= 230, "{} tokens: {list}", tokens(&list));
            assert!(client.greeting["instructions"].as_str().unwrap().len() <= 600);
        }
    }
}

#[test]
fn the_manual_is_short_and_its_examples_run() {
    let home = Home::new().server("github", &["issues"]);
    let mut client = home.start();
    let manual = client.value("runtime.capability_summary()").as_str().unwrap().to_owned();
    assert!(tokens(&manual) < 900, "{} tokens", tokens(&manual));
    let examples: Vec<_> =
        manual.split("```python").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let outputs: Vec<_> = examples.iter().map(|example| client.ok(example)).collect();
    assert!(outputs[0].starts_with("await mcp_github.list_issues(repo: str)"), "{outputs:?}");
    assert_eq!(home.start().ok("await count_issues()"), "2");
}

#[test]
fn toon_replies_have_every_field() {
    let home = Home::new().env("MCP_BRIDGE_OUTPUT_MODE", "toon");
    let reply = home.start().run("print('a, b\\n'); print(2)");
    assert_eq!(
        reply.text,
        "```toon\nstatus: success\nsummary: Success\nexitCode: 0\nstdout[3]: \"a, b\",\"\",\"2\"\n```"
    );
    assert_eq!(
        reply.fields,
        json!({"status": "success", "summary": "Success", "exitCode": 0, "stdout": ["a, b", "2"]})
    );
}
