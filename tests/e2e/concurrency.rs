//! Which calls reach a server together, and in what order.

use serde_json::json;

use crate::support::{Era, Home, choose};

#[test]
fn writes_go_one_at_a_time_in_order_and_reads_pass_them() {
    let home = Home::with_stub();
    let mut client = home.start();
    let code = "writes = [mcp_stub.write(id=n, then='go') for n in range(100)]\n\
        await asyncio.gather(*writes[:20], mcp_stub.gate(file='go'), *writes[20:]); None";
    let id = client.begin(json!({"code": code}));
    home.await_journal("stub", "waiting", 1);
    home.await_journal("stub", "write", 1);
    let other = client
        .call(json!({"code": "await mcp_stub.write(id='other')", "session": "b", "timeout": 1}));
    assert_eq!((other.status(), &other.fields["writes"]), ("timeout", &json!(null)));
    assert_eq!(home.journal("stub", "write"), ["0"]);
    home.open_gate("go");
    client.reply(id).success();
    assert_eq!(home.journal("stub", "write"), Vec::from_iter((0..100).map(|n| n.to_string())));
}

#[test]
fn a_question_keeps_its_own_runs_order_and_holds_up_no_other() {
    let home = Home::with_stub().policy("ask = ['stub/delete_all']");
    let mut client = home.start_asking(Era::Legacy);
    let id = client.begin(
        json!({"code": "await asyncio.gather(mcp_stub.delete_all(), mcp_stub.write(id=1))"}),
    );
    let question = client.incoming("elicitation/create");
    client.call(json!({"code": "await mcp_stub.write(id='other')", "session": "b"})).success();
    client.respond(&question, choose("allow"));
    client.reply(id).success();
    assert_eq!(home.journal("stub", "write"), ["other", "delete_all", "1"]);
}

#[test]
fn tools_without_annotations_stay_parallel() {
    let home = Home::new().server_with_tools("stub", &json!([{"name": "rendezvous"}]));
    home.start()
        .ok("await asyncio.gather(*(mcp_stub.rendezvous(parties=8, ms=0) for _ in range(8)))");
}

#[test]
fn an_entrys_concurrency_holds_for_all_its_calls() {
    let home = Home::with_concurrent_stub(3);
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    let code = "calls = [mcp_stub.write(id=n, then='never') for n in (1, 2)]\n\
        await asyncio.gather(*calls, *(mcp_stub.gate(file='never') for _ in range(5)))";
    client.call(json!({"code": code, "timeout": 5})).fails_with("2 in flight");
    home.await_journal("stub", "cancelled", 3);
    assert_eq!(home.journal("stub", "waiting").len(), 1);
}
