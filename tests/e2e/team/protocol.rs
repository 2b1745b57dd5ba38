//! What works on stdio works over HTTP, in both eras.

use std::io::{BufRead, BufReader};

use serde_json::json;

use super::ping;
use crate::support::team::{MCP_HEADERS, bearer};
use crate::support::{Era, Home, assert_contains, choose, eventually};

#[test]
fn progress_cancellation_questions_jobs_plans_and_files_work() {
    for era in [Era::Legacy, Era::Modern] {
        let home = Home::with_stub().policy("writes = 'ask'");
        let token = home.token("alice");
        let team = home.serve();
        let mut client = team.client(&token, era);
        let run = client.begin_with_progress("x = 1; await mcp_stub.report_progress(file='never')");
        client.await_progress("stub: ");
        client.cancel(run);
        assert_eq!(client.ok("x"), "1");

        let plan = "with runtime.plan() as plan:\n  for n in range(3): await mcp_stub.write(id=n)\nlen(await plan.apply())";
        assert_eq!(client.converse(plan, |_| choose("allow")).success(), "3");
        let mut questions = Vec::new();
        client.converse("await mcp_stub.elicit()", |question| {
            questions.push(question.to_owned());
            choose("allow")
        });
        assert_contains(questions.last().unwrap(), "MCP server 'stub' asks");

        home.write("MCPs/policy.toml", "writes = 'allow'");
        eventually("nothing asks", || {
            !team.visit(&token, "GET /server?name=stub", "").text.contains("Asks")
        });
        let job = client.background("await mcp_stub.gate(file='go'); deliver(b'x', 'a.txt'); None");
        home.open_gate("go");
        assert_contains(
            &client.look(&job, 60).success(),
            &format!("file: http://{}/files/a.txt", team.host),
        );
    }
}

#[test]
fn a_job_is_a_task_in_both_eras() {
    let home = Home::new();
    let token = home.token("alice");
    let team = home.serve();
    let mut call = json!({"name": "run_python", "arguments": {"code": "await asyncio.sleep(600)", "background": true}});
    let capabilities = json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    let mut modern = team.client_with(&token, Era::Modern, capabilities);
    let task = json!({"taskId": modern.request("tools/call", call.clone())["result"]["taskId"]});
    modern.request("tasks/cancel", task.clone());
    assert_eq!(modern.request("tasks/get", task)["result"]["status"], "cancelled");

    let mut legacy = team.client(&token, Era::Legacy);
    assert_eq!(
        legacy.request("tools/list", json!({}))["result"]["tools"][0]["execution"]["taskSupport"],
        "optional"
    );
    (call["task"], call["arguments"]["code"]) = (json!({}), "6 * 7".into());
    let task = json!({"taskId": legacy.request("tools/call", call)["result"]["task"]["taskId"]});
    let result = legacy.send("tasks/result", task);
    assert_eq!(legacy.reply(result).success(), "42");
}

#[test]
fn every_revision_is_served_and_the_one_with_batches_gets_them() {
    let home = Home::new();
    let token = home.token("alice");
    let team = home.serve();
    for version in ["2025-03-26", "2025-06-18", "2025-11-25"] {
        assert_contains(
            &team.initialize(&token, version).text,
            &format!("\"protocolVersion\":\"{version}\""),
        );
    }
    let call = json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "run_python", "arguments": {"code": "6 * 7"}}});
    let answers = team.post(&token, &[&team.open_session(&token)], &json!([ping(), call])).text;
    assert_contains(&answers, "\"id\":1,\"result\":{}");
    assert_contains(&answers, "\"text\":\"42\"");
}

#[test]
fn a_silent_modern_run_keeps_its_connection_alive() {
    let home = Home::with_stub();
    let token = home.token("alice");
    let team = home.serve();
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let params = json!({"name": "run_python", "arguments": {"code": "await mcp_stub.gate(file='go'); 6 * 7"}, "_meta": meta});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let headers = [
        &*bearer(&token),
        "MCP-Protocol-Version: 2026-07-28",
        "Mcp-Method: tools/call",
        "Mcp-Name: run_python",
    ];
    let stream = team.begin("POST /mcp", &[&headers[..], &MCP_HEADERS].concat(), &call.to_string());
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    assert!(lines.any(|line| line == ":"));
    home.open_gate("go");
    assert!(lines.any(|line| line.starts_with("data: ") && line.contains("\"text\":\"42\"")));
}

#[test]
fn a_batchs_runs_and_a_runs_calls_keep_their_order_on_several_threads() {
    // The fixture answers on threads, so only a copy of its input shows the order of arrival.
    let home = Home::new();
    let stub = home.stub("stub", &[]);
    let mut arguments =
        vec![json!("-c"), json!(r#"tee "$0" | "$@""#), json!(home.path("stub/input"))];
    arguments
        .extend([&stub["command"]].into_iter().chain(stub["args"].as_array().unwrap()).cloned());
    home.configure("stub", json!({"command": "sh", "args": arguments, "sandbox": stub["sandbox"]}));
    let token = home.token("alice");
    let team = home.serve();
    let call = |id: usize| {
        let code = format!(
            "await mcp_stub.echo(); await asyncio.gather(*[mcp_stub.echo(id={id} * 20 + n) for n in range(20)])"
        );
        json!({"jsonrpc": "2.0", "id": id + 1, "method": "tools/call", "params": {"name": "run_python", "arguments": {"code": code}}})
    };
    team.post(&token, &[&team.open_session(&token)], &(0..20).map(call).collect());
    let arrived = home.json_lines("stub/input");
    let ids = arrived.iter().filter_map(|message| message["params"]["arguments"]["id"].as_u64());
    assert_eq!(Vec::from_iter(ids), Vec::from_iter(0..400));
}
