//! `mcp-bridge exec`.

use crate::support::{Finished, Home, assert_contains, repository};

#[test]
fn it_prints_the_output_and_exits_with_the_code() {
    let finished = Home::new().cli(&[
        "exec",
        "-c",
        "import sys; print('a\\n\\nb'); print('c', file=sys.stderr); sys.exit(7)",
    ]);
    assert_eq!((finished.code, &*finished.stdout), (7, "a\n\nb\n"));
    assert_eq!(finished.stderr, "c\nerror: Sandbox error: exit code 7\n");
}

#[test]
fn it_reads_files_and_stdin() {
    let home = Home::with_stub();
    home.write("project/script.py", "\u{feff}print(await runtime.list_servers())\r\n");
    assert_eq!(home.cli(&["exec", "script.py", "--server", "stub"]).stdout, "('stub',)\n");
    let script = std::fs::File::open(home.path("project/script.py")).unwrap();
    assert_eq!(Finished::of(home.bridge(&["exec", "-"]).stdin(script)).stdout, "('stub',)\n");
    assert_contains(
        &home.cli(&["exec", "missing.py"]).stderr,
        "error: cannot read missing.py: No such file",
    );
}

#[test]
fn a_timeout_exits_with_124() {
    let finished = Home::new().cli(&["exec", "--timeout", "1", "-c", "while True: pass"]);
    assert_eq!(finished.code, 124);
    assert_contains(&finished.stderr, "error: Timeout: execution exceeded 1s\nhint: --timeout");
}

#[test]
fn a_bad_argument_exits_with_2_and_one_hint() {
    let home = Home::new();
    home.write("project/long.py", "#".repeat((1 << 20) + 1));
    for arguments in
        [&["exec", "-c", ""][..], &["exec", "-c1", "--timeout=soon"], &["exec", "long.py"]]
    {
        let finished = home.cli(arguments);
        assert_eq!(
            (finished.code, finished.stderr.matches("\nhint: ").count()),
            (2, 1),
            "{finished:?}"
        );
    }
}

#[test]
fn the_readmes_example_prints_what_the_readme_shows() {
    let home = Home::new().env("MCP_SERVERS_CONFIG", "examples/servers.json");
    let finished =
        Finished::of(home.bridge(&["exec", "examples/hello.py"]).current_dir(repository()));
    assert_eq!((finished.code, finished.stdout.lines().count()), (0, 1), "{finished:?}");
    assert_contains(include_str!("../../README.md"), &finished.stdout);
}

#[test]
fn runs_are_found_by_what_they_did_to_files() {
    let home = Home::new();
    home.cli(&["exec", "-c", "open('/projects/a', 'w').close()"]);
    assert_contains(&home.cli(&["audit", "--operation", "create"]).stdout, "/projects/a");
    assert_contains(&home.cli(&["audit", "--operation", "delete"]).stdout, "No records match");
}

#[test]
fn it_may_run_as_long_as_a_job_and_says_at_once_if_that_is_less_than_was_asked() {
    let home = Home::new();
    assert_eq!(home.cli(&["exec", "--timeout", "300", "-c", "pass"]).stderr, "");
    let finished = home.cli(&["exec", "--timeout", "9000", "-c", "import sys; sys.exit('late')"]);
    let notice = "The timeout was lowered to 3600s, the most that MCP_BRIDGE_MAX_JOB_TIME allows.";
    assert!(finished.stderr.starts_with(&format!("{notice}\nlate")), "{finished:?}");

    let home = home.env("MCP_BRIDGE_MAX_TIMEOUT", "1");
    let stderr = home.cli(&["exec", "--timeout", "300", "-c", "while True: pass"]).stderr;
    assert_contains(&stderr, "MCP_BRIDGE_MAX_TIMEOUT allows no longer: raise it");
    assert!(!stderr.contains("background"), "{stderr}");
}
