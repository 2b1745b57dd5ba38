//! Jobs as MCP tasks. `tests/peers` does the same through the official SDK.

use serde_json::{Value, json};

use crate::support::{Client, Era, Home, assert_contains, choose, eventually};

fn call(code: &str) -> Value {
    json!({"name": "run_python", "arguments": {"code": code, "background": true}, "task": {}})
}

#[test]
fn a_legacy_task_asks_its_questions_and_can_be_cancelled() {
    let home = Home::with_stub().policy("writes = 'ask'");
    let mut client = home.start_asking(Era::Legacy);
    let tools = client.request("tools/list", json!({}));
    assert_eq!(tools["result"]["tools"][0]["execution"]["taskSupport"], "optional");
    let created = client.request("tools/call", call("(await mcp_stub.write(id=1)).data"));
    let task = json!({"taskId": created["result"]["task"]["taskId"]});
    let waiting = client.send("tasks/result", task.clone());
    let question = client.incoming("elicitation/create");
    client.respond(&question, choose("allow"));
    assert_contains(&client.reply(waiting).success(), "{'written': 1}");
    assert_eq!(client.request("tasks/cancel", task)["error"]["code"], -32602);

    let created = client.request("tools/call", call("await asyncio.sleep(600)"));
    let task = json!({"taskId": created["result"]["task"]["taskId"]});
    assert_eq!(client.request("tasks/cancel", task)["result"]["status"], "cancelled");
    let unknown = client.request("tasks/get", json!({"taskId": "ab"}));
    assert_contains(&unknown["error"].to_string(), "there is no job");
}

#[test]
fn a_modern_client_with_the_extension_gets_a_task_instead_of_running() {
    let home = Home::with_stub();
    let capabilities = json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    let mut client = Client::start(home.bridge(&[]), Era::Modern, capabilities);
    assert_eq!(client.ok("1"), "1");
    assert_eq!(client.greeting["capabilities"].get("tasks"), None);
    let unknown = json!({"taskId": "ab"});
    assert_eq!(client.request("tasks/result", unknown.clone())["error"]["code"], -32601);
    let mut other = Client::start(home.bridge(&[]), Era::Modern, json!({}));
    assert_eq!(other.request("tasks/get", unknown)["error"]["code"], -32021);
    let wish = json!({"name": "run_python", "arguments": {"code": "1"}, "task": {}});
    assert_eq!(other.request("tools/call", wish)["result"]["isError"], false);
    let mut params = call("await mcp_stub.write(id=1, then='go'); 1 / 0");
    params.as_object_mut().unwrap().remove("task");
    let created = client.request("tools/call", params)["result"].take();
    assert_eq!((&created["resultType"], &created["status"]), (&json!("task"), &json!("working")));
    home.open_gate("go");
    let mut get =
        || client.request("tasks/get", json!({"taskId": created["taskId"]}))["result"].take();
    eventually("the task ends", || get()["status"] == "completed");
    let task: rmcp::model::GetTaskResult = serde_json::from_value(get()).unwrap();
    assert_contains(&json!(task)["result"]["content"].to_string(), "ZeroDivisionError");
}

#[test]
fn the_next_reply_counts_the_writes_of_a_cancelled_task() {
    let home = Home::with_stub();
    let mut client = home.start();
    let created = client.request("tools/call", call("await mcp_stub.write(id=1, then='never')"));
    home.await_journal("stub", "write", 1);
    client.request("tasks/cancel", json!({"taskId": created["result"]["task"]["taskId"]}));
    assert_contains(&client.ok("1"), "earlier writes: stub.write: 0 completed, 1 in flight");
}

/// VS Code makes a task of every call if it may, and its Stop cancels only plain requests.
#[test]
fn vs_code_gets_plain_calls_which_queue_and_can_be_stopped() {
    let home = Home::with_stub();
    let name = "Visual Studio Code - Insiders";
    let mut client = Client::start_as(name, home.bridge(&[]), Era::Legacy, json!({}));
    let tool = client.request("tools/list", json!({}))["result"]["tools"][0].take();
    assert_eq!((&tool["name"], tool.get("execution")), (&json!("run_python"), None));
    // As it would with a tool list that it had kept from before.
    let call = |code| json!({"name": "run_python", "arguments": {"code": code}, "task": {}});
    let code = "await mcp_stub.write(id=1, then='go'); await mcp_stub.write(id=2)";
    let stopped = client.send("tools/call", call(code));
    home.await_journal("stub", "write", 1);
    let beside = client.send("tools/call", call("6 * 7"));
    client.cancel(stopped);
    assert!(client.reply(beside).success().starts_with("42\nearlier writes: stub.write"));
    home.open_gate("go");
    client.finish();
    assert_eq!(home.journal("stub", "write").len(), 1);
}
