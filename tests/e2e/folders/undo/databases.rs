//! Databases that stay open, whose commits may lie in a write-ahead log.

use std::path::Path;

use super::{Sandboxed, start_in, undo, undoable_runs};
use crate::support::{Home, PYTHON, assert_contains, succeed};

const CONNECT: &str = "import sqlite3; db = sqlite3.connect('a.db')";
const DELETE: &str = "with db: db.execute('delete from t')";

fn on_the_host(home: &Home, folder: &Path, code: &str) -> String {
    let script = format!("{CONNECT}\n{code}\ndb.commit(); db.close()");
    succeed(home.command(&*PYTHON).args(["-c", &script]).current_dir(folder))
}

fn rows(home: &Home, folder: &Path) -> String {
    on_the_host(home, folder, "print(len(db.execute('select * from t').fetchall()), end='')")
}

fn with_two_rows(journal_mode: &str) -> Sandboxed {
    let sandboxed = Sandboxed::new();
    let script = format!(
        "pragma journal_mode={journal_mode}; create table t(n); insert into t values (1), (2)"
    );
    on_the_host(&sandboxed.home, &sandboxed.folder, &format!("db.executescript({script:?})"));
    sandboxed
}

#[test]
fn commits_that_another_program_merges_later_can_be_taken_back() {
    let Sandboxed { home, folder } = with_two_rows("wal");
    let mut client = start_in(&home, &folder);
    assert_contains(&client.run(&format!("{CONNECT}\n{DELETE}")).text, "1 overwritten");
    client.finish();
    assert_eq!(rows(&home, &folder), "0");
    let run = &undoable_runs(&home)[0];
    assert_contains(&undo(&home, &[run]).stdout, "a.db: left alone, because it has changed since");
    assert_eq!(undo(&home, &[run, "--force"]).code, 0);
    assert_eq!(rows(&home, &folder), "2");
}

#[test]
fn a_later_runs_commit_is_reported_and_closing_does_not_reverse_its_undo() {
    for journal_mode in ["wal", "delete"] {
        let Sandboxed { home, folder } = with_two_rows(journal_mode);
        let mut client = start_in(&home, &folder);
        let opening = client.run(&format!("{CONNECT}; db.execute('select * from t').fetchall()"));
        assert!(!opening.text.contains("overwritten"), "{}", opening.text);
        let run = &opening.request_id()[..12];
        assert_contains(&client.run(DELETE).text, &format!("undo with runtime.undo(\"{run}\")"));
        assert_eq!(undo(&home, &[run]).code, 0);
        client.run("db.close()").success();
        assert_eq!(rows(&home, &folder), "2", "{journal_mode}");
    }
}
