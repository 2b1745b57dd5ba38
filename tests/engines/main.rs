//! What is particular to Podman and Docker, on the real engines that `.ci/engines start` runs.
//! The tests count containers, so they take turns.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::Digest;
use support::{
    Daemon, Home, assert_contains, eventually, free_port, processes_marked, repository, signal,
    succeed, wheels,
};

const IMAGE: &str = "localhost/mcp-bridge-test:1";

fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn home_on(engine: &str) -> Home {
    let variables =
        succeed(Command::new(repository().join(".ci/engines")).args(["with", engine, "env", "-0"]));
    let ours = variables.split('\0').filter_map(|pair| pair.split_once('='));
    let ours = ours.filter(|(name, _)| {
        ["MCP_BRIDGE_", "DOCKER_", "CONTAINER_HOST", "CONTAINERS_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    });
    ours.fold(Home::new(), |home, (name, value)| {
        home.env(&name.replace("_TEST_RUNTIME", "_RUNTIME"), value)
    })
}

fn cli(home: &Home, engine: &str, arguments: &[&str]) -> String {
    succeed(home.command(format!("/usr/bin/{engine}")).args(arguments))
}

fn containers(home: &Home, engine: &str) -> Vec<String> {
    cli(home, engine, &["ps", "--all", "--quiet", "--filter", "label=mcp-bridge.owner"])
        .lines()
        .map(str::to_owned)
        .collect()
}

fn podman_service(home: &Home) -> Daemon {
    let socket = home.path("podman.sock");
    let _ = std::fs::remove_file(&socket);
    let address = format!("unix://{}", socket.display());
    let service = Daemon(
        home.command("podman")
            .args(["--log-level=error", "system", "service", "--time=0", &address])
            .spawn()
            .unwrap(),
    );
    eventually("the service listens", || UnixStream::connect(&socket).is_ok());
    service
}

#[test]
fn auto_prefers_podman_then_docker() {
    let _turn = take_turn();
    let home = home_on("podman").env("MCP_BRIDGE_RUNTIME", "auto");
    assert_contains(&home.cli(&["doctor"]).stdout, "ok       runtime podman: version ");
    let home = home_on("docker")
        .env("MCP_BRIDGE_RUNTIME", "auto")
        .env("CONTAINER_HOST", "unix:///nowhere/podman.sock");
    let report = home.cli(&["doctor"]).stdout;
    assert_contains(&report, "skipped  runtime podman: /nowhere/podman.sock: cannot connect");
    assert_contains(&report, "ok       runtime docker: version ");
}

#[test]
fn the_current_docker_context_names_the_socket() {
    let _turn = take_turn();
    let home = home_on("docker");
    let address = succeed(home.command("printenv").arg("DOCKER_HOST"));
    let context = json!({"Endpoints": {"docker": {"Host": address.trim()}}});
    home.write(
        &format!(".docker/contexts/meta/{:x}/meta.json", sha2::Sha256::digest("colima")),
        context.to_string(),
    );
    home.write(".docker/config.json", r#"{"currentContext": "colima"}"#);
    assert_eq!(home.env("DOCKER_HOST", "").start().ok("6 * 7"), "42");
}

#[test]
fn doctor_reports_the_limits_that_are_really_in_force() {
    let _turn = take_turn();
    for (engine, verdict) in [
        ("docker", "ok"),
        ("podman", "ok"),
        ("rootless-podman", "warning"),
        ("rootless-docker", "warning"),
    ] {
        let home = home_on(engine).env("MCP_BRIDGE_CPUS", "0.5");
        // The rootless engines' user must be able to reach the mounts.
        let state = tempfile::tempdir().unwrap();
        let mut doctor =
            home.env("MCP_BRIDGE_STATE_DIR", state.path()).bridge(&["doctor", "--json"]);
        succeed(Command::new("install").arg(support::binary()).arg(state.path()));
        if engine.starts_with("rootless") {
            succeed(Command::new("chown").arg("mcp-bridge-ci:").arg(state.path()));
            let mut as_user = Command::new("setpriv");
            as_user
                .args(["--reuid=mcp-bridge-ci", "--regid=mcp-bridge-ci", "--init-groups"])
                .arg(state.path().join("mcp-bridge"));
            as_user
                .args(doctor.get_args())
                .envs(doctor.get_envs().filter_map(|(name, value)| Some((name, value?))));
            doctor = as_user;
        }
        let checks: Vec<Value> = serde_json::from_str(&succeed(doctor.current_dir("/"))).unwrap();
        let limits =
            checks.iter().filter(|check| check["subject"].as_str().unwrap().ends_with(" limit"));
        assert_eq!(
            limits.map(|check| check["verdict"].as_str().unwrap()).collect::<Vec<_>>(),
            [verdict; 3],
            "{engine}"
        );
    }
}

#[test]
fn containers_are_unlogged_and_removed_however_the_bridge_ends() {
    let _turn = take_turn();
    for engine in ["docker", "podman"] {
        for is_killed in [false, true] {
            let home = home_on(engine).env("https_proxy", "http://user:hunter2@127.0.0.1:9");
            let temp = home.path("stub");
            let home = home.env("TMPDIR", &temp);
            let mut client = home.start();
            assert_eq!(client.ok("'hunter2' in open('/proc/1/environ').read()"), "False");
            eventually("there is a spare", || containers(&home, engine).len() == 2);
            let driver = cli(
                &home,
                engine,
                &[
                    "inspect",
                    "--format={{.HostConfig.LogConfig.Type}}",
                    &containers(&home, engine)[0],
                ],
            );
            assert_eq!(driver.trim(), "none");
            assert_eq!(
                processes_marked(&format!("unix://{}", temp.display())).len(),
                usize::from(engine == "podman")
            );
            client.begin(json!({"code": "open('/projects/spinning', 'w')\nwhile True: pass"}));
            home.await_file("MCPs/user_tools/spinning");
            if is_killed {
                signal(client.pid(), Signal::KILL);
            }
            drop(client);
            eventually("the containers are gone", || containers(&home, engine).is_empty());
            eventually("the private service is gone", || {
                processes_marked(temp.to_str().unwrap()).is_empty()
            });
            eventually("the temporary files are gone", || {
                std::fs::read_dir(&temp).unwrap().count() == 1
            });
        }
    }
}

#[test]
fn a_private_service_that_is_slow_gets_to_finish_after_the_bridge_ends() {
    let _turn = take_turn();
    let home = home_on("podman");
    let temp = home.path("stub");
    let home = home.env("TMPDIR", &temp);
    let mut client = home.start();
    client.ok("1");
    let services = || processes_marked(&format!("unix://{}", temp.display()));
    let paused = services();
    paused.iter().for_each(|service| signal(*service, Signal::STOP));
    client.finish();
    paused.iter().for_each(|service| signal(*service, Signal::CONT));
    eventually("the private service is gone", || services().is_empty());
    assert_eq!(containers(&home, "podman"), [""; 0]);
}

#[test]
fn dead_bridges_containers_are_swept_and_live_ones_are_not() {
    let _turn = take_turn();
    let home = home_on("docker");
    let mut live = home.start();
    live.ok("x = 1");
    let label = format!("mcp-bridge.owner={}", home.path("project").display());
    let leftover = cli(
        &home,
        "docker",
        &["run", "--detach", "--network=none", "--label", &label, IMAGE, "sleep", "600"],
    );
    let mut sweeper = home.start();
    sweeper.ok("1");
    eventually("the leftover is gone", || {
        !containers(&home, "docker").iter().any(|id| leftover.starts_with(id))
    });
    assert_eq!(live.ok("x"), "1");
}

#[test]
fn an_engine_that_vanishes_costs_one_call() {
    let _turn = take_turn();
    let home = home_on("podman");
    let service = podman_service(&home);
    let socket = home.path("podman.sock");
    let mut command = home.bridge(&[]);
    command.env("CONTAINER_HOST", socket);
    let mut client = support::Client::start(command, support::Era::Legacy, json!({}));
    let id =
        client.begin(json!({"code": "open('/projects/waiting', 'w'); await asyncio.sleep(99)"}));
    home.await_file("MCPs/user_tools/waiting");
    drop(service);
    client.reply(id).fails_with("podman stopped or restarted");
    client.run("1").fails_with("the code did not run, because the podman runtime does not work");
    let _service = podman_service(&home);
    assert_eq!(client.ok("1"), "1");
    client.finish();
    eventually("the containers are gone", || containers(&home, "podman").is_empty());
}

#[test]
fn an_image_without_bytecode_gets_that_of_its_standard_library_with_the_packages() {
    let _turn = take_turn();
    let home = home_on("docker").env("PIP_NO_INDEX", "1");
    let (name, index) = (home.marker().to_lowercase(), home.path("project"));
    let strip = "find /usr/lib/python3* -name '*.pyc' -delete";
    cli(&home, "docker", &["run", "--network=none", "--name", &name, IMAGE, "sh", "-c", strip]);
    cli(&home, "docker", &["commit", &name, &name]);
    cli(&home, "docker", &["rm", &name]);
    let home = home.env("MCP_BRIDGE_IMAGE", &name).env("PIP_FIND_LINKS", index);
    let compiled = || home.start().ok(&wheels::files_compiled_for("colorsys"));
    assert_eq!(compiled(), "1");
    wheels::publish(&home, "greeter 1");
    succeed(&mut home.bridge(&["packages", "add", "greeter"]));
    assert_eq!(compiled(), "0");
}

#[test]
fn a_missing_image_is_pulled_outside_the_timeout_and_a_failed_pull_says_why() {
    let _turn = take_turn();
    let (builder, port) = (home_on("docker"), free_port());
    let config = json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": builder.path("registry")}}, "http": {"addr": format!("127.0.0.1:{port}")}});
    builder.write("registry.yml", config.to_string());
    let _registry = Daemon::listening(
        Command::new("docker-registry").arg("serve").arg(builder.path("registry.yml")),
        port,
    );
    let (image, name) = (format!("127.0.0.1:{port}/python"), builder.marker());
    let docker = |arguments: &[&str]| cli(&builder, "docker", arguments);
    docker(&[
        "run",
        "--network=none",
        "--name",
        &name,
        IMAGE,
        "sh",
        "-c",
        "head -c 30M /dev/urandom >/pulled",
    ]);
    docker(&["commit", &name, &image]);
    docker(&["rm", &name]);
    docker(&["push", &image]);
    docker(&["rmi", &image]);

    for engine in ["docker", "podman"] {
        let home = home_on(engine).env("MCP_BRIDGE_IMAGE", &image).env("MCP_BRIDGE_TIMEOUT", "1");
        home.write(
            ".config/containers/registries.conf",
            format!("[[registry]]\nlocation = '127.0.0.1:{port}'\ninsecure = true"),
        );
        assert_contains(&home.cli(&["doctor"]).stdout, &format!("has not downloaded {image} yet"));
        let mut client = home.start();
        let id = client.begin_with_progress("import os; os.path.exists('/pulled')");
        client.await_progress(&format!(
            "Pulling {image}{}",
            if engine == "docker" { ": " } else { "" }
        ));
        assert_eq!(client.reply(id).success(), "True");
        client.finish();
        eventually("the containers are gone", || containers(&home, engine).is_empty());
        cli(&home, engine, &["rmi", &image]);

        let home = home.env("MCP_BRIDGE_IMAGE", format!("{image}:typo"));
        assert_contains(&home.cli(&["doctor", "--pull"]).stdout, "manifest unknown");
        let finished = home.cli(&["exec", "-c", "1"]);
        assert_contains(&finished.stderr, &format!("cannot pull {image}:typo: "));
        assert_contains(&finished.stderr, "manifest unknown");
    }
}

fn home_with_machine() -> (Home, Daemon) {
    // A spare lives only for this long, in which it must start and a test must see it.
    let home = home_on("podman").env("MCP_BRIDGE_RUNTIME_IDLE_TIMEOUT", "10");
    let (service, podman) =
        (podman_service(&home), home.write_program("bin/podman", include_str!("podman_remote.sh")));
    let state = home.path("it's $(here)");
    (home.env("MCP_BRIDGE_RUNTIME", podman).env("MCP_BRIDGE_STATE_DIR", state), service)
}

fn changes_to_machine(home: &Home) -> Vec<String> {
    let calls = home.read("podman-calls");
    let verbs = calls.lines().filter_map(|call| call.strip_prefix("machine ")?.split(' ').next());
    verbs.filter(|verb| !["list", "inspect", "ssh"].contains(verb)).map(str::to_owned).collect()
}

#[test]
fn a_machine_is_created_started_and_stopped_once_nothing_uses_it() {
    let _turn = take_turn();
    let (home, _service) = home_with_machine();
    let mut client = home.start();
    client.ok("x = 1");
    eventually("there is a spare", || containers(&home, "podman").len() == 2);
    eventually("the idle timeout has taken the spare", || containers(&home, "podman").len() == 1);
    client.ok("runtime.reset(); x");
    eventually("the machine is stopped", || changes_to_machine(&home) == ["init", "start", "stop"]);
    client.ok("1");
    assert_eq!(changes_to_machine(&home), ["init", "start", "stop", "start"]);
    client.finish();
    eventually("the containers are gone", || containers(&home, "podman").is_empty());
}

#[test]
fn a_machine_that_was_running_is_left_running_and_must_share_the_state() {
    let _turn = take_turn();
    let (home, _service) = home_with_machine();
    home.write("machine-state", "running");
    home.write("not-shared", "");
    let mut client = home.start();
    client
        .run("1")
        .fails_with("Podman machine vm does not share")
        .fails_with("set MCP_BRIDGE_STATE_DIR");
    std::fs::remove_file(home.path("not-shared")).unwrap();
    client.ok("runtime.reset()");
    eventually("there is a spare", || containers(&home, "podman").len() == 1);
    eventually("the idle timeout has taken the spare", || containers(&home, "podman").is_empty());
    client.ok("1");
    assert_eq!(changes_to_machine(&home), [""; 0]);
    client.finish();
    eventually("the containers are gone", || containers(&home, "podman").is_empty());
}

#[test]
fn an_engine_that_shares_no_folder_is_refused_with_the_cause() {
    let _turn = take_turn();
    let state = tempfile::tempdir_in("/var/tmp/mcp-bridge-engines/unshared").unwrap();
    let home = home_on("docker-as-in-a-vm").env("MCP_BRIDGE_STATE_DIR", state.path());
    let reply = home.start().run("1").fails_with("the engine is on another machine");
    assert_contains(
        &reply.text,
        "hint: use an engine on this machine, or set MCP_BRIDGE_STATE_DIR",
    );
    for address in ["tcp://127.0.0.1:1", "ssh://someone@127.0.0.1:1"] {
        let home = home_on("docker").env("DOCKER_HOST", address);
        home.start()
            .run("1")
            .fails_with("sandboxes need an engine that shares this machine's files");
    }
}
