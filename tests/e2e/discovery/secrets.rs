//! Which of the configured values are hidden in replies.

use serde_json::{Value, json};

use crate::support::{Home, assert_contains};

fn home_with(server: &str, env: Value) -> Home {
    let home = Home::new();
    let mut entry = home.stub(server, &[]);
    entry["env"] = env;
    home.configure(server, entry);
    home
}

#[test]
fn only_credentials_among_headers_are_hidden_in_output() {
    let home = Home::new();
    let headers = json!({"Notion-Version": "2022-06-28", "Authorization": "Bearer sesame-4711"});
    home.configure("notes", json!({"url": "http://127.0.0.1:9/mcp", "headers": headers}));
    let reply = home.start().run("print('2022-06-28 sesame-4711')");
    assert_eq!(reply.fields["stdout"], json!(["2022-06-28 [redacted]"]));
}

#[test]
fn ordinary_data_and_our_own_names_are_not_altered() {
    let env = json!({
        "TRACKER_PROJECT_KEY": "BILLING", "DB_PASSWORD": "postgres",
        "ADMIN_PASSWORD": "northwind", "OTHER_PASSWORD": "delete_all",
        "JIRA_KEY": "SHOP24", "TOKEN_BUDGET": "100000",
    });
    let home = home_with("Northwind", env);
    let code = "print((await runtime.search_tool_docs('erase records'))[0]['signature'])";
    // The second bridge has the tools from the cache.
    for _ in 0..2 {
        let mut client = home.start();
        assert_eq!(client.ok("print('BILLING-42 postgres')"), "BILLING-42 postgres");
        assert_eq!(client.ok("print('SHOP24-42 2100000')"), "SHOP24-42 2100000");
        assert_contains(&client.ok(code), "mcp_northwind.delete_all(");
        client.finish();
    }
}

#[test]
fn secrets_inside_values_are_hidden_and_the_reply_says_so() {
    let home = home_with("db", json!({"DATABASE_URL": "postgresql://me:made-up-word-1@db/shop"}));
    home.configure("a", json!({"command": "true", "args": ["--api-key", "made-up-word-2"]}));
    home.configure("b", json!({"url": "http://me:made-up-word-3@127.0.0.1:9/mcp"}));
    let mut client = home.start();
    let reply = client.run("print((await mcp_db.probe()).data['env']['DATABASE_URL'])");
    assert_eq!(reply.fields["stdout"], json!(["postgresql://me:[redacted]@db/shop"]));
    assert_contains(&reply.text, "note: A configured secret was replaced");
    let failure = client.run("raise OSError('made-up-word-2 made-up-word-3')");
    assert!(!failure.result.to_string().contains("made-up"), "{failure:?}");
    assert_eq!(failure.notes().matches("secret was replaced").count(), 1);
    assert_eq!(client.ok("print('[redacted] by hand')"), "[redacted] by hand");
}

#[test]
fn code_never_reads_the_marker_back_from_a_plan() {
    let home = home_with("stub", json!({"API_TOKEN": "tok-12345678"}));
    let mut client = home.start();
    let code = "token = 'tok-12345678'\nwith runtime.plan() as plan:\n  \
                await mcp_stub.write(id=token)\n  await mcp_stub.write(id=2)\nprint(plan)";
    let review = client.ok(code);
    assert!(review.contains("[redacted]") && !review.contains("tok-1"), "{review}");
    assert_eq!(client.ok("plan.writes()[0]['arguments'] == {'id': token}"), "True");
    assert_eq!(client.ok("(await plan.apply())[0].data == {'written': token}"), "True");
    let stored = client.run("[it['result'] and it['result'].data for it in plan.writes()]");
    assert_eq!(stored.fields["stdout"], json!(["[None, {'written': 2}]"]));
    assert_contains(&stored.notes(), "a result that holds a secret");
}
