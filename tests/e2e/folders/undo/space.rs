//! The bounds of the store of kept versions.

use std::fs;
use std::time::{Duration, SystemTime};

use super::{Sandboxed, change, start_in, undo, undoable_runs};
use crate::support::{Finished, Home, PYTHON, assert_contains, succeed};

fn with_limit() -> Sandboxed {
    Sandboxed::of(Home::new().env("MCP_BRIDGE_MAX_UNDO", "1m"), &[])
}

fn age(home: &Home, run: &str, hours: u64) {
    let log = fs::File::open(home.path(&format!("MCPs/undo/{run}/log"))).unwrap();
    log.set_modified(SystemTime::now() - Duration::from_hours(hours)).unwrap();
}

#[test]
fn old_runs_make_way_and_recent_ones_never_do() {
    let Sandboxed { home, folder } = with_limit();
    ["a", "b", "c"].iter().for_each(|name| home.write(&format!("data/{name}"), vec![1; 400 << 10]));
    let mut client = start_in(&home, &folder);
    let runs = ["a", "b"].map(|name| change(&mut client, &format!("os.remove('{name}')")));
    let attempts = "{failure(it) for it in [lambda: os.remove('c'), lambda: open('c', 'w'), lambda: os.truncate('c', 0)]}";
    let text = home.mask(&client.ok(attempts));
    assert!(text.starts_with("{'EDQUOT'}\nnote: A change to $HOME/data/c was refused"), "{text}");
    assert_contains(
        &text,
        "of 400 KiB, does not fit in the 1 MiB for undo. The user can raise MCP_BRIDGE_MAX_UNDO",
    );
    assert_eq!(home.read("data/c").len(), 400 << 10);

    age(&home, &runs[0], 26);
    age(&home, &runs[1], 25);
    let last = change(&mut client, "open('c', 'w').close()");
    assert_eq!(undoable_runs(&home), [&*runs[1], &last]);
    client.finish();
    age(&home, &runs[1], 15 * 24);
    assert_eq!(undoable_runs(&home), [&*last]);

    // A full store does not keep the person from undoing.
    home.write("data/c", vec![2; 2 << 20]);
    assert_eq!(undo(&home, &[&last, "--force"]).code, 0);
    assert_eq!(home.read("data/c").len(), 400 << 10);
}

#[test]
fn a_database_that_does_not_fit_can_be_read_and_a_folder_can_do_without_undo() {
    let Sandboxed { home, folder } = with_limit();
    let fill = "import sqlite3; sqlite3.connect('db').executescript('create table t as select zeroblob(2000000) x')";
    succeed(home.command(&*PYTHON).args(["-c", fill]).current_dir(&folder));
    let delete =
        "import sqlite3; sqlite3.connect('db').executescript('delete from t').connection.close()";
    let mut client = start_in(&home, &folder);
    client.run(delete).fails_with("?mode=ro");
    assert_eq!(client.ok("sqlite3.connect('file:db?mode=ro', uri=True).execute('select count(*) from t').fetchone()"), "(1,)");

    assert_contains(
        &home.cli(&["folders", "add", "~/data", "--write", "--no-undo"]).stdout,
        "cannot be undone",
    );
    assert_contains(&home.cli(&["folders", "list"]).stdout, "read and write, without undo");
    let mut client = start_in(&home, &folder);
    assert_eq!(client.ok(delete), "Success (no output)");
    assert!(undoable_runs(&home).is_empty());
    home.cli(&["folders", "add", "~/data", "--write"]);
    assert_contains(&client.run("1").notes(), "the user turned on undo");
}

#[test]
#[ignore = "needs root, to mount a small file system; .ci/run runs it"]
fn on_a_full_disk_the_change_is_refused_and_on_another_one_files_are_copied() {
    let Sandboxed { home, .. } =
        Sandboxed::of(Home::new().env("MCP_BRIDGE_RUNTIME", "builtin"), &["small"]);
    home.write("data/large", vec![1; 1 << 20]);
    fs::create_dir(home.path("MCPs/undo")).unwrap();
    let code =
        "import os; os.chdir(runtime.folders()[0]['path']); os.remove('small'); os.remove('large')";
    let script = r#"mount -t tmpfs -o size=256k none ~/MCPs/undo && ! "$0" exec -c "$1" && "$0" undo --yes $(ls ~/MCPs/undo | grep -v lock)"#;
    let mut command = home.command("unshare");
    let ran = Finished::of(
        command.args(["--mount", "sh", "-c", script]).arg(crate::support::binary()).arg(code),
    );
    assert_contains(&ran.stderr, "files: 1 deleted in ~/data");
    assert_contains(&ran.stderr, "could not be undone: No space left on device");
    assert_eq!(
        (ran.code, home.read("data/small"), home.read("data/large").len()),
        (0, "old small".into(), 1 << 20)
    );
}
