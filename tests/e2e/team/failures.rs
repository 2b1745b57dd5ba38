//! A failure or a hung file costs only the user whom it concerns.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use super::{ping, two_users};
use crate::support::team::{MCP_HEADERS, Team, bearer};
use crate::support::{Bridge, Era, Home, assert_contains, eventually, process_status, succeed};

const TOKENS: &str = "MCPs/users/tokens";

/// How many of the bridge's descriptors lead to something whose name has `part` in it.
fn descriptors(team: &Team<'_>, part: &str) -> usize {
    let open = fs::read_dir(format!("/proc/{}/fd", team.pid())).unwrap();
    let targets = open.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.filter(|target| target.to_string_lossy().contains(part)).count()
}

#[test]
fn one_users_broken_folder_fails_nobody_else() {
    let home = Home::new();
    let [alice, bob] = two_users(&home);
    let broken = format!("{}/user_tools", home.folder_of("alice"));
    home.write(&broken, "not a folder");
    let team = home.serve();
    let (mut hers, mut his) = (team.client(&alice, Era::Legacy), team.client(&bob, Era::Legacy));
    for round in 0..6 {
        let run = json!({"code": "6 * 7", "session": format!("new-{round}")});
        let (her_run, his_run) = (hers.begin(run.clone()), his.begin(run));
        hers.reply(her_run).fails_with("the code did not run: cannot prepare").fails_with(&broken);
        assert_eq!(his.reply(his_run).success(), "42");
    }
    assert_eq!(home.read("MCPs/logs/bridge.log").matches("Using the ").count(), 1);
    fs::remove_file(home.path(&broken)).unwrap();
    assert_eq!(hers.ok("6 * 7"), "42");
}

#[test]
fn requests_that_hang_on_a_file_hold_up_nobody_else_and_leave_no_threads() {
    const HUNG: usize = 40;
    let home = Home::new();
    let alice = home.token("alice");
    let mut files = fs::read_dir(home.path(TOKENS)).unwrap().map(|it| it.unwrap().path());
    let her_file = files.find(|path| path.extension().is_some_and(|it| it == "json")).unwrap();
    let bob = home.token("bob");
    let team = home.serve();
    let threads = || process_status(team.pid(), "Threads").unwrap().parse::<usize>().unwrap();
    let mut his = team.client(&bob, Era::Legacy);
    his.ok("x = 1");
    let threads_before = threads();

    // Opening a named pipe blocks until somebody opens its other end.
    fs::remove_file(&her_file).unwrap();
    succeed(Command::new("mkfifo").arg(&her_file));
    let _hung = [(); HUNG].map(|()| team.begin("GET /runs", &[&bearer(&alice)], ""));
    eventually("each of her requests waits for the file", || threads() > HUNG);
    assert_eq!(team.send("GET /healthz", &[], "").status, 200);
    assert_eq!(his.ok("x"), "1");

    eventually("the threads are gone", || {
        drop(fs::File::options().read(true).write(true).open(&her_file).unwrap());
        // The periodic check of tokens needs one thread, which may not have started by then.
        threads() <= threads_before + 1
    });
}

#[test]
fn a_user_who_is_revoked_in_mid_request_gets_an_error_and_leaves_nothing_behind() {
    let home = Home::new();
    let [alice, _] = two_users(&home);
    let (folder, team) = (home.folder_of("alice"), home.serve());
    assert_eq!(team.client(&alice, Era::Modern).ok("1"), "1");
    assert!(descriptors(&team, &folder) > 0);
    let (token, wait) = (bearer(&alice), ["Content-Length: 1000", "Expect: 100-continue"]);
    let mut unfinished =
        team.begin("POST /mcp", &[&[&*token], &MCP_HEADERS[..], &wait].concat(), "");
    // The interim response shows that the request has been let in, and that its body is awaited.
    let mut interim = [0; 25];
    unfinished.read_exact(&mut interim).unwrap();
    assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
    unfinished.write_all(b"{").unwrap();

    home.cli(&["token", "revoke", "alice"]);
    let mut response = String::new();
    let _ = unfinished.read_to_string(&mut response);
    assert_contains(&response, "503 Service Unavailable");
    assert_contains(&response, "Nothing was done");
    eventually("her files are closed", || descriptors(&team, &folder) == 0);
}

#[test]
fn a_token_that_cannot_be_read_is_not_taken_for_a_revoked_one() {
    let home = Home::new();
    let alice = home.token("alice");
    let team = home.serve();
    let mut hers = team.client(&alice, Era::Legacy);
    hers.ok("x = 1");
    let form = ["Content-Type: application/x-www-form-urlencoded"];
    let signed_in = team.send("POST /sign-in", &form, &format!("token={alice}"));
    let cookie = format!("Cookie: {}", signed_in.header("set-cookie").split(';').next().unwrap());

    // A link to itself makes every access fail, even root's.
    let mut files = fs::read_dir(home.path(TOKENS)).unwrap().map(|it| it.unwrap().path());
    let file = files.find(|path| path.extension().is_some_and(|it| it == "json")).unwrap();
    let (kept, link) = (home.path("kept"), home.path("link"));
    // Bob's departure will show that the tokens have been checked since.
    let bob = home.token("bob");
    assert_eq!(team.visit(&bob, "GET /runs", "").status, 200);
    fs::hard_link(&file, &kept).unwrap();
    symlink(&file, &link).unwrap();
    fs::rename(&link, &file).unwrap();
    assert_eq!(team.post(&alice, &[], &ping()).status, 503);
    assert_eq!(team.send("GET /runs", &[&cookie], "").status, 503);
    home.cli(&["token", "revoke", "bob"]);
    home.await_log(r#"A user has gone {"user":"bob"}"#);

    fs::rename(&kept, &file).unwrap();
    assert_eq!(hers.ok("x"), "1");
    assert_eq!(team.send("GET /runs", &[&cookie], "").status, 200);
}

#[test]
#[cfg(debug_assertions)]
fn a_panic_of_the_tenants_actor_stops_its_tenants_and_users_can_come_back() {
    let home = Home::with_stub();
    let gates = home.path("stub");
    let home = home.env("MCP_BRIDGE_FAULT_DIR", gates);
    let alice = home.token("alice");
    let team = home.serve();
    team.client(&alice, Era::Modern).ok("await mcp_stub.echo()");
    home.open_gate("tenants");
    home.await_log("The Tenants actor failed and restarts");
    eventually("her server ends", || !crate::support::is_running(home.pids("stub", "start")[0]));
    assert_eq!(team.client(&alice, Era::Modern).ok("6 * 7"), "42");
}
