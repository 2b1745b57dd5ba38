//! Workflows, as the commands add and run them.

mod calling;
mod dry_runs;
mod proposals;
pub mod schedules;
pub mod sharing;
mod tampering;

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Daemon, Finished, Home, assert_contains, await_exit, eventually, succeed};

const REPORT: &str = r#"
async def main(month: str, top: int = 10) -> str:
    """The month's sales, as a spreadsheet."""
    row = (await mcp_stub.echo(month=month, top=top)).data
    await mcp_stub.write(id=month)
    deliver(json.dumps(row).encode(), "sales.json")
    return f"{row['month']} has {row['top']}"
"#;
const REPORT_TOOLS: &[&str] = &["--allow", "stub/echo", "stub/write"];
/// Its second write is answered once the gate `go` opens.
const SLOW: &str =
    "async def main():\n    await mcp_stub.write(id=1)\n    await mcp_stub.write(id=2, then='go')";

fn workflow(home: &Home, arguments: &[&str]) -> Finished {
    home.cli(&[&["workflow"], arguments].concat())
}

#[track_caller]
pub fn ok(home: &Home, arguments: &[&str]) -> String {
    succeed(&mut home.bridge(&[&["workflow"], arguments].concat()))
}

#[track_caller]
fn refused(home: &Home, arguments: &[&str], parts: &[&str]) -> i32 {
    let finished = workflow(home, arguments);
    assert_ne!(finished.code, 0, "{finished:?}");
    parts.iter().for_each(|part| assert_contains(&finished.stderr, part));
    finished.code
}

#[track_caller]
pub fn add(home: &Home, name: &str, source: &str, options: &[&str]) {
    home.write("project/flow.py", source);
    ok(home, &[&["add", name, "flow.py", "--yes"], options].concat());
}

/// Newest first.
fn history(home: &Home, name: &str) -> Vec<Value> {
    workflow(home, &["history", name, "--json", "--limit=200"]).json().as_array().unwrap().clone()
}

#[track_caller]
fn await_statuses(home: &Home, name: &str, statuses: &[&str]) -> Vec<Value> {
    eventually(&format!("the runs of {name} are {statuses:?}"), || {
        history(home, name).iter().map(|run| &run["status"]).eq(statuses)
    });
    history(home, name)
}

fn in_the_background(home: &Home, arguments: &[&str]) -> Daemon {
    Daemon(home.bridge(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
}

#[test]
fn a_file_becomes_a_workflow_that_runs_with_checked_arguments() {
    let home = Home::with_stub().policy("writes = 'ask'");
    let saved_on_windows = format!("\u{feff}{}", REPORT.replace('\n', "\r\n"));
    add(&home, "report", &saved_on_windows, REPORT_TOOLS);
    assert_eq!(ok(&home, &["run", "report", "month=2026-10"]), "2026-10 has 10\n");
    let code_like = "'); import os; os._exit(3) # \"\"\" {x}=1";
    let run = workflow(&home, &["run", "report", &format!("month={code_like}"), "top=3", "--json"])
        .json();
    assert_eq!(run["result"], format!("{code_like} has 3"));
    assert_eq!(run["writes"][0]["state"], "completed");
    assert_eq!(run["files"][0]["name"], "sales-2.json");
    for (arguments, cause) in [
        (&["top=3"][..], "it needs a value for month"),
        (&["month=1", "top=many"], "top must be int, and not \"many\""),
        (&["month=1", "tpo=3"], "it has no parameter \"tpo\""),
        (&["month=1", "month=2"], "month is given twice"),
        (&["2026-10"], "is not NAME=VALUE"),
    ] {
        let hint = "it takes month: str, top: int = 10";
        assert_eq!(refused(&home, &[&["run", "report"], arguments].concat(), &[cause, hint]), 2);
    }
    assert_eq!(home.journal("stub", "write"), ["2026-10", code_like]);
    let listed = &workflow(&home, &["list", "--json"]).json()[0];
    assert_eq!(listed["description"], "The month's sales, as a spreadsheet.");
    assert_eq!(listed["last_run"]["status"], "success");
    assert_eq!(history(&home, "report").len(), 2);
    refused(&home, &["run", "reprot"], &["there is no workflow \"reprot\"", "report"]);
}

#[test]
fn a_source_is_read_without_being_run_and_refused_with_its_cause() {
    let home = Home::with_stub();
    let source = "import os, datetime\nos._exit(7)\ndef main(day: datetime.date, tags: list[str] | None = None): pass";
    add(&home, "exits", source, &[]);
    let schema = &workflow(&home, &["show", "exits", "--json"]).json()["input_schema"];
    assert_eq!(schema["properties"]["day"], json!({"type": "string", "format": "date"}));
    assert_eq!(workflow(&home, &["run", "exits", "day=2026-10-31"]).code, 7);
    for (source, cause) in [
        ("def mian(): pass", "no function called main"),
        ("def main(:", "line 1"),
        ("def main(*parts): pass", "name each parameter"),
        ("def main(rows: set[int]): pass", "`rows: set[int]` cannot be"),
        ("def main(): pass\nmain()", "line 2 calls main"),
    ] {
        home.write("project/bad.py", source);
        refused(&home, &["add", "bad", "bad.py"], &["bad.py", cause]);
    }
    refused(&home, &["add", "../up", "flow.py"], &["cannot be a workflow's name"]);
    refused(&home, &["add", "bad", "flow.py", "--allow", "stub/ehco"], &["no tool 'ehco'", "echo"]);
    refused(&home, &["add", "bad", "flow.py", "--folder", "."], &["is not granted"]);
    assert_eq!(workflow(&home, &["list", "--json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn arguments_get_their_python_types_and_the_exit_status_is_the_runs() {
    let home = Home::new().env("MCP_BRIDGE_TIMEOUT", "1");
    let source = "import asyncio, sys\nfrom datetime import date\n\
        def main(day: date, rate: float = 1, code: int = 0):\n    \
            asyncio.run(asyncio.sleep(1.2 * (code == 0)))\n    print(repr(day), repr(rate))\n    sys.exit(code)\n\
        if __name__ == '__main__':\n    main(None)";
    add(&home, "typed", source, &[]);
    assert_eq!(
        ok(&home, &["run", "typed", "day=2026-10-31", "rate=2"]),
        "datetime.date(2026, 10, 31) 2.0\n"
    );
    assert_eq!(workflow(&home, &["run", "typed", "day=2026-10-31", "code=5"]).code, 5);
    add(&home, "endless", "def main():\n    while True: pass", &[]);
    let home = home.env("MCP_BRIDGE_MAX_JOB_TIME", "1");
    assert_eq!(refused(&home, &["run", "endless"], &["MCP_BRIDGE_MAX_JOB_TIME"]), 124);
}

#[test]
fn only_approved_tools_are_called_and_the_policys_denials_win() {
    let home = Home::with_stub();
    home.write("project/flow.py", REPORT);
    let added = workflow(&home, &["add", "report", "flow.py", "--allow", "stub/ech*"]);
    assert_contains(&added.stderr, "the code names stub/write, which it may not use");
    let run = ["run", "report", "month=may"];
    refused(
        &home,
        &run,
        &["stub/write was not sent", "`mcp-bridge workflow allow report stub/write`"],
    );
    ok(&home, &["allow", "report", "stub/write"]);
    ok(&home, &run);
    let home = home.policy("deny = ['stub/write']");
    refused(&home, &run, &["the user's policy denies it"]);
    assert_eq!(home.journal("stub", "write"), ["may"]);
    let doctor = home.cli(&["doctor"]).stdout;
    assert_contains(&doctor, "workflow report: it cannot call stub/write: the policy denies it");
    assert_contains(&doctor, "workflow report: its run at ");
    std::fs::remove_file(home.path("MCPs/stub.json")).unwrap();
    assert_contains(&home.cli(&["doctor"]).stdout, "it cannot call stub/echo: Unknown MCP server");
}

#[test]
fn a_tool_that_was_approved_as_a_read_is_refused_once_it_writes() {
    let home = Home::with_stub().policy("read_only = ['stub/write']");
    add(&home, "report", REPORT, REPORT_TOOLS);
    assert_eq!(workflow(&home, &["show", "report", "--json"]).json()["may_write"], false);
    let home = home.policy("");
    refused(&home, &["run", "report", "month=may"], &["approved as read-only, and no longer is"]);
    assert_eq!(home.journal("stub", "write"), [""; 0]);
}

#[test]
fn a_dry_run_changes_nothing_and_says_where_it_had_to_stop() {
    let home = Home::with_stub();
    let source = "async def main(stop: str = ''):\n    \
        with runtime.plan() as plan:\n        await mcp_stub.write(id=1)\n    await plan.apply()\n    \
        made = await mcp_stub.write(id=2)\n    \
        if stop == 'result': print(made.data)\n    \
        if stop == 'memory': save_memory('seen', 1)\n    \
        await mcp_stub.write(id=3)";
    add(&home, "steps", source, &["--allow", "stub/write"]);
    let whole = ok(&home, &["run", "steps", "--dry-run"]);
    assert_contains(&whole, "recorded 3 writes, and sent none");
    assert_contains(&whole, "3  stub.write {\"id\":3}");
    for (stop, why) in [
        (
            "stop=result",
            "line 6, `if stop == 'result': print(made.data)`, which needs the result of a write",
        ),
        ("stop=memory", "which changes a file or a memory"),
    ] {
        let stopped = workflow(&home, &["run", "steps", stop, "--dry-run"]);
        assert_contains(&stopped.stdout, "recorded 2 writes");
        assert_contains(&stopped.stderr, why);
    }
    assert_eq!(home.journal("stub", "write"), [""; 0]);
    ok(&home, &["run", "steps"]);
    assert_eq!(home.journal("stub", "write"), ["1", "2", "3"]);
}

#[test]
fn a_change_is_shown_and_approved_and_an_earlier_version_can_be_restored() {
    let home = Home::with_stub();
    add(&home, "report", REPORT, REPORT_TOOLS);
    home.write("project/flow.py", REPORT.replace("has", "counts"));
    let change =
        ["add", "report", "flow.py", "--allow", "stub/echo", "stub/write", "stub/delete_all"];
    let lines = [
        "| -    return f\"{row['month']} has",
        "| +    return",
        "NEW: stub/delete_all (writes)",
        "--yes",
    ];
    refused(&home, &change, &lines);
    let run = || ok(&home, &["run", "report", "month=may"]);
    assert_eq!(run(), "may has 10\n");
    assert_eq!(
        ok(&home, &["add", "report", "flow.py", "--yes"]),
        "Workflow report is at version 2.\n"
    );
    assert_eq!(run(), "may counts 10\n");
    assert_contains(&ok(&home, &["show", "report", "--version=1"]), "has {row");
    refused(&home, &["restore", "report", "9", "--yes"], &["has no version 9"]);
    assert_eq!(
        ok(&home, &["restore", "report", "1", "--yes"]),
        "Workflow report is at version 3.\n"
    );
    assert_eq!(run(), "may has 10\n");
}

#[test]
fn cancelling_or_removing_stops_a_run_and_a_new_workflow_inherits_nothing() {
    let home = Home::with_stub();
    let source = format!("{SLOW}\nprint(update_memory('runs', lambda n: (n or 0) + 1))");
    add(&home, "slow", &source, &["--allow", "stub/write"]);
    for (round, command) in [(1, "cancel"), (2, "remove")] {
        let mut running = in_the_background(&home, &["workflow", "run", "slow"]);
        home.await_journal("stub", "write", 2 * round);
        assert_eq!(workflow(&home, &[command, "slow", "--json"]).json()["name"], "slow");
        assert_eq!(await_exit(&mut running.0).code(), Some(1));
        if command == "cancel" {
            assert_eq!(history(&home, "slow")[0]["status"], "cancelled");
        }
    }
    home.open_gate("go");
    add(&home, "slow", &source, &["--allow", "stub/write"]);
    assert_eq!([(); 2].map(|()| ok(&home, &["run", "slow"])), ["1\n", "2\n"]);
}

#[test]
fn a_generator_is_refused_and_a_union_takes_its_first_member_that_fits() {
    let home = Home::new();
    home.write("project/flow.py", "async def main():\n    yield 1");
    refused(&home, &["add", "lazy", "flow.py", "--yes"], &["main has a `yield`"]);
    let source = "from datetime import date
def main(a: date | str, b: str | None | date):
    def kinds(): yield from (type(it).__name__ for it in (a, b))
    return ' '.join(kinds())";
    add(&home, "kinds", source, &[]);
    assert_eq!(ok(&home, &["run", "kinds", "a=2026-10-01", "b=2026-10-01"]), "date str\n");
    assert_eq!(ok(&home, &["run", "kinds", "a=soon", "b=soon"]), "str str\n");
}

#[test]
fn the_hint_for_a_read_only_folder_works_and_history_has_the_changes() {
    let home = Home::new();
    home.write("data/old", "");
    succeed(&mut home.bridge(&["folders", "add", "~/data", "--write"]));
    let source = format!("def main():\n    open({:?}, 'w').close()", home.path("data/new"));
    add(&home, "writer", &source, &["--folder", "~/data"]);
    refused(&home, &["run", "writer"], &["approved only to read", "--write-folder PATH"]);
    ok(&home, &["allow", "writer", "--write-folder", "~/data"]);
    ok(&home, &["allow", "writer", "--folder", "~/data"]);
    ok(&home, &["run", "writer"]);
    assert_contains(&ok(&home, &["history", "writer"]), "files: 1 created in ~/data");
}

#[test]
fn a_failure_stands_until_a_run_succeeds() {
    let home = Home::with_stub();
    let source =
        "async def main(then: str):\n    assert then\n    await mcp_stub.write(id=1, then=then)";
    add(&home, "flaky", source, &["--allow", "stub/write"]);
    let is_reported = || home.cli(&["doctor"]).stdout.contains("failed: AssertionError");
    refused(&home, &["run", "flaky", "then="], &["AssertionError"]);
    let _running = in_the_background(&home, &["workflow", "run", "flaky", "then=go"]);
    home.await_journal("stub", "write", 1);
    assert!(is_reported());
    home.open_gate("go");
    await_statuses(&home, "flaky", &["success", "failed"]);
    assert!(!is_reported());
}
