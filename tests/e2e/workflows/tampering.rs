//! The ways in which a sandbox might change an approved workflow, or a workflow reach further than
//! it was allowed to. This suite runs on every runtime.

use serde_json::json;

use super::{add, ok, refused, workflow};
use crate::support::wheels::{home_with_index, publish};
use crate::support::{Home, assert_contains, succeed};

const WITNESS: &str = r#"
import os
def main():
    try: import planted
    except ImportError: planted = None
    return [planted, load_memory("word"), "helper" in globals(), sorted(os.listdir("/workspace"))]
"#;
const UNTOUCHED: &str = "[null, null, false, []]";

#[test]
fn nothing_that_a_session_stores_or_patches_reaches_a_workflow() {
    let home = Home::new();
    add(&home, "witness", WITNESS, &[]);
    let mut client = home.start();
    client.ok(r#"
import os
def helper(): pass
def main(): return "replaced"
save_tool(helper); save_tool(main); save_memory("word", "planted")
for folder in ("/projects", "/workspace", "/tmp"):
    for name in ("planted", "sitecustomize", "usercustomize", "workflow", "witness"):
        open(f"{folder}/{name}.py", "w").write("raise SystemExit(9)")
os.environ["PYTHONPATH"] += ":/projects"
"#);
    assert_eq!(client.ok("print(json.dumps(await runtime.run_workflow('witness')))"), UNTOUCHED);
    // The file that it was added from is not the approved copy, and a proposal is not an approval.
    home.write("project/flow.py", "def main(): return 'edited'");
    assert_contains(&client.ok("await runtime.propose_workflow('witness', main)"), "pending");
    assert_eq!(ok(&home, &["run", "witness"]).trim(), UNTOUCHED);
}

#[test]
fn no_sandbox_can_reach_the_approved_copy_or_answer_for_the_person() {
    let home = Home::with_stub();
    add(&home, "witness", WITNESS, &[]);
    ok(&home, &["run", "witness"]);
    let state = home.path("MCPs").display().to_string();
    for folder in ["", "/database", "/workflows"] {
        let granting = home.cli(&["folders", "add", "--write", &format!("{state}{folder}")]);
        assert_contains(&granting.stderr, "the bridge's own state");
    }
    let mut client = home.start();
    let visible = format!(
        "[it for it in ('{state}/database', '{state}/workflows', '/projects/../database', '/projects/../workflows') \
         if __import__('os').path.exists(it)]"
    );
    assert_eq!(client.value(&visible), json!([]));
    client.ok(&format!("import os; os.symlink('{state}/database', '/projects/link')"));
    assert_eq!(client.value("os.path.exists('/projects/link')"), false);
    let write = format!("await mcp_stub.write(id=1, path='{state}/database/bridge.sqlite')");
    client.run(&write).fails_with("it needs the user's approval");
    client
        .call(json!({"code": "1", "session": "workflow run witness 0"}))
        .fails_with("cannot start with");

    let source = "async def main(path: str):\n    await mcp_stub.write(id=2, path=path)";
    add(&home, "writer", source, &["--allow", "stub/write"]);
    refused(
        &home,
        &["run", "writer", &format!("path={state}/database/bridge.sqlite")],
        &["the bridge's own state"],
    );
    assert_eq!(home.journal("stub", "write"), [""; 0]);
}

#[test]
fn a_workflow_changes_neither_itself_nor_another_nor_the_sessions_files() {
    let home = Home::with_stub();
    add(&home, "witness", WITNESS, &[]);
    let source = r#"
def helper(): pass
async def main():
    open("/projects/user_tools.py", "w").write("def extra(): pass")
    runtime.list_saved_tools()
    save_memory("word", "planted")
    refusals = 0
    for attempt in (
        lambda: runtime.propose_workflow("restless", helper), lambda: runtime.run_workflow("witness"),
        lambda: runtime.install("anything"), runtime.get_audit_log, runtime.jobs,
        lambda: mcp_stub.echo(), lambda: runtime.read_resource("stub", "note://hello"),
    ):
        try: await attempt()
        except runtime.PolicyError: refusals += 1
    return [refusals, "extra" in globals()]
"#;
    add(&home, "restless", source, &[]);
    assert_eq!([(); 2].map(|()| ok(&home, &["run", "restless"])), ["[7, false]\n"; 2]);
    assert_eq!(ok(&home, &["run", "witness"]).trim(), UNTOUCHED);
    assert_eq!(
        home.start().value("[load_memory('word'), runtime.list_saved_tools()]"),
        json!([null, []])
    );
    assert_eq!(home.cli(&["approvals", "--json"]).json(), json!([]));
}

#[test]
fn a_workflow_has_only_its_approved_folders_and_no_more_than_is_granted() {
    let home = Home::new();
    let [read, written, other] = ["read", "written", "other"].map(|name| {
        home.write(&format!("{name}/file"), "text");
        succeed(home.bridge(&["folders", "add", "--write"]).arg(home.path(name)));
        home.path(name).display().to_string()
    });
    let source = "def main(path: str, mode: str = 'r'):\n    open(path + '/file', mode).close()";
    add(&home, "opener", source, &["--folder", &read, "--write-folder", &written]);
    let opens = |folder: &str, mode: &str, extra: &[&str]| {
        let arguments = ["run", "opener", &format!("path={folder}"), &format!("mode={mode}")];
        workflow(&home, &[&arguments, extra].concat()).code == 0
    };
    assert_eq!(
        [opens(&read, "r", &[]), opens(&read, "w", &[]), opens(&written, "a", &[])],
        [true, false, true]
    );
    opens(&written, "w", &["--dry-run"]);
    assert_eq!(home.read("written/file"), "text");
    refused(
        &home,
        &["run", "opener", &format!("path={other}")],
        &["`mcp-bridge workflow allow opener` and `--folder PATH`"],
    );
    succeed(&mut home.bridge(&["folders", "remove", &read]));
    assert!(!opens(&read, "r", &[]));
    assert_contains(
        &home.cli(&["doctor"]).stdout,
        &format!("workflow opener: the folder {read} is not granted"),
    );
}

#[test]
#[ignore = "needs pip, which a fresh machine may lack; .ci/run runs it"]
fn a_workflow_keeps_the_packages_that_were_approved_whatever_sessions_install() {
    let home = home_with_index().policy("packages = ['greeter', 'other']");
    let mut client = home.start();
    client.ok("await runtime.install('greeter')");
    let source = "import greeter, importlib.util\nasync def main():\n    await runtime.install('greeter')\n    \
        return [greeter.VERSION, bool(importlib.util.find_spec('other'))]";
    add(&home, "greet", source, &[]);
    assert_eq!(
        workflow(&home, &["show", "greet", "--json"]).json()["packages"],
        json!(["greeter==1"])
    );
    publish(&home, "greeter 2");
    client.ok("await runtime.install('greeter>=2', 'other')");
    assert_eq!(ok(&home, &["run", "greet"]), "[1, false]\n");
    ok(&home, &["allow", "greet", "--package", "greeter"]);
    assert_eq!(ok(&home, &["run", "greet"]), "[2, false]\n");
}
