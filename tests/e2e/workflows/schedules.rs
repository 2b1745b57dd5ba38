//! Schedules and schedulers. `src/workflows/occurrences.rs` has the tests of changing clocks.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{
    REPORT, REPORT_TOOLS, SLOW, add, await_statuses, history, in_the_background, ok, refused,
    workflow,
};
use crate::support::{Daemon, Home, PATIENCE, PYTHON, assert_contains, eventually, succeed};

pub const RARELY: &str = "0 3 29 2 *";
const NO_SCHEDULER: &str = "no scheduler is running";

pub fn database_in(home: &Home, state: &str) -> rusqlite::Connection {
    let database =
        rusqlite::Connection::open(home.path(&format!("{state}/database/bridge.sqlite"))).unwrap();
    database.busy_timeout(PATIENCE).unwrap();
    database
}

/// Makes the schedules in a state folder due since long ago, as after a long sleep.
pub fn make_due(home: &Home, state: &str) {
    let database = database_in(home, state);
    database.execute("UPDATE workflows SET due_at = 1 WHERE due_at NOT NULL", []).unwrap();
    home.write("MCPs/scheduler/changed", uuid::Uuid::new_v4().to_string());
}

fn scheduler(home: &Home) -> Daemon {
    in_the_background(home, &["scheduler"])
}

#[test]
fn a_schedule_is_checked_and_shown_in_the_users_zone_and_says_if_nothing_runs_it() {
    let home = Home::with_stub().env("TZ", "JST-9");
    add(&home, "report", REPORT, REPORT_TOOLS);
    let set = workflow(&home, &["schedule", "report", "0 8 * * MON", "month=may"]);
    let times = Vec::from_iter(set.stdout.lines().skip(1));
    assert!(
        times.len() == 3
            && times.iter().all(|it| it.starts_with("  Mon 2") && it.ends_with("08:00 JST")),
        "{set:?}"
    );
    assert_contains(&set.stderr, NO_SCHEDULER);
    assert_contains(
        workflow(&home, &["list", "--json"]).json()[0]["next_run"].as_str().unwrap(),
        "T23:00:00",
    );
    assert_contains(&home.cli(&["doctor"]).stdout, NO_SCHEDULER);
    for (arguments, cause) in [
        (&["0 8 * * MON"][..], "it needs a value for month"),
        (&["0 25 * * *", "month=may"], "is not a schedule"),
        (&["0 8 30 2 *", "month=may"], "no time in the future"),
        (&[RARELY, "month=may", "--time-zone=Mars/Base"], "\"Mars/Base\" is unknown"),
        (&[RARELY, "month=may", "--on-failure=nobody"], "there is no workflow \"nobody\""),
        (&[RARELY, "month=may", "--on-failure=report"], "its own failures"),
    ] {
        refused(&home, &[&["schedule", "report"], arguments].concat(), &[cause]);
    }
    assert_eq!(workflow(&home, &["pause", "report", "--json"]).json()["next_run"], json!(null));
    assert!(workflow(&home, &["resume", "report", "--json"]).json()["next_run"].is_string());
    ok(&home, &["schedule", "report", RARELY, "month=may"]);
    let _scheduler = scheduler(&home);
    eventually("the scheduler is noticed", || {
        !workflow(&home, &["list"]).stderr.contains(NO_SCHEDULER)
    });
}

#[test]
fn two_schedulers_run_each_occurrence_once() {
    let home = Home::with_stub();
    let _schedulers = [scheduler(&home), scheduler(&home)];
    add(&home, "report", REPORT, REPORT_TOOLS);
    ok(&home, &["schedule", "report", "* * * * * *", "month=may"]);
    home.await_journal("stub", "write", 3);
    ok(&home, &["unschedule", "report"]);
    eventually("the runs end", || {
        history(&home, "report").iter().all(|run| run["status"] != "running")
    });
    let runs = history(&home, "report");
    assert_eq!(
        BTreeSet::from_iter(runs.iter().map(|run| run["due_at"].as_str().unwrap())).len(),
        runs.len()
    );
    let started = Vec::from_iter(runs.iter().filter(|run| run["status"] != "skipped"));
    assert!(started.iter().all(|run| run["status"] == "success"), "{runs:?}");
    assert_eq!(home.journal("stub", "write").len(), started.len());
}

#[test]
fn an_overlap_is_skipped_and_a_killed_run_is_not_repeated_but_shows_its_writes() {
    let home = Home::with_stub();
    add(&home, "slow", SLOW, &["--allow", "stub/write"]);
    add(
        &home,
        "alert",
        "def main(workflow: str, error: str):\n    return f'{workflow}: {error}'",
        &[],
    );
    ok(&home, &["schedule", "slow", RARELY, "--on-failure", "alert"]);
    make_due(&home, "MCPs");
    let first = scheduler(&home);
    home.await_journal("stub", "write", 2);
    make_due(&home, "MCPs");
    await_statuses(&home, "slow", &["skipped", "running"]);
    drop(first);

    let _second = scheduler(&home);
    let alerts = await_statuses(&home, "alert", &["success"]);
    assert_contains(alerts[0]["result"].as_str().unwrap(), "slow: the bridge that ran it died");
    let runs = await_statuses(&home, "slow", &["skipped", "died"]);
    let write = |arguments, state| json!({"server": "stub", "tool": "write", "arguments": arguments, "state": state});
    let (first, second) = (r#"{"id":1}"#, r#"{"id":2,"then":"go"}"#);
    assert_eq!(runs[1]["writes"], json!([write(first, "completed"), write(second, "unknown")]));
    let unknown = format!("write outcome unknown: stub.write {second}");
    assert_contains(&ok(&home, &["history", "slow"]), &unknown);
    assert_eq!(home.journal("stub", "write"), ["1", "2"]);

    home.open_gate("go");
    make_due(&home, "MCPs");
    await_statuses(&home, "slow", &["success", "skipped", "died"]);
}

#[test]
fn a_failure_reaches_its_handler_and_doctor_and_the_model_once() {
    let home = Home::with_stub();
    add(&home, "broken", "def main():\n    raise ValueError('no rows')", &[]);
    add(
        &home,
        "alert",
        "async def main(text: str):\n    await mcp_stub.write(id=text)",
        &["--allow", "stub/write"],
    );
    ok(&home, &["schedule", "broken", RARELY, "--on-failure", "alert"]);
    let mut client = home.start();
    assert_eq!(client.ok("1"), "1");
    make_due(&home, "MCPs");
    let _scheduler = scheduler(&home);
    await_statuses(&home, "alert", &["success"]);
    assert_contains(
        &home.journal("stub", "write")[0],
        "of workflow broken failed: ValueError: no rows",
    );
    assert_contains(&client.ok("1"), "Tell the user that workflow broken has failed 1 time");
    assert_eq!([client.ok("1"), home.start().ok("1")], ["1", "1"]);
    assert_eq!(client.value("runtime.workflows()[1]['last_run']['error']"), "ValueError: no rows");
    assert_contains(&home.cli(&["doctor"]).stdout, "failed: ValueError: no rows");
}

/// No service manager runs here, so scripts stand in for them and note how they were called.
#[test]
fn installing_writes_a_private_service_with_the_variables_that_servers_need() {
    let home = Home::new();
    let mut entry = home.stub("stub", &[]);
    entry["env"] = json!({"KEY": "${SHOP_KEY}"});
    home.configure("stub", entry);
    for manager in ["systemctl", "launchctl", "schtasks"] {
        home.write_program(&format!("bin/{manager}"), "#!/bin/sh\necho \"$*\" >> \"$HOME/calls\"");
    }
    let (mocks, key) = (home.path("bin"), "a \"b\" $c <d> \\");
    let home = home.env("PATH", mocks).env("SHOP_KEY", key).env("UNRELATED_KEY", "private");
    let is_private = |file| home.path(file).metadata().unwrap().permissions().mode() & 0o077 == 0;

    let said = succeed(&mut home.bridge(&["scheduler", "install", "--manager=systemd"]));
    let (unit, variables) =
        (".config/systemd/user/mcp-bridge-scheduler.service", "MCPs/scheduler/environment");
    assert_contains(&home.read(unit), "mcp-bridge\" scheduler\n");
    assert_contains(
        &home.read(unit),
        &format!("EnvironmentFile={}\n", home.path(variables).display()),
    );
    assert_contains(&home.read(variables), "SHOP_KEY=\"a \\\"b\\\" \\$c <d> \\\\\"\n");
    assert_contains(&home.read(variables), "MCP_BRIDGE_RUNTIME=");
    assert!(
        is_private(variables) && !home.read(variables).contains("UNRELATED") && !said.contains(key)
    );
    succeed(&mut home.bridge(&["scheduler", "uninstall", "--manager=systemd"]));
    assert!(!home.path(unit).exists() && !home.path(variables).exists());
    assert_eq!(
        home.read("calls").replace("mcp-bridge-scheduler.service", "UNIT"),
        "--user daemon-reload\n--user enable UNIT\n--user restart UNIT\n--user disable --now UNIT\n"
    );

    succeed(&mut home.bridge(&[
        "scheduler",
        "install",
        "--manager=launchd",
        "--env=UNRELATED_KEY",
    ]));
    let agent = "Library/LaunchAgents/mcp-bridge.scheduler.plist";
    let reading =
        "import json, plistlib, sys; print(json.dumps(plistlib.load(open(sys.argv[1], 'rb'))))";
    let read = succeed(home.command(&*PYTHON).args(["-c", reading]).arg(home.path(agent)));
    let read: serde_json::Value = read.parse().unwrap();
    assert_eq!(
        (&read["ProgramArguments"][1], &read["KeepAlive"]),
        (&json!("scheduler"), &json!(true))
    );
    assert_eq!(read["EnvironmentVariables"]["SHOP_KEY"], key);
    assert_eq!(read["EnvironmentVariables"]["UNRELATED_KEY"], "private");
    assert!(is_private(agent) && home.read("calls").contains("bootstrap gui/"));

    succeed(&mut home.bridge(&["scheduler", "install", "--manager=task-scheduler"]));
    let (task, name) = (home.path("MCPs/scheduler/task.xml"), "/TN mcp-bridge scheduler ");
    let reading = "import sys, xml.etree.ElementTree as xml; print(xml.parse(sys.argv[1]).findtext('.//{*}Arguments'))";
    assert_eq!(
        succeed(home.command(&*PYTHON).args(["-c", reading]).arg(&task)),
        format!("scheduler supervise \"{}\"\n", home.path(variables).display())
    );
    assert_eq!(home.json_lines(variables)[0]["variables"]["SHOP_KEY"], key);
    succeed(&mut home.bridge(&["scheduler", "uninstall", "--manager=task-scheduler"]));
    let calls = home.read("calls");
    let verbs = calls.lines().filter_map(|call| Some(call.split_once(name)?.0.trim()));
    assert_eq!(Vec::from_iter(verbs), ["/End", "/Create /F", "/Run", "/End", "/Delete /F"]);
    assert!(!task.exists() && !home.path(variables).exists());
}

#[test]
fn a_new_pattern_keeps_the_zone_and_the_handler_and_an_offset_is_no_zone() {
    let home = Home::new();
    ["report", "alert"].iter().for_each(|name| add(&home, name, "def main(): pass", &[]));
    for offset in ["--time-zone=UTC+2", "--time-zone=GMT-5", "--time-zone=CET-1"] {
        refused(&home, &["schedule", "report", RARELY, offset], &["like Europe/Berlin"]);
    }
    ok(&home, &["schedule", "report", RARELY, "--time-zone=Asia/Tokyo", "--on-failure=alert"]);
    let changed = ok(&home, &["schedule", "report", "0 9 * * *"]);
    assert_contains(&changed, "0 9 * * * (Asia/Tokyo); on failure, alert");
}
