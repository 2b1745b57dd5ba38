//! Official clients drive the bridge, which drives official servers.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Finished, Home, binary, repository, succeed};
use crate::{node, python, tool};

/// A home with the filesystem and git servers, the script, and what it must print.
fn repository_task() -> (Home, String, String) {
    let home = Home::new();
    home.configure(
        "files",
        json!({"command": tool("node_modules/.bin/mcp-server-filesystem"), "args": [repository()]}),
    );
    home.configure("git", json!({"command": tool("venv/bin/mcp-server-git")}));
    let code = format!(
        "REPOSITORY = {}\n{}",
        json!(repository()),
        include_str!("scripts/repository_summary.py")
    );
    let files = std::fs::read_dir(repository()).unwrap().map(|entry| entry.unwrap().path());
    let pages = files.filter(|path| path.extension() == Some("md".as_ref()));
    let lines: Vec<_> =
        pages.map(|page| std::fs::read_to_string(page).unwrap().lines().count()).collect();
    let commit = succeed(Command::new("git").args(["rev-parse", "HEAD"]).current_dir(repository()));
    (
        home,
        code,
        format!(
            "{} pages, {} lines, at {}",
            lines.len(),
            lines.iter().sum::<usize>(),
            commit.trim()
        ),
    )
}

fn python_client(home: &Home, mode: &str, code: &str) -> Value {
    Finished::of(python(home, "python_client.py").arg(binary()).args([mode, code])).json()
}

#[test]
fn the_python_client_works_in_both_eras() {
    let (home, code, summary) = repository_task();
    for (mode, version) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
        let expected =
            json!({"version": version, "tools": ["run_python"], "text": summary, "questions": []});
        assert_eq!(python_client(&home, mode, &code), expected);
    }
}

#[test]
fn the_typescript_client_works() {
    let (home, code, summary) = repository_task();
    let report = Finished::of(node(&home, "typescript_client.cjs").arg(binary()).arg(code)).json();
    assert_eq!(report, json!({"tools": ["run_python"], "text": summary}));
}

#[test]
fn the_typescript_client_gets_a_job_as_a_task() {
    let home = Home::new();
    let mut client = node(&home, "typescript_tasks.cjs");
    let seen = Finished::of(client.arg(binary()).arg("await asyncio.sleep(2); 6 * 7")).json();
    assert_eq!(
        seen,
        json!(["taskCreated working", "taskStatus working", "taskStatus completed", "result 42"])
    );
}

#[test]
fn a_virtual_environment_made_by_uv_works() {
    let home = Home::new();
    succeed(
        home.command(tool("venv/bin/uv"))
            .args(["venv", "--python"])
            .arg(tool("python-3.14/bin/python")),
    );
    let python = home.path("project/.venv/bin/python");
    let code = "import sqlite3, ssl, sys; sys.version_info[:2]";
    assert_eq!(home.env("MCP_BRIDGE_PYTHON", python).start().ok(code), "(3, 14)");
}

#[test]
fn the_python_client_answers_an_approval_in_both_eras() {
    for mode in ["legacy", "auto"] {
        let home = Home::with_stub().policy("ask = ['stub/write']");
        let report = python_client(&home, mode, "(await mcp_stub.write(id=7)).data");
        let question = "Allow this call?\nTool: stub/write\nRule: ask = [\"stub/write\"]\nArguments: \n  \"id\": 7";
        assert_eq!(
            (&report["text"], &report["questions"]),
            (&json!("{'written': 7}"), &json!([question]))
        );
        assert_eq!(home.journal("stub", "write"), ["7"]);
    }
}
