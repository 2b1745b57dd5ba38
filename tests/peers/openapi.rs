//! A real FastAPI application through its own description, and GitHub's description.

use serde_json::json;

use crate::support::{Daemon, Home, PYTHON, assert_contains, free_port, repository};
use crate::{python, tool};

#[test]
fn a_fastapi_application_is_called_through_its_own_description() {
    let (home, port) = (Home::new().unguarded(), free_port());
    let _application =
        Daemon::listening(python(&home, "fastapi_app.py").arg(port.to_string()), port);
    let url = format!("http://127.0.0.1:{port}/openapi.json");
    home.configure("shop", json!({"openapi": url, "headers": {"X-API-Key": "key-12345678"}}));
    let item =
        "{'name': str, 'price': NotRequired[float | None], 'parts': NotRequired[list[dict]]}";
    let tools = home.cli(&["tools", "shop"]).stdout;
    assert_contains(&tools, &format!("add_item(body: {item}) -> {item}"));
    assert_contains(
        &tools,
        "read_item(item_id: int, rest: str, x_trace: str, tags: list[str] | None = ..., from_: bool = False,",
    );

    let mut client = home.start();
    for (call, data) in [
        (
            "read_item(item_id=3, rest='a/é ?', x_trace='t', tags=['x,y', 'z'], from_=True, theme='dark')",
            json!([3, "a/é ?", "t", ["x,y", "z"], true, "dark"]),
        ),
        (
            "read_item(item_id=3, rest='a', x_trace='t', tags=None)",
            json!([3, "a", "t", null, false, null]),
        ),
        (
            "add_item(body={'name': '天', 'parts': [{'name': 'b', 'price': 1.5}]})",
            json!({"name": "天", "price": null, "parts": [{"name": "b", "price": 1.5, "parts": []}]}),
        ),
        ("total(body=[1, 2])", json!(3)),
        ("log_in(body={'user': 'a+b &é', 'scopes': ['r', 'w']})", json!(["a+b &é", ["r", "w"]])),
        (
            "upload(body={'note': 'é', 'files': ['hi', {'base64': 'AP8=', 'filename': 'é.png'}], 'cover': {'text': 'a', 'filename': 'c', 'content_type': 'text/csv'}})",
            json!([
                "é",
                ["files", "application/octet-stream", "6869"],
                ["é.png", "image/png", "00ff"],
                ["c", "text/csv", "61"]
            ]),
        ),
    ] {
        assert_eq!(client.value(&format!("(await mcp_shop.{call}).data")), data, "{call}");
    }
    let added = "r = await mcp_shop.add_item(body={'name': 'a'})\nr.status, r.headers['X-Total']";
    assert_eq!(client.ok(added), "(201, '7')");
    assert_eq!(client.ok("(await mcp_shop.download()).content_bytes == bytes(range(256))"), "True");
    assert_eq!(client.ok("(await mcp_shop.remove_item(item_id=1)).status"), "204");
    for (call, error) in [
        ("remove_item(item_id=2)", r#"HTTP 404 Not Found: {"detail":"no such item"}"#),
        ("add_item(body={})", r#"HTTP 422 Unprocessable Entity: {"detail":[{"type":"missing""#),
        ("crash()", "HTTP 500 Internal Server Error"),
    ] {
        client.run(&format!("await mcp_shop.{call}")).fails_with("ToolError").fails_with(error);
    }
}

#[test]
fn every_operation_of_github_is_a_tool_with_a_signature_that_python_parses() {
    let (home, port) = (Home::new().unguarded(), free_port());
    let mut echo = home.command(&*PYTHON);
    echo.arg(repository().join("tests/fixtures/http_api.py"));
    let _echo = Daemon::listening(echo.arg(port.to_string()).arg(home.path("")), port);
    let description = tool("github-24.0.0/api.github.com.json");
    let base = format!("http://127.0.0.1:{port}/api/v3");
    home.configure("github", json!({"openapi": description, "baseUrl": base, "safeGets": true}));
    assert_eq!(home.cli(&["servers", "check"]).stdout, "ok      github: 1234 tools\n");

    let mut client = home.start();
    client.ok(include_str!("scripts/github_signatures.py"));
    let parse = |start| client.value(&format!("parse({start}, 100)")).as_u64().unwrap();
    assert_eq!((0..1300).step_by(100).map(parse).sum::<u64>(), 1234);
    for (call, line, body) in [
        ("repos_get_content(path='src/a.rs', ref='a/b'", "GET contents/src/a.rs?ref=a%2Fb", ""),
        ("repos_get_content(path=''", "GET contents/", ""),
        (
            "issues_update(issue_number=1, body={'milestone': None}",
            "PATCH issues/1",
            r#"{"milestone":null}"#,
        ),
        (
            "issues_remove_assignees(issue_number=1, body={'assignees': []}",
            "DELETE issues/1/assignees",
            r#"{"assignees":[]}"#,
        ),
        (
            "repos_upload_release_asset(release_id=1, name='a', body='x'",
            "POST releases/1/assets?name=a",
            "x",
        ),
    ] {
        let request =
            client.value(&format!("(await mcp_github.{call}, owner='o', repo='r')).data"));
        assert_eq!(
            [&request["line"], &request["body"]],
            [&line.replace(' ', " /api/v3/repos/o/r/"), body]
        );
    }
}
