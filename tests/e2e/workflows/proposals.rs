//! The model's proposals, and the person's answers to them.

use serde_json::json;

use super::{ok, workflow};
use crate::support::{Era, Home, assert_contains, choose, succeed};

const DEFINE: &str = r#"
import math
RATE = 2
def double(n): return math.floor(n * RATE)
save_tool(double)
"#;
const BUILD: &str = r#"
LABEL = "total"
async def sales(month: str = "may"):
    """Adds up a month."""
    await mcp_stub.write(id=month)
    return {LABEL: double((await mcp_stub.echo(n=21)).data["n"])}
await mcp_stub.probe()
"#;
const PROPOSE: &str = "(await runtime.propose_workflow('sales', sales, '0 8 * * MON'))['status']";

#[test]
fn a_proposal_takes_along_what_it_uses_and_comes_into_force_after_its_client_has_gone() {
    let home = Home::with_stub();
    home.start().ok(DEFINE);
    let mut client = home.start();
    client.ok(BUILD);
    let reply = client.ok(PROPOSE);
    client.finish();
    let requests = home.cli(&["approvals", "--json"]).json();
    let id = requests[0]["id"].as_str().unwrap();
    assert_contains(&reply, "pending");
    assert_contains(&reply, &format!("mcp-bridge approve {id}"));
    assert_eq!(workflow(&home, &["list", "--json"]).json(), json!([]));
    assert_contains(
        &home.cli(&["approve", id, "--always", "--yes"]).stderr,
        "cannot be approved for always",
    );

    let approved = home.cli(&["approve", id, "--yes"]);
    for part in
        ["Tools: stub/echo (reads); stub/write (writes)\n", "Schedule: 0 8 * * MON", "| RATE = 2"]
    {
        assert_contains(&approved.stdout, part);
    }
    assert_contains(&approved.stderr, "no scheduler is running");
    home.start().ok("runtime.delete_saved_tool('double')");
    assert_eq!(ok(&home, &["run", "sales", "month=june"]), "{\"total\": 42}\n");
    assert!(workflow(&home, &["list", "--json"]).json()[0]["next_run"].is_string());
}

#[test]
fn a_client_asks_about_each_version_and_no_answer_covers_the_next() {
    for era in [Era::Legacy, Era::Modern] {
        let home = Home::with_stub();
        let mut client = home.start_asking(era);
        client.ok(&format!("{DEFINE}{BUILD}"));
        for answer in ["deny", "allow_always"] {
            client.converse(PROPOSE, |_| choose(answer)).fails_with("the user declined it");
        }
        let mut questions = Vec::new();
        for code in [PROPOSE, PROPOSE, &format!("LABEL = 'sum'\n{PROPOSE}")] {
            let reply = client.converse(code, |question| {
                questions.push(question.to_owned());
                choose("allow")
            });
            assert_contains(&reply.success(), "approved");
        }
        assert_eq!(questions.len(), 2, "{questions:?}");
        assert_contains(&questions[0], "The model wrote this code after reading");
        assert_contains(&questions[1], "| -LABEL = 'total'\n| +LABEL = 'sum'");
        assert_eq!(client.value("await runtime.run_workflow('sales')"), json!({"sum": 42}));
    }
}

#[test]
fn a_proposal_that_another_version_has_overtaken_cannot_be_approved() {
    let home = Home::with_stub();
    home.start().ok("def main(): return 1\nawait runtime.propose_workflow('one', main)");
    super::add(&home, "one", "def main(): return 2", &[]);
    let id = home.cli(&["approvals", "--json"]).json()[0]["id"].take();
    assert_contains(
        &home.cli(&["approve", id.as_str().unwrap(), "--yes"]).stderr,
        "has changed since",
    );
    assert_eq!(ok(&home, &["run", "one"]), "2\n");
}

#[test]
fn what_the_session_used_is_suggested_and_a_mistake_is_explained() {
    let home = Home::with_stub();
    let [read, written, unused] = ["read", "written", "unused"].map(|name| {
        home.write(&format!("{name}/file"), "text");
        succeed(home.bridge(&["folders", "add", "--write"]).arg(home.path(name)));
        home.path(name).display().to_string()
    });
    let mut client = home.start();
    client.ok(&format!(
        "async def main(tool: str):\n    open('{written}/copy', 'w').write(open('{read}/file').read())\n    \
         await runtime.call_tool('stub', tool)\nawait main('picture')"
    ));
    let proposed = client.ok("print(json.dumps(await runtime.propose_workflow('copy', main)))");
    let proposed: serde_json::Value = proposed.lines().next().unwrap().parse().unwrap();
    assert_eq!(proposed["tools"], json!(["stub/picture (reads)"]));
    assert_eq!(
        proposed["folders"],
        json!([format!("{read} (reads)"), format!("{written} (reads and writes)")])
    );
    for (call, cause) in [
        ("'copy', main, '0 8 * * MON'", "it needs a value for tool"),
        ("'copy', main, 'mondays', arguments={'tool': 'a'}", "\"mondays\" is not a schedule"),
        ("'copy', lambda: 1", "defined with `def`"),
        ("'a b', main", "cannot be a workflow's name"),
        ("'copy', main, tools=['stub/nothing']", "no tool 'nothing'"),
        (&format!("'copy', main, folders={{'{unused}/..': False}}"), "is not granted"),
    ] {
        client.run(&format!("await runtime.propose_workflow({call})")).fails_with(cause);
    }
    assert_eq!(home.cli(&["approvals", "--json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn a_proposal_counts_its_own_runs_changes_and_refuses_a_default_that_has_changed() {
    let home = Home::new();
    home.write("data/old", "");
    crate::support::succeed(&mut home.bridge(&["folders", "add", "~/data", "--write"]));
    let mut client = home.start();
    let define =
        format!("LIMIT = 5\ndef main(n=LIMIT): open({:?}, 'w').close()", home.path("data/new"));
    let propose = "print(await runtime.propose_workflow('writer', main))";
    assert_contains(&client.run(&format!("{define}\nmain()\n{propose}")).text, "writes)");
    client
        .run(&format!("LIMIT = 7\n{propose}"))
        .fails_with("`LIMIT` has changed since main took it");
}
