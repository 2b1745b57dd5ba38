//! Values reach the server as the code meant them.

use serde_json::{Value, json};

use super::{Site, described, sent, taking};
use crate::support::assert_contains;

fn issues() -> Value {
    let integer = json!({"type": "integer"});
    let integers = json!({"type": "array", "items": integer});
    let issue = json!({"schema": {"type": "object", "properties": {
        "title": {"type": "string"},
        "state": {"type": "string", "enum": ["open"]},
        "labels": integers,
        "weight": {"type": "number"},
        "owner": {"type": "object", "properties": {"id": integer}},
        "extra": {"type": "object"},
    }}});
    described(json!({
        "/issues/{id}": {
            "parameters": [
                {"name": "id", "in": "path", "schema": integer},
                {"name": "ids", "in": "query", "schema": integers},
            ],
            "put": taking("application/json", issue.clone()),
            "patch": taking("application/merge-patch+json", issue),
        },
        "/tags/{tag}": {"get": {}},
        "/notes/{id}": {
            "parameters": [
                {"name": "id", "in": "path", "schema": {"type": "number"}},
                {"name": "user", "in": "query", "schema": {"type": "string"}},
            ],
            "post": taking("application/x-www-form-urlencoded", json!({"schema": {"properties": {
                "text": {"type": "string", "nullable": true},
            }}})),
        },
    }))
}

#[test]
fn none_clears_a_field_in_a_merge_patch_and_is_noted_where_it_cannot() {
    let site = Site::new();
    let home = site.home(&issues(), json!({}));
    let mut client = home.start();
    let call = "patch_issues_id(id=1, body={'title': None, 'state': None, 'owner': {'id': None}})";
    let body = r#"{"title":null,"state":null,"owner":{"id":null}}"#;
    assert_eq!(sent(&mut client, call)["body"], body);
    client.ok(&format!("with runtime.plan() as plan: await mcp_api.{call}\nawait plan.apply()"));
    assert_eq!(site.requests()[1]["body"], body);
    let reply = client.ok("r = await mcp_api.put_issues_id(id=1, body={'title': None})");
    assert_contains(&reply, "`body['title']` is None, which put_issues_id does not take");
    let reply = client.ok("r = await mcp_api.post_notes_id(id=1, body={'text': None})");
    assert_contains(&reply, "`body['text']` is None, which a form cannot hold");
    assert_eq!(site.requests().last().unwrap()["body"], "");
}

#[test]
fn a_whole_float_is_sent_as_the_integer_that_is_wanted() {
    let site = Site::new();
    let home = site.home(&issues(), json!({}));
    let mut client = home.start();
    let body = "{'labels': [1.0], 'weight': 2.0, 'owner': {'id': -3.0}, 'extra': {'n': 4.0}}";
    let request =
        sent(&mut client, &format!("put_issues_id(id=5.0, ids=[6.0, 1e15], body={body})"));
    assert_eq!(request["line"], "PUT /v1/issues/5?ids=6&ids=1000000000000000");
    assert_eq!(
        request["body"],
        r#"{"labels":[1],"weight":2.0,"owner":{"id":-3},"extra":{"n":4.0}}"#
    );
    client
        .run("await mcp_api.put_issues_id(id=float(2**60 + 1), body={})")
        .fails_with("lost digits");
    client.run("await mcp_api.get_tags_tag(tag=5.0)").fails_with("pass 5 or '5.0'");
    assert_eq!(site.lines().len(), 1);
    assert_eq!(sent(&mut client, "post_notes_id(id=5.0, body={})")["line"], "POST /v1/notes/5");
    assert_eq!(sent(&mut client, "post_notes_id(id=5.5, body={})")["line"], "POST /v1/notes/5.5");
    for (call, place) in [
        ("post_notes_id(id=1, user=7.0, body={})", "user"),
        ("post_notes_id(id=1, body={'text': 7.0})", "body['text']"),
        ("put_issues_id(id=1, body={'title': 7.0})", "body['title']"),
    ] {
        let reply = client.ok(&format!("r = await mcp_api.{call}"));
        assert_contains(&reply, &format!("`{place}` is the float 7.0"));
    }
}

#[test]
fn a_misspelt_field_is_noted_also_before_a_plan_is_applied() {
    let site = Site::new();
    let home = site.home(&issues(), json!({}));
    let mut client = home.start();
    let put = |body| format!("r = await mcp_api.put_issues_id(id=1, body={body})");
    let reply = client.ok(&format!("with runtime.plan(): {}", put("{'titel': 'a'}")));
    assert_contains(&reply, "`body['titel']` is not a field of put_issues_id");
    assert_contains(&reply, "did you mean title?");
    assert_contains(
        &client.ok(&put("{'owner': {'ID': 1}}")),
        "`body['owner']['ID']` is not a field",
    );
    assert_eq!(client.ok(&format!("{}\n0", put("{'title': 'a', 'extra': {'any': 1}}"))), "0");
}

#[test]
fn a_path_value_keeps_its_slashes_however_the_description_says_so() {
    let marks = [
        ("{p}", json!({"allowReserved": true})),
        ("{p}", json!({"x-ms-skip-url-encoding": true})),
        ("{p}", json!({"schema": {"type": "string", "format": "path"}})),
        ("{p}", json!({"schema": {"type": "string", "pattern": "^a/[^/]+$"}})),
        ("{+p}", json!({})),
        ("{p+}", json!({})),
        ("{p+}", json!({"name": "p+"})),
        ("{*p}", json!({})),
        ("{p:path}", json!({})),
        ("{p=a/*}", json!({})),
    ];
    let path = |number: usize, (placeholder, mark): &(&str, Value)| {
        let mut parameter = json!({"name": "p", "in": "path"});
        parameter.as_object_mut().unwrap().extend(mark.as_object().unwrap().clone());
        let operation = json!({"operationId": format!("op{number}"), "parameters": [parameter]});
        (format!("/{number}/{placeholder}"), json!({"get": operation}))
    };
    let one_step = path(99, &("{p}", json!({"schema": {"pattern": "^[^/]+$"}})));
    let paths = marks.iter().enumerate().map(|(number, mark)| path(number, mark));
    let site = Site::new();
    let home = site.home(&described(paths.chain([one_step]).collect()), json!({}));
    let mut client = home.start();
    for number in 0..marks.len() {
        let line = &sent(&mut client, &format!("op{number}(p='a/b c?')"))["line"];
        assert_eq!(*line, format!("GET /v1/{number}/a/b%20c%3F"));
        client.run(&format!("await mcp_api.op{number}(p='a/../b')")).fails_with("`..`");
    }
    assert_eq!(sent(&mut client, "op99(p='a/b')")["line"], "GET /v1/99/a%2Fb");
}

#[test]
fn the_last_step_may_be_empty_where_that_is_no_other_operation() {
    let marked = |key: &str, value: Value| json!([{"name": "p", "in": "path", key: value}]);
    let spanning = marked("x-multi-segment", true.into());
    let description = described(json!({
        "/contents/{p}": {"parameters": spanning, "get": {}, "delete": {}},
        "/branches/{p}": {"parameters": spanning, "get": {}},
        "/branches": {"get": {}},
        "/allowed/{p}": {"parameters": marked("allowEmptyValue", true.into()), "put": {}},
        "/prose/{p}": {"parameters": marked("description", "Leave it empty for the root".into()), "get": {}},
        "/plain/{p}": {"get": {}},
    }));
    let site = Site::new();
    let home = site.home(&description, json!({}));
    let mut client = home.start();
    client.ok(
        "for it in ('get_contents_p', 'put_allowed_p', 'get_prose_p'): await mcp_api[it](p='')",
    );
    for tool in ["delete_contents_p", "get_branches_p", "get_plain_p"] {
        client.run(&format!("await mcp_api.{tool}(p='')")).fails_with("an empty step");
    }
    assert_eq!(site.lines(), ["GET /v1/contents/", "PUT /v1/allowed/", "GET /v1/prose/"]);
}
