//! Dry runs of code that needs what a dry run cannot give.

use super::{add, workflow};
use crate::support::{Home, assert_contains};

#[test]
fn a_plan_is_shown_whole_and_can_never_be_sent() {
    let home = Home::with_stub();
    let source = "async def main():
    with runtime.plan() as plan:
        for n in (1, 2): await mcp_stub.write(id=n)
    print(plan)
    results = await plan.apply()
    await mcp_stub.write(id=len(results) + 1)
    results[0].json()";
    add(&home, "planned", source, &["--allow", "stub/write"]);
    let finished = workflow(&home, &["run", "planned", "--dry-run"]);
    let shown = finished.stdout + &finished.stderr;
    for part in ["2 writes, none sent", r#"{"id":3}"#, "had to stop at line 7"] {
        assert_contains(&shown, part);
    }
    assert!(!home.cli(&["plans", "1"]).stdout.contains("pending"));
    assert!(home.journal("stub", "write").is_empty());
}

#[test]
fn each_way_of_using_a_result_is_named_and_any_other_error_gets_a_note() {
    let home = Home::with_stub();
    let grouped = "class Group(Exception): pass
    try: (await mcp_stub.write(id=1)).data
    except Exception as error: group = Group(); group.exceptions = (error,)
    raise group";
    for (body, note) in [
        ("json.loads(await mcp_stub.write(id=1))", "needs the result of a write"),
        (grouped, "needs the result of a write"),
        ("import sqlite3; sqlite3.connect('/projects/a.db')", "In a dry run, files are read-only"),
    ] {
        add(&home, "tried", &format!("async def main():\n    {body}"), &["--allow", "stub/write"]);
        assert_contains(&workflow(&home, &["run", "tried", "--dry-run"]).stderr, note);
    }
}
