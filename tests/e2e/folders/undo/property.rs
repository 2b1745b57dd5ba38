//! Random changes over several runs that end in every way, and then their undo.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{Sandboxed, snapshot, undo, undoable_runs};
use crate::support::{Finished, PYTHON, is_as_in_a_vm, succeed};

const CHANGES: &str = include_str!("../../../fixtures/random_changes.py");
const DATABASES: &str = "import sqlite3
for name, mode in [('db', 'delete'), ('wal.db', 'wal')]:
    sqlite3.connect(name).executescript(f'pragma synchronous = off; pragma journal_mode = {mode}; create table t (x)').connection.close()";

fn fill(Sandboxed { home, folder }: &Sandboxed) {
    for path in ["a", "b/a", "b/b/c", "b/b/d", "c/e", "d"] {
        home.write(&format!("data/{path}"), format!("the first {path}"));
    }
    home.write("data/c/large", vec![7; (1 << 20) + 1]);
    fs::hard_link(folder.join("a"), folder.join("c/a")).unwrap();
    symlink("b/a", folder.join("e")).unwrap();
    succeed(home.command(&*PYTHON).args(["-c", DATABASES]).current_dir(folder));
}

fn change_and_undo(seed: u64) {
    let sandboxed = Sandboxed::new();
    fill(&sandboxed);
    let Sandboxed { home, folder } = &sandboxed;
    let (first, mut client) = (snapshot(folder), home.start());
    // `bindfs` keeps a removed file that is still open under a hidden name, which the changes would
    // then pick.
    let closes = u8::from(is_as_in_a_vm());
    for number in 0..6 {
        let start = format!(
            "{CHANGES}\nos.chdir({})\nchange('{seed} {number}', 40, {closes})",
            json!(folder)
        );
        match (seed + number) % 6 {
            0 | 1 => drop(client.ok(&start)),
            2 => drop(client.run(&format!("{start}\n1 / 0")).fails_with("ZeroDivisionError")),
            3 => {
                let code = format!("{start}\nwhile True: pass");
                client.call(json!({"code": code, "timeout": 2})).fails_with("Timeout");
            }
            4 => drop(client.run(&format!("{start}\nos._exit(9)")).fails_with("status 9")),
            _ => {
                client.finish();
                // The bridge dies just before a change, or just after one.
                let mut bridge = home.bridge(&[
                    "exec",
                    "-c",
                    &format!("{start}\nchange({seed}, 999, {closes})"),
                ]);
                let died =
                    Finished::of(bridge.env("MCP_BRIDGE_FAULT_EXIT", (90 + seed).to_string()));
                assert_eq!(died.code, 137, "seed {seed}: {}", died.stderr);
                client = home.start();
            }
        }
    }
    client.finish();
    let (last, runs) = (snapshot(folder), undoable_runs(home));
    assert_ne!(last, first, "seed {seed}");
    for (run, steps) in runs.iter().rev().zip(1 + seed % 7..) {
        let mut killed = home.bridge(&["undo", run, "--yes"]);
        Finished::of(killed.env("MCP_BRIDGE_FAULT_EXIT", (3 * steps).to_string()));
        let Finished { code, stdout, stderr } = undo(home, &[run]);
        assert_eq!(code, 0, "seed {seed}, run {run}: {stdout}{stderr}");
    }
    assert_eq!(snapshot(folder), first, "seed {seed}");

    for undoing in undoable_runs(home)[runs.len()..].iter().rev() {
        let Finished { code, stdout, stderr } = undo(home, &[undoing]);
        assert_eq!(code, 0, "seed {seed}, undo {undoing}: {stdout}{stderr}");
    }
    assert_eq!(snapshot(folder), last, "seed {seed}");
    // A directory without write access would keep the home from being deleted.
    succeed(home.command("chmod").args(["-R", "u+rwX"]).arg(folder));
}

/// `MCP_BRIDGE_TEST_SEEDS=100..200` tries other seeds.
#[test]
fn undoing_the_runs_last_first_gives_back_the_first_tree() {
    let seeds = std::env::var("MCP_BRIDGE_TEST_SEEDS").unwrap_or("0..3".into());
    let (first, end) = seeds.split_once("..").unwrap();
    (first.parse().unwrap()..end.parse().unwrap()).for_each(change_and_undo);
}
