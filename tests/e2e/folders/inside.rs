//! A grant gives those files and nothing more.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::process::geteuid;
use serde_json::json;

use super::{grant, home_with_data, outside_tmp, printed, start_in};
use crate::support::{Client, Era, Home, PYTHON, assert_contains, is_as_in_a_vm, runtime, succeed};

/// Linux 5.19's, which knows nothing of sockets.
const OLDEST_LANDLOCK: &str = "2";

fn owner_and_mode(path: &Path) -> (u32, u32) {
    let found = path.symlink_metadata().unwrap();
    (found.uid(), found.mode() & 0o7777)
}

#[test]
fn private_files_can_be_read_at_their_own_path_and_not_changed() {
    for name in ["my data: é", "\"a\",ro=false"] {
        read_private_files_in(name);
    }
}

fn read_private_files_in(name: &str) {
    let home = Home::new();
    let folder = home.path(name);
    home.write(&format!("{name}/file"), "mine");
    fs::set_permissions(folder.join("file"), fs::Permissions::from_mode(0o600)).unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).unwrap();
    grant(&home, &folder, false);
    let mut client = start_in(&home, &folder);
    assert_eq!(
        client.value("[os.getcwd(), os.listdir(), open('file').read(), subprocess.getoutput('cat file; cat /dev/stdin <file')]"),
        json!([folder, ["file"], "mine", "minemine"])
    );
    let changes = "{failure(change) for change in [lambda: open('file', 'a'), lambda: open('new', 'w'), lambda: os.remove('file'), \
                   lambda: os.mkdir('new'), lambda: os.rename('file', 'new'), lambda: os.chmod('file', 0o666), lambda: os.truncate('file', 0)]}";
    assert_eq!(client.ok(changes), "{'EROFS'}");
    client.run("open('new', 'w')").fails_with("--write`");

    // As editors save.
    home.write("draft", "edited");
    fs::rename(home.path("draft"), folder.join("file")).unwrap();
    assert_eq!(client.value("open('file').read()"), "edited");
    assert_eq!(owner_and_mode(&folder), (geteuid().as_raw(), 0o700));
}

#[test]
fn read_only_mode_overrides_a_write_grant() {
    let home = home_with_data(true);
    let mut client = Client::start(home.bridge(&["run", "--read-only"]), Era::Legacy, json!({}));
    assert_eq!(
        client.value("runtime.folders()"),
        json!([{"path": home.path("data"), "write": false}])
    );
    client
        .run("open(runtime.folders()[0]['path'] + '/file', 'w')")
        .fails_with("the bridge runs with --read-only");
}

#[test]
fn what_code_writes_is_the_users_and_reaches_the_audit() {
    let home = home_with_data(true);
    for name in ["removed", "moved", "untouched"] {
        home.write(&format!("data/{name}"), "x");
    }
    let before = [home.path("data"), home.path("data/file")].map(|path| owner_and_mode(&path));
    let mut client = start_in(&home, &home.path("data"));
    client.ok(r#"
import sqlite3, tempfile
os.umask(0o027)
Path("file").write_text("edited")
os.makedirs("out/deep/")
subprocess.run("echo hi >out/child && rm removed && mv moved out/ && cp -r out copy && rm -r copy", shell=True, check=True)
with sqlite3.connect("out/db") as db: db.execute("create table t (x)")
os.symlink("out/through", "link"); Path("link").write_text("abc"); os.truncate("link", 2); os.link("out/through", "out/twin")
with tempfile.TemporaryFile(dir=".") as unnamed: unnamed.write(b"x")
assert failure(lambda: open("file", "x")) == "EEXIST" and failure(lambda: open("nowhere/file", "w")) == "ENOENT"
assert {failure(lambda: os.chmod(child, 0o4755)) for child in ("out/child", os.open("out/child", os.O_RDONLY))} == {"EPERM"}
os.chmod("out/child", 0o604); os.chmod("out/deep", 0o2700)
os.close(os.open("out/set-id", os.O_CREAT | os.O_WRONLY, 0o6755))
"#);
    client.finish();
    let me = geteuid().as_raw();
    assert_eq!(
        ["out", "out/child", "out/set-id"]
            .map(|name| owner_and_mode(&home.path("data").join(name))),
        [(me, 0o750), (me, 0o604), (me, 0o750)]
    );
    assert_eq!(
        [home.path("data"), home.path("data/file")].map(|path| owner_and_mode(&path)),
        before
    );
    assert_eq!([home.read("data/file"), home.read("data/out/twin")], ["edited", "ab"]);
    let describe = |line: &serde_json::Value| {
        home.mask(&format!("{} {}", line["operation"], line["path"]))
            .replace('"', "")
            .replace("$HOME/data/", "")
    };
    assert_eq!(home.json_lines("MCPs/logs/fileops-audit.log")[0]["domain"], "folder");
    let audited: Vec<_> =
        home.json_lines("MCPs/logs/fileops-audit.log").iter().map(describe).collect();
    assert_eq!(
        audited.join(", "),
        "modify file, create link, delete moved, create out/child, create out/db, create out/moved, \
         create out/set-id, create out/through, create out/twin, delete removed"
    );
}

#[test]
fn under_root_new_files_belong_to_the_folders_owner() {
    let home = home_with_data(true);
    // A virtual machine's share creates every file as the user who runs it.
    let owner = if geteuid().is_root() && !is_as_in_a_vm() { 4242 } else { geteuid().as_raw() };
    std::os::unix::fs::chown(home.path("data"), Some(owner), None).unwrap();
    start_in(&home, &home.path("data")).ok("open('new', 'w').close(); open('/projects/new', 'w')");
    assert_eq!(owner_and_mode(&home.path("data/new")), (owner, 0o644));
}

#[test]
fn changes_are_audited_even_if_the_interpreter_never_reports() {
    let home = home_with_data(true);
    let mut client = start_in(&home, &home.path("data"));
    client.run("os.remove('file'); os._exit(3)").fails_with("exited with status 3");
    client.finish();
    assert_contains(&home.mask(&home.read("MCPs/logs/fileops-audit.log")), "$HOME/data/file");
}

#[test]
fn a_link_to_the_outside_leads_nowhere() {
    let home = home_with_data(true);
    home.write("private/secret", "hunter2");
    symlink(home.path("private/secret"), home.path("data/absolute")).unwrap();
    symlink("../private", home.path("data/relative")).unwrap();
    symlink("file", home.path("data/inner")).unwrap();
    let mut client = start_in(&home, &home.path("data"));
    let attempts = "{failure(lambda: open(path, mode)) for path in ['absolute', 'relative/secret', '../private/secret'] for mode in 'rw'}";
    assert_eq!(client.ok(attempts), "{'ENOENT'}");
    assert_eq!(
        client.value("[open('inner').read(), os.listdir('..')]"),
        json!(["from the host", ["data"]])
    );
}

#[test]
fn sockets_fifos_and_devices_give_no_way_to_the_host_even_if_they_come_later() {
    for landlock in ["", OLDEST_LANDLOCK] {
        let (home, other) =
            (home_with_data(true).env("MCP_BRIDGE_FAULT_LANDLOCK", landlock), outside_tmp());
        let folders = [home.path("data"), other.path().join("read"), other.path().join("write")];
        for (folder, write) in folders.iter().zip([true, false, true]) {
            fs::create_dir_all(folder).unwrap();
            grant(&home, folder, write);
        }
        let mut client = start_in(&home, &folders[0]);
        for folder in &folders {
            let listener = UnixListener::bind(folder.join("stream")).unwrap();
            let receiver = UnixDatagram::bind(folder.join("datagram")).unwrap();
            mknodat(CWD, folder.join("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
            let mut options = fs::File::options();
            let options = options.read(true).write(true).custom_flags(libc::O_NONBLOCK);
            let mut fifo = options.open(folder.join("fifo")).unwrap();
            fifo.write_all(b"the host's").unwrap();
            let mut special = vec!["fifo"];
            if geteuid().is_root() {
                let null = rustix::fs::makedev(1, 3);
                mknodat(CWD, folder.join("device"), FileType::CharacterDevice, Mode::RWXU, null)
                    .unwrap();
                special.push("device");
            }
            let mut refusals = vec!["EACCES", "EPERM", "EROFS"];
            // A shared file system shows a socket's name without its listener. Linux reports that
            // before it asks Landlock, in the versions that leave sockets to Landlock.
            refusals.extend(is_as_in_a_vm().then_some("ECONNREFUSED"));
            let code = format!(
                r#"
os.chdir({})
attempts = [
    lambda: socket.socket(socket.AF_UNIX).connect("stream"),
    lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", "datagram"),
    lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", "datagram"),
    lambda: socket.socket(socket.AF_UNIX).bind("ours"),
    lambda: os.mkfifo("ours"),
    lambda: os.chmod("stream", 0o777),
]
for name in {special:?}:
    for path in (name, f"/proc/self/fd/{{os.open(name, os.O_PATH)}}"):
        for flags in (os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_CREAT):
            attempts.append(lambda path=path, flags=flags: os.open(path, flags | os.O_NONBLOCK))
[(number, result) for number, result in enumerate(map(failure, attempts)) if result not in {refusals:?}]
"#,
                json!(folder)
            );
            assert_eq!(client.ok(&code), "[]", "{folder:?}, Landlock {landlock:?}");
            listener.set_nonblocking(true).unwrap();
            receiver.set_nonblocking(true).unwrap();
            assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
            assert_eq!(receiver.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
            let mut unread = [0; 64];
            let length = fifo.read(&mut unread).unwrap();
            assert_eq!(&unread[..length], b"the host's");
        }
        let of_the_broker = "[refused(lambda: open(f'/proc/{os.getppid()}/{file}', 'rb')) for file in ('mem', 'fd/2')]";
        assert_eq!(client.ok(of_the_broker), "[True, True]");
    }
}

#[test]
fn multiprocessing_and_asyncio_still_work() {
    for landlock in ["", OLDEST_LANDLOCK] {
        let home = home_with_data(true).env("MCP_BRIDGE_FAULT_LANDLOCK", landlock);
        let mut client = start_in(&home, &home.path("data"));
        let code = r#"
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
with multiprocessing.Pool(2) as pool: texts = pool.map(Path.read_text, [Path("file")])
with ProcessPoolExecutor(2) as executor: total = executor.submit(sum, [1, 2]).result()
with multiprocessing.Manager() as manager: shared = list(manager.list([4]))
child = await asyncio.create_subprocess_exec("cat", "file", stdout=subprocess.PIPE)
texts, total, shared, (await child.communicate())[0], await asyncio.to_thread(Path("file").read_bytes)
"#;
        assert_eq!(
            client.ok(code),
            "(['from the host'], 3, [4], b'from the host', b'from the host')"
        );
    }
}

#[test]
fn a_kernel_that_cannot_close_a_folder_does_not_get_it() {
    let home = home_with_data(true).env("MCP_BRIDGE_FAULT_LANDLOCK", "1");
    let code = format!(
        "import os; assert not (runtime.folders() or os.path.exists({}))",
        json!(home.path("data"))
    );
    let text = home.mask(&home.start().ok(&code));
    assert_contains(&text, "A granted folder is not in this session: $HOME/data, on the");
    assert_contains(&text, "Linux 5.19 or later");
    assert_contains(&home.cli(&["doctor"]).stdout, "WARNING  test run: A granted folder is not");
}

#[test]
fn git_stays_read_only_in_every_form() {
    let home = Home::new();
    for file in [
        "plain/.git/config",
        "plain/nested/.git/config",
        "file/deep/real/config",
        "link/deep/real/config",
        "none/x",
        "hook/.git/hooks/x",
        "hook/check",
    ] {
        home.write(file, "kept");
    }
    home.write("file/.git", "gitdir: deep/real\n");
    symlink("hop", home.path("link/.git")).unwrap();
    symlink("deep/real", home.path("link/hop")).unwrap();
    symlink("../../check", home.path("hook/.git/hooks/pre-commit")).unwrap();
    for folder in ["plain", "file", "link", "none", "hook"] {
        grant(&home, &home.path(folder), true);
    }
    let mut client = start_in(&home, &home.path(""));
    let code = r#"
def allowed(*actions): return [number for number, action in enumerate(actions) if not failure(action)]
def on_name(path):
    spare = path.split("/")[0] + "/spare"
    Path(spare).write_text("")
    return allowed(lambda: os.rename(path, spare + "2"), lambda: os.rename(spare, path), lambda: os.remove(path), lambda: os.rmdir(path),
                   lambda: os.mkdir(path), lambda: os.symlink("x", path), lambda: os.link(spare, path), lambda: open(path, "w"))
def on_content(path):
    return on_name(path) + allowed(lambda: os.truncate(path, 0), lambda: os.chmod(path, 0o777), lambda: os.link(path, path.split("/")[0] + "/twin"))
names = ["plain/.git", "plain/.git/hooks", "plain/nested/.git", "file/.git", "file/deep", "link/.git", "link/hop", "link/deep", "none/.git", "none/.GIT"]
files = ["plain/.git/config", "plain/nested/.git/config", "file/deep/real/config", "link/.git/config", "hook/check"]
found = {path: on_name(path) for path in names} | {path: on_content(path) for path in files}
{path: found for path, found in found.items() if found}, {open(path).read() for path in files}
"#;
    assert_eq!(printed(&client.ok(code)), "({}, {'kept'})");
    let refusal = if home.path("").starts_with("/tmp") { "EBUSY" } else { "EXDEV" };
    assert_eq!(client.value("failure(lambda: os.rename(os.getcwd(), '/tmp/moved'))"), refusal);
    assert!(!home.path("none/.git").exists());
    home.write("none/.git/config", "later");
    client.run("open('none/.git/config', 'w')").fails_with("git's own files stay read-only");
}

#[test]
fn a_folder_inside_another_keeps_its_own_access() {
    let home = home_with_data(true);
    home.write("data/deep/raw/out/file", "");
    grant(&home, &home.path("data/deep/raw"), false);
    grant(&home, &home.path("data/deep/raw/out"), true);
    let mut client = start_in(&home, &home.path("data"));
    assert_eq!(
        printed(&client.ok("[failure(lambda: open(path + '/new', 'w')) for path in ('deep', 'deep/raw', 'deep/raw/out')], failure(lambda: os.rename('deep', 'moved'))")),
        "([None, 'EROFS', None], 'EBUSY')"
    );
}

#[test]
fn code_cannot_write_to_the_python_that_the_host_runs() {
    let home = home_with_data(true);
    succeed(
        home.command(&*PYTHON).args(["-m", "venv", "--without-pip"]).arg(home.path("data/venv")),
    );
    let python = home.path("data/venv/bin/python");
    let reply =
        home.env("MCP_BRIDGE_PYTHON", python).start().run("print(runtime.folders()[0]['write'])");
    // Only `builtin` runs it.
    if runtime() == "builtin" {
        assert_contains(&reply.notes(), "which the host's Python loads");
    }
    assert_eq!(reply.text.starts_with("False"), runtime() == "builtin");
}

#[test]
fn a_file_larger_than_every_size_limit_is_rewritten_whole() {
    let home = ["STORE", "WORKSPACE", "TMP"]
        .iter()
        .fold(home_with_data(true), |home, name| home.env(&format!("MCP_BRIDGE_MAX_{name}"), "1m"));
    home.write("data/large", "a".repeat(3 << 20));
    start_in(&home, &home.path("data")).ok(r#"
Path("large").write_text(Path("large").read_text().upper())
subprocess.run("cat file >>large", shell=True, check=True)
"#);
    assert!(home.read("data/large") == "A".repeat(3 << 20) + "from the host");
}

#[test]
fn callers_that_are_killed_in_the_middle_of_a_call_cost_nothing() {
    let home = home_with_data(true);
    let mut client = start_in(&home, &home.path("data"));
    let code = r#"
for _ in range(60):
    (ready, has_started), workers = os.pipe(), []
    for number in range(6):
        if not (worker := os.fork()):
            try:
                os.write(has_started, b".")
                while True: Path(f"{os.getpid()}").write_text(""); os.remove(f"{os.getpid()}")
            finally: os._exit(1)
        workers.append(worker)
        os.read(ready, 1)
    for worker in workers: os.kill(worker, 9)
    assert {os.waitpid(worker, 0)[1] for worker in workers} == {9}
open("file").read()
"#;
    assert_eq!(
        printed(&client.call(json!({"code": code, "timeout": 120})).success()),
        "'from the host'"
    );
}

#[test]
fn signals_to_the_broker_lose_no_call() {
    // On a busy machine, many of the orphans below wait for the processor at once.
    let home = home_with_data(true).env("MCP_BRIDGE_PIDS", "600");
    let mut client = start_in(&home, &home.path("data"));
    // The broker adopts each of these orphans, and gets a signal when it ends.
    let code = r#"
orphans = subprocess.Popen("for n in $(seq 500); do (true &); done", shell=True)
texts = {Path("file").read_text()}
while orphans.poll() is None: texts.add(Path("file").read_text())
texts
"#;
    assert_eq!(client.call(json!({"code": code, "timeout": 120})).success(), "{'from the host'}");
}

#[test]
fn an_expanded_home_and_a_database_in_wal_mode_get_a_hint() {
    let home = home_with_data(false);
    let make = "import sqlite3; db = sqlite3.connect('../data/db'); \
                db.executescript('PRAGMA journal_mode = WAL; CREATE TABLE t (x)'); db.close()";
    succeed(home.command(&*PYTHON).args(["-c", make]));
    let mut client = start_in(&home, &home.path("data"));
    client.run("open(os.path.expanduser('~/data/file'))").fails_with("`~` is not the user's home");
    let read = |how| {
        format!(
            "import sqlite3; [*sqlite3.connect('file:db?{how}', uri=True).execute('SELECT * FROM t')]"
        )
    };
    client.run(&read("mode=ro")).fails_with("opens only as `file:PATH?immutable=1`");
    assert_eq!(client.ok(&read("immutable=1")), "[]");
}
