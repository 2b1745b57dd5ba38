//! A plan's block changes nothing in a granted folder.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::{home_with_data, printed, start_in};
use crate::support::{Client, Home, assert_contains};

const NOTE: &str = "granted folders are read-only in its block";

fn start(home: &Home) -> Client {
    let mut client = start_in(home, &home.path("data"));
    client.ok(r#"
import contextlib, sqlite3, threading
from concurrent.futures import ThreadPoolExecutor
os.mkdir("empty")
with contextlib.closing(sqlite3.connect("db")) as db: db.execute("create table t as select 1")
changes = [
    lambda: open("file", "a"), lambda: open("file", "r+"), lambda: open("new", "x"),
    lambda: os.open("file", os.O_RDONLY | os.O_TRUNC), lambda: os.truncate("file", 0),
    lambda: os.remove("file"), lambda: os.remove("file", dir_fd=os.open(".", os.O_RDONLY)),
    lambda: os.rename("file", "new"), lambda: shutil.move("file", "/workspace/moved"),
    lambda: os.mkdir("new"), lambda: os.rmdir("empty"), lambda: shutil.rmtree("empty"),
    lambda: os.chmod("file", 0o600), lambda: os.chmod(os.open("file", os.O_RDONLY), 0o600),
    lambda: os.utime("file", (0, 0)), lambda: os.utime(os.open("file", os.O_RDONLY)),
    lambda: Path("file").touch(), lambda: os.chown("file", -1, os.getgid()),
    lambda: os.link("file", "new"), lambda: os.symlink("file", "new"),
]
def try_all(): return {failure(change) for change in changes}
"#);
    client
}

/// Any change to a file, its mode or its times moves its time of change.
fn state(home: &Home) -> BTreeMap<String, (i64, i64)> {
    let entries = fs::read_dir(home.path("data")).unwrap().map(Result::unwrap);
    let described = entries.map(|entry| {
        let found = entry.metadata().unwrap();
        (entry.file_name().into_string().unwrap(), (found.ctime(), found.ctime_nsec()))
    });
    described.collect()
}

#[test]
fn every_kind_of_change_is_refused_and_reading_works() {
    let home = home_with_data(true);
    let mut client = start(&home);
    let before = state(&home);
    let reply = client.run(
        r#"
older_pool = ThreadPoolExecutor(1); older_pool.submit(int).result()
with runtime.plan():
    assert try_all() == older_pool.submit(try_all).result() == {"EROFS"}
    assert subprocess.getoutput("rm file; echo x >>file; touch file").count("Read-only") == 3
    with contextlib.closing(sqlite3.connect("db")) as db:
        assert db.execute("select * from t").fetchall() == [(1,)]
        with contextlib.suppress(sqlite3.OperationalError): db.execute("drop table t")
    for scratch in ("/workspace", "/tmp", "/projects"): shutil.copy2("file", scratch)
print(open("/projects/file").read())
"#,
    );
    assert_contains(&reply.notes(), NOTE);
    assert!(reply.success().starts_with("from the host"));
    let reply = client.run("with runtime.plan(): os.remove('file')").fails_with(NOTE);
    assert!(!reply.text.contains("git's own"), "{}", reply.text);
    assert_eq!(state(&home), before);

    let after = "with runtime.plan(): pass\nos.utime('file', (7, 7)); os.rename('file', 'new')";
    assert_contains(&client.ok(after), "Success (no output)\nfiles: 1 renamed, 1 with a new time");
    assert_eq!(home.path("data/new").metadata().unwrap().mtime(), 7);
}

#[test]
fn work_that_outlives_its_block_is_refused_too() {
    let home = home_with_data(true);
    let mut client = start(&home);
    let before = state(&home);
    let reply = client.run(
        r#"
has_ended = threading.Event()
changes += [lambda: sqlite3.connect("db"), lambda: subprocess.run(["rm", "file"])]
async def in_a_task(): return try_all()
with runtime.plan():
    task = asyncio.create_task(in_a_task())
    thread = ThreadPoolExecutor(1).submit(lambda: has_ended.wait() and try_all())
    child = subprocess.Popen("read line; rm file; exit $?", shell=True, stdin=subprocess.PIPE)
has_ended.set(); child.communicate(b"\n")
print(await task, thread.result(), child.returncode)
"#,
    );
    assert_contains(&reply.notes(), NOTE);
    assert_contains(&reply.success(), "{'EROFS'} {'EROFS'} 1");
    assert_eq!(state(&home), before);
}

#[test]
fn a_block_that_ends_at_its_first_refusal_loses_no_file_to_the_other_workers() {
    let home = home_with_data(true);
    (0..200).for_each(|number| home.write(&format!("data/{number}"), ""));
    let mut client = start(&home);
    let before = state(&home);
    for remove in ["os.remove", "lambda name: subprocess.run(['rm', name], check=True)"] {
        let code = format!(
            "with ThreadPoolExecutor(8) as pool, runtime.plan():\n    \
             [pool.submit({remove}, str(number)) for number in range(200)][0].result()"
        );
        client.run(&code).fails_with(NOTE);
    }
    assert_eq!(state(&home), before);
}

#[test]
fn a_block_does_not_begin_while_a_file_is_open_for_writing() {
    let home = home_with_data(true);
    let mut client = start(&home);
    let child = "subprocess.Popen('cat', stdin=subprocess.PIPE, stdout=open('file', 'a'))";
    for (open, close) in
        [("open('file', 'a')", "close"), ("sqlite3.connect('db')", "close"), (child, "communicate")]
    {
        client
            .run(&format!("held = {open}\nwith runtime.plan(): raise SystemExit('began')"))
            .fails_with("is open for writing")
            .fails_with("close that file or database first");
        client.ok(&format!("held.{close}(); Path('new').write_text('')"));
    }
    assert_eq!(client.ok("held = open('file')\nwith runtime.plan(): print(held.read(4))"), "from");
}

#[test]
fn folders_are_writable_once_the_last_block_or_the_run_has_ended() {
    let home = home_with_data(true);
    let mut client = start(&home);
    let overlapping = r#"
def write(): return failure(lambda: open("new", "w").close())
async def block(may_end):
    with runtime.plan(): await may_end.wait()
events = asyncio.Event(), asyncio.Event()
tasks = [asyncio.create_task(block(event)) for event in events]
await asyncio.sleep(0)
results = []
for event, task in zip(events, tasks): event.set(); await task; results.append(write())
print(results)
"#;
    assert_contains(&client.ok(overlapping), "['EROFS', None]");
    client.ok("runtime.plan().__enter__(); None");
    assert_eq!(printed(&client.ok("print(write())")), "None");
    let cut_short = json!({"code": "with runtime.plan(): await asyncio.sleep(600)", "timeout": 1});
    assert_eq!(client.call(cut_short).status(), "timeout");
    assert_eq!(printed(&client.ok("print(write())")), "None");
}
