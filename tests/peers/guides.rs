//! Runs each guide's commands in one shell, as a reader would, and looks for the output that it shows.
//!
//! `npx` and `uvx` are stand-ins, which start the installed copies of the real servers.

use std::os::unix::fs::symlink;

use crate::support::{Finished, Home, PYTHON, binary, free_port, repository};
use crate::{home_with_an_index, tool};

/// At its end, the shell shows the last block's output and stops what runs in the background.
const PREAMBLE: &str = "set -e; id=; exec 3>&1
trap 'cat ~/block.out >&3; kill $(jobs -p) 2>&- || true; wait' EXIT\n";
const NEXT_BLOCK: &str = "== next block ==";
/// Sets `id` to the first ID that a block has printed, which a reader would copy.
const FIND_AN_ID: &str =
    r#"[ -n "$id" ] || id=$(grep -oE '\b[0-9a-f]{12}\b' ~/block.out | head -1)"#;

fn home_with_the_commands() -> Home {
    let home = home_with_an_index();
    let (of_node, of_python) = (tool("node_modules/.bin"), tool("venv/bin"));
    let npx = format!("name=${{2#*/}}; shift 2; exec {}/mcp-$name \"$@\"", of_node.display());
    home.write_program("bin/npx", &format!("#!/bin/sh\n{npx}\n"));
    home.write_program("bin/uvx", &format!("#!/bin/sh\nexec {}/$1\n", of_python.display()));
    symlink(binary(), home.path("bin/mcp-bridge")).unwrap();
    symlink(&*PYTHON, home.path("bin/python3")).unwrap();
    let path = format!("{}:{}", home.path("bin").display(), std::env::var("PATH").unwrap());
    home.env("PATH", path)
}

/// Whether `output` has each line of `shown` in order, where `…` stands for any text.
fn shows(output: &str, shown: &str) -> bool {
    let squeezed = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let output = squeezed(output);
    let mut parts = shown.split(['…', '\n']).map(squeezed);
    parts.try_fold(&*output, |rest, part| Some(rest.split_once(&part)?.1)).is_some()
}

fn follow(guide: &str) {
    let path = repository().join(format!("docs/guides/{guide}.md"));
    let text = std::fs::read_to_string(path).unwrap().replace("8765", &free_port().to_string());
    let mut steps: Vec<(&str, &str)> = Vec::new();
    for block in text.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push((commands, "")),
            ("text", shown) => steps.last_mut().unwrap().1 = shown,
            (kind, _) => panic!("a block of {kind:?} would not be checked"),
        }
    }
    let mut script = PREAMBLE.to_owned();
    for (commands, _) in &steps {
        let commands = commands.replace(" ID ", " $id ").replace(" RUN ", " $id ");
        script += &format!(
            "{{\n{commands}}} >~/block.out 2>&1\n{FIND_AN_ID}\ncat ~/block.out; echo '{NEXT_BLOCK}'\n"
        );
    }
    let finished = Finished::of(home_with_the_commands().command("bash").args(["-c", &script]));
    assert_eq!(finished.code, 0, "{}{}", finished.stdout, finished.stderr);
    let outputs = Vec::from_iter(finished.stdout.split(NEXT_BLOCK));
    assert_eq!(outputs.len(), steps.len() + 1);
    for ((commands, shown), output) in steps.iter().zip(outputs) {
        assert!(shows(output, shown), "{commands}printed\n{output}\nand not\n{shown}");
    }
}

#[test]
fn the_first_ten_minutes() {
    follow("first-steps");
}

#[test]
fn a_report_from_files_and_a_database() {
    follow("report");
}

#[test]
fn many_writes_safely() {
    follow("many-writes");
}

#[test]
fn tidying_a_folder_and_undoing_it() {
    follow("tidy-and-undo");
}

#[test]
fn two_accounts_of_one_service() {
    follow("two-accounts");
}

#[test]
fn a_team() {
    follow("team");
}
