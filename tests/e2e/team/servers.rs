//! Whose servers run, how many of each, and with whose secrets.

use serde_json::json;

use super::two_users;
use crate::support::{Era, Home, assert_contains, eventually, is_running};

#[test]
fn servers_come_from_the_state_folder_alone_and_get_no_roots() {
    let home = Home::new().server("elsewhere", &[]);
    let state = home.path("state");
    let home = home.env("MCP_BRIDGE_STATE_DIR", state);
    let entry = |name: &str| json!({"mcpServers": {name: home.stub(name, &[])}}).to_string();
    for file in [".claude.json", "project/.mcp.json", "project/mcp-servers/a.json"] {
        home.write(file, entry("other"));
    }
    let token = home.token("alice");
    let team = home.serve();
    let mut client = team.client_with(&token, Era::Legacy, json!({"roots": {}}));
    assert_eq!(client.value("list(runtime.discovered_servers())"), json!([]));
    home.write("state/servers.json", entry("stub"));
    eventually("it is found", || {
        client.value("list(runtime.discovered_servers())") == json!(["stub"])
    });
    assert_contains(&client.ok("(await mcp_stub.roots()).text"), "[]");
    assert!(client.unclaimed.is_empty());
}

#[test]
fn a_shared_server_runs_once_and_asks_nobody_another_users_question() {
    let home = super::home_with_a_shared_stub();
    let tokens = two_users(&home);
    let team = home.serve();
    let mut clients = tokens.each_ref().map(|token| team.client(token, Era::Legacy));
    let mut pids = || {
        clients.each_mut().map(|client| {
            client
                .run("(await mcp_stub.probe()).data['pid']")
                .text
                .lines()
                .next()
                .unwrap()
                .parse::<u32>()
                .ok()
        })
    };
    let shared = pids();
    assert!(shared[0].is_some() && shared[0] == shared[1]);
    home.cli(&["token", "revoke", "alice"]);
    home.await_log("A user has gone");
    let mut his = team.client(&tokens[1], Era::Legacy);
    assert_contains(&his.ok("(await mcp_stub.elicit()).text"), "cancel");
    assert_eq!(home.journal("stub", "start").len(), 1);

    home.configure("stub", home.stub("stub", &[]));
    eventually("he gets his own", || {
        his.run("await mcp_stub.echo()");
        home.journal("stub", "start").len() > 1
    });
}

#[test]
fn an_idle_server_stops_and_an_idle_user_goes_and_both_come_back() {
    for (setting, news, note) in [
        ("MCP_BRIDGE_SERVER_IDLE_TIMEOUT", "Loaded", "was restarted"),
        ("MCP_BRIDGE_SESSION_IDLE_TIMEOUT", "A user has gone", "lost because it was idle"),
    ] {
        let home = Home::with_stub().env(setting, "1");
        let token = home.token("alice");
        let team = home.serve();
        let mut client = team.client(&token, Era::Modern);
        client.ok("save_memory('kept', 1); await mcp_stub.echo()");
        eventually("the server stops", || !is_running(home.pids("stub", "start")[0]));
        home.await_log(news);
        let reply = client.run("await mcp_stub.echo(); load_memory('kept')");
        assert_contains(&reply.notes(), note);
        assert!(reply.success().starts_with('1'));
    }
}

#[test]
fn each_user_sets_their_own_secret_and_never_gets_the_operators() {
    let home = Home::new().env("OWN_TOKEN", "the-operators");
    let mut entry = home.stub("stub", &[]);
    (entry["env"], entry["perUser"]) = (json!({"KEY": "is ${OWN_TOKEN}"}), json!(["OWN_TOKEN"]));
    home.configure("stub", entry.clone());
    entry["args"] = json!(["${OWN_TOKEN}"]);
    home.configure("unsafe", entry);
    let [alice, bob] = two_users(&home);
    let team = home.serve();
    home.await_log("must be in \"env\" or \"headers\", and nowhere else");
    let (mut hers, mut his) = (team.client(&alice, Era::Legacy), team.client(&bob, Era::Legacy));
    let key = "(await mcp_stub.probe()).data['env']['KEY']";
    let set = |token: &str, form| team.visit(token, "POST /server/secret?name=stub", form).status;
    assert_eq!(set(&alice, "OWN_TOKEN=+a8Fk29xQ7-key+"), 303);
    assert_eq!([set(&bob, "PATH=x"), set(&bob, "OWN_TOKEN=a%0Ab")], [409; 2]);
    assert_eq!(
        hers.run(&format!("print({key}); print({key}[::-1])")).fields["stdout"],
        json!(["is [redacted]", "yek-7Qx92kF8a si"])
    );
    his.run(key).fails_with(&format!("set it at http://{}/server?name=stub", team.host));
    assert_eq!(set(&bob, "OWN_TOKEN=swordfish"), 303);
    eventually("he has his", || his.run(key).text.starts_with("'is [redacted]'"));
    // Neither user's secret alters the other's output, errors or records.
    assert_eq!(his.value("'a8Fk29xQ7-key'"), "a8Fk29xQ7-key");
    let failure =
        hers.run("print('swordfish'); raise OSError('swordfish')").fails_with("swordfish");
    assert!(!failure.result.to_string().contains("[redacted]"), "{failure:?}");
    let record = || team.visit(&alice, &format!("GET /runs/{}", failure.request_id()), "").text;
    eventually("her run is on record", || record().contains("OSError: swordfish"));
    assert!(!record().contains("[redacted]"));
    let page = team.visit(&bob, "GET /server?name=stub", "").text;
    assert!(page.contains("Is set") && !page.contains("swordfish"));
    assert_eq!(home.start().value(&format!("{key}[::-1]")), "srotarepo-eht si");
}

#[test]
fn the_console_shows_a_user_nothing_of_a_servers_definition() {
    let home = Home::new();
    home.configure("broken", json!({"command": "private-command"}));
    let token = home.token("alice");
    let team = home.serve();
    team.client(&token, Era::Legacy).run("await mcp_broken.any()").fails_with("was not found");
    eventually("it has looked around", || {
        team.visit(&token, "GET /", "").text.contains("it starts")
    });
    assert_contains(&team.visit(&token, "GET /server?name=broken", "").text, "was not found");
    for page in ["/", "/servers", "/server?name=broken"] {
        assert!(!team.visit(&token, &format!("GET {page}"), "").text.contains("private-command"));
    }
}

fn with_a_shared(name: &str, mut entry: serde_json::Value, home: &Home) -> [String; 2] {
    entry["shared"] = true.into();
    home.configure(name, entry);
    two_users(home)
}

#[test]
fn large_results_that_one_user_does_not_read_hold_up_no_shared_server() {
    leave_large_results_unread(&Home::new());
}

#[test]
fn unread_results_that_cannot_go_to_disk_are_refused_for_that_user_alone() {
    let home = Home::new();
    home.token("alice");
    let folder = home.folder_of("alice");
    home.write(&format!("{folder}/cache"), "not a folder");
    leave_large_results_unread(&home);
    let refusal = "too many of this user's large results are still unread";
    assert_contains(&home.read(&format!("{folder}/logs/traces.jsonl")), refusal);
}

fn leave_large_results_unread(home: &Home) {
    let [alice, bob] = with_a_shared("stub", home.stub("stub", &[]), home);
    let team = home.serve();
    let (mut hers, mut his) = (team.client(&alice, Era::Legacy), team.client(&bob, Era::Legacy));
    let code = "import ctypes; await mcp_stub.echo(); calls = [asyncio.create_task(mcp_stub.big(size=25 << 20)) for _ in range(6)]\n\
        await asyncio.sleep(0); await asyncio.sleep(0); ctypes.PyDLL(None).sleep(600)";
    hers.begin(json!({"code": code, "timeout": 120}));
    let traces = format!("{}/logs/traces.jsonl", home.folder_of("alice"));
    eventually("the server has answered all her calls", || {
        let traces = home.read(&traces);
        traces.matches("tool_call_complete").chain(traces.matches("tool_call_error")).count() == 7
    });
    assert_eq!(his.ok("len((await mcp_stub.big(size=25 << 20)).text) >> 20"), "25");
}

#[test]
fn a_shared_servers_stderr_goes_to_the_operator_alone() {
    let home = Home::new();
    let entry =
        json!({"command": *crate::support::PYTHON, "args": ["-c", "exit('about ' + 'alice')"]});
    let [_, bob] = with_a_shared("wiki", entry, &home);
    let team = home.serve();
    let reply =
        team.client(&bob, Era::Legacy).run("await mcp_wiki.any()").fails_with("did not start");
    assert!(!reply.text.contains("alice"));
    home.await_log("about alice");
}
