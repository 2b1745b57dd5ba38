//! Each promise of the sandbox, tried from inside. This suite runs unchanged on every runtime,
//! as root and as an ordinary user.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    Client, Home, assert_contains, eventually, is_running, processes_marked, runtime, signal,
};

/// Starts a client whose session has `refused(action)`, which says whether the system refuses it.
fn start(home: &Home) -> Client {
    let mut client = home.start();
    client.ok(r#"
import os, shutil, socket, subprocess, sys
def refused(action):
    try: action()
    except (OSError, subprocess.CalledProcessError): return True
    return False
def mount_options(path):
    return [line.split()[5].split(",") for line in open("/proc/self/mountinfo") if line.split()[4] == path][-1]
"#);
    client
}

/// Where the runtime cannot enforce a limit, the promise is that the log says so.
fn is_enforced(home: &Home, limit: &str) -> bool {
    let is_expected = std::env::var_os("MCP_BRIDGE_TEST_NO_CGROUPS").is_none();
    let has_warned =
        home.read("MCPs/logs/bridge.log").contains(&format!("does not enforce {limit}"));
    assert_eq!(has_warned, !is_expected);
    is_expected
}

#[test]
fn there_is_no_network() {
    let home = Home::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut client = start(&home);
    assert_eq!(
        client.ok(&format!("refused(lambda: socket.create_connection(('127.0.0.1', {port}), 5))")),
        "True"
    );
    assert_eq!(client.value("open('/proc/net/route').readlines()[1:]"), json!([]));
    let interfaces_up =
        "[line.split()[-1] for line in open('/proc/net/if_inet6') if line.split()[-1] != 'lo']";
    assert_eq!(
        client.value(&format!("{interfaces_up} if os.path.exists('/proc/net/if_inet6') else []")),
        json!([])
    );
}

#[test]
fn there_are_no_privileges_and_none_to_be_had() {
    let home = Home::new();
    let mut client = start(&home);
    let status = client.value("dict(line.split(':\\t', 1) for line in open('/proc/self/status').read().splitlines() if ':\\t' in line)");
    for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
        assert_eq!(status[set], "0000000000000000", "{set}");
    }
    assert_eq!((&status["NoNewPrivs"], &status["Seccomp"]), (&json!("1"), &json!("2")));
    assert_eq!(
        client.ok("os.getresuid() + os.getresgid() == (65534,) * 6, refused(lambda: os.setuid(0))"),
        "(True, True)"
    );
    let attempts = r#"
import ctypes
libc = ctypes.CDLL(None)
libc.mount(b"none", b"/tmp", b"tmpfs", 0, None), libc.chroot(b"/tmp"), libc.unshare(0x20000)
"#;
    assert_eq!(client.ok(attempts), "(-1, -1, -1)");
}

#[test]
fn nothing_of_the_host_is_in_sight() {
    let home = Home::with_stub().env("HOST_SECRET", "hunter2");
    home.write("private.txt", "mine");
    let mut client = start(&home);
    let paths = json!([
        home.path("private.txt"),
        home.path("MCPs/stub.json"),
        home.path("MCPs/logs"),
        "/projects/../stub.json"
    ]);
    assert_eq!(
        client.value(&format!("[path for path in {paths} if os.path.exists(path)]")),
        json!([])
    );
    let code = r#"
await mcp_stub.echo()
pids = [name for name in os.listdir("/proc") if name.isdigit()]
readable = [f"/proc/{pid}/{file}" for pid in pids for file in ("environ", "cmdline")]
seen = b"".join(open(path, "rb").read() for path in readable if not refused(lambda: open(path, "rb").read()))
len(pids), b"hunter2" in seen, b"server.py" in seen, "HOST_SECRET" in os.environ
"#;
    assert_eq!(client.ok(code), "(2, False, False, False)");
}

#[test]
fn only_scratch_space_and_projects_are_writable() {
    let home = Home::new();
    let mut client = start(&home);
    let writable = "[path for path in ['/', '/etc', '/run', '/var/tmp', '/usr', '/ipc', '/ipc/guest', os.path.dirname(os.__file__), '/tmp', '/workspace', '/projects'] \
                    if not refused(lambda: open(path + '/probe', 'w'))]";
    assert_eq!(client.value(writable), json!(["/tmp", "/workspace", "/projects"]));
    assert_eq!(
        client.ok("['ro' in mount_options(path) for path in ('/', '/ipc')]"),
        "[True, True]"
    );
    assert_eq!(
        client.value("[os.getcwd(), os.environ['HOME'], os.path.exists('/ipc/guest/main.py')]"),
        json!(["/workspace", "/workspace", true])
    );
}

#[test]
fn scratch_space_is_small_and_cannot_run_programs() {
    let home = Home::new();
    let mut client = start(&home);
    assert_eq!(
        client.ok("[shutil.disk_usage(path).total >> 20 for path in ('/tmp', '/workspace')]"),
        "[64, 128]"
    );
    assert_eq!(
        client.ok(
            "refused(lambda: open('/tmp/big', 'wb').write(bytes(65 << 20))), os.remove('/tmp/big')"
        ),
        "(True, None)"
    );
    client.ok("def cannot_run(path): shutil.copy('/bin/true', path); return refused(lambda: subprocess.run([path + '/true']))");
    assert_eq!(client.ok("cannot_run('/tmp'), cannot_run('/workspace')"), "(True, True)");
    // Docker has no such options for a bind mount.
    let expected = if runtime() == "docker" { "(False, False)" } else { "(True, True)" };
    assert_eq!(
        client.ok("cannot_run('/projects'), 'nosuid' in mount_options('/projects')"),
        expected
    );
}

#[test]
fn projects_is_shared_with_the_host_user_and_nobody_else() {
    let home = Home::new();
    home.write("MCPs/user_tools/old/file", "from the host");
    fs::set_permissions(home.path("MCPs/user_tools/old/file"), fs::Permissions::from_mode(0o600))
        .unwrap();
    let mut client = start(&home);
    client.ok(r#"
import tempfile
open("/projects/old/file", "a").write(", and the sandbox")
os.rename(tempfile.mkdtemp(dir="/projects"), "/projects/private")
os.write(os.open("/projects/private/new", os.O_CREAT | os.O_WRONLY, 0o600), b"made inside")
refused(lambda: os.chmod("/projects", 0o777))
"#);
    assert_eq!(home.read("MCPs/user_tools/old/file"), "from the host, and the sandbox");
    eventually("the host can read it", || {
        home.read("MCPs/user_tools/private/new") == "made inside"
    });
    assert_eq!(fs::metadata(home.path("MCPs/user_tools")).unwrap().mode() & 0o007, 0);
    client.finish();

    let home = home.env("MCP_BRIDGE_RUNTIME", "builtin");
    assert_eq!(home.start().ok("open('/projects/private/new', 'a').write('!')"), "1");
    fs::remove_dir_all(home.path("MCPs/user_tools")).unwrap();
}

#[test]
fn a_run_that_overfills_projects_is_stopped() {
    let home = Home::new().env("MCP_BRIDGE_MAX_STORE", "4m");
    let mut client = start(&home);
    let code = "import time\nfor n in range(2000): open(f'/projects/{n}', 'wb').write(bytes(1 << 20)); time.sleep(0.02)";
    client.run(code).fails_with("/projects grew past its limit of 4 MiB (MCP_BRIDGE_MAX_STORE)");
    assert!(fs::read_dir(home.path("MCPs/user_tools")).unwrap().count() < 500);
    assert_eq!(
        client.ok("for name in os.listdir('/projects'): os.remove('/projects/' + name)\nn > 2"),
        "True"
    );
    client
        .run("open('/projects/at-once', 'wb').write(bytes(5 << 20))")
        .fails_with("MCP_BRIDGE_MAX_STORE");
}

#[test]
fn the_memory_limit_covers_all_processes_together() {
    let home = Home::new().env("MCP_BRIDGE_MEMORY", "200m");
    let mut client = start(&home);
    if !is_enforced(&home, "MCP_BRIDGE_MEMORY") {
        return;
    }
    // Each child fits alone; none lets go until the sandbox, or one of them, is killed.
    let code = r#"
hog = [sys.executable, "-c", "import time; x = b'x' * (80 << 20); time.sleep(600)"]
children = [subprocess.Popen(hog) for _ in range(4)]
print("a child was killed by signal", os.wait()[1])
for child in children: child.kill()
"#;
    let text = client.run(code).text;
    assert!(
        text.contains("ran out of memory") || text.contains("a child was killed by signal 9"),
        "{text}"
    );
    let reply = client
        .run("import time; x = b'x' * (400 << 20); time.sleep(600)")
        .fails_with("ran out of memory (MCP_BRIDGE_MEMORY");
    assert_contains(&reply.notes(), "were lost");
    assert_eq!(client.ok("len(b'x' * (100 << 20)) >> 20"), "100");
}

#[test]
fn the_process_limit_covers_each_sandbox_separately() {
    let home = Home::new().env("MCP_BRIDGE_PIDS", "20");
    let mut client = start(&home);
    if !is_enforced(&home, "MCP_BRIDGE_PIDS") {
        return;
    }
    let code = r#"
import subprocess
children = []
try:
    while len(children) < 100: children.append(subprocess.Popen(["sleep", "600"]))
except OSError: print(len(children))
"#;
    for session in ["default", "second"] {
        assert_eq!(client.call(json!({"code": code, "session": session})).success(), "18");
    }
}

#[test]
fn nothing_outlives_the_bridge() {
    for ending in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        let home = Home::new().server("stub", &["stubborn"]);
        let mut client = start(&home);
        let code = format!(
            "await mcp_stub.echo()\nsubprocess.Popen(['sh', '-c', 'sleep 600; : {}'], start_new_session=True)\nwhile True: pass",
            home.marker()
        );
        client.begin(json!({"code": code, "timeout": 120}));
        eventually("the code is running", || !processes_marked(&home.marker()).is_empty());
        let pids = [
            processes_marked(&home.marker()),
            home.pids("stub", "start"),
            home.pids("stub", "grandchild"),
        ]
        .concat();
        match ending {
            Some(kind) => signal(client.pid(), kind),
            None => client.close_stdin(),
        }
        client.wait();
        eventually(&format!("all is gone after {ending:?}"), || {
            !pids.iter().copied().any(is_running)
        });
    }
}
