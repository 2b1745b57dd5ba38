//! Search, policy, plans, audit and trust treat an API like any other server.

use serde_json::json;

use super::{KEY, Site, described, obedient, sent, signatures};
use crate::support::{assert_contains, eventually};

#[test]
fn a_get_only_reads_where_the_entry_says_so_and_policy_has_the_last_word() {
    let site = Site::new();
    let allowed = |has_safe_gets: bool, policy| {
        let home = site.home(&obedient(), json!({"safeGets": has_safe_gets})).policy(policy);
        assert_eq!(home.cli(&["servers"]).stdout.contains("\"safeGets\": true"), !has_safe_gets);
        home.start().ok("for tool in ('get', 'head', 'post', 'delete'):\n  try: await mcp_api[tool](); print(tool, end=' ')\n  except runtime.PolicyError: pass\nprint('.')")
    };
    assert_eq!(allowed(false, "writes = 'deny'"), ".");
    assert_eq!(allowed(true, "writes = 'deny'"), "get head .");
    assert_eq!(allowed(false, "destructive = 'deny'"), "get head post .");
    assert_eq!(allowed(false, "writes = 'deny'\nread_only = ['api/get']"), "get .");
    assert_eq!(allowed(true, "deny = ['api/get']"), "head post delete .");
}

#[test]
fn a_get_that_is_recorded_or_refused_as_a_write_names_safe_gets() {
    let site = Site::new();
    let names_it = |policy, code: &str| {
        let home = site.home(&obedient(), json!({})).policy(policy);
        home.start().run(code).fails_with("Error").text.contains("\"safeGets\": true")
    };
    let recorded = |tool| format!("with runtime.plan(): (await mcp_api.{tool}()).data");
    assert!(names_it("ask = []", &recorded("get")));
    assert!(names_it("read_only = ['api/head']", &recorded("get")));
    assert!(names_it("writes = 'deny'", "await mcp_api.get()"));
    assert!(!names_it("ask = []", &recorded("post")));
    assert!(!names_it("deny = ['api/get']", "await mcp_api.get()"));
    assert!(site.lines().is_empty());
}

fn with_camel_case_names() -> serde_json::Value {
    let names = ["issueCreateComment", "repos/deleteFile", "2faGetCode", "list_all"];
    let paths = names
        .iter()
        .zip(1..)
        .map(|(id, it)| (format!("/{it}"), json!({"post": {"operationId": id}})));
    described(paths.collect())
}

#[test]
fn a_name_is_shown_in_snake_case_and_found_in_any() {
    let site = Site::new();
    let home = site.home(&with_camel_case_names(), json!({}));
    assert_eq!(
        signatures(&home),
        ["issue_create_comment()", "repos_delete_file()", "_2fa_get_code()", "list_all()"]
    );
    let mut client = home.start();
    for (names, path) in [
        (&["issue_create_comment", "issuecreatecomment", "issueCreateComment"][..], 1),
        (&["repos_delete_file", "repos_deletefile", "ReposDeleteFile"], 2),
        (&["_2fa_get_code", "_2fagetcode"], 3),
        (&["listAll"], 4),
    ] {
        for name in names {
            assert_eq!(sent(&mut client, &format!("{name}()"))["line"], format!("POST /v1/{path}"));
        }
    }
    client
        .ok("from mcp.servers.api import *\nawait issuecreatecomment(); await repos_delete_file()");
}

#[test]
fn every_spelling_of_a_name_restricts_and_only_the_real_one_allows() {
    let site = Site::new();
    let home = || site.home(&with_camel_case_names(), json!({}));
    let call = "await mcp_api.reposDeleteFile()";
    for rule in
        ["repos_deletefile", "repos_delete_file", "reposdeletefile", "*_deletef*", "*_delete_*"]
    {
        for list in ["deny", "ask"] {
            let home = home().policy(&format!("{list} = ['api/{rule}']"));
            let mut client = home.start();
            client.run(call).fails_with("PolicyError");
            client.ok("await mcp_api.list_all()");
        }
    }
    let lenient = home().policy("default = 'deny'\nallow = ['api/repos_delete_file']");
    lenient.start().run(call).fails_with("PolicyError");
    for name in ["repos_deletefile", "repos_delete_file"] {
        let home = site.home(&with_camel_case_names(), json!({"disabledTools": [name]}));
        home.start().run(call).fails_with("has no tool");
    }
    assert!(site.lines().iter().all(|line| line == "POST /v1/4"));
}

#[test]
fn operations_are_searched_filtered_cached_and_audited() {
    let site = Site::new();
    let url = site.publish("api.json", &obedient());
    let home = site.home(&json!({}), json!({"openapi": url, "disabledTools": ["delete"]}));
    for _ in 0..2 {
        assert_contains(&home.cli(&["search", "charge", "card"]).stdout, "mcp_api.post(");
    }
    assert_eq!(site.lines(), ["GET /files/api.json"]);
    let mut client = home.start();
    client.run("await mcp_api.delete()").fails_with("has no tool 'delete'");
    assert_eq!(client.value("await runtime.list_resources('api')"), json!([]));
    let reply = client.run("(await mcp_api.post(body=['paid'])).data['headers']['x-api-key']");
    let id = reply.request_id().to_owned();
    assert_eq!(reply.fields["stdout"], json!(["'[redacted]'"]));
    client.finish();
    let trace = home.cli(&["trace", &id]).stdout;
    assert_contains(&trace, "post");
    assert!(!trace.contains(KEY));
}

#[test]
fn a_plan_resends_a_refused_write_but_not_one_that_may_have_happened() {
    for (status, words, sent) in [(409, "failed", 2), (504, "may or may not have happened", 1)] {
        let site = Site::new();
        let home = site.home(&obedient(), json!({}));
        let mut client = home.start();
        client.ok(&format!("with runtime.plan() as plan: await mcp_api.post(status='{status}')"));
        assert!(site.lines().is_empty());
        for _ in 0..2 {
            client.run("await plan.apply()").fails_with(words);
        }
        assert_eq!(site.lines().len(), sent);
    }
}

#[test]
fn a_plan_is_not_sent_to_another_base_url() {
    let (site, other) = (Site::new(), Site::new());
    let home = site.home(&obedient(), json!({}));
    let mut client = home.start();
    client.ok("with runtime.plan() as plan: await mcp_api.post()");
    home.write("MCPs/api.json", home.read("MCPs/api.json").replace(&site.url, &other.url));
    eventually("the new entry is used", || {
        client.ok("await mcp_api.head()");
        !other.lines().is_empty()
    });
    client.run("await plan.apply()").fails_with("has changed");
    assert_eq!(other.lines(), ["HEAD /v1/do"]);
}

#[test]
fn a_project_entry_needs_trust_again_after_any_change() {
    let site = Site::new();
    let home = crate::support::Home::new();
    let url = site.publish("api.json", &obedient());
    let mut entry = json!({});
    for (key, value) in [
        ("openapi", json!(url)),
        ("openapi", json!(url.clone() + "?v=2")),
        ("baseUrl", json!(site.url)),
        ("safeGets", json!(true)),
        ("credentialHosts", json!([site.url])),
    ] {
        entry[key] = value;
        home.write("project/.mcp.json", json!({"mcpServers": {"api": entry}}).to_string());
        let before = site.lines();
        assert_contains(&home.cli(&["servers"]).stdout, "mcp-bridge trust");
        assert_contains(&home.cli(&["servers", "check"]).stdout, "mcp-bridge trust");
        assert_eq!(site.lines(), before);
        assert_eq!(home.cli(&["trust"]).code, 0);
        assert_contains(&home.cli(&["servers", "check"]).stdout, "4 tools");
    }
}
