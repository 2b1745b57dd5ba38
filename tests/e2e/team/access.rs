//! Who gets in, from where, and how the server starts and stops.

use std::net::TcpStream;

use serde_json::json;

use super::{ping, two_users};
use crate::support::team::{MCP_HEADERS, bearer, console_routes};
use crate::support::{Era, Home, assert_contains, eventually, processes_marked};

const FORM: &str = "Content-Type: application/x-www-form-urlencoded";

#[test]
fn it_does_not_start_without_a_way_in_or_in_the_clear() {
    let home = Home::new();
    let refusal = |home: &Home, arguments: &[&str]| {
        let finished = home.cli(&[&["serve"], arguments].concat());
        assert_eq!((finished.code, &*finished.stdout), (1, ""));
        finished.stderr
    };
    assert_contains(&refusal(&home, &[]), "mcp-bridge token add USER");
    home.token("alice");
    assert_contains(&refusal(&home, &["--listen", "0.0.0.0:0"]), "--behind-proxy");
    assert_contains(&refusal(&home, &["--listen", "8765"]), "such as 127.0.0.1:8765");
    home.write("project/empty.pem", "");
    let tls = ["--tls-cert", "empty.pem", "--tls-key", "empty.pem"];
    assert_contains(&refusal(&home, &tls), "empty.pem has no certificate");
    assert_contains(&refusal(&home, &["--listen", &home.serve().host]), "choose another");
    let home = home.env("MCP_BRIDGE_OIDC_ISSUER", "https://provider.test");
    assert_contains(&refusal(&home, &[]), "needs MCP_BRIDGE_PUBLIC_URL");
}

#[test]
fn a_token_is_printed_once_and_stored_only_as_a_hash() {
    let home = Home::new();
    let added = home.cli(&["token", "add", "../alice", "--group", "ops"]);
    assert_eq!(added.stdout.lines().count(), 1);
    let token = added.stdout.trim();
    assert_eq!(home.serve().client(token, Era::Legacy).ok("6 * 7"), "42");
    let search = home.command("grep").args(["-rq", token]).arg(home.path("")).status();
    assert_eq!(search.unwrap().code(), Some(1));
    assert!(!home.path("alice").exists() && !home.path("MCPs/alice").exists());
    home.cli(&["token", "add", "../alice", "--group", "new"]);
    let listed = home.cli(&["token", "list", "--json"]).json();
    assert_eq!(
        (&listed[1]["user"], &listed[0]["groups"]),
        (&json!("../alice"), &json!(["new", "ops"]))
    );
    for name in ["", "oidc:alice", "*", "a\nb", " a"] {
        assert_contains(&home.cli(&["token", "add", name]).stderr, "cannot be a user's name");
    }
    assert_contains(&home.cli(&["token", "revoke", "alice"]).stderr, "has no token");
    assert_contains(&home.cli(&["token", "revoke", "../alice"]).stdout, "Revoked 2 tokens");
}

#[test]
fn every_route_refuses_a_missing_unknown_or_revoked_token() {
    let home = Home::new();
    let [alice, _] = two_users(&home);
    let team = home.serve();
    let (session, origin) = (team.open_session(&alice), format!("Origin: http://{}", team.host));
    let signed_in = team.send("POST /sign-in", &[FORM], &format!("token={alice}&next=/runs"));
    let visit = signed_in.header("location").strip_suffix("runs").unwrap();
    assert_eq!(visit.len(), "/visit-/".len() + 32);
    assert!(
        signed_in
            .header("set-cookie")
            .ends_with(&format!("; HttpOnly; SameSite=Lax; Path={visit}"))
    );
    let cookie = format!("Cookie: {}", signed_in.header("set-cookie").split(';').next().unwrap());
    assert_eq!(team.send("GET /runs", &[&cookie], "").status, 200);
    assert_eq!(team.send("POST /examine", &[&cookie], "").status, 403);
    assert_eq!(team.send("POST /mcp", &[&cookie, &origin], "").status, 401);
    assert_eq!(team.send(&format!("GET /runs?access_token={alice}"), &[], "").status, 401);
    for elsewhere in ["//other.test", "/%5Cother.test", "https://other.test", "/%09/other.test"] {
        let form = format!("token={alice}&next={elsewhere}");
        let onward = team.send("POST /sign-in", &[FORM], &form).header("location").to_owned();
        assert!(onward.starts_with("/visit-") && onward.len() == visit.len(), "{onward}");
    }

    home.cli(&["token", "revoke", "alice"]);
    let mut routes = console_routes();
    routes.retain(|route| !route.contains('.'));
    for route in routes.iter().map(String::as_str).chain(["/mcp", "/none"]) {
        for method in ["GET", "POST", "DELETE"] {
            for proof in ["Accept: */*", &bearer(&alice), &bearer("mcpb_0"), &bearer(""), &cookie] {
                let response =
                    team.send(&format!("{method} {route}"), &[proof, &origin, &session], "");
                assert_eq!(response.status, 401, "{method} {route} {proof}");
                assert!(response.header("www-authenticate").starts_with("Bearer "));
            }
        }
    }
    assert_eq!(team.send("POST /sign-in", &[FORM], &format!("token={alice}")).status, 401);
    assert_eq!(team.send("GET /.well-known/oauth-protected-resource/mcp", &[], "").status, 404);
}

#[test]
fn revoking_ends_that_users_runs_and_servers_alone() {
    let home = Home::with_stub();
    let [alice, bob] = two_users(&home);
    let team = home.serve();
    let (mut hers, mut his) = (team.client(&alice, Era::Legacy), team.client(&bob, Era::Legacy));
    his.ok("x = 1");
    let linger = home.start_marked_child();
    let run = hers.begin(json!({"code": format!("{linger}; await mcp_stub.write(id=1, then='never')"), "timeout": 120}));
    home.await_journal("stub", "write", 1);
    home.cli(&["token", "revoke", "alice"]);
    hers.reply(run).fails_with("the run was interrupted");
    eventually("her sandbox and server end", || {
        processes_marked(&home.marker()).is_empty()
            && !crate::support::is_running(home.pids("stub", "start")[0])
    });
    assert_eq!(his.ok("x"), "1");
    assert_eq!(team.client(&home.token("alice"), Era::Modern).ok("2"), "2");
}

#[test]
fn other_hosts_and_origins_are_refused_on_every_route() {
    let home = Home::new().env("MCP_BRIDGE_PUBLIC_URL", "https://bridge.test/");
    let token = home.token("alice");
    let team = home.serve();
    let session = team.open_session(&token);
    let rebound = ["Host: other.test", "Origin: http://other.test"];
    for wrong in [
        &rebound[..],
        &rebound[..1],
        &rebound[1..],
        &["Origin: null"],
        &["Origin: http://127.0.0.1:1"],
    ] {
        assert_eq!(team.post(&token, &[wrong, &[&session]].concat(), &ping()).status, 403);
        assert_eq!(team.send("GET /runs", &[wrong, &[&bearer(&token)]].concat(), "").status, 403);
    }
    for right in [
        ["Host: bridge.test", "Origin: https://bridge.test"],
        ["Host: localhost:9", "Origin: http://localhost:9"],
    ] {
        assert_eq!(team.post(&token, &[&right[..], &[&session]].concat(), &ping()).status, 200);
    }
    assert_eq!(team.send("POST /mcp", &[&bearer(&token), MCP_HEADERS[1]], "{}").status, 415);
}

#[test]
fn it_is_ready_only_if_a_sandbox_starts() {
    for (python, ready) in [(crate::support::PYTHON.to_str().unwrap(), 200), ("/no/python", 503)] {
        let home =
            Home::new().env("MCP_BRIDGE_RUNTIME", "builtin").env("MCP_BRIDGE_PYTHON", python);
        home.token("alice");
        let team = home.serve();
        assert_eq!(team.send("GET /healthz", &["Host: pod.test"], "").status, 200);
        eventually("it knows", || team.send("GET /readyz", &[], "").status == ready);
    }
}

#[test]
fn sigterm_lets_runs_finish_and_records_the_rest_as_interrupted() {
    for (drain_time, finishes) in [("600", true), ("1", false)] {
        let home = Home::with_stub().env("MCP_BRIDGE_DRAIN_TIME", drain_time);
        let [alice, bob] = two_users(&home);
        let mut team = home.serve();
        let (mut hers, mut his) =
            (team.client(&alice, Era::Legacy), team.client(&bob, Era::Modern));
        let code = "(await mcp_stub.write(id=1, then='go')).data";
        let (run, job) = (hers.begin(json!({"code": code, "timeout": 120})), his.background(code));
        home.await_journal("stub", "write", 2);
        team.terminate();
        eventually("the port closes", || TcpStream::connect(&team.host).is_err());
        if finishes {
            home.open_gate("go");
        }
        let expected = if finishes { "written" } else { "the run was interrupted" };
        assert_contains(&hers.reply(run).text, expected);
        assert_eq!(team.exit_code(), Some(0));
        let folder = home.path(&home.folder_of("alice"));
        let audit = crate::support::succeed(
            home.bridge(&["audit", "--json"]).env("MCP_BRIDGE_STATE_DIR", folder),
        );
        assert_contains(&audit, expected);
        assert_contains(&home.serve().client(&bob, Era::Legacy).look(&job, 0).text, expected);
    }
}

#[test]
fn install_registers_the_url_and_never_writes_the_token() {
    let home = Home::new().env("MCP_BRIDGE_TOKEN", "mcpb_secret");
    let url = "https://bridge.test/mcp";
    let entry = || {
        home.read(".claude.json").parse::<serde_json::Value>().unwrap()["mcpServers"]["mcp-bridge"]
            .take()
    };
    home.cli(&["install", "claude-code"]);
    let local = entry();
    home.cli(&["install", "claude-code", "--url", "https://bridge.test"]);
    let headers = json!({"Authorization": "Bearer ${MCP_BRIDGE_TOKEN}"});
    assert_eq!(entry(), json!({"type": "http", "url": url, "headers": headers}));
    assert_contains(
        &home.cli(&["install", "claude-code", "--url", url]).stdout,
        "already registered",
    );
    home.cli(&["install", "claude-code"]);
    assert_eq!(entry(), local);
    home.cli(&["install", "codex", "--url", url, "--token-env", "OTHER"]);
    assert_contains(&home.read(".codex/config.toml"), "bearer_token_env_var = \"OTHER\"");
    home.write(
        ".codex/config.toml",
        home.read(".codex/config.toml") + "[mcp_servers.own]\ncommand = 'own'\n",
    );
    assert_contains(&home.cli(&["adopt", "codex"]).stderr, "uses a remote bridge");
    assert_contains(&home.read(".codex/config.toml"), "mcp_servers.own");
    assert_contains(&home.cli(&["install", "claude-desktop", "--url", url]).stderr, "Connectors");
    assert_contains(
        &home.cli(&["install", "codex", "--url", url, "--token-env", "mcpb_secret"]).stderr,
        "not the token",
    );
}
