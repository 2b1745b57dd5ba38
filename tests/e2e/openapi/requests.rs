//! How arguments become a request.

use serde_json::{Value, json};

use super::{KEY, Site, described, parameter, sent, signatures, taking};
use crate::support::assert_contains;

#[test]
fn every_operation_has_a_name_of_its_own() {
    let id = |id: &str| json!({"get": {"operationId": id}});
    let description = described(json!({
        "/a": id("foo/list"), "/b": id("foo.list"), "/c": id("foo/list"),
        "/pets/{id}": {"get": {}}, "/d": id("get_pets_id"), "/e": id("listPets"),
    }));
    let site = Site::new();
    let home = site.home(&description, json!({}));
    home.start().ok("a = mcp_api\nfor call in (a.foo_list(), a['foo.list'](), a['foo/list_2'](), a.get_pets_id_2(id=1), a.get_pets_id(), a.listPets()): await call");
    let paths = ["a", "b", "c", "pets/1", "d", "e"];
    assert_eq!(site.lines(), paths.map(|path| format!("GET /v1/{path}")));
    assert_eq!(home.start().value("len(set(dir(mcp_api)))"), 6);
}

#[test]
fn parameters_are_inherited_and_told_apart_by_name_and_place() {
    let mut description = described(json!({"/items/{id}": {
        "parameters": [{"$ref": "#/components/parameters/id"}, parameter("limit", "query")],
        "post": {"operationId": "op", "requestBody": {"$ref": "#/components/requestBodies/any"}, "parameters": [
            {"name": "limit", "in": "query", "required": true, "schema": {"type": "integer", "default": 5}},
            parameter("id", "query"), parameter("id", "header"), parameter("id", "cookie"),
            parameter("body", "query"), parameter("from", "query"), parameter("page[size]", "query"),
            parameter("a-b", "query"), parameter("a_b", "query"),
        ]},
    }}));
    description["components"] = json!({
        "parameters": {"id": parameter("id", "path")},
        "requestBodies": {"any": {"content": {"application/json": {}}}},
    });
    let site = Site::new();
    let home = site.home(&description, json!({"headers": {"Cookie": "s=1"}}));
    assert_eq!(
        signatures(&home),
        [
            "op(id: str, limit: int, id_query: str = ..., id_header: str = ..., id_cookie: str = ..., body_query: str = ..., \
          from_: str = ..., page_size: str = ..., a_b: str = ..., a_b_query: str = ..., body: Any = ...)"
        ]
    );
    let call = "op(id='p', id_query='q', id_header='h', id_cookie='c; x=y', body_query='b', from_='f', page_size=2, a_b=3, a_b_query=4, body=[1])";
    let request = sent(&mut home.start(), call);
    assert_eq!(
        request["line"],
        "POST /v1/items/p?limit=5&id=q&body=b&from=f&page%5Bsize%5D=2&a-b=3&a_b=4"
    );
    assert_eq!(request["headers"]["id"], "h");
    assert_eq!(request["headers"]["cookie"], "s=1; id=c%3B%20x%3Dy");
    assert_eq!(request["body"], "[1]");
}

#[test]
fn the_code_sets_only_declared_headers_that_the_entry_leaves_open() {
    let names = ["Accept", "Content-Type", "Authorization", "Host", "x-api-key", "X-Trace"];
    let headers = names.map(|name| json!({"name": name, "in": "header", "required": true}));
    let site = Site::new();
    let description =
        described(json!({"/h": {"get": {"operationId": "op", "parameters": headers}}}));
    let home = site.home(&description, json!({}));
    assert_eq!(signatures(&home), ["op(X_Trace: Any)"]);
    let mut client = home.start();
    let reply = client.run("await mcp_api.op({'X-Trace': 1, 'x-api-key': 'mine'})");
    let reply = reply.fails_with("nothing was sent: it has no argument 'x-api-key'");
    assert!(!reply.notes().contains("was sent"), "{}", reply.notes());
    client.run(r"await mcp_api.op(X_Trace='a\r\nHost: b')").fails_with("that HTTP forbids");
    assert_eq!(sent(&mut client, "op(X_Trace=[1, True])")["headers"]["x-trace"], "1,true");
    assert_eq!(site.keys(), [KEY]);
}

#[test]
fn query_values_follow_their_style() {
    let styled = |name: &str, style: &str, explode: Value| json!({"name": name, "in": "query", "style": style, "explode": explode});
    let description = described(json!({"/q": {"get": {"operationId": "op", "parameters": [
        {"name": "usual", "in": "query"},
        styled("joined", "form", false.into()),
        {"name": "pipes", "in": "query", "style": "pipeDelimited"},
        styled("spaces", "spaceDelimited", false.into()),
        styled("filter", "deepObject", true.into()),
        {"name": "json", "in": "query", "content": {"application/json": {}}},
        parameter("text", "query"),
    ]}}}));
    let site = Site::new();
    let home = site.home(&description, json!({}));
    let mut client = home.start();
    for (arguments, query) in [
        ("usual=[1, 'a b']", "?usual=1&usual=a%20b"),
        ("usual={'x': False}", "?x=false"),
        ("usual=None, joined=[], text=None", ""),
        ("joined=['a,', 'b']", "?joined=a%2C,b"),
        ("pipes=[1, 2], spaces=[1, 2]", "?pipes=1%7C2&spaces=1%202"),
        ("filter={'eq': 1, 'in': [2]}", "?filter%5Beq%5D=1&filter%5Bin%5D%5B0%5D=2"),
        ("json={'a': 1}", "?json=%7B%22a%22%3A1%7D"),
        ("text='é&x=1#+'", "?text=%C3%A9%26x%3D1%23%2B"),
        ("usual=10**30", "?usual=1000000000000000000000000000000"),
    ] {
        assert_eq!(
            sent(&mut client, &format!("op({arguments})"))["line"],
            format!("GET /v1/q{query}")
        );
    }
    client
        .run("await mcp_api.op(text={'_method': 'DELETE'})")
        .fails_with("`text` cannot be a dict");
}

#[test]
fn a_value_stays_in_its_step_of_the_path() {
    let spanning = json!({"name": "path", "in": "path", "x-multi-segment": true});
    let description = described(json!({
        "/one/{id}/end": {"get": {"operationId": "one"}},
        "/many/{path}": {"get": {"operationId": "many", "parameters": [spanning]}},
        "/pair/{a}{b}": {"get": {"operationId": "pair"}},
    }));
    let site = Site::new();
    let home = site.home(&description, json!({}));
    let mut client = home.start();
    for call in [
        "one(id='.')",
        "one(id='..')",
        "one(id='a/../b')",
        r"one(id='..\\b')",
        "many(path='a/../../b')",
        "pair(a='.', b='.')",
    ] {
        client.run(&format!("await mcp_api.{call}")).fails_with("the step `.` or `..`");
    }
    for call in ["one(id='')", "one(id=None)", "one(id=[])", "many(path='/a')", "many(path='a//b')"]
    {
        client.run(&format!("await mcp_api.{call}")).fails_with("an empty step");
    }
    assert!(site.lines().is_empty());
    for (call, path) in [
        ("one(id='a/b?c#d')", "one/a%2Fb%3Fc%23d/end"),
        ("one(id='%2e%2e')", "one/%252e%252e/end"),
        ("one(id='//u@h')", "one/%2F%2Fu%40h/end"),
        ("many(path='src/a b.rs')", "many/src/a%20b.rs"),
        ("pair(a='{b}', b='x')", "pair/%7Bb%7Dx"),
    ] {
        assert_eq!(sent(&mut client, call)["line"], format!("GET /v1/{path}"));
    }
}

#[test]
fn bodies_are_json_of_any_kind_forms_or_raw_bytes() {
    let form = json!({"encoding": {"meta": {"style": "deepObject", "explode": true}}});
    let description = described(json!({
        "/json": {"post": taking("application/json", json!({})), "delete": taking("application/json", json!({}))},
        "/patch": {"post": taking("application/merge-patch+json", json!({}))},
        "/form": {"post": taking("application/x-www-form-urlencoded", form)},
        "/text": {"post": taking("text/x-markdown", json!({}))},
        "/raw": {"post": taking("application/octet-stream", json!({}))},
    }));
    let site = Site::new();
    let home = site.home(&description, json!({}));
    let mut client = home.start();
    for (call, media_type, body) in [
        ("post_json(body=[1, 10**25])", "application/json", "[1,10000000000000000000000000]"),
        ("post_json(body='a')", "application/json", "\"a\""),
        ("delete_json(body={'a': None})", "application/json", r#"{"a":null}"#),
        ("post_patch(body=False)", "application/merge-patch+json", "false"),
        (
            "post_form(body={'a': [1, '&'], 'meta': {'k': 'v'}, 'o': {}})",
            "application/x-www-form-urlencoded",
            "a=1&a=%26&meta%5Bk%5D=v&o=%7B%7D",
        ),
        ("post_text(body='# a')", "text/x-markdown", "# a"),
        ("post_raw(body={'base64': 'AP8=', 'content_type': 'image/png'})", "image/png", "\0\u{ff}"),
    ] {
        let request = sent(&mut client, call);
        assert_eq!([&request["headers"]["content-type"], &request["body"]], [media_type, body]);
    }
    client.run("await mcp_api.post_json(title='a')").fails_with("needs body");
    client.run("await mcp_api.post_form(body=[1])").fails_with("must be a dict");
    client
        .run("await mcp_api.post_raw(body={'path': 'a'})")
        .fails_with("either `base64` or `text`");
}

#[test]
fn files_are_real_parts_however_they_are_declared() {
    for (version, file) in [
        ("3.0.3", json!({"type": "string", "format": "binary"})),
        ("3.1.0", json!({"type": "string", "contentMediaType": "application/octet-stream"})),
    ] {
        let upload =
            taking("multipart/form-data", json!({"schema": {"$ref": "#/components/schemas/Form"}}));
        let file_list = json!({"type": "array", "items": {"$ref": "#/components/schemas/File"}});
        let schemas = json!({"File": file, "Form": {"properties": {"files": file_list, "n": {}}}});
        let description = json!({"openapi": version, "paths": {"/up": {"post": upload}}, "components": {"schemas": schemas}});
        let site = Site::new();
        let home = site.home(&description, json!({}));
        let call = r#"post_up(body={'n': 1, 'files': ['hi', {'base64': 'AP8=', 'filename': 'a"\r\n.png'}]})"#;
        let request = sent(&mut home.start(), call);
        let media_type = request["headers"]["content-type"].as_str().unwrap();
        let boundary = media_type.strip_prefix("multipart/form-data; boundary=").unwrap();
        assert_eq!(
            request["body"].as_str().unwrap().replace(boundary, "B"),
            "--B\r\nContent-Disposition: form-data; name=\"n\"\r\n\r\n1\r\n\
             --B\r\nContent-Disposition: form-data; name=\"files\"; filename=\"files\"\r\n\
             Content-Type: application/octet-stream\r\n\r\nhi\r\n\
             --B\r\nContent-Disposition: form-data; name=\"files\"; filename=\"a%22%0D%0A.png\"\r\n\
             Content-Type: image/png\r\n\r\n\0\u{ff}\r\n--B--\r\n"
        );
    }
}

#[test]
fn swagger_in_yaml_has_its_own_server_lists_and_bodies() {
    let site = Site::new();
    let home = site.home(&json!({}), json!({"openapi": "~/apis/api.yaml", "baseUrl": null}));
    let description = include_str!("../../fixtures/swagger.yaml");
    home.write("apis/api.yaml", description.replace("HOST", &site.url["http://".len()..]));
    assert_eq!(
        signatures(&home)[..2],
        [
            "find(tags: list[str] = ..., ids: list[int] = ..., country: Literal['NO', 'on'] = ...) -> list[{'name': str, 'age': NotRequired[int | None]}]",
            "add(body: {'name': str, 'age': NotRequired[int | None]})",
        ]
    );
    let mut client = home.start();
    assert_eq!(
        sent(&mut client, "find(tags=['a', 'b'], ids=[1, 2])")["line"],
        "GET /v2/pets?tags=a,b&ids=1&ids=2"
    );
    assert_eq!(
        sent(&mut client, "add(body={'name': 'x', 'age': None})")["body"],
        r#"{"name":"x","age":null}"#
    );
    assert_eq!(
        sent(&mut client, "rename(id=1, body={'names': ['a', 'b']})")["body"],
        "names=a%7Cb"
    );
    let upload = sent(&mut client, "upload(id=1, body={'photo': 'x'})");
    assert_contains(upload["body"].as_str().unwrap(), "name=\"photo\"; filename=\"photo\"");
}
