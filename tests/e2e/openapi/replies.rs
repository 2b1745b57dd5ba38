//! How a response becomes a result.

use serde_json::json;

use super::{KEY, Site, obedient};
use crate::support::assert_contains;

#[test]
fn a_result_has_its_data_status_and_headers() {
    let site = Site::new();
    let home = site.home(&obedient(), json!({})).server("stub", &[]);
    let mut client = home.start();
    client.ok(GET);
    client.ok(r#"r = await get(b'{"status": "open", "n": 12345678901234567890123}', status=201, link='</a>; rel="prev"', cookie='a=1')"#);
    assert_eq!(
        client.ok("print(r.status, r['status'], r.data['n'], r.headers['Link'], r.headers.get('set-cookie'))"),
        "201 open 12345678901234567890123 </a>; rel=\"prev\" None"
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

const GET: &str =
    "async def get(body, **wishes): return await mcp_api.get(hex=body.hex(), **wishes)";

#[test]
fn a_compressed_reply_is_decoded_within_the_size_limit() {
    let site = Site::new();
    let home = site.home(&obedient(), json!({"headers": {"Accept-Encoding": "gzip, zstd"}}));
    let mut client = home.start();
    client.ok(&format!("import gzip\n{GET}"));
    for call in [
        "get(b'[1]', encoding='gzip')",
        "get(gzip.compress(b'[1') + gzip.compress(b']'), encoding='gzip', fault='as_is')",
        "get(b'[1]', encoding='deflate')",
        r"get(b'\x0b\x01\x80[1]\x03', encoding='br')",
        "get(b'[1]', encoding='UTF-8')",
    ] {
        let code = format!("r = await {call}\nr.data, r.content_bytes");
        assert_eq!(client.ok(&code), "([1], b'[1]')", "{call}");
    }
    assert_eq!(site.requests()[0]["headers"]["accept-encoding"], "gzip,deflate,br");
    assert_eq!(client.ok("(await mcp_api.head(encoding='gzip')).status"), "200");
    client.run("await get(b'[1]', encoding='zstd')").fails_with("compressed with zstd");
    client.run("await get(b'[1]', encoding='gzip', fault='as_is')").fails_with("decoding");
    let cut_short = "await get(gzip.compress(b'[1]')[:-4], encoding='gzip', fault='as_is')";
    client.run(cut_short).fails_with("decoding");
    client.run("await mcp_api.get(encoding='gzip', fault='bomb')").fails_with("limit of 64 MiB");
}

#[test]
fn content_bytes_is_always_the_exact_body() {
    let site = Site::new();
    let home = site.home(&obedient(), json!({}));
    let mut client = home.start();
    client.ok(GET);
    let differences = r#"
bodies = [b"", b" \r\n", b"caf\xe9", b"\xef\xbb\xbf[1]", "é".encode("utf-16"), b"%PDF\xe2\xe3\0"]
types = ["text/csv", "text/csv; charset=cp1252", "application/json", "application/octet-stream",
         "application/pdf;charset=ISO-8859-1", "image/png; charset=latin1", "text/csv; charset=x"]
[(body, kind, status) for body in bodies for kind in types for status in (200, 400)
 if (await runtime.call_tool("api", "get", {"hex": body.hex(), "type": kind, "status": status})).content_bytes != body]"#;
    assert_eq!(client.ok(differences), "[]");
    let echoed = "(await runtime.call_tool('api', 'get', {'status': 400})).content_bytes";
    client.ok(&format!("body = {echoed}\nassert b'[redacted]' in body"));
}

#[test]
fn a_reply_that_is_not_text_says_why_when_it_is_read_as_text() {
    let site = Site::new();
    let home = site.home(&obedient(), json!({}));
    let mut client = home.start();
    client.ok(GET);
    for (media_type, cause) in [
        ("text/csv", "text/csv that names no charset, and is not UTF-8"),
        ("application/json; charset=utf-8", "not in its stated charset, UTF-8"),
        ("text/csv; charset=klingon", "unknown charset 'klingon'"),
        ("application/pdf;charset=ISO-8859-1", "application/pdf, and not UTF-8 text"),
    ] {
        client.ok(&format!(r"r = await get(b'caf\xe9', type='{media_type}')"));
        for part in ["data", "text", "rows", "json()"] {
            client.run(&format!("r.{part}")).fails_with(cause).fails_with(".content_bytes");
        }
        assert_contains(&client.ok("r"), cause);
    }
    client.run(r"r = await get(b'\xff', type='text/csv'); {}['a']").fails_with("KeyError");
    assert_eq!(client.ok("(await get(b'a,b', type='application/octet-stream')).text"), "'a,b'");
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
    let caught = "try: await mcp_api.get(status=403)\nexcept Exception as error: print(error)";
    assert_contains(&client.ok(caught), "note: A configured secret was replaced");
    let echo = client.run("await mcp_api.get(status=403)").fails_with("[redacted]");
    assert!(!echo.text.contains(KEY));
    client.run("await mcp_api.post(fault='drop')").fails_with("api.post failed");
    client.run("await mcp_api.post(fault='hang')").fails_with("configured timeout");
    client.run("await mcp_api.post(fault='huge')").fails_with("HTTP 200 OK, broke off");
    assert_eq!(site.requests().len(), 10);
}
