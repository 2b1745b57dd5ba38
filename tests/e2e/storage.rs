//! The state folder as it grows, ages and fills its disk.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::{Client, Era, Home, assert_contains};

fn write_old(home: &Home, path: &str, days: u64) {
    home.write(path, "x".repeat(2048));
    let modified = SystemTime::now() - Duration::from_hours(24 * days);
    File::open(home.path(path)).unwrap().set_modified(modified).unwrap();
}

#[test]
fn retention_is_opt_in_and_deletes_only_old_logs_backups_and_caches() {
    let home = Home::new();
    let token = home.token("alice");
    home.serve().client(&token, Era::Modern).ok("1");
    let hers = format!("{}/logs/session-1.jsonl", home.folder_of("alice"));
    let expired = [
        "MCPs/logs/executions-2020-01-01.jsonl",
        "MCPs/logs/traces.jsonl.1",
        "MCPs/logs/bridge.log.1",
        "MCPs/backups/cursor-1.json",
        "MCPs/cache/catalog/1.json",
        "MCPs/cache/guest-0/guest/main.py",
        "MCPs/shapes/1/1.json",
        &hers,
    ];
    let kept = ["MCPs/logs/notes.txt", "MCPs/outputs/a", "MCPs/user_tools/a", "elsewhere/a"];
    expired.iter().chain(&kept).for_each(|path| write_old(&home, path, 31));
    write_old(&home, "MCPs/logs/traces.jsonl.2", 29);
    std::os::unix::fs::symlink(home.path("elsewhere"), home.path("MCPs/backups/link")).unwrap();
    let existing =
        |home: &Home, paths: &[&str]| paths.iter().filter(|it| home.path(it).exists()).count();

    home.start().ok("1");
    assert_eq!(existing(&home, &expired), expired.len());
    let home = home.env("MCP_BRIDGE_RETENTION_DAYS", "30");
    let mut client = home.start();
    home.await_log("Deleted 8 old files");
    assert_eq!([&expired[..], &kept].map(|paths| existing(&home, paths)), [0, kept.len()]);
    assert!(home.path("MCPs/logs/traces.jsonl.2").exists());
    assert_eq!(client.ok("6 * 7"), "42");
}

#[test]
fn doctor_shows_the_sizes_with_those_of_a_teams_users() {
    let home = Home::new().env("MCP_BRIDGE_RETENTION_DAYS", "1");
    let token = home.token("alice");
    home.serve().client(&token, Era::Modern).ok("deliver(b'x' * 2048, 'a')");
    ["MCPs/outputs/a", "MCPs/backups/a"].iter().for_each(|path| write_old(&home, path, 9));
    let report = home.cli(&["doctor"]).stdout;
    for part in ["storage: logs ", "outputs 4 KiB, ", "backups 2 KiB\n", "deleted after 1 day"] {
        assert_contains(&report, part);
    }
}

#[test]
fn a_full_disk_loses_nothing_and_runs_that_need_no_disk_go_on() {
    let home = Home::with_stub();
    let (state, servers) = (home.path("disk"), home.path("MCPs/stub.json"));
    fs::create_dir(&state).unwrap();
    let home = home.env("MCP_BRIDGE_STATE_DIR", &state).env("MCP_SERVERS_CONFIG", servers);
    let store = "def kept(): return 'tool'\nsave_tool(kept); save_memory('key', 'memory'); deliver(b'file', 'a')\n\
        with runtime.plan(): await mcp_stub.write(id=1)";
    // An earlier bridge stores its things, and the one under test starts on a disk that is full.
    let fill = format!(
        "import contextlib, subprocess\n\
         assert not ctypes.CDLL(None).mount(b'', b{state:?}, b'tmpfs', 0, b'size=8m')\n\
         subprocess.run([program[0], 'exec', '-c', {store:?}], check=True, stdout=2)\n\
         with contextlib.suppress(OSError): Path({state:?}, 'filler').write_bytes(bytes(9 << 20))"
    );
    let mut client = Client::start(home.bridge_after(&fill, &[]), Era::Legacy, json!({}));
    let disk = format!("/proc/{}/root{}", client.pid(), state.display());

    assert_eq!(client.ok("(await mcp_stub.echo(n=7)).data"), "{'n': 7}");
    assert_eq!(client.call(json!({"code": "6 * 7", "session": "new"})).success(), "42");
    let job = client.background("await mcp_stub.gate(file='go'); print('ended')");
    home.open_gate("go");
    assert_contains(&client.look(&job, 60).success(), "ended");
    let writes = [
        "save_memory('key', 'lost')",
        "def kept(): return 'lost'\ntry: save_tool(kept)\nfinally: del kept",
        "deliver(b'lost', 'a')",
        "with runtime.plan(): await mcp_stub.write(id=2)",
    ];
    for write in writes {
        client.run(write).fails_with("No space left on device");
    }

    fs::remove_file(format!("{disk}/filler")).unwrap();
    let read = "kept(), load_memory('key'), runtime.plan(1).writes()[0]['arguments']";
    client.ok("runtime.reset()");
    assert_eq!(client.run(read).fields["stdout"][0], "('tool', 'memory', {'id': 1})");
    assert_eq!(fs::read_to_string(format!("{disk}/outputs/a")).unwrap(), "file");
    assert_eq!(fs::read_dir(format!("{disk}/outputs")).unwrap().count(), 1);
    writes.iter().for_each(|write| drop(client.ok(write)));
}
