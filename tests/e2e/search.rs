//! Finding tools and reading about them.

mod brevity;
mod services;
mod withheld;

use serde_json::{Value, json};

use crate::support::{Home, assert_contains, eventually, is_running};

const FIND_PROFILE: &str = "[hit['server'] for hit in await runtime.search_tool_docs('user profiel', limit=9) if hit['tool'] == 'get-user.Info']";

/// A forge's description in the style that Go's generator writes: names in camel case, fields in
/// the alphabet's order, nothing required, and `state`'s choices given only where it is a filter.
fn forge() -> Value {
    let to = |name: &str| json!({"$ref": format!("#/definitions/{name}")});
    let texts = |names: &str| {
        Value::from_iter(names.split(' ').map(|name| (name, json!({"type": "string"}))))
    };
    let user =
        texts("active avatar_url created email full_name html_url id is_admin login website");
    let mut issue = texts(
        "assets assignee assignees body closed_at comments created_at due_date html_url id is_locked \
         labels milestone number original_author pin_order ref state time_estimate title url user",
    );
    for field in ["assignee", "assignees", "milestone", "user"] {
        issue[field] = to("User");
    }
    let filters =
        "labels q type milestones since before created_by assigned_by page limit".split(' ');
    let mut filters =
        Vec::from_iter(filters.map(|name| json!({"name": name, "in": "query", "type": "string"})));
    let common_filters = json!(filters);
    filters.push(
        json!({"name": "state", "in": "query", "type": "string", "enum": ["closed", "open"]}),
    );
    let body = |fields| json!([{"name": "body", "in": "body", "schema": {"properties": fields}}]);
    let mut repository = texts("description website");
    repository["archived"] = json!({"type": "boolean"});
    repository["team"] = json!({"type": "string", "description": "Who gets notified"});
    let mut operations = vec![
        ("issueListIssues".to_owned(), "List a repository's issues", json!(filters)),
        ("issueEditIssue".to_owned(), "Edit an issue", body(texts("body state title"))),
        ("issueStopStopWatch".to_owned(), "Stop an issue's existing stopwatch", json!([])),
        ("issueStartStopWatch".to_owned(), "Start stopwatch on an issue", json!([])),
        ("issueDeleteStopWatch".to_owned(), "Delete an issue's existing stopwatch", json!([])),
        ("repoEdit".to_owned(), "Edit a repository's properties", body(repository)),
    ];
    let long = "Gets the things of one kind that a repository has. ".repeat(9);
    operations
        .extend((0..400).map(|it| (format!("repoGetThings{it}"), &*long, common_filters.clone())));
    let paths = operations.into_iter().enumerate().map(|(number, (id, summary, parameters))| {
        let responses = json!({"200": {"schema": {"type": "array", "items": to("Issue")}}});
        let operation = json!({"operationId": id, "summary": summary, "parameters": parameters, "responses": responses});
        (format!("/{{owner}}/{{repo}}/{number}"), json!({"post": operation}))
    });
    let definitions = json!({"Issue": {"properties": issue}, "User": {"properties": user}});
    json!({"swagger": "2.0", "paths": Value::from_iter(paths), "definitions": definitions})
}

/// The forge under each of `names`. No request is sent to it.
fn home_with_forges(names: &[&str]) -> Home {
    let home = Home::new();
    home.write("forge.json", forge().to_string());
    for name in names {
        home.configure(name, json!({"openapi": "../forge.json", "baseUrl": "http://127.0.0.1:9"}));
    }
    home
}

#[test]
fn the_first_search_indexes_servers_and_later_bridges_start_none() {
    let home = Home::new().server("a", &[]).server("b", &[]).env("MCP_BRIDGE_INDEX_LINGER", "1");
    let mut secretive = home.stub("c", &[]);
    secretive["env"] = json!({"API_TOKEN": "Looks up a"});
    home.configure("c", secretive);
    let mut client = home.start();
    client.ok("await mcp_a.echo()");
    let id = client.begin_with_progress(FIND_PROFILE);
    client.await_progress("Starting MCP server b");
    assert_eq!(client.reply(id).success(), "['a', 'b', 'c']");
    eventually("only the server in use runs", || {
        ["a", "b", "c"].map(|name| is_running(home.pids(name, "start")[0])) == [true, false, false]
    });
    client.finish();

    let mut client = home.start();
    assert_eq!(client.ok(FIND_PROFILE), "['a', 'b', 'c']");
    assert_eq!(client.call(json!({"code": FIND_PROFILE, "servers": "a"})).success(), "['a']");
    assert_contains(
        &home.cli(&["search", "erase", "records"]).stdout,
        "await mcp_a.delete_all()\n    Erases every record.",
    );
    assert_eq!(["b", "c"].map(|name| home.journal(name, "start").len()), [1, 1]);
    for cached in std::fs::read_dir(home.path("MCPs/cache/catalog")).unwrap() {
        assert!(!std::fs::read_to_string(cached.unwrap().path()).unwrap().contains("Looks up a"));
    }
}

#[test]
fn failing_and_hanging_servers_are_named_and_block_nothing() {
    let hung = ["h1", "h2", "h3", "h4"];
    let home = hung
        .iter()
        .fold(Home::new(), |home, name| home.server(name, &["start-after=go"]))
        .server("working", &[]);
    home.configure("missing", json!({"command": "no-such-server"}));
    let home = home.env("MCP_BRIDGE_INDEX_TIMEOUT", "6").env("MCP_BRIDGE_TIMEOUT", "3");
    let mut client = home.start();
    client.ok("await mcp_working.echo()");
    let reply = client.run(FIND_PROFILE);
    assert_eq!(reply.fields["stdout"], json!(["['working']"]));
    assert_contains(&reply.notes(), "Not searched: MCP server 'h4' is still starting");
    assert_contains(&reply.notes(), "its command was not found");
    home.open_gate("go");
    eventually("the late servers are searched", || {
        client.run(FIND_PROFILE).text.starts_with("['h1', 'h2', 'h3', 'h4', 'working']")
    });
}

#[test]
fn an_unusable_server_is_noted_once_and_then_only_where_it_may_be_wanted() {
    let home = Home::with_stub();
    home.configure("missing", json!({"command": "no-such-server"}));
    home.configure("billing", json!({"command": "${NOT_SET}"}));
    let mut client = home.start();
    let mut noted = |query| {
        let notes = client.run(&format!("len(await runtime.search_tool_docs('{query}'))")).notes();
        ["missing", "billing"].map(|name| notes.contains(&format!("'{name}'")))
    };
    assert_eq!(noted("profile"), [true, true]);
    assert_eq!(noted("profile"), [false, false]);
    assert_eq!(noted("billing profile"), [false, true]);
    assert_eq!(noted("zebra"), [true, true]);
}

#[test]
fn a_corrupt_cache_is_rebuilt_and_a_stale_one_corrected() {
    let home = Home::new();
    let catalog = |name: &str| {
        home.write(
            "catalog.json",
            json!([{"name": name, "inputSchema": {"type": "object"}}]).to_string(),
        )
    };
    home.configure(
        "stub",
        home.stub("stub", &[&format!("catalog={}", home.path("catalog.json").display())]),
    );
    catalog("old");
    assert_eq!(home.start().ok("dir(mcp_stub)"), "['old']");
    catalog("echo");
    assert_eq!(
        home.start().ok("before = dir(mcp_stub); await mcp_stub.echo(); before, dir(mcp_stub)"),
        "(['old'], ['echo'])"
    );
    assert_eq!(
        (home.start().ok("dir(mcp_stub)"), home.journal("stub", "start").len()),
        ("['echo']".into(), 2)
    );
    for cached in std::fs::read_dir(home.path("MCPs/cache/catalog")).unwrap() {
        std::fs::write(cached.unwrap().path(), "[{\"na").unwrap();
    }
    assert_eq!(
        (home.start().ok("dir(mcp_stub)"), home.journal("stub", "start").len()),
        ("['echo']".into(), 3)
    );
}

#[test]
fn docs_and_introspection_show_the_signature() {
    let home = Home::new().server("My-Hub", &["issues"]);
    let mut client = home.start();
    let signature = "await mcp_my_hub.get_user_info(from_: str, user_id: int)";
    let summary = json!({
        "server": "My-Hub", "serverAlias": "my_hub", "tool": "get-user.Info", "toolAlias": "get_user_info",
        "description": "Looks up a user's profile.", "signature": signature,
    });
    assert_eq!(
        client.value("await runtime.query_tool_docs('My-Hub', 'get_user_info')"),
        json!([summary])
    );
    assert_eq!(client.value("runtime.search_tool_docs_sync('profile', limit=1)"), json!([summary]));
    assert_eq!(
        client.value(
            "runtime.query_tool_docs_sync('my_hub', detail='full')[1]['inputSchema']['required']"
        ),
        json!(["from", "user-id"])
    );
    assert_eq!(
        client.ok("import inspect; print(inspect.signature(mcp_my_hub.get_user_info))"),
        "(*, from_: str, user_id: int)"
    );
    assert_contains(&client.ok("help(mcp_my_hub.list_issues)"), "repo: Owner and name");
    assert_contains(&client.ok("help(mcp_my_hub)"), signature);
    client.run("await mcp_my_hub.get_user_info()").fails_with(signature);
    client.run("await mcp_my_hub.get_user_info('a', 1)").fails_with(signature);
    client
        .run("runtime.query_tool_docs_sync('my_hub', detail='all')")
        .fails_with("expected `summary` or `full`");
}

#[test]
fn instructions_and_resource_templates_reach_the_model_also_from_the_cache() {
    let templates = json!([{"uriTemplate": "note://{title}", "name": "note"}]);
    for era in ["legacy", "modern"] {
        let home = Home::new().server("stub", &[era]);
        for source in ["the server", "the cache"] {
            let starts = || home.journal("stub", "start").len();
            let (starts_before, mut client) = (starts(), home.start());
            let about = client.value("runtime.describe_server('stub')");
            assert_eq!(about["instructions"], "Record IDs are whole numbers.", "{era}, {source}");
            assert_eq!(about["resource_templates"], templates, "{era}, {source}");
            let help = client.ok("help(mcp_stub)");
            for part in ["Record IDs are whole", "read_resource('stub', uri)", "note://{title}"] {
                assert_contains(&help, part);
            }
            assert_eq!(starts() == starts_before, source == "the cache", "{era}, {source}");
            assert_eq!(client.value("await runtime.list_resource_templates('stub')"), templates);
            client.finish();
        }
    }
}
