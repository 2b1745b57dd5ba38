//! What is particular to the builtin sandbox.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{
    Finished, Home, PYTHON, assert_contains, eventually, processes_marked, succeed,
};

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

#[test]
fn extended_attributes_cannot_be_written() {
    let code = "import errno, os\ntry: os.setxattr('/projects', 'user.a', b'1')\n\
                except OSError as error: print(error.errno == errno.ENOTSUP)";
    assert_eq!(home().start().ok(code), "True");
}

fn find_in(directory: &Path, prefix: &str) -> PathBuf {
    let mut paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.find(|path| path.file_name().unwrap().to_str().unwrap().starts_with(prefix)).unwrap()
}

#[test]
fn a_damaged_cache_is_rebuilt() {
    let home = home();
    let works = || assert_eq!(home.cli(&["exec", "-c", "6 * 7"]).stdout, "42\n");
    works();
    let package = find_in(&home.path("MCPs/cache"), "guest-").join("guest");
    let bytecode = find_in(&package.join("loop/__pycache__"), "runner.");
    let answer = find_in(&home.path("MCPs/cache/python"), "");
    for path in [&bytecode, &package.join("loop/runner.py"), &answer] {
        let sound = fs::read(path).unwrap();
        let half = &sound[..sound.len() / 2];
        for damaged in [half.to_vec(), [half, &vec![0; sound.len() - half.len()]].concat()] {
            fs::write(path, &damaged).unwrap();
            works();
            assert_ne!(fs::read(path).unwrap(), damaged, "{}", path.display());
        }
    }

    let mut well_formed: serde_json::Value =
        serde_json::from_slice(&fs::read(&answer).unwrap()).unwrap();
    well_formed["interpreter"]["executable"] = "/bin/sh".into();
    fs::write(&answer, well_formed.to_string()).unwrap();
    works();

    for folder in [package.join("loop"), package] {
        fs::remove_dir_all(&folder).unwrap();
        fs::write(&folder, "not a directory").unwrap();
        works();
        assert!(bytecode.exists());
    }
}

#[test]
fn a_new_session_uses_a_store_that_was_restored_from_a_copy() {
    let home = home();
    let mut client = home.start();
    client.ok("1");
    let name = home.path("").file_name().unwrap().to_str().unwrap().to_owned();
    eventually("a spare sandbox has mounted the store", || {
        let mounts = |pid| fs::read_to_string(format!("/proc/{pid}/mountinfo")).unwrap_or_default();
        let interpreters = processes_marked("guest.main").into_iter();
        interpreters.filter(|pid| mounts(*pid).contains(&name)).count() == 2
    });
    fs::rename(home.path("MCPs/user_tools"), home.path("moved")).unwrap();
    home.write("MCPs/user_tools/restored", "");
    let code = "import os; open('/projects/new', 'w').close(); sorted(os.listdir('/projects'))";
    let reply = client.call(serde_json::json!({"code": code, "session": "new"}));
    assert_eq!(reply.success(), "['new', 'restored']");
    assert!(!home.path("moved/new").exists());
}
