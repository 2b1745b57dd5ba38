//! The tenant's database: the import of an earlier release's files, and a disk that is full.

use std::fs::{self, File};

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::console::{send, sign_in};
use crate::released::restore;
use crate::support::{Client, Console, Era, Finished, Home, assert_contains, eventually};

pub const DATABASE: &str = "MCPs/database/bridge.sqlite";

pub fn connect(home: &Home) -> Connection {
    Connection::open(home.path(DATABASE)).unwrap()
}

fn home_of_197c24a() -> Home {
    let home = Home::new();
    restore(&home, "197c24a".as_ref(), "1");
    home
}

/// All that the commands say of jobs, plans and requests.
fn stored(home: &Home) -> Value {
    let lists = ["jobs", "plans", "plans 1", "plans 2", "approvals", "approvals --history"];
    let list =
        |command: &str| home.cli(&Vec::from_iter(command.split(' ').chain(["--json"]))).json();
    let mut stored = Value::from_iter(lists.map(list));
    // The time of an imported answer is that of its file.
    stored[5][0]["answered"].take();
    stored
}

#[test]
fn a_plan_that_was_left_half_applied_is_finished_with_no_write_repeated() {
    let home = home_of_197c24a();
    home.start().ok("await runtime.plan(1).apply(skip=True)");
    home.start().ok("await runtime.plan(1).apply()");
    assert_eq!(home.journal("stub", "write"), ["14", "15"]);
}

#[test]
fn a_kill_at_any_step_of_the_import_loses_nothing_and_adds_nothing_twice() {
    let unmasked = |home: &Home| home.mask(&stored(home).to_string());
    let expected = unmasked(&home_of_197c24a());
    let mut kills = 0;
    loop {
        let home = home_of_197c24a();
        let step = (kills + 1).to_string();
        if Finished::of(home.bridge(&["plans"]).env("MCP_BRIDGE_FAULT_EXIT", step)).code == 0 {
            break;
        }
        kills += 1;
        assert_eq!(unmasked(&home), expected, "after a kill at step {kills}");
        let files = ["jobs", "plans", "approvals"].map(|it| home.path("MCPs").join(it));
        let files = files.iter().flat_map(|folder| fs::read_dir(folder).unwrap());
        let left = Vec::from_iter(files.map(|entry| entry.unwrap().file_name()));
        assert_eq!(left, ["last-id", ".lock"], "after a kill at step {kills}");
    }
    // Two jobs, two plans and two requests, with four steps each.
    assert_eq!(kills, 24);
}

#[test]
fn a_plan_that_an_older_bridge_is_applying_is_imported_only_afterwards() {
    let home = home_of_197c24a();
    let journal = File::open(home.path("MCPs/plans/1.jsonl")).unwrap();
    journal.lock().unwrap();
    let mut client = home.start();
    let finish = "_ = await runtime.plan(1).apply(skip=True)";
    client.run(finish).fails_with("there is no plan 1");
    assert_eq!(client.ok("runtime.plan().id"), "3");
    let more = "{\"skipped\":3}\n{\"sending\":4}\n{\"completed\":{\"number\":4,\"result\":null}}\n";
    home.write("MCPs/plans/1.jsonl", home.read("MCPs/plans/1.jsonl") + more);
    journal.unlock().unwrap();
    client.ok(finish);
    assert_eq!(home.journal("stub", "write"), ["15"]);
}

#[test]
fn a_database_of_a_newer_release_is_left_alone() {
    let home = Home::new();
    assert_eq!(home.cli(&["jobs"]).code, 0);
    connect(&home).pragma_update(None, "user_version", 1000).unwrap();
    assert_contains(&home.cli(&["plans"]).stderr, "it was written by a newer mcp-bridge");
    assert_eq!(home.start().ok("6 * 7"), "42");
}

#[test]
fn a_dead_job_lists_the_files_that_it_delivered() {
    let home = Home::with_stub();
    let mut client = home.start();
    let job = client.background(
        "await mcp_stub.gate(file='go'); deliver(b'1', 'report.csv'); await mcp_stub.gate(file='never')",
    );
    home.open_gate("go");
    home.await_journal("stub", "waiting never", 1);
    client.kill();
    home.start().look(&job, 0).fails_with("died before the job ended").fails_with("report.csv");
}

#[test]
fn a_job_that_ends_on_a_full_disk_is_stored_with_its_writes() {
    let home = Home::with_stub();
    let (state, servers) = (home.path("disk"), home.path("MCPs/stub.json"));
    fs::create_dir(&state).unwrap();
    let home = home.env("MCP_BRIDGE_STATE_DIR", &state).env("MCP_SERVERS_CONFIG", servers);
    let mount =
        format!("assert not ctypes.CDLL(None).mount(b'', b{state:?}, b'tmpfs', 0, b'size=8m')");
    let mut client = Client::start(home.bridge_after(&mount, &[]), Era::Legacy, json!({}));
    let job = client.background(
        "await mcp_stub.gate(file='go')\nfor n in range(300): await mcp_stub.write(id=n)\nprint('ended')",
    );
    let disk = format!("/proc/{}/root{}", client.pid(), state.display());
    assert!(fs::write(format!("{disk}/filler"), vec![0; 9 << 20]).is_err());
    home.open_gate("go");
    assert_eq!(client.look(&job, 60).success(), "ended\nwrites: stub.write: 300 completed");

    // What another bridge would find on that disk now.
    let copy = home.path("copy/database");
    fs::create_dir_all(&copy).unwrap();
    for name in ["bridge.sqlite", "bridge.sqlite-wal"] {
        fs::copy(format!("{disk}/database/{name}"), copy.join(name)).unwrap();
    }
    let home = home.env("MCP_BRIDGE_STATE_DIR", copy.parent().unwrap());
    assert_eq!(home.start().look(&job, 0).success(), "ended\nwrites: stub.write: 300 completed");
}

#[test]
fn health_is_kept_for_each_definition() {
    let home = Home::new().server("stub", &["crash-if=server.py"]);
    let failing = || {
        let sql = "SELECT json_group_array(health ->> 'is_failing') FROM server_health";
        connect(&home).query_row(sql, [], |row| row.get::<_, String>(0)).unwrap()
    };
    let page = || {
        let console = Console::start(&home, &["--no-open"]);
        send(&console, "GET /servers", &[&sign_in(&console)], "")
    };
    home.start().run("await mcp_stub.echo()").fails_with("cannot open the database");
    assert_contains(&page(), "Failed");
    home.configure("stub", home.stub("stub", &[]));
    assert_contains(&page(), "Not started");
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    eventually("the start is stored beside the other definition's failure", || {
        failing() == "[1,0]"
    });
}
