//! Every transport reads the same replies in the same way.

use serde_json::json;

use super::{SESSIONS, Scripted};
use crate::support::Bridge;

const TRANSPORTS: [&str; 4] = ["stdio", "json", "stream", "sse"];

/// An expression for a call that is answered with `raw`.
fn say(raw: &str) -> String {
    format!("(await mcp_far.say(raw={raw:?}))")
}

#[test]
fn untidy_replies_are_read_whole() {
    let result = r#"{"content":[{"type":"text","text":"sold \ud83d","new":1}],"big":1e400}"#;
    let expected = r"{'content': [{'type': 'text', 'text': 'sold \ud83d', 'new': 1}], 'big': inf}";
    for transport in TRANSPORTS {
        let far = Scripted::on(transport);
        let mut client = far.home.start();
        for raw in [
            r#"{"jsonrpc":"2.0","id":$ID,"result":RESULT,"error":null}"#,
            r#"{"id":"$ID","method":null,"result":RESULT,"error":{}}"#,
            r#"[{"method":"notifications/new","params":null},{"id":$ID,"result":RESULT}]"#,
        ] {
            let code = format!("print(ascii(dict({})))", say(&raw.replace("RESULT", result)));
            assert_eq!(client.ok(&code), expected, "{transport}: {raw}");
        }
        assert_eq!(client.ok("'headers' in dir(mcp_far)"), "True");
    }
}

#[test]
fn a_reply_that_is_no_result_fails_its_call_at_once() {
    for transport in TRANSPORTS {
        let far = Scripted::on(transport);
        let mut client = far.home.start();
        for (raw, words) in [
            (r#"{"id":$ID,"result":{"n":NaN}}"#, "the result is not valid JSON"),
            (r#"{"id":$ID,"result":null,"error":null}"#, "its answer has no result"),
            (r#"{"id":$ID,"result":7}"#, "the result is not a JSON object"),
            (r#"{"id":$ID,"error":"out of tea"}"#, "out of tea"),
            (r#"{"id":$ID,"result":{},"error":{"code":5,"message":"a \ud83d"}}"#, "a \u{fffd}"),
        ] {
            client.run(&say(raw)).fails_with(words);
        }
        if matches!(transport, "json" | "stream") {
            client.run(&say("<html>")).fails_with("its response holds no answer");
        }
        far.script(json!({"greeting": r#"{"id":$ID,"result":{"n":NaN}}"#}));
        far.home.start().run(SESSIONS).fails_with("the result is not valid JSON");
    }
}

#[test]
fn a_result_past_the_limit_names_it_and_costs_only_its_call() {
    for transport in ["json", "stream", "sse"] {
        let far = Scripted::on(transport);
        let mut client = far.home.start();
        client
            .run(r#"await mcp_far.say(raw='{"result":{"a":"$PADDING"},"id":$ID}', padding=65<<20)"#)
            .fails_with("the result is over the message limit of 64 MiB");
        assert_eq!(client.ok(SESSIONS), "1");
    }
}

#[test]
fn large_results_over_http_share_the_budget() {
    let far = Scripted::on("json");
    far.home.configure("streaming", json!({"url": far.url("stream")}));
    let mut client = far.home.start();
    let code = r#"
async def size(server):
    result = await server.say(raw='{"id":$ID,"result":{"a":"$PADDING"}}', padding=50 << 20)
    return len(result["a"]) >> 20
sum(await asyncio.gather(*map(size, [mcp_far, mcp_streaming] * 3)))
"#;
    assert_eq!(client.call(json!({"code": code, "timeout": 60})).success(), "300");
    assert!(client.peak_data_megabytes() < 150);
}

#[test]
fn an_empty_cursor_is_followed_even_if_it_only_meant_the_end() {
    for meaning in ["continues", "restarts", "refused"] {
        let far = Scripted::on("stdio");
        far.script(json!({"empty_cursor": meaning}));
        let counts =
            "len(await runtime.list_tools('far')), len(await runtime.list_resources('far'))";
        assert_eq!(far.home.start().ok(counts), "(9, 9)", "{meaning}");
    }
}
