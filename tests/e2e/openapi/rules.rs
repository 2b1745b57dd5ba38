//! Search, policy, plans, audit and trust treat an API like any other server.

use serde_json::json;

use super::{KEY, Site, obedient};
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
    assert_eq!(reply.success(), "'[redacted]'");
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
