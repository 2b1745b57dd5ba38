//! Workflows under `serve`: shared ones, and users' own schedules.

use serde_json::json;

use super::schedules::{RARELY, make_due};
use super::{add, await_statuses, ok};
use crate::support::team::Team;
use crate::support::{Era, Home, assert_contains, choose, eventually, succeed};

const COUNTER: &str = "async def main(month: str):\n    await mcp_stub.echo()\n    \
    deliver(b'', month + '.txt')\n    return [month, update_memory('runs', lambda n: (n or 0) + 1)]";
const RUN: &str = "await runtime.run_workflow('count', month='may')";

/// Reviews the shared version in the console, and approves it.
pub fn approve_in_the_console(team: &Team, token: &str, workflow: &str) -> String {
    let review = format!("POST /workflows/{workflow}/review");
    let request = team.visit(token, &review, "").header("location").to_owned();
    let page = team.visit(token, &format!("GET {request}"), "").header("location").to_owned();
    let shown = team.visit(token, &format!("GET {page}"), "").text;
    let form = format!("choice=approve&{}", page.split_once('?').unwrap().1);
    assert_eq!(
        team.visit(token, &format!("POST {request}"), &form).header("location"),
        format!("/workflows/{workflow}")
    );
    shown
}

#[test]
fn each_user_approves_each_shared_version_and_runs_it_as_themselves() {
    let home = Home::with_stub().policy("[users.carol]\ndeny = ['stub/echo']");
    let bob =
        succeed(&mut home.bridge(&["token", "add", "bob", "--group", "sales"])).trim().to_owned();
    let [carol, dave] = ["carol", "dave"].map(|user| home.token(user));
    add(&home, "count", COUNTER, &["--allow", "stub/echo"]);
    ok(&home, &["run", "count", "month=april"]);
    ok(&home, &["share", "count", "--group", "sales", "--user", "carol"]);
    let team = home.serve();

    let mut his = team.client(&bob, Era::Legacy);
    assert_eq!(his.value("runtime.workflows()[0]['status']"), "offered");
    his.converse(RUN, |_| choose("deny")).fails_with("the user declined it");
    let reply = his.converse(RUN, |question| {
        assert_contains(question, "Shared by: the operator");
        choose("allow")
    });
    assert_contains(&reply.success(), "['may', 1]");
    assert!(home.path(&format!("{}/outputs/may.txt", home.folder_of("bob"))).exists());
    approve_in_the_console(&team, &carol, "count");
    team.client(&carol, Era::Modern).run(RUN).fails_with("the user's policy denies it");
    team.client(&dave, Era::Legacy).run(RUN).fails_with("there is no workflow");
    assert_eq!(team.visit(&dave, "POST /workflows/count/review", "").status, 409);
    assert_eq!(team.visit(&dave, "GET /workflows/count", "").status, 404);
    assert_contains(
        &team.visit(&bob, "POST /workflows/count/share", "users=dave").text,
        "nly an admin",
    );

    add(&home, "count", &COUNTER.replace("[month,", "[month.upper(),"), &[]);
    let behind = his.ok(RUN);
    assert_contains(&behind, "['may', 2]");
    assert_contains(&behind, "A newer version of workflow count waits");
    assert_contains(
        &approve_in_the_console(&team, &bob, "count"),
        "<ins>+    return [month.upper()",
    );
    assert_contains(&his.ok(RUN), "['MAY', 3]");
    ok(&home, &["unshare", "count"]);
    his.run(RUN).fails_with("no longer shares this workflow");
}

#[test]
fn serve_runs_everyones_schedules_until_their_user_is_revoked() {
    let home = Home::with_stub();
    let bob = home.token("bob");
    let his_folder = home.folder_of("bob");
    add(&home, "count", COUNTER, &["--allow", "stub/echo"]);
    ok(&home, &["share", "count", "--user", "*"]);
    ok(&home, &["schedule", "count", RARELY, "month=own"]);
    let team = home.serve();
    approve_in_the_console(&team, &bob, "count");
    let form = serde_urlencoded::to_string([("cron", RARELY), ("argument.month", "his")]).unwrap();
    assert_eq!(team.visit(&bob, "POST /workflows/count/schedule", &form).status, 303);
    drop(team);

    // He has made no request of this server.
    let team = home.serve();
    [&his_folder, "MCPs"].iter().for_each(|state| make_due(&home, state));
    home.await_file(&format!("{his_folder}/outputs/his.txt"));
    assert_eq!(await_statuses(&home, "count", &["success"])[0]["result"], json!(["own", 1]));
    eventually("his page has the file", || {
        team.visit(&bob, "GET /workflows/count", "").text.contains("/files/his.txt")
    });

    assert_contains(&succeed(&mut home.bridge(&["token", "revoke", "bob"])), "Ended 1 schedule");
    let back = home.token("bob");
    eventually("he is let in again", || {
        team.visit(&back, "GET /workflows", "").text.contains("Not scheduled")
    });
}
