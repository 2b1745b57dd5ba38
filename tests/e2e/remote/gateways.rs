//! What proxies and load balancers do in front of a remote server.

use serde_json::json;

use super::{SESSIONS, Scripted};

#[test]
fn compressed_replies_are_read_on_every_transport() {
    for transport in ["json", "stream", "sse", "modern"] {
        let far = Scripted::on(transport);
        far.script(json!({"headers": {"content-encoding": "gzip"}}));
        let offered = far.home.start().ok("(await mcp_far.headers()).data['accept-encoding']");
        assert!(offered.contains("gzip") && offered.contains("br"), "{transport}: {offered}");
    }
    let far = Scripted::on("json");
    far.script(json!({"headers": {"content-encoding": "zstd"}}));
    far.home.start().run(SESSIONS).fails_with("compressed with zstd");
}

#[test]
fn a_sticky_cookie_is_sent_back_beside_the_entrys_own() {
    for transport in ["json", "sse"] {
        for (own, expected) in [(json!({}), "lb=b2"), (json!({"Cookie": "a=1"}), "a=1; lb=b2")] {
            let far = Scripted::on(transport);
            far.home.configure("far", json!({"url": far.url(transport), "headers": own}));
            far.script(json!({"headers": {"set-cookie": "lb=b2; Path=/"}, "cookie": expected}));
            assert_eq!(far.home.start().ok(SESSIONS), "1");
        }
    }
}

#[test]
fn one_servers_cookie_does_not_reach_another() {
    let (far, other) = (Scripted::on("json"), Scripted::on("json"));
    far.script(json!({"headers": {"set-cookie": "lb=b2; Path=/"}}));
    far.home.configure("other", json!({"url": other.url("json")}));
    let cookies = "[(await it.headers()).get('cookie') for it in (mcp_far, mcp_other)]";
    assert_eq!(far.home.start().ok(cookies), "['lb=b2', None]");
}

#[test]
fn a_redirect_that_is_not_followed_says_where_it_leads() {
    let far = Scripted::on("mcp");
    far.script(json!({"moved": "/mcp/?key=1"}));
    let reply = far.home.start().run(SESSIONS).fails_with(&format!("to {}", far.url("mcp/")));
    assert!(reply.text.contains("\"url\"") && !reply.text.contains("key=1"), "{}", reply.text);

    let far = Scripted::on("s/0123456789abcdef/mcp");
    far.script(json!({"moved": "mcp/"}));
    far.home.start().run(SESSIONS).fails_with(&far.url("s/…/mcp/"));
}
