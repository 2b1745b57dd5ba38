//! The files that a grant leaves out. This suite runs on every runtime.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{home_with_data, start_in};
use crate::support::{Home, assert_contains};

#[test]
fn a_file_that_is_left_out_cannot_be_reached_by_any_name() {
    let home = Home::new();
    let secrets = [".env", "app/.ENV", "app/conf/key.pem", "keys/a/b", "real/target"];
    secrets.iter().for_each(|name| home.write(&format!("data/{name}"), "hunter2"));
    ["free/.env", "file", ".envrc"]
        .iter()
        .for_each(|name| home.write(&format!("data/{name}"), "plain"));
    fs::hard_link(home.path("data/.env"), home.path("data/twin")).unwrap();
    symlink("target", home.path("data/real/.env")).unwrap();
    let except = ["--except", ".env", "--except", "app/conf/*.pem", "--except", "~/data/keys"];
    let added = home.cli(&[&["folders", "add", "~/data", "--write"], &except[..]].concat());
    assert_contains(&added.stdout, "neither read nor change: .env, app/conf/*.pem, /keys\n");
    let mut client = start_in(&home, &home.path("data"));
    let code = format!(
        r#"
def ways(path):
    os.symlink(path, "way"); pinned = os.open(path, os.O_PATH)
    yield from [lambda: open(path), lambda: open("way"), lambda: open(f"/proc/self/fd/{{pinned}}"), lambda: open(path, "w"),
                lambda: os.truncate(path, 0), lambda: os.link(path, "new"), lambda: os.chmod(path, 0o666)]
    if path != "twin": yield from [lambda: os.rename(path, "new"), lambda: os.rename("file", path), lambda: os.remove(path)]
    os.remove("way")
found = {{failure(way) for path in {secrets:?} + ["twin"] for way in ways(path)}}
moves = {{failure(lambda: os.rename(name, "new")) for name in ("app", "app/conf", "keys", "real")}}
found, moves, subprocess.getoutput("grep -rs hunter2 ."), open(".envrc").read()
"#
    );
    assert_eq!(client.ok(&code), "({'EACCES'}, {'EACCES'}, '', 'plain')");
    // A file system that ignores case takes these for `keys`, the first with a long s.
    assert_eq!(
        client.ok("{failure(lambda: os.mkdir(name)) for name in ('keyſ', 'KEYS')}"),
        "{'EACCES'}"
    );
    client.ok("os.rename('free', 'moved')");
    client.run("open('moved/.env')").fails_with("the user's grant leaves out some files");
    fs::hard_link(home.path("data/app/.ENV"), home.path("data/later")).unwrap();
    assert_eq!(client.value("failure(lambda: open('later'))"), "EACCES");
}

#[test]
fn a_new_exception_ends_older_sessions_and_outlasts_another_add() {
    let home = home_with_data(false);
    let mut client = start_in(&home, &home.path("data"));
    home.cli(&["folders", "add", "~/data", "--except", "fi*"]);
    home.cli(&["folders", "add", "~/data", "--write"]);
    let reply = client.run(&format!("open({})", json!(home.path("data/file"))));
    assert_contains(&reply.fails_with("PermissionError").notes(), "the user took back files in");
    assert_contains(&home.cli(&["folders", "list"]).stdout, "read and write, except fi*");
    for (bad, why) in
        [("[a", "not a valid pattern"), ("../x", "nothing inside"), ("~/x", "is not inside")]
    {
        assert_contains(&home.cli(&["folders", "add", "~/data", "--except", bad]).stderr, why);
    }
}

#[test]
fn claude_codes_deny_rules_become_exceptions() {
    let home = Home::new();
    let deny = |rules: &[&str]| json!({"permissions": {"deny": rules}}).to_string();
    home.write(
        ".claude/settings.json",
        deny(&["Read(~/data/a)", "Read(~/.ssh/**)", "Read(//**/*.key)", "Edit(plain)"]),
    );
    home.write(
        "data/.claude/settings.local.json",
        format!("\u{feff}{}\r\n", deny(&["Read(./.env)", "Read(/secrets/**)"])),
    );
    let names = ["a", "x/b.key", "x/.env", "secrets/c", "plain"];
    names.iter().for_each(|name| home.write(&format!("data/{name}"), ""));
    assert_contains(
        &home.cli(&["folders", "add", "~/data"]).stdout,
        "Claude Code's deny rules: Read(./.env), Read(/secrets/**), Read(~/data/a), Read(//**/*.key)\n",
    );
    let readable = format!("[name for name in {names:?} if not failure(lambda: open(name))]");
    assert_eq!(start_in(&home, &home.path("data")).value(&readable), json!(["plain"]));
    home.write("data/.claude/settings.json", "{ \"permissions\": [");
    assert_contains(
        &home.cli(&["folders", "add", "~/data"]).stderr,
        "its deny rules were not taken over",
    );
}

#[test]
fn deny_rules_are_found_through_links_and_in_projects_above_and_below() {
    let deny = |rule: &str| json!({"permissions": {"deny": [rule]}}).to_string();
    for (settings, rule, granted, hidden) in [
        ("", "Read(~/link/secrets/**)", "link", "secrets/key"),
        ("code/app/", "Read(./secrets/**)", "code", "app/secrets/key"),
        ("code/app/", "Read(./secrets/**)", "code/app/secrets", "key"),
    ] {
        let home = Home::new();
        home.write("code/app/secrets/key", "");
        std::os::unix::fs::symlink("code/app", home.path("link")).unwrap();
        home.write(&format!("{settings}.claude/settings.json"), deny(rule));
        assert_contains(&home.cli(&["folders", "add", &format!("~/{granted}")]).stdout, rule);
        let mut client = start_in(&home, &home.path(granted).canonicalize().unwrap());
        assert_eq!(client.value(&format!("bool(failure(lambda: open({hidden:?})))")), true);
    }
}
