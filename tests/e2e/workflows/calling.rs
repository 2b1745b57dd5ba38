//! The model's calls of workflows, from code and as tools of their own.

use serde_json::{Value, json};

use super::{REPORT, REPORT_TOOLS, SLOW, add, await_statuses, ok};
use crate::support::{Client, Era, Home, Reply, assert_contains, choose};

const READER: &str =
    "async def main(url: str = ''):\n    return (await mcp_stub.probe()).data['args']";

fn call(client: &mut Client, tool: &str, arguments: Value) -> Reply {
    Reply::of(&client.request("tools/call", json!({"name": tool, "arguments": arguments})))
}

#[test]
fn code_finds_a_workflow_and_runs_it_and_its_reply_counts_the_writes() {
    let home = Home::with_stub().env("MCP_BRIDGE_MAX_SESSIONS", "1").unguarded();
    add(&home, "report", REPORT, REPORT_TOOLS);
    let signature = "await runtime.run_workflow(\"report\", month: str, top: int = 10) -> str";
    assert_contains(&home.cli(&["search", "monthly sales spreadsheet"]).stdout, signature);
    let mut client = home.start();
    assert_eq!(
        client.value("(await runtime.search_tool_docs('sales spreadsheet'))[0]['signature']"),
        signature
    );
    let reply = client.run("print(await runtime.run_workflow('report', month='may', top=2))");
    assert_eq!(reply.fields["writes"][0]["completed"], 1);
    assert_eq!(reply.fields["files"][0]["name"], "sales.json");
    assert_contains(&reply.success(), "may has 2");
    client.run("await runtime.run_workflow('report', month=5)").fails_with("month must be str");
    let run = "await runtime.run_workflow('report', month='june')";
    client.run(&format!("with runtime.plan():\n    {run}")).fails_with("a plan cannot record");
    Client::start(home.bridge(&["--read-only"]), Era::Legacy, json!({}))
        .run(run)
        .fails_with("--read-only");
    ok(&home, &["pause", "report"]);
    client.run(run).fails_with("workflow report is paused");
    assert_eq!(home.journal("stub", "write"), ["may"]);
}

#[test]
fn a_workflow_ends_with_the_run_that_called_it() {
    let home = Home::with_stub();
    add(&home, "slow", SLOW, &["--allow", "stub/write"]);
    let mut client = home.start();
    let request =
        client.begin(json!({"code": "await runtime.run_workflow('slow')", "timeout": 100}));
    home.await_journal("stub", "write", 2);
    client.cancel(request);
    let runs = await_statuses(&home, "slow", &["failed"]);
    assert_eq!(runs[0]["writes"][1]["state"], "unknown");
    assert_contains(&client.ok("1"), "earlier writes: stub.write: 1 completed, 1 in flight");
}

#[test]
fn only_a_published_workflow_is_a_tool_with_a_schema_and_true_annotations() {
    let home = Home::with_stub();
    add(&home, "report", REPORT, &[REPORT_TOOLS, &["--publish"]].concat());
    add(&home, "reader", READER, &["--allow", "stub/probe"]);
    for era in [Era::Legacy, Era::Modern] {
        let mut client = Client::start(home.bridge(&[]), era, json!({}));
        let tools = client.request("tools/list", json!({}))["result"]["tools"].take();
        assert_eq!(tools.as_array().unwrap().len(), 2);
        let properties =
            json!({"month": {"type": "string"}, "top": {"type": "integer", "default": 10}});
        assert_eq!(tools[1]["inputSchema"]["properties"], properties);
        assert_eq!(tools[1]["inputSchema"]["required"], json!(["month"]));
        assert_eq!(tools[1]["annotations"]["readOnlyHint"], false);
        assert_contains(
            &call(&mut client, "report", json!({"month": "may"})).success(),
            "may has 10",
        );
        call(&mut client, "report", json!({"top": 1})).fails_with("it needs a value for month");
        let hidden = client.request("tools/call", json!({"name": "reader", "arguments": {}}));
        assert_contains(hidden["error"]["message"].as_str().unwrap(), "Unknown tool 'reader'");
    }
    ok(&home, &["publish", "reader"]);
    ok(&home, &["unpublish", "report"]);
    let tools = home.start().request("tools/list", json!({}))["result"]["tools"].take();
    assert_eq!(
        (&tools[1]["name"], &tools[1]["annotations"]["readOnlyHint"]),
        (&json!("reader"), &json!(true))
    );
    assert!(tools[2].is_null());
}

#[test]
fn a_workflow_that_may_write_is_one_write_for_the_guard_and_its_result_carries_its_label() {
    let home = Home::with_stub().policy("untrusted = ['stub/probe']");
    add(&home, "reader", READER, &["--allow", "stub/probe", "--publish"]);
    add(&home, "twice", SLOW, &["--allow", "stub/write", "--publish"]);
    home.open_gate("go");
    let run = "await runtime.run_workflow('twice')";

    let mut client = home.start_asking(Era::Legacy);
    client.ok("print(await runtime.run_workflow('reader'))");
    client.converse(run, |_| choose("deny")).fails_with("the user declined it");
    assert_eq!(home.journal("stub", "write"), [""; 0]);
    let mut questions = Vec::new();
    let reply = client.converse(run, |question| {
        questions.push(question.to_owned());
        choose("allow")
    });
    reply.success();
    assert_eq!(questions.len(), 1);
    assert_contains(&questions[0], "after reading outside text from stub/probe");
    assert_contains(&questions[0], "stub/write (writes)");

    let mut client = home.start();
    call(&mut client, "reader", json!({})).success();
    call(&mut client, "reader", json!({})).success();
    call(&mut client, "twice", json!({})).fails_with("it needs the user's approval");
    assert_eq!(home.journal("stub", "write"), ["1", "2"]);
    let id = home.cli(&["approvals", "--json"]).json()[0]["id"].take();
    home.cli(&["approve", id.as_str().unwrap(), "--yes"]);
    call(&mut client, "twice", json!({})).success();
    assert_eq!(home.journal("stub", "write").len(), 4);
}
