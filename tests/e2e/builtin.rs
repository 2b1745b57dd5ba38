//! What is particular to the builtin sandbox.
#![cfg(target_os = "linux")]

use std::path::PathBuf;
use std::process::Command;

use crate::support::{Finished, Home, PYTHON, assert_contains, eventually, succeed};

fn home() -> Home {
    Home::new().env("MCP_BRIDGE_RUNTIME", "builtin")
}

/// Returns the new virtual environment's interpreter and its directory of packages.
fn environment_with_greeting(home: &Home, how: &str) -> (PathBuf, String) {
    succeed(
        Command::new(&*PYTHON).args(["-m", "venv", "--without-pip", how]).arg(home.path("venv")),
    );
    let python = home.path("venv/bin/python");
    let site = succeed(
        Command::new(&python).args(["-c", "import site; print(site.getsitepackages()[0])"]),
    );
    home.write(&format!("{}/greeting.py", site.trim()), "WORD = 'hello'");
    (python, site.trim().to_owned())
}

#[test]
fn a_virtual_environment_lends_its_packages_and_nothing_else() {
    for how in ["--symlinks", "--copies"] {
        let home = home();
        let (python, site) = environment_with_greeting(&home, how);
        home.write(&format!("{site}/editable.pth"), home.path("stub").to_str().unwrap());
        let code = format!(
            "import greeting, os; greeting.WORD, os.path.exists('{}')",
            home.path("").display()
        );
        assert_eq!(home.env("MCP_BRIDGE_PYTHON", python).start().ok(&code), "('hello', False)");
    }
}

#[test]
fn a_shim_on_the_path_leads_to_the_real_interpreter() {
    let home = home();
    home.write_program("shims/python3", &format!("#!/bin/sh\nexec '{}' \"$@\"", PYTHON.display()));
    home.write("project/json.py", "raise SystemExit('the probe imported from the project')");
    let shims = home.path("shims");
    let home = home.env("PATH", shims).env("MCP_BRIDGE_PYTHON", "");
    assert_eq!(home.start().ok("import os; os.system('python3 -c \"print(6 * 7)\"')"), "42\n0");
}

#[test]
fn a_change_behind_a_shim_reaches_a_later_bridge() {
    let home = home();
    let (other_python, _) = environment_with_greeting(&home, "--symlinks");
    let choice = home.path("choice");
    let script = format!("#!/bin/sh\nread python <'{}'; exec \"$python\" \"$@\"", choice.display());
    let shim = home.write_program("python", &script);
    let home = home.env("MCP_BRIDGE_PYTHON", shim);
    let has_greeting = || home.cli(&["exec", "-c", "import greeting"]).code == 0;
    home.write("choice", PYTHON.to_str().unwrap());
    assert!(!has_greeting());

    home.write("choice", other_python.to_str().unwrap());
    let mut checking_bridge = home.start();
    checking_bridge.ok("1");
    eventually("the new interpreter is used", has_greeting);
}

#[test]
fn new_namespaces_and_tampering_with_init_are_refused() {
    let code = r#"
import ctypes, os, resource
print(ctypes.CDLL(None).unshare(0x10000000), ctypes.CDLL(None).memfd_create(b"hidden", 0))
for attempt in (lambda: resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0)), lambda: os.setpriority(0, 1, 19),
                lambda: open("/proc/1/mem", "rb")):
    try: attempt()
    except OSError: print("refused")
os.kill(1, 9)
"#;
    assert_eq!(home().start().ok(code), "-1 -1\nrefused\nrefused\nrefused");
}

#[test]
fn without_a_python_the_code_does_not_run() {
    let finished =
        home().env("MCP_BRIDGE_PYTHON", "/nowhere/python").cli(&["exec", "-c", "print('ran')"]);
    assert_eq!((finished.code, &*finished.stdout), (1, ""));
    assert_contains(&finished.stderr, "/nowhere/python was not found");
    assert_contains(&finished.stderr, "name one in MCP_BRIDGE_PYTHON");
}

#[test]
fn where_user_namespaces_are_forbidden_the_error_names_the_ways_out() {
    let finished = Finished::of(
        &mut home().bridge_denied("max_user_namespaces", &["exec", "-c", "print('ran')"]),
    );
    assert_eq!((finished.code, &*finished.stdout), (1, ""));
    assert_contains(&finished.stderr, "cannot create namespaces");
    assert_contains(&finished.stderr, "install Podman or Docker, or allow user namespaces");
}
