//! Remote servers as they really are, played by a scripted one.

mod gateways;
mod login;
mod replies;

use serde_json::{Value, json};

use crate::support::{Client, Daemon, Home, PYTHON, free_port, repository};

const RECONNECTED: &str = "\nnote: MCP server 'far' was restarted or reconnected since this \
    session last used it, so what it kept only in memory is gone.";
const SESSIONS: &str = "(await mcp_far.session()).data";
const USER_AGENT: &str = concat!("mcp-bridge/", env!("CARGO_PKG_VERSION"));

/// A home in which the scripted server is configured as `far`.
struct Scripted {
    home: Home,
    port: u16,
    _server: Daemon,
}

impl Scripted {
    /// `transport` is one of the server's paths, or `stdio`.
    fn on(transport: &str) -> Self {
        let (home, port) = (Home::new().unguarded(), free_port());
        home.write("stub/script.json", "{}");
        let args = [repository().join("tests/fixtures/scripted_server.py"), home.path("stub")];
        let mut command = home.command(&*PYTHON);
        let _server = Daemon::listening(command.args(&args).arg(port.to_string()), port);
        let scripted = Self { home, port, _server };
        let entry = match transport {
            "stdio" => json!({"command": *PYTHON, "args": args}),
            path => json!({"url": scripted.url(path)}),
        };
        scripted.home.configure("far", entry);
        scripted
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}/{path}", self.port)
    }

    fn script(&self, script: Value) {
        self.home.write("stub/draft.json", script.to_string());
        let path = |name| self.home.path(name);
        std::fs::rename(path("stub/draft.json"), path("stub/script.json")).unwrap();
    }

    fn journal(&self, event: &str) -> Vec<String> {
        self.home.journal("scripted", event)
    }
}

/// Code for a call that the server records, and then answers with this HTTP `response`.
fn write(response: Value) -> String {
    format!("await mcp_far.write(**json.loads({:?}))", response.to_string())
}

fn error(id: &str, message: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":-32000,"message":"{message}"}}}}"#)
}

/// Whether the failed write was reported as one that may have happened.
fn is_unknown(client: &mut Client, response: Value, words: &str) -> bool {
    let reply = client.run(&write(response)).fails_with(words);
    let count = |kind| reply.fields["writes"][0][kind].as_u64().unwrap_or(0);
    assert_eq!(count("inFlight") + count("failed"), 1, "{}", reply.fields);
    count("inFlight") == 1
}

#[test]
fn a_write_that_fails_is_never_sent_again() {
    for transport in ["json", "sse"] {
        let far = Scripted::on(transport);
        let mut client = far.home.start();
        let body = error("null", "the session store is down");
        for (status, may_have_happened) in [(400, false), (404, false), (500, true), (504, true)] {
            let response = json!({"status": status, "body": body});
            assert_eq!(is_unknown(&mut client, response, "session store"), may_have_happened);
        }
        assert_eq!(client.ok(SESSIONS), "1");
        far.script(json!({"forgotten": {"status": 400, "body": body}}));
        client.run(&write(json!({"status": 400, "body": body, "forget": true}))).fails_with("400");
        assert_eq!(client.ok(SESSIONS), format!("2{RECONNECTED}"));
        // A 404 that was not about the session, from a server that then fails its check.
        far.script(json!({"forgotten": {"status": 503}}));
        client.run(&write(json!({"status": 404, "forget": true}))).fails_with("404");
        assert_eq!(far.journal("write").len(), 6);
    }
}

#[test]
fn refusals_fail_only_their_call_and_say_when_to_come_back() {
    for transport in ["json", "sse"] {
        let far = Scripted::on(transport);
        let mut client = far.home.start();
        for (response, words) in [
            (json!({"status": 401}), "it needs a login"),
            (json!({"status": 403, "body": "not your team"}), "403 Forbidden: not your team"),
            (
                json!({"status": 429, "headers": {"Retry-After": "30"}}),
                "HTTP 429 Too Many Requests (Retry-After: 30 seconds)",
            ),
        ] {
            assert!(!is_unknown(&mut client, response, words));
        }
        assert_eq!((client.ok(SESSIONS).as_str(), far.journal("write").len()), ("1", 3));
    }
}

#[test]
fn however_a_session_is_forgotten_the_next_call_opens_a_new_one() {
    for (status, body) in [
        (400, error("null", "No valid ID")),
        (200, error("$ID", "Who are you?")),
        (401, String::new()),
        (500, "KeyError".to_owned()),
    ] {
        let far = Scripted::on("json");
        far.script(json!({"forgotten": {"status": status, "body": body}}));
        let mut client = far.home.start();
        client.ok("await mcp_far.forget()");
        client.run(SESSIONS).fails_with("far.session failed");
        assert_eq!(client.ok(SESSIONS), format!("2{RECONNECTED}"), "{status}");
    }
}

#[test]
fn calls_that_meet_a_404_for_their_session_go_to_a_new_one() {
    for transport in ["json", "sse"] {
        let far = Scripted::on(transport);
        far.script(json!({"forgotten": {"status": 404}}));
        let mut client = far.home.start();
        client.ok("await mcp_far.forget()");
        let calls = "[r.data for r in await asyncio.gather(*(mcp_far.session() for _ in 'abc'))]";
        assert_eq!(client.ok(calls), format!("[2, 2, 2]{RECONNECTED}"), "{transport}");
    }
}

#[test]
fn a_broken_response_is_resumed_and_the_session_ends_with_the_bridge() {
    let far = Scripted::on("stream");
    let mut client = far.home.start();
    assert_eq!(client.ok("(await mcp_far.resume()).data"), "'done'");
    assert_eq!(far.journal("write").len(), 1);
    client.finish();
    far.home.await_journal("scripted", "goodbye", 1);
}

#[test]
fn requests_name_the_bridge_unless_the_entry_names_another() {
    let far = Scripted::on("json");
    let headers = || far.home.start().value("(await mcp_far.headers()).data");
    let sent = headers();
    assert_eq!([&sent["user-agent"], &sent["mcp-protocol-version"]], [USER_AGENT, "2025-11-25"]);
    far.home.configure("far", json!({"url": far.url("json"), "headers": {"User-Agent": "mine"}}));
    assert_eq!(headers()["user-agent"], "mine");
}

#[test]
fn a_bare_400_leads_to_the_modern_era_and_its_headers() {
    let far = Scripted::on("modern");
    let sent = far.home.start().value("(await mcp_far.headers(region='Zürich')).data");
    assert_eq!(
        ["mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-region"].map(|it| &sent[it]),
        ["2026-07-28", "tools/call", "headers", "=?base64?WsO8cmljaA==?="]
    );
}

#[test]
fn a_server_that_asks_for_time_gets_it_within_the_timeout() {
    let far = Scripted::on("modern");
    assert_eq!(far.home.start().ok("(await mcp_far.later(seconds=1)).data"), "'done'");
    assert!(far.journal("not yet").len() < 10);
    far.home.configure("far", json!({"url": far.url("modern"), "timeout": 1000}));
    let reply = far.home.start().run("await mcp_far.later(seconds=600)");
    reply.fails_with("no answer within its configured timeout");
}

#[test]
fn a_task_is_followed_to_its_end_or_cancelled() {
    let far = Scripted::on("json");
    let mut client = far.home.start();
    let job = "(await mcp_far.job(statuses=['working', 'completed', 'has a result'])).data";
    assert_eq!(client.ok(job), "'report'");
    client.run("await mcp_far.job(statuses=['failed'])").fails_with("it failed");
    let id = client.begin_with_progress("await mcp_far.job(statuses=[])");
    client.await_progress("job: it working");
    client.cancel(id);
    far.home.await_journal("scripted", "task cancelled", 1);
}

#[test]
fn only_a_server_on_another_machine_is_reached_through_the_proxy() {
    let (mut far, proxy) = (Scripted::on("json"), Scripted::on("json"));
    far.home = far.home.env("HTTP_PROXY", proxy.url(""));
    far.home.configure("named", json!({"url": format!("http://localhost:{}/json", far.port)}));
    far.home.configure("outside", json!({"url": "http://outside.invalid/json"}));
    let mut client = far.home.start();
    client.ok("await mcp_far.session(), await mcp_named.session()");
    assert_eq!(proxy.journal("request"), [""; 0]);
    client.ok("await mcp_outside.session()");
    assert_eq!(proxy.journal("request")[0], format!("http://outside.invalid/json {USER_AGENT}"));
}

#[test]
fn a_headers_helper_is_told_its_server_and_runs_again_when_its_key_is_refused() {
    let far = Scripted::on("json");
    let helper = r#"echo "helper $CLAUDE_CODE_MCP_SERVER_NAME $CLAUDE_CODE_MCP_SERVER_URL" \
        >> ~/stub/scripted.journal; sed s/key/x-key/ ~/stub/script.json"#;
    far.home.configure("far", json!({"url": far.url("json"), "headersHelper": helper}));
    let mut client = far.home.start();
    for key in ["one", "two"] {
        far.script(json!({"key": key}));
        assert_eq!(client.ok(SESSIONS), "1");
    }
    assert_eq!(far.journal("helper").last(), Some(&format!("far {}", far.url("json"))));
}
