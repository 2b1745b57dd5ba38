//! How a response becomes a result.

use serde_json::json;

use super::{KEY, Site, obedient};
use crate::support::assert_contains;

#[test]
fn a_result_has_its_data_status_and_headers() {
    let site = Site::new();
    let home = site.home(&obedient(), json!({})).server("stub", &[]);
    let mut client = home.start();
    client.ok("async def get(body, **wishes): return await mcp_api.get(hex=body.hex(), **wishes)");
    client.ok(r#"r = await get(b'{"status": "open", "n": 12345678901234567890123}', status=201)"#);
    assert_eq!(
        client.ok("print(r.status, r['status'], r.data['n'], r.headers['Link'], r.headers.get('set-cookie'))"),
        "201 open 12345678901234567890123 </page/2>; rel=\"next\" None"
    );
    for (call, part, expected) in [
        ("get(b'[1]', type='application/vnd.x+json')", "rows", "[1]"),
        (r"get(b'\xef\xbb\xbf[null]')", "data", "[None]"),
        (r"get(b'caf\xe9', type='text/plain; charset=ISO-8859-1')", "data", "'café'"),
        (r"get(b'caf\xe9', type='text/plain')", "content_bytes", r"b'caf\xe9'"),
        (r"get(b'\0\xff', type='application/zip')", "content_bytes", r"b'\x00\xff'"),
        ("get(b'', status=204)", "rows", "[]"),
        ("get(b'', status=304)", "status", "304"),
        ("mcp_api.head()", "status", "200"),
    ] {
        assert_eq!(client.ok(&format!("print(repr((await {call}).{part}))")), expected, "{call}");
    }
    client.run("(await mcp_stub.echo()).status").fails_with("only the result of an HTTP API");
}

#[test]
fn a_failure_raises_with_its_status_and_body_and_nothing_is_retried() {
    let site = Site::new();
    let home = site.home(&obedient(), json!({"timeout": 2000}));
    let mut client = home.start();
    for status in [400, 401, 429, 500, 503] {
        let code = format!(
            "try: await mcp_api.get(status={status}, hex=b'{{\"why\": 1}}'.hex())\n\
             except runtime.ToolError as error: print(error.result.status, error.result.data, error)"
        );
        let text = client.ok(&code);
        assert_contains(&text, &format!("{status} {{'why': 1}} api.get failed: HTTP {status} "));
        assert_contains(&text, r#": {"why": 1}"#);
        assert_eq!(text.contains("outcome unknown"), status >= 500, "{text}");
    }
    let echo = client.run("await mcp_api.get(status=403)").fails_with("[redacted]");
    assert!(!echo.text.contains(KEY));
    client.run("await mcp_api.post(fault='drop')").fails_with("api.post failed");
    client.run("await mcp_api.post(fault='hang')").fails_with("configured timeout");
    client.run("await mcp_api.post(fault='huge')").fails_with("HTTP 200 OK, broke off");
    assert_eq!(site.requests().len(), 9);
}
