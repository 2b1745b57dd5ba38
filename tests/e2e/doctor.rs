//! Runtime detection and `mcp-bridge doctor`, on a machine whose engines are dead.

use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::support::{Finished, Home, assert_contains, binary};

fn home_with_dead_engines() -> Home {
    let home = Home::new().env("MCP_BRIDGE_RUNTIME", "auto");
    let socket = home.path("dead.sock");
    drop(UnixListener::bind(&socket).unwrap());
    home.env("CONTAINER_HOST", &socket).env("DOCKER_HOST", format!("unix://{}", socket.display()))
}

#[test]
fn auto_passes_over_dead_engines_and_says_why() {
    let home = home_with_dead_engines();
    assert_eq!(home.start().ok("1"), "1");
    let log = home.mask(&home.read("MCPs/logs/bridge.log"));
    assert_contains(
        &log,
        "Passed over the podman runtime: $HOME/dead.sock: cannot connect: Connection refused",
    );
    assert_contains(
        &log,
        "Passed over the docker runtime: $HOME/dead.sock: cannot connect: Connection refused",
    );
    assert_contains(&log, "Using the builtin runtime");
}

#[test]
fn a_named_runtime_never_falls_back() {
    let home = home_with_dead_engines().env("MCP_BRIDGE_RUNTIME", "docker");
    home.start()
        .run("1")
        .fails_with("the code did not run, because the docker runtime does not work")
        .fails_with("hint: start Docker");
    assert_eq!(home.cli(&["doctor"]).code, 1);
}

#[test]
fn detection_is_tried_again_after_a_failure() {
    let home = home_with_dead_engines();
    let python = home.path("python");
    let home = home.env("MCP_BRIDGE_PYTHON", &python);
    let mut client = home.start();
    client.run("1").fails_with("no sandbox runtime works\npodman: ").fails_with("\nbuiltin: ");
    std::os::unix::fs::symlink(&*crate::support::PYTHON, python).unwrap();
    assert_eq!(client.ok("1"), "1");
}

#[test]
fn doctor_names_each_problem_with_its_fix() {
    let home = home_with_dead_engines().env("MCP_BRIDGE_CPUS", "2").env("PATH", "/usr/bin");
    let mut files = home.stub("files", &[]);
    files["args"].as_array_mut().unwrap().push(json!(home.path("")));
    home.configure("files", files);
    home.configure("missing", json!({"command": "no-such-server"}));
    let finished = home.cli(&["doctor", "--servers"]);
    let varying = ["runtime builtin", "starts, with", "storage:"];
    let report = home.mask(&finished.stdout);
    let stable: Vec<_> =
        report.lines().filter(|line| !varying.iter().any(|part| line.contains(part))).collect();
    assert_eq!((finished.code, report.lines().count() - stable.len()), (0, 3));
    insta::assert_snapshot!(stable.join("\n"));
}

#[test]
fn doctor_explains_a_docker_that_is_a_snap() {
    let home = home_with_dead_engines();
    assert!(!home.cli(&["doctor"]).stdout.contains("snap"));
    let docker = home.write_program("snap/bin/docker", "#!/bin/sh");
    let report = home.env("PATH", docker.parent().unwrap()).cli(&["doctor"]).stdout;
    assert_contains(&report, "WARNING  Docker snap: Docker is installed as a snap");
}

/// A file mounted over the kernel's setting stands in for AppArmor.
#[test]
fn doctor_explains_ubuntus_limit_on_namespaces_and_prints_a_profile_for_this_binary() {
    let home = Home::new();
    let limit = "assert not ctypes.CDLL(None).mount(b'', b'/proc/sys/kernel', b'tmpfs', 0, None)\n\
        Path('/proc/sys/kernel/apparmor_restrict_unprivileged_userns').write_text('1\\n')\n\
        Path('/proc/sys/user/max_user_namespaces').write_text('0')";
    let finished = Finished::of(&mut home.bridge_after(limit, &["doctor"]));
    assert_eq!(finished.code, 1);
    assert_contains(&finished.stdout, "WARNING  AppArmor: it lets only programs with a profile");
    let path = binary().canonicalize().unwrap();
    assert_contains(
        &home.cli(&["doctor", "--apparmor-profile"]).stdout,
        &format!("\nprofile mcp-bridge {path:?} flags=(unconfined) {{\n  userns,\n}}"),
    );
}

#[test]
fn with_no_runtime_doctor_gives_this_systems_command() {
    for (manager, command) in [
        ("dnf", "run `sudo dnf install podman`"),
        ("brew", "run `brew install podman && podman machine init`"),
    ] {
        let home = home_with_dead_engines().env("MCP_BRIDGE_PYTHON", "/no/python");
        home.write_program(&format!("bin/{manager}"), "#!/bin/sh\n");
        let path = home.path("bin");
        let home = home.env("PATH", path);
        assert_contains(&home.cli(&["doctor"]).stdout, command);
        home.write_program("bin/docker", "#!/bin/sh\n");
        assert!(!home.cli(&["doctor"]).stdout.contains(command));
    }
}
