//! Each promise of the sandbox, tried from inside. This suite runs on every runtime, as root and
//! as an ordinary user, both without folders and with some granted. A pod has named exceptions.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::process::{Signal, getegid, geteuid};
use serde_json::json;

use crate::folders::grant;
use crate::support::{
    Client, Home, assert_contains, eventually, is_as_in_a_vm, is_in_a_sandbox, is_running,
    pods_are_excepted, processes_marked, runtime, signal,
};

macro_rules! both_ways {
    ($($test:ident),* $(,)?) => {
        mod without_folders {
            $(#[test] fn $test() { super::$test(None) })*
        }
        mod with_folders {
            $(#[test] fn $test() {
                let has_no_folders = super::pods_are_excepted("No host folders");
                assert!(!has_no_folders, "on pods, add `--skip isolation::with_folders`");
                super::$test(Some(crate::folders::outside_tmp().path()))
            })*
        }
    };
}

both_ways![
    there_is_no_network,
    there_are_no_privileges_and_none_to_be_had,
    nothing_of_the_host_is_in_sight,
    only_scratch_space_and_projects_are_writable,
    scratch_space_is_small_and_cannot_run_programs,
    projects_is_shared_with_the_host_user_and_nobody_else,
    a_run_that_overfills_projects_is_stopped,
    the_memory_limit_covers_all_processes_together,
    the_process_limit_covers_each_sandbox_separately,
    nothing_outlives_the_bridge,
];

/// Given a folder, grants it for writing, and one in the home for reading.
fn home(folder: Option<&Path>) -> Home {
    let home = Home::new();
    if let Some(folder) = folder {
        home.write("reference/file", "");
        grant(&home, folder, true);
        grant(&home, &home.path("reference"), false);
    }
    home
}

/// Starts a client whose session has `refused(action)`, which says whether the system refuses it.
pub fn start(home: &Home) -> Client {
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
    let granted = home.cli(&["folders", "list", "--json"]).json();
    let access = |it: &serde_json::Value| json!({"path": it["path"], "write": it["write"]});
    let granted = Vec::from_iter(granted.as_array().unwrap().iter().map(access));
    assert_eq!(client.value("runtime.folders()"), json!(granted));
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

/// An engine that cannot map users runs code that has folders as their owner.
fn expected_user(has_folders: bool) -> (u32, u32) {
    let is_rootless = std::env::var_os("MCP_BRIDGE_TEST_NO_CGROUPS").is_some();
    match (has_folders, &*runtime(), is_rootless) {
        (false, ..) | (_, "builtin", _) | (_, "podman", true) => (65534, 65534),
        (_, _, true) => (0, 0),
        (_, _, false) => (geteuid().as_raw(), getegid().as_raw()),
    }
}

fn there_is_no_network(folder: Option<&Path>) {
    let home = home(folder);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut client = start(&home);
    assert_eq!(
        client.ok(&format!("refused(lambda: socket.create_connection(('127.0.0.1', {port}), 5))")),
        "True"
    );
    if pods_are_excepted("A network interface") {
        let kinds = "{refused(lambda: socket.socket(family, kind)) for family in range(2, 46) for kind in (1, 2, 3, 5)}";
        return assert_eq!(client.ok(kinds), "{True}");
    }
    assert_eq!(client.value("open('/proc/net/route').readlines()[1:]"), json!([]));
    let interfaces_up =
        "[line.split()[-1] for line in open('/proc/net/if_inet6') if line.split()[-1] != 'lo']";
    assert_eq!(
        client.value(&format!("{interfaces_up} if os.path.exists('/proc/net/if_inet6') else []")),
        json!([])
    );
}

fn there_are_no_privileges_and_none_to_be_had(folder: Option<&Path>) {
    let home = home(folder);
    let mut client = start(&home);
    let status = client.value("dict(line.split(':\\t', 1) for line in open('/proc/self/status').read().splitlines() if ':\\t' in line)");
    for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
        assert_eq!(status[set], "0000000000000000", "{set}");
    }
    assert_eq!((&status["NoNewPrivs"], &status["Seccomp"]), (&json!("1"), &json!("2")));
    let (uid, gid) = if is_as_in_a_vm() { (501, 20) } else { expected_user(folder.is_some()) };
    assert_eq!(
        client.value("os.getresuid() + os.getresgid()"),
        json!([uid, uid, uid, gid, gid, gid])
    );
    assert_eq!(client.ok(&format!("refused(lambda: os.setuid({}))", u32::from(uid == 0))), "True");
    let attempts = r#"
import ctypes
libc = ctypes.CDLL(None)
libc.mount(b"none", b"/tmp", b"tmpfs", 0, None), libc.chroot(b"/tmp"), libc.unshare(0x20000)
"#;
    assert_eq!(client.ok(attempts), "(-1, -1, -1)");
}

fn nothing_of_the_host_is_in_sight(folder: Option<&Path>) {
    let home = home(folder).server("stub", &[]).env("HOST_SECRET", "hunter2");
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
    // In a container, PID 1 is the broker too. In a pod, the third is the command of the `exec`.
    let has_a_third = folder.is_some() && runtime() == "builtin" || runtime() == "kubernetes";
    let processes = 2 + u8::from(has_a_third);
    assert_eq!(client.ok(code), format!("({processes}, False, False, False)"));
}

fn only_scratch_space_and_projects_are_writable(folder: Option<&Path>) {
    let home = home(folder);
    let mut client = start(&home);
    let writable = "[path for path in ['/', '/dev', '/etc', '/run', '/var/tmp', '/usr', '/ipc', '/ipc/guest', os.path.dirname(os.__file__), '/tmp', '/workspace', '/projects'] \
                    if not refused(lambda: open(path + '/probe', 'w'))]";
    let (copies, read_only) = match pods_are_excepted("Writable copies") {
        true => (&["/ipc", "/ipc/guest"][..], "[True, False]"),
        false => (&[][..], "[True, True]"),
    };
    assert_eq!(
        client.value(writable),
        json!([copies, &["/tmp", "/workspace", "/projects"]].concat())
    );
    assert_eq!(client.ok("['ro' in mount_options(path) for path in ('/', '/ipc')]"), read_only);
    assert_eq!(
        client.value("[os.getcwd(), os.environ['HOME'], os.path.exists('/ipc/guest/main.py')]"),
        json!(["/workspace", "/workspace", true])
    );
}

fn scratch_space_is_small_and_cannot_run_programs(folder: Option<&Path>) {
    let home = home(folder);
    let mut client = start(&home);
    assert_eq!(
        client.ok("[shutil.disk_usage(path).total >> 20 for path in ('/tmp', '/workspace')]"),
        "[256, 128]"
    );
    assert_eq!(
        client.ok(
            "refused(lambda: os.posix_fallocate(os.open('/tmp/big', os.O_CREAT | os.O_WRONLY), 0, 257 << 20)), os.remove('/tmp/big')"
        ),
        "(True, None)"
    );
    if pods_are_excepted("No `noexec`") {
        return;
    }
    client.ok("def cannot_run(path): shutil.copy('/bin/true', path); return refused(lambda: subprocess.run([path + '/true']))");
    assert_eq!(client.ok("cannot_run('/tmp'), cannot_run('/workspace')"), "(True, True)");
    // Docker has no such options for a bind mount.
    let expected = match &*runtime() {
        // The broker cannot run a program for code, and only it can open files in such a mount.
        "docker" if is_as_in_a_vm() && folder.is_none() => "(False, True)",
        "docker" if is_as_in_a_vm() => "(True, True)",
        "docker" => "(False, False)",
        _ => "(True, True)",
    };
    assert_eq!(
        client.ok("cannot_run('/projects'), 'nosuid' in mount_options('/projects')"),
        expected
    );
}

fn projects_is_shared_with_the_host_user_and_nobody_else(folder: Option<&Path>) {
    let home = home(folder);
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

fn a_run_that_overfills_projects_is_stopped(folder: Option<&Path>) {
    let home = home(folder).env("MCP_BRIDGE_MAX_STORE", "4m");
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

fn the_memory_limit_covers_all_processes_together(folder: Option<&Path>) {
    let home = home(folder).env("MCP_BRIDGE_MEMORY", "200m");
    let mut client = start(&home);
    if !is_enforced(&home, "MCP_BRIDGE_MEMORY") {
        return;
    }
    let visible = "{int(open(path).read()) >> 20 for path in ('/sys/fs/cgroup/memory.max', \
                   '/sys/fs/cgroup/memory/memory.limit_in_bytes') if os.path.exists(path)}";
    assert_eq!(client.ok(visible), "{200}");
    // Each child fits alone; none lets go until the sandbox, or one of them, is killed.
    let code = r#"
hog = [sys.executable, "-c", "import time; x = b'x' * (80 << 20); time.sleep(600)"]
children = [subprocess.Popen(hog) for _ in range(4)]
print("a child was killed by signal", os.wait()[1])
for child in children: child.kill()
"#;
    // Kubernetes sometimes reports only the kill, and the reply then says "most likely".
    let cause = match runtime().as_str() {
        "kubernetes" => "of memory (MCP_BRIDGE_MEMORY",
        _ => "ran out of memory (MCP_BRIDGE_MEMORY",
    };
    let text = client.run(code).text;
    assert!(text.contains(cause) || text.contains("a child was killed by signal 9"), "{text}");
    let reply =
        client.run("import time; x = b'x' * (400 << 20); time.sleep(600)").fails_with(cause);
    assert_contains(&reply.notes(), "were lost");
    assert_eq!(client.ok("len(b'x' * (100 << 20)) >> 20"), "100");
}

fn the_process_limit_covers_each_sandbox_separately(folder: Option<&Path>) {
    let home = home(folder).env("MCP_BRIDGE_PIDS", "20");
    let mut client = start(&home);
    if pods_are_excepted("The kubelet's process limit") {
        return home.await_log("does not enforce MCP_BRIDGE_PIDS");
    }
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
    let one_more = ["subprocess.run('true')", "import threading; threading.Thread().start()"];
    for session in ["default", "second"] {
        assert_eq!(client.call(json!({"code": code, "session": session})).success(), "18");
    }
    for code in one_more {
        client.run(code).fails_with("have the user raise MCP_BRIDGE_PIDS");
    }
}

fn nothing_outlives_the_bridge(folder: Option<&Path>) {
    for ending in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        let home = home(folder).server("stub", &["stubborn"]);
        let mut client = start(&home);
        let child = home.start_marked_child();
        let code = format!("await mcp_stub.echo()\n{child}\nwhile True: pass");
        client.begin(json!({"code": code, "timeout": 120}));
        eventually("the code is running", || is_in_a_sandbox(&home.marker()));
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
            !pids.iter().copied().any(is_running) && !is_in_a_sandbox(&home.marker())
        });
    }
}

#[test]
fn the_size_of_the_workspace_is_a_setting() {
    let home = Home::new().env("MCP_BRIDGE_MAX_WORKSPACE", "3m").env("MCP_BRIDGE_MAX_STORE", "1m");
    let fits =
        "[not refused(lambda: open('file', 'wb').write(bytes(size << 20))) for size in (3, 4)]";
    let mut client = start(&home);
    assert_eq!(
        client.ok(&format!("shutil.disk_usage('.').total >> 20, {fits}")),
        "(3, [True, False])"
    );
}

#[test]
fn a_full_scratch_directory_names_its_setting() {
    let home = Home::new().env("MCP_BRIDGE_MAX_WORKSPACE", "3m").env("MCP_BRIDGE_MAX_TMP", "5m");
    let mut client = start(&home);
    let (tmp, workspace) = (
        "/tmp holds 5 MiB (MCP_BRIDGE_MAX_TMP)",
        "/workspace holds 3 MiB (MCP_BRIDGE_MAX_WORKSPACE)",
    );
    for (path, limit) in [("/tmp/file", tmp), ("file", workspace)] {
        let code = format!("with open('{path}', 'wb') as file: file.write(bytes(6 << 20))");
        client.run(&code).fails_with(&format!("hint: {limit}. Delete"));
        client.ok(&format!("os.remove('{path}')"));
    }
    // These leave nothing behind that shows which directory was full.
    let unnamed =
        "import tempfile\nwith tempfile.TemporaryFile() as file: file.write(bytes(6 << 20))";
    client.run(unnamed).fails_with(tmp);
    let database = "import sqlite3; sqlite3.connect('db').execute('create table t as select zeroblob(9000000)')";
    client.run(database).fails_with(workspace);
}
