//! Two users in one process, which no command offers, so this drives the library.

use std::sync::Arc;

use mcp_bridge::internals::{
    Bridge, Environment, HELPER_PROGRAM, Lifetime, Requester, RunEvent, Script, Settings, Tenant,
};

use crate::support::{Home, assert_contains, binary};

fn settings(home: &Home, state: &str) -> Arc<Settings> {
    let command = home.bridge(&[]);
    let variables = command
        .get_envs()
        .filter_map(|(name, value)| Some((name.to_str()?.to_owned(), value?.to_str()?.to_owned())));
    let state = ("MCP_BRIDGE_STATE_DIR".into(), home.path(state).display().to_string());
    let variables = variables.chain([state]).collect();
    let environment = Environment { variables, home: home.path(""), working_dir: home.path("") };
    Arc::new(Settings::read(environment).unwrap())
}

async fn run(tenant: &Tenant, code: &str) -> String {
    let (code, session) = (code.to_owned(), "default".to_owned());
    let script =
        Script { code, servers: Vec::new(), timeout_seconds: 60, session, is_background: false };
    let mut run = tenant.submit(Ok(script), &Requester::default()).await;
    loop {
        if let RunEvent::Finished(outcome) = run.next().await {
            assert_eq!(outcome.notes, [""; 0]);
            return (outcome.printed.stdout + &outcome.printed.stderr).trim().to_owned();
        }
    }
}

#[tokio::test]
async fn two_tenants_share_no_session_plan_server_file_or_audit_query() {
    let home = Home::with_stub();
    HELPER_PROGRAM.set(binary()).unwrap();
    let bridge = Bridge::start(settings(&home, "MCPs"), Lifetime::Server);
    let [first, second] = ["first", "second"].map(|user| bridge.add_tenant(settings(&home, user)));
    tokio::join!(first.configured(), second.configured());

    let work = "secret = 1; save_memory('secret', 1); await mcp_stub.echo()\n\
        with runtime.plan() as plan: await mcp_stub.write(id=1)\nprint(plan.id)";
    assert_eq!(run(&first, work).await, "1");
    let look = "print('secret' in globals(), load_memory('secret'), \
        len(runtime.list_loaded_server_metadata()), len(runtime.get_audit_log()))";
    assert_eq!(run(&first, look).await, "True 1 1 2");
    // The spare that the first tenant's run left has that tenant's /projects.
    assert_eq!(run(&second, look).await, "False None 0 0");
    assert_contains(&run(&second, "await runtime.plan(1).apply()").await, "there is no plan 1");
    assert!(home.journal("stub", "write").is_empty());

    run(&second, "await mcp_stub.echo()").await;
    assert_eq!(home.journal("stub", "start").len(), 2);
    run(&first, "await runtime.plan(1).apply()").await;
    assert_eq!(home.journal("stub", "write").len(), 1);
    bridge.stop().await;
    let traces = |user| home.read(&format!("{user}/logs/traces.jsonl"));
    assert_eq!(["first", "second"].map(|user| traces(user).contains("save_memory")), [true, false]);
}
