//! What passes between servers and the client besides tool calls, in both eras on both sides.

use serde_json::json;

use crate::support::{Client, Era, Home, eventually};

const SERVER_ERAS: [&str; 2] = ["legacy", "modern"];

#[test]
fn a_changed_tool_list_refreshes_the_catalog() {
    for era in SERVER_ERAS {
        let home = Home::new().server("stub", &[era]);
        let mut client = home.start();
        client.ok("await mcp_stub.echo()");
        home.await_journal("stub", "subscribed", usize::from(era == "modern"));
        client.ok("await mcp_stub.grow()");
        eventually("the new tool is known", || client.ok("'sprouted' in dir(mcp_stub)") == "True");
        assert_eq!(client.ok("(await mcp_stub.sprouted()).text"), "'new'");
    }
}

#[test]
fn resources_can_be_listed_and_read() {
    for era in SERVER_ERAS {
        let home = Home::new().server("stub", &[era]);
        let code = "[note] = await runtime.list_resources('stub'); (await runtime.read_resource('stub', note['uri'])).text";
        assert_eq!(home.start().ok(code), "'Hello'");
    }
}

#[test]
fn progress_reaches_the_client() {
    let home = Home::with_stub();
    let mut client = home.start();
    let id = client.begin_with_progress("await mcp_stub.report_progress(file='go')");
    client.await_progress("stub: 1/2 halfway");
    home.open_gate("go");
    client.reply(id).success();
}

#[test]
fn a_call_that_the_code_gives_up_on_is_cancelled() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    client
        .run("await asyncio.wait_for(mcp_stub.gate(file='never'), 0.2)")
        .fails_with("TimeoutError");
    home.await_journal("stub", "cancelled", 1);
}

#[test]
fn servers_get_the_clients_roots() {
    let roots = json!({"roots": [{"uri": "file:///src/shop", "name": "shop"}]});
    let call = json!({"name": "run_python", "arguments": {"code": "print((await mcp_stub.roots()).text)"}});
    for (server_era, client_era) in
        [("legacy", Era::Legacy), ("modern", Era::Legacy), ("legacy", Era::Modern)]
    {
        let home = Home::new().server("stub", &[server_era]);
        let mut client = Client::start(home.bridge(&[]), client_era, json!({"roots": {}}));
        let mut call = call.clone();
        if client_era == Era::Legacy {
            let request = client.incoming("roots/list");
            client.respond(&request, roots.clone());
        } else {
            assert_eq!(
                client.request("tools/call", call.clone())["result"]["inputRequests"]["roots"]["method"],
                "roots/list"
            );
            call["inputResponses"] = json!({"roots": roots});
        }
        let id = client.send("tools/call", call);
        assert_eq!(client.reply(id).success().parse::<serde_json::Value>().unwrap(), roots);
    }
}
