//! A restriction stays in force when tokens, names and servers change around it.

use serde_json::json;

use super::two_users;
use crate::support::{Era, Home, assert_contains, eventually, succeed};

const WRITE: &str = "await mcp_stub.write(id=1)";

fn token_in(home: &Home, user: &str, group: &str) -> String {
    succeed(&mut home.bridge(&["token", "add", user, "--group", group])).trim().to_owned()
}

#[test]
fn a_user_keeps_their_groups_when_their_token_is_replaced() {
    let home = Home::with_stub().policy("[groups.interns]\nwrites = 'deny'");
    let leaked = token_in(&home, "alice", "interns");
    let team = home.serve();
    let write = |token: &str| team.client(token.trim(), Era::Legacy).run(WRITE);
    write(&leaked).fails_with("writes = \"deny\"");

    let rotated = home.cli(&["token", "rotate", "alice"]);
    assert_eq!(team.initialize(&leaked, "2025-11-25").status, 401);
    home.await_log("A user has gone");
    write(&rotated.stdout).fails_with("writes = \"deny\"");

    home.cli(&["token", "revoke", "alice"]);
    eventually("she has gone again", || {
        home.read("MCPs/logs/bridge.log").matches("A user has gone").count() == 2
    });
    let added = home.cli(&["token", "add", "alice"]);
    assert_contains(&added.stderr, "alice keeps their earlier groups: interns");
    assert_contains(&added.stderr, "opens the earlier data of alice");
    write(&added.stdout).fails_with("writes = \"deny\"");

    succeed(&mut home.bridge(&["token", "ungroup", "alice", "interns"]));
    write(&added.stdout).success();
    assert_contains(&home.cli(&["token", "rotate", "bob"]).stderr, "has no token");
    assert!(!home.cli(&["token", "add", "bob"]).stderr.contains("earlier"));
}

#[test]
fn a_section_in_another_case_restricts_but_allows_nothing_and_doctor_says_so() {
    let policy = "default = 'deny'\nallow = ['stub/write']\n\
        [groups.Interns]\nwrites = 'deny'\nallow = ['stub/echo']\n\
        [groups.staf]\ndeny = ['stub/misspelt']\n[users.alcie]\ndeny = ['*']";
    let home = Home::with_stub().policy(policy);
    let token = token_in(&home, "alice", "interns");
    let team = home.serve();
    let mut client = team.client(&token, Era::Legacy);
    client.run(WRITE).fails_with("writes = \"deny\"");
    client.run("await mcp_stub.echo()").fails_with("default = \"deny\"");
    let report = home.cli(&["doctor"]).stdout;
    for finding in [
        "[groups.\"Interns\"] restricts \"interns\", but allows them nothing",
        "[groups.\"staf\"] names no group",
        "[users.\"alcie\"] names no user",
        "\"stub/misspelt\" in deny in the section of \"staf\"",
    ] {
        assert_contains(&report, finding);
    }
}

#[test]
fn a_stored_secret_goes_only_to_the_program_that_it_was_stored_for() {
    let home = Home::new();
    let configure = |options: &[&str], version: &str| {
        let mut entry = home.stub("stub", options);
        (entry["env"], entry["perUser"]) = (json!({"KEY": "${OWN_KEY}"}), json!(["OWN_KEY"]));
        entry["env"]["VERSION"] = version.into();
        home.configure("stub", entry);
    };
    configure(&[], "first");
    let token = home.token("alice");
    let team = home.serve();
    team.visit(&token, "POST /server/secret?name=stub", "OWN_KEY=swordfish");
    let mut client = team.client(&token, Era::Legacy);
    let mut probe = || {
        client.run("env = (await mcp_stub.probe()).data['env']; env['VERSION'] + env['KEY'][::-1]")
    };
    assert_contains(&probe().success(), "firsthsifdrows");
    configure(&[], "second");
    eventually("the same program keeps it", || probe().text.contains("secondhsifdrows"));
    configure(&["paged"], "third");
    eventually("another program does not get it", || {
        let reply = probe().text;
        assert!(!reply.contains("third"), "{reply}");
        reply.contains("needs the user's own OWN_KEY again")
    });
}

#[test]
fn a_grant_by_name_takes_the_place_of_one_to_everybody() {
    let home = Home::new();
    let tokens = two_users(&home);
    home.write("shared/file", "");
    let grant = |options: &[&str]| {
        succeed(home.bridge(&["folders", "add"]).arg(home.path("shared")).args(options))
    };
    let writers = || {
        let code = format!("open({}, 'w').close()", json!(home.path("shared/file")));
        let team = home.serve();
        tokens.each_ref().map(|it| team.client(it, Era::Legacy).run(&code).status() == "success")
    };
    grant(&["--user=*"]);
    assert_contains(&grant(&["--user=alice", "--write"]), "can read and write");
    assert_eq!(writers(), [true, false]);
    grant(&["--user=alice"]);
    assert_contains(&grant(&["--user=*", "--write"]), "still decides for alice: read.");
    assert_eq!(writers(), [false, true]);
}

#[test]
fn a_shared_server_shows_nobody_the_keys_of_another_users_results() {
    let home = super::home_with_a_shared_stub();
    let tokens = two_users(&home);
    let team = home.serve();
    let [mut hers, mut his] = tokens.each_ref().map(|token| team.client(token, Era::Legacy));
    let signature = "runtime.query_tool_docs_sync('stub', 'echo')[0]['signature']";
    hers.ok("await mcp_stub.echo(id=1)");
    assert_eq!(hers.value(signature), "await mcp_stub.echo() -> {id: int}");
    assert_eq!(his.value(signature), "await mcp_stub.echo()");
    his.ok("await mcp_stub.echo(name='b')");
    assert_eq!(his.value(signature), "await mcp_stub.echo() -> {name: str}");
    assert_eq!(hers.value(signature), "await mcp_stub.echo() -> {id: int}");
}
