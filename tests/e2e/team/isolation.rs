//! Nothing of one user's is another's.

use serde_json::json;

use super::{ping, request_in, two_users};
use crate::support::collector::Collector;
use crate::support::team::bearer;
use crate::support::{Era, Home, assert_contains, choose, eventually, succeed};

#[test]
fn users_share_no_variable_memory_saved_tool_file_server_shape_or_audit_record() {
    let home = Home::with_stub();
    let [alice, bob] = two_users(&home);
    let team = home.serve();
    let (mut hers, mut his) = (team.client(&alice, Era::Modern), team.client(&bob, Era::Modern));
    hers.ok("secret = 1; save_memory('secret', 1); open('/projects/f', 'w').close(); await mcp_stub.echo()\ndef own(): pass\nsave_tool(own)");
    let look = "import os; print('secret' in globals(), load_memory('secret'), 'own' in globals(), \
        os.path.exists('/projects/f'), len(runtime.list_loaded_server_metadata()), len(runtime.get_audit_log()) > 0)";
    assert_eq!(hers.ok(look), "True 1 True True 1 True");
    assert_eq!(his.ok(look), "False None False False 0 False");
    hers.ok("await mcp_stub.echo(id=1)");
    let signature = "runtime.query_tool_docs_sync('stub', 'echo')[0]['signature']";
    assert_eq!(hers.value(signature), "await mcp_stub.echo() -> {id?: int}");
    assert_eq!(his.value(signature), "await mcp_stub.echo()");
    let has_shapes = |user| home.path(&format!("{}/shapes", home.folder_of(user))).exists();
    assert_eq!(["alice", "bob"].map(has_shapes), [true, false]);
    his.ok("await mcp_stub.echo()");
    assert_eq!(home.journal("stub", "start").len(), 2);
    let traces = |user| home.json_lines(&format!("{}/logs/traces.jsonl", home.folder_of(user)));
    for user in ["alice", "bob"] {
        assert!(!traces(user).is_empty() && traces(user).iter().all(|line| line["user"] == user));
    }
    assert!(!json!(traces("bob")).to_string().contains("save_memory"));
}

#[test]
fn another_users_id_of_any_kind_is_like_one_that_does_not_exist() {
    let home = Home::with_stub().policy("ask = ['stub/delete_all']");
    let [alice, bob] = two_users(&home);
    let team = home.serve();
    let tasks = json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    let (mut hers, mut his) =
        (team.client(&alice, Era::Modern), team.client_with(&bob, Era::Modern, tasks));
    let run =
        hers.run("deliver(b'hers', 'a b.txt')\nwith runtime.plan(): await mcp_stub.write(id=1)");
    let (link, run) = (run.result["content"][1]["uri"].as_str().unwrap(), run.request_id());
    assert_eq!(link, format!("http://{}/files/a%20b.txt?digest=7282dc5a2015eca4", team.host));
    let refusal =
        team.client_with(&alice, Era::Legacy, json!({})).run("await mcp_stub.delete_all()").text;
    let request = request_in(&refusal);
    let job = hers
        .call(json!({"code": "await asyncio.sleep(600)", "background": true, "session": "job"}))
        .job();
    let mut call =
        json!({"name": "run_python", "arguments": {"code": "await mcp_stub.delete_all()"}});
    call["requestState"] =
        hers.request("tools/call", call.clone())["result"]["requestState"].take();
    call["inputResponses"] = json!({"question": choose("allow")});
    let session = team.open_session(&alice);

    his.look(&job, 0).fails_with("there is no job");
    his.run(&format!("runtime.cancel_job('{job}')")).fails_with("there is no job");
    his.run("await runtime.plan(1).apply()").fails_with("there is no plan 1");
    assert_eq!(his.value("[runtime.jobs(), runtime.plans()]"), json!([[], []]));
    let path =
        format!("file://{}/outputs/a%20b.txt", home.path(&home.folder_of("alice")).display());
    for (method, params, error) in [
        ("tasks/get", json!({"taskId": job}), "there is no job"),
        ("tasks/cancel", json!({"taskId": job}), "there is no job"),
        ("resources/read", json!({"uri": link}), "neither the manual nor"),
        ("resources/read", json!({"uri": path}), "neither the manual nor"),
        ("tools/call", call.clone(), "requestState is unknown"),
    ] {
        assert_contains(&his.request(method, params)["error"].to_string(), error);
    }
    for method in ["POST", "GET", "DELETE"] {
        let [foreign, unknown] = [&*session, "Mcp-Session-Id: none"].map(|session| {
            let headers = [
                &*bearer(&bob),
                session,
                "Content-Type: application/json",
                "Accept: application/json, text/event-stream",
            ];
            team.send(&format!("{method} /mcp"), &headers, &ping().to_string()).status
        });
        assert_eq!(foreign, unknown);
        assert!(foreign == 404 || method == "DELETE");
    }
    let approval =
        team.visit(&alice, &format!("GET /approvals/{request}"), "").header("location").to_owned();
    let pages = [
        &*format!("/runs/{run}"),
        &format!("/jobs/{job}"),
        "/plans/1",
        "/files/a%20b.txt",
        &approval,
    ];
    for page in pages {
        let statuses =
            [&alice, &bob].map(|token| team.visit(token, &format!("GET {page}"), "").status);
        assert_eq!(statuses, [200, 404], "{page}");
    }
    let answer = format!("choice=approve&{}", approval.split_once('?').unwrap().1);
    assert_contains(
        &team.visit(&bob, &format!("POST /approvals/{request}"), &answer).text,
        "is no request",
    );
    assert_contains(&team.visit(&bob, &format!("POST /jobs/{job}/cancel"), "").text, "is no job");
    for list in ["/runs", "/runs?user=alice", "/jobs", "/approvals"] {
        let page = team.visit(&bob, &format!("GET {list}"), "").text;
        assert!(!["hers", "sleep(600)", "Review"].iter().any(|word| page.contains(word)), "{page}");
    }

    assert_eq!(team.post(&alice, &[&session], &ping()).status, 200);
    assert_eq!(hers.look(&job, 0).status(), "running");
    assert_eq!(
        hers.request("resources/read", json!({"uri": link}))["result"]["contents"][0]["text"],
        "hers"
    );
    assert_eq!(team.visit(&alice, &format!("POST /approvals/{request}"), &answer).status, 303);
    assert_eq!(hers.request("tools/call", call)["result"]["isError"], false);
}

#[test]
fn each_legacy_window_has_its_own_default_session_and_shares_named_ones() {
    let home = Home::new();
    let token = home.token("alice");
    let team = home.serve();
    let [mut first, mut second] = [(); 2].map(|()| team.client(&token, Era::Legacy));
    first.ok("x = 1");
    first.call(json!({"code": "y = 2", "session": "work"})).success();
    first.background("await asyncio.sleep(600)");
    assert_eq!(second.ok("'x' in globals()"), "False");
    assert_eq!(second.call(json!({"code": "y", "session": "work"})).success(), "2");
    first.run("x").fails_with("is using this session");
}

#[test]
fn an_admin_sees_everyones_runs_and_nothing_else_of_theirs() {
    let home = Home::new().env("MCP_BRIDGE_ADMINS", "carol, bob");
    let [alice, bob] = two_users(&home);
    let team = home.serve();
    let run = team.client(&alice, Era::Legacy).run("deliver(b'', 'hers.txt')");
    eventually("the run is listed", || {
        team.visit(&bob, "GET /runs?user=alice", "").text.contains("hers.txt")
    });
    assert!(!team.visit(&bob, "GET /runs?user=bob", "").text.contains("hers.txt"));
    assert_contains(
        &team.visit(&bob, &format!("GET /runs/{}", run.request_id()), "").text,
        " of alice",
    );
    assert_eq!(team.visit(&bob, "GET /files/hers.txt", "").status, 404);
}

#[test]
fn the_policy_adds_rules_for_users_and_groups_while_it_runs() {
    let policy = "default = 'deny'\n[users.alice]\nallow = ['stub/*']\n[groups.ops]\nallow = ['stub/*']\nwrites = 'deny'\n";
    let home = Home::with_stub().policy(policy);
    let [alice, bob] = two_users(&home);
    let carol = succeed(&mut home.bridge(&["token", "add", "carol", "--group", "ops"]));
    let team = home.serve();
    let mut clients = [&alice, &bob, carol.trim()].map(|token| team.client(token, Era::Legacy));
    let mut may = |code| clients.each_mut().map(|client| client.run(code).status() == "success");
    assert_eq!(may("await mcp_stub.echo()"), [true, false, true]);
    assert_eq!(may("await mcp_stub.write(id=1)"), [true, false, false]);
    home.write("MCPs/policy.toml", "[users.alice]\ndeny = ['*']");
    eventually("the rules change", || may("await mcp_stub.echo()") == [false, true, true]);
}

#[test]
fn a_folder_goes_to_the_users_that_its_grant_names() {
    let home = Home::new();
    let [alice, bob] = two_users(&home);
    for (folder, users) in
        [("own", &[][..]), ("hers", &["--user=alice", "--write"]), ("all", &["--user=*"])]
    {
        home.write(&format!("{folder}/file"), "");
        succeed(home.bridge(&["folders", "add"]).arg(home.path(folder)).args(users));
    }
    assert_contains(&home.cli(&["folders", "list"]).stdout, "read and write (for alice)");
    let team = home.serve();
    let (mut hers, mut his) = (team.client(&alice, Era::Legacy), team.client(&bob, Era::Legacy));
    let seen = format!("sorted(__import__('os').listdir({}))", json!(home.path("")));
    assert_eq!(
        [hers.value(&seen), his.value(&seen), home.start().value(&seen)],
        [json!(["all", "hers"]), json!(["all"]), json!(["own"])]
    );
    let run = hers.begin(json!({"code": format!("open({}, 'w').close(); await asyncio.sleep(600)", json!(home.path("hers/busy"))), "timeout": 120}));
    home.await_file("hers/busy");
    succeed(home.bridge(&["folders", "remove"]).arg(home.path("hers")));
    hers.reply(run).fails_with("took back the folder");
}

#[test]
fn every_span_of_a_run_names_its_user() {
    let collector = Collector::start("http/protobuf", false);
    let home = Home::with_stub().env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint);
    let token = home.token("alice");
    let mut team = home.serve();
    let run = team.client(&token, Era::Legacy).run("await mcp_stub.echo()");
    team.terminate();
    team.exit_code();
    let mut spans = collector.received.lock().unwrap().spans.clone();
    spans.retain(|span| span.attributes["request_id"] == run.request_id());
    assert!(spans.len() > 3 && spans.iter().all(|span| span.attributes["user.name"] == "alice"));
}
