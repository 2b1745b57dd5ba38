//! Where requests go, and which of them carry the entry's headers.

use serde_json::{Value, json};

use super::{KEY, Site, described, obedient, sent};
use crate::support::{Era, assert_contains};

#[test]
fn a_redirect_elsewhere_is_followed_only_for_a_get_and_bare() {
    let (site, other) = (Site::new(), Site::new());
    let headers = json!({"X-API-Key": KEY, "Authorization": "Bearer abcdefgh", "Cookie": "a=b"});
    let home = site.home(&obedient(), json!({"headers": headers}));
    let mut client = home.start();
    client.ok("await mcp_api.get(cookie='lb=1; Path=/')");
    let elsewhere = format!("location='{}/blob'", other.url);
    let request = sent(&mut client, &format!("get(status=302, X_Own='mine', {elsewhere})"));
    let mut names = Vec::from_iter(request["headers"].as_object().unwrap().keys());
    names.sort();
    assert_eq!(names, ["accept", "accept-encoding", "host", "user-agent"]);
    for call in ["post(status=307", "post(status=302", "delete(status=308", "head(status=302"] {
        client.run(&format!("await mcp_api.{call}, {elsewhere})")).fails_with("is not followed");
    }
    let seen_other = format!("(await mcp_api.post(status=303, {elsewhere})).headers['location']");
    assert_eq!(client.value(&seen_other), format!("{}/blob", other.url));
    assert_eq!(other.lines(), ["GET /blob"]);

    let back = format!("{}/?status=302&location={}/v1/revoke", other.url, site.url);
    let request = sent(&mut client, &format!("get(status=302, location='{back}')"));
    assert_eq!(request["line"], "GET /v1/revoke");
    assert_eq!(request["headers"]["x-api-key"], Value::Null);
}

#[test]
fn a_redirect_within_the_host_keeps_the_request_whole() {
    let site = Site::new();
    let home = site.home(&obedient(), json!({}));
    let mut client = home.start();
    let request = sent(&mut client, "post(status=307, location='/moved', body=[1])");
    assert_eq!([&request["line"], &request["body"]], ["POST /moved", "[1]"]);
    assert_eq!(site.keys(), [KEY, KEY]);
    client.run("await mcp_api.get(status=302, location='')").fails_with("more than 10 times");
    client.run("await mcp_api.get(status=302, location='file:///a')").fails_with("not followed");
}

#[test]
fn another_host_gets_credentials_only_if_the_entry_names_it() {
    let (site, other) = (Site::new(), Site::new());
    let uploads = json!([{"url": format!("{}/uploads", other.url)}]);
    let mut description = described(json!({
        "/a": {"post": {"servers": uploads}},
        "/b?status=401": {"servers": uploads, "post": {}},
    }));
    description["servers"] = json!([{"url": site.url}]);
    let start = |fields| site.home(&description, fields);

    let home = start(json!({"baseUrl": null}));
    let mut client = home.start();
    client.ok("await mcp_api.post_a()");
    client.run("await mcp_api.post_b_status_401()").fails_with("\"credentialHosts\"");
    start(json!({"credentialHosts": [other.url]})).start().ok("await mcp_api.post_a()");
    assert_eq!(other.lines(), ["POST /uploads/a", "POST /uploads/b?status=401", "POST /uploads/a"]);
    assert_eq!(other.keys(), ["", "", KEY]);

    start(json!({})).start().ok("await mcp_api.post_a()");
    assert_eq!(site.lines(), ["POST /v1/a"]);
}

#[test]
fn servers_may_be_absent_relative_or_templated() {
    let site = Site::new();
    let variables = json!({"root": {"default": site.url}, "n": {"default": 3}});
    for (servers, line) in [
        (json!(null), "GET /a"),
        (json!([{"url": "/v1"}]), "GET /v1/a"),
        (json!([{"url": "../v2/"}]), "GET /v2/a"),
        (json!([{"url": "{root}/v{n}", "variables": variables}]), "GET /v3/a"),
    ] {
        let description =
            json!({"openapi": "3.1.0", "servers": servers, "paths": {"/a": {"get": {}}}});
        let entry = json!({"openapi": site.publish("api.json", &description), "baseUrl": null});
        let home = site.home(&json!({}), entry);
        assert_eq!(sent(&mut home.start(), "get_a()")["line"], line);
        assert_eq!(site.keys().last().unwrap(), KEY);
    }
    let file = site.home(&obedient(), json!({"baseUrl": null}));
    file.start().run("await mcp_api.get()").fails_with("give its entry a \"baseUrl\"");
}

#[test]
fn the_host_of_a_description_gets_credentials_only_if_the_entry_names_it() {
    let (site, library) = (Site::new(), Site::new());
    let url = library.publish("api.json", &obedient());
    let check = |fields| site.home(&json!({}), fields).cli(&["servers", "check"]).stdout;
    assert_contains(&check(json!({"openapi": url})), "4 tools");
    assert_contains(&check(json!({"openapi": format!("{url}?status=401")})), "\"credentialHosts\"");
    assert_contains(&check(json!({"openapi": url, "credentialHosts": [library.url]})), "4 tools");
    assert_contains(&check(json!({"openapi": url, "baseUrl": library.url})), "4 tools");
    assert_eq!(library.keys(), ["", "", KEY, KEY]);

    let moved = format!("{}/?status=302&location={url}", site.url);
    let home = site.home(&json!({}), json!({"openapi": moved, "baseUrl": null}));
    home.start().ok("await mcp_api.get()");
    assert_eq!(site.lines().last().unwrap(), "GET /do");
}

#[test]
fn cookies_are_kept_within_a_bound_and_never_replace_the_entrys() {
    let site = Site::new();
    let home = site.home(&obedient(), json!({"headers": {"Cookie": "own=1"}}));
    let mut client = home.start();
    client.ok("for it in ('lb=1', 'lb=2', 'own=2', 'gone=1', 'gone=; Max-Age=0'): await mcp_api.get(cookie=it)");
    assert_eq!(sent(&mut client, "get()")["headers"]["cookie"], "own=1; lb=2");
    client.ok("for n in range(60): await mcp_api.get(cookie=f'c{n}=1')");
    let request = sent(&mut client, "get()");
    let cookies: Vec<_> = request["headers"]["cookie"].as_str().unwrap().split("; ").collect();
    assert!(cookies.len() == 50 && cookies.contains(&"lb=2"), "{cookies:?}");
}

#[test]
fn each_user_of_a_shared_api_has_their_own_cookies() {
    let site = Site::new();
    let home = site.home(&obedient(), json!({"shared": true}));
    let tokens = ["alice", "bob"].map(|name| home.token(name));
    let team = home.serve();
    let [mut alice, mut bob] = tokens.map(|token| team.client(&token, Era::Legacy));
    alice.ok("await mcp_api.post(cookie='session=alice')");
    assert_eq!(sent(&mut bob, "get()")["headers"]["cookie"], Value::Null);
    assert_eq!(sent(&mut alice, "get()")["headers"]["cookie"], "session=alice");
}

#[test]
fn a_parameter_that_the_address_supplies_is_not_asked_of_the_code() {
    let required = |name, place| json!({"name": name, "in": place, "required": true});
    let parameters = [
        required("api_key", "query"),
        required("token", "header"),
        required("v", "query"),
        required("q", "query"),
    ];
    let description =
        described(json!({"/a?v=2": {"get": {"operationId": "op", "parameters": parameters}}}));
    let site = Site::new();
    let base = format!("{}/v1?api_key=${{KEY}}&token=t", site.url);
    let home = site.home(&description, json!({"baseUrl": base}));
    let mut client = home.start();
    client.ok("await mcp_api.op(q=1)");
    client.run("await mcp_api.op(q=1, api_key='mine')").fails_with("has no argument 'api_key'");
    assert_eq!(site.lines(), [format!("GET /v1/a?api_key={KEY}&token=t&v=2&q=1")]);
}

#[test]
fn a_helper_renews_its_headers_for_the_call_after_a_refusal() {
    let site = Site::new();
    let helper = r#"echo >> ~/runs; echo "{\"X-API-Key\": \"$(wc -l < ~/runs)\"}""#;
    let home = site.home(&obedient(), json!({"headersHelper": helper}));
    let mut client = home.start();
    client.run("await mcp_api.post(status=401)").fails_with("HTTP 401");
    client.ok("await mcp_api.post()");
    assert_eq!(site.keys(), ["1", "2"]);
}
