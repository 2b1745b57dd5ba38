//! Taking back what code has changed. This suite runs on every runtime.

mod databases;
mod property;
mod space;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::{grant, start_in};
use crate::support::{Client, Finished, Home, assert_contains, is_as_in_a_vm};

/// A home whose `data` is granted for writing.
struct Sandboxed {
    home: Home,
    folder: PathBuf,
}

impl Sandboxed {
    fn new() -> Self {
        Self::of(Home::new(), &[])
    }

    /// Each of `files` holds "old " and its name.
    fn of(home: Home, files: &[&str]) -> Self {
        let folder = home.path("data");
        fs::create_dir(&folder).unwrap();
        files.iter().for_each(|name| home.write(&format!("data/{name}"), format!("old {name}")));
        grant(&home, &folder, true);
        Self { home, folder }
    }

    fn with(files: &[&str]) -> (Home, PathBuf, Client) {
        let Self { home, folder } = Self::of(Home::new(), files);
        let client = start_in(&home, &folder);
        (home, folder, client)
    }
}

/// Each path with its mode, its content or target, and the first name that its file has.
fn snapshot(folder: &Path) -> BTreeMap<PathBuf, String> {
    let (mut paths, mut ahead) = (BTreeMap::new(), vec![folder.to_owned()]);
    while let Some(path) = ahead.pop() {
        let found = path.symlink_metadata().unwrap();
        if found.is_dir() {
            ahead.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        }
        paths.insert(path, found);
    }
    let mut first_names = BTreeMap::new();
    let described = paths.iter().map(|(path, found)| {
        let name = path.strip_prefix(folder).unwrap();
        let content = match found.is_file() {
            true => {
                format!("{:x}", <sha2::Sha256 as sha2::Digest>::digest(fs::read(path).unwrap()))
            }
            false => format!("{:?}", path.read_link().ok()),
        };
        let first = first_names.entry(found.ino()).or_insert(name);
        (name.to_owned(), format!("{:o} {content} {first:?}", found.mode()))
    });
    described.collect()
}

fn undo(home: &Home, arguments: &[&str]) -> Finished {
    let finished = home.cli(&[&["undo", "--yes"], arguments].concat());
    Finished { stdout: home.mask(&finished.stdout).replace("$HOME/data/", ""), ..finished }
}

/// The runs' IDs, oldest first.
fn undoable_runs(home: &Home) -> Vec<String> {
    let runs = home.cli(&["undo", "--json"]).json();
    runs.as_array().unwrap().iter().map(|run| run["run"].as_str().unwrap().to_owned()).collect()
}

/// Runs code that changes files, and returns the ID that its reply gives for undoing that.
#[track_caller]
fn change(client: &mut Client, code: &str) -> String {
    let text = client.ok(code);
    text.split("runtime.undo(\"").nth(1).unwrap_or_else(|| panic!("{text}"))[..12].to_owned()
}

#[test]
fn a_tidy_up_with_mistakes_is_summed_up_and_taken_back() {
    let names = Vec::from_iter((0..1200).map(|number| format!("{}/{number}", number % 2)));
    let (home, folder, mut client) = Sandboxed::with(&Vec::from_iter(names.iter().map(|it| &**it)));
    let (first, modified) =
        (snapshot(&folder), || folder.join("0/0").metadata().unwrap().modified().unwrap());
    let first_modified = modified();
    let code = "os.mkdir('all')
for n in range(10): open(f'0/{2 * n}', 'w').close()
for n in range(20, 1200): os.rename(f'{n % 2}/{n}', f'all/{min(n, 1100)}')
os.replace('1/1', '1/3'); os.chmod('1/5', 0o600); open('1/7', 'r+').close()";
    let reply = client.call(json!({"code": code, "timeout": 100}));
    let id = &reply.request_id()[..12];
    let line = format!(
        "1,082 renamed, 1 overwritten, 10 emptied, 99 deleted, 1 created, 1 with a new mode in ~/data; \
         undo with runtime.undo(\"{id}\")"
    );
    assert_eq!(reply.text, format!("Success (no output)\nfiles: {line}"));
    assert_eq!(reply.fields["fileChanges"], line);
    assert_contains(&home.cli(&["undo"]).stdout, "1,082 renamed");

    let last = snapshot(&folder);
    let dry = home.mask(&home.cli(&["undo", id, "--dry-run"]).stdout);
    assert_contains(&dry, "$HOME/data/all/20: move back to $HOME/data/0/20\n");
    assert_contains(&home.cli(&["undo", id]).stderr, "add --yes");
    assert_eq!(snapshot(&folder), last);
    assert_contains(&undo(&home, &[reply.request_id()]).stdout, "Restored 1194 paths.");
    assert_eq!((snapshot(&folder), modified()), (first, first_modified));
    assert_eq!(undo(&home, &[id]).stdout, "Nothing is left to restore.\n");
    assert_eq!(undo(&home, &[&undoable_runs(&home)[1]]).code, 0);
    assert_eq!(snapshot(&folder), last);
}

#[test]
fn a_run_that_changes_nothing_in_the_end_leaves_nothing() {
    let (home, _, mut client) = Sandboxed::with(&["file"]);
    let code = "open('file', 'r+').close(); open('new', 'w').close(); os.remove('new'); failure(lambda: os.rename('file', 'file/x'))";
    assert_eq!(client.ok(code), "'ENOTDIR'");
    let kept = home.path("MCPs/undo").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(Vec::from_iter(kept), ["lock"]);
    assert_contains(&home.cli(&["undo", "0123"]).stderr, "no file changes are kept");
    assert_contains(&home.cli(&["undo", "../.."]).stderr, "no file changes are kept");
}

#[test]
fn what_has_changed_since_is_left_alone_unless_the_person_forces_it() {
    let (home, folder, mut client) = Sandboxed::with(&["edited", "moved", "removed", "other"]);
    let first = snapshot(&folder);
    let code = "for name in ('edited', 'other', 'made'): Path(name).write_text('new')
os.rename('moved', 'there'); os.remove('removed'); os.mkdir('dir')";
    let id = change(&mut client, code);
    // An edit of the same size that keeps the time is told by its content.
    let time = folder.join("edited").metadata().unwrap().modified().unwrap();
    ["edited", "there", "removed", "made", "dir/mine"]
        .iter()
        .for_each(|it| home.write(&format!("data/{it}"), "own"));
    fs::File::open(folder.join("edited")).unwrap().set_modified(time).unwrap();

    let text = client.ok(&format!("runtime.undo('{id}')"));
    assert_contains(&text, "1 restored, 5 left alone");
    assert_contains(&text, "only the user can force it");
    assert_eq!([home.read("data/other"), home.read("data/edited")], ["old other", "own"]);
    let refused = undo(&home, &[&id]);
    assert_eq!(refused.code, 1);
    assert_contains(
        &refused.stdout,
        "dir: left alone, because it is not empty
edited: left alone, because it has changed since
made: left alone, because it has changed since
removed: left alone, because something else has its old name
there: left alone, because it has changed since\n",
    );
    client.run(&format!("runtime.undo('{id}', force=True)")).fails_with("TypeError");

    fs::remove_file(folder.join("dir/mine")).unwrap();
    let before_force = snapshot(&folder);
    assert_eq!(undo(&home, &[&id, "--force"]).code, 0);
    assert!(snapshot(&folder).keys().eq(first.keys()));
    let contents = ["edited", "removed", "moved"].map(|name| home.read(&format!("data/{name}")));
    assert_eq!(contents, ["old edited", "old removed", "own"]);
    undo(&home, &[undoable_runs(&home).last().unwrap()]);
    assert_eq!(snapshot(&folder), before_force);
}

#[test]
fn some_paths_can_be_taken_back_alone() {
    let (home, folder, mut client) = Sandboxed::with(&["deep/er/a", "deep/er/b", "c", "d"]);
    let id = change(
        &mut client,
        "import shutil; shutil.rmtree('deep'); os.rename('c', 'e'); os.remove('d')",
    );
    assert_contains(&undo(&home, &[&id, "~/data/nothing"]).stderr, "changed nothing at");
    assert_eq!(undo(&home, &[&id, "../data/deep/er/a"]).code, 0);
    client.ok(&format!("runtime.undo('{id}', 'e')"));
    assert!(snapshot(&folder).keys().eq(["", "c", "deep", "deep/er", "deep/er/a"].map(Path::new)));
}

#[test]
fn an_undo_follows_no_link_and_writes_nothing_outside() {
    let (home, folder, mut client) = Sandboxed::with(&["dir/file", "plain", "twin"]);
    ["file", "plain", "twin"]
        .iter()
        .for_each(|name| home.write(&format!("outside/{name}"), "theirs"));
    let (first, outside) = (snapshot(&folder), snapshot(&home.path("outside")));
    let id = change(
        &mut client,
        "for name in ('dir/file', 'plain', 'twin'): Path(name).write_text('new'); os.chmod(name, 0o600)",
    );
    change(
        &mut client,
        "import shutil; shutil.rmtree('dir'); os.symlink('../outside', 'dir'); os.remove('plain'); os.symlink('../outside/plain', 'plain')",
    );
    fs::remove_file(folder.join("twin")).unwrap();
    fs::hard_link(home.path("outside/twin"), folder.join("twin")).unwrap();
    assert_eq!(undo(&home, &[&id]).code, 1);
    assert_eq!(undo(&home, &[&id, "--force"]).code, 0);
    assert_eq!((snapshot(&folder), snapshot(&home.path("outside"))), (first, outside.clone()));

    let id = change(&mut client, "os.remove('plain')");
    fs::rename(&folder, home.path("moved")).unwrap();
    symlink("outside", &folder).unwrap();
    assert_eq!(undo(&home, &[&id, "--force"]).code, 1);
    assert_eq!(snapshot(&home.path("outside")), outside);
}

#[test]
fn writes_to_a_file_that_stays_open_belong_to_the_run_that_opened_it() {
    let (home, _, mut client) = Sandboxed::with(&["log", "closed"]);
    let id = change(&mut client, "log = open('log', 'a'); later = open('closed', 'a')");
    assert_eq!(
        client.ok("log.write(' and more'); log.flush(); later.write('!'); later.close()"),
        format!(
            "Success (no output)\nnote: A file that run {id} left open has changed; \
             undo with runtime.undo(\"{id}\")."
        )
    );
    home.write("data/closed", "own");
    assert_eq!(undoable_runs(&home), [&*id]);
    assert_contains(&undo(&home, &[&id]).stdout, "closed: left alone");
    client.ok("log.write(' too late'); log.close()");
    assert_eq!([home.read("data/log"), home.read("data/closed")], ["old log", "own"]);
}

#[test]
fn directories_and_files_that_code_has_closed_come_back() {
    let (home, folder, mut client) = Sandboxed::with(&["a/b/file", "a/b/gone"]);
    fs::set_permissions(folder.join("a/b/gone"), fs::Permissions::from_mode(0o400)).unwrap();
    let first = snapshot(&folder);
    let code = "Path('a/b/file').write_text('new'); os.remove('a/b/gone')
for name in ('a/b/file', 'a/b', 'a'): os.chmod(name, 0)";
    let id = change(&mut client, code);
    assert_eq!(undo(&home, &[&id]).code, 0);
    assert_eq!(snapshot(&folder), first);
}

#[test]
fn code_can_undo_only_what_it_could_change_now() {
    let (home, folder, mut client) = Sandboxed::with(&["file"]);
    let id = change(&mut client, "os.remove('file')");
    let code = format!("runtime.undo('{id}')");
    client
        .run(&format!("with runtime.plan(): {code}"))
        .fails_with("a plan's block changes no files");
    let busy = "os.chdir(runtime.folders()[0]['path']); open('busy', 'w').close(); time.sleep(600)";
    let job = client.call(json!({"code": format!("import os, time; {busy}"), "session": "other", "background": true})).job();
    home.await_file("data/busy");
    client.run(&format!("runtime.undo('{job}')")).fails_with("is still running");

    grant(&home, &folder, false);
    assert_contains(&client.ok(&code), "the grants do not let it be changed now");
    assert_eq!(undo(&home, &[&id]).code, 0);
    assert_eq!(home.read("data/file"), "old file");
}

#[test]
fn code_can_neither_read_nor_change_the_kept_versions() {
    let (home, folder, mut client) = Sandboxed::with(&["held", "open", "linked", "written"]);
    let first = snapshot(&folder);
    let code = r#"
held, writer = os.open("held", os.O_PATH), open("open", "r+", buffering=1)
os.link("linked", "twin"); Path("written").write_text("new")
for name in ("held", "open", "linked"): os.remove(name)
Path("held (deleted)").touch()
"#;
    let id = change(&mut client, code);
    let store = home.path("MCPs/undo").join(&id);
    assert!(
        store.read_dir().unwrap().any(|it| fs::read(it.unwrap().path()).unwrap() == b"old held")
    );
    let attempts = format!(
        r#"
os.symlink({store}, "way")
writer.write("spoilt\n"); writer.close(); Path("twin").write_text("spoilt")
by_path = {{failure(lambda: os.listdir(path)) for path in ({store}, "way", "../MCPs", "/proc/self/root" + {store})}}
old = f"/proc/self/fd/{{held}}"
by_descriptor = [lambda: open(old, "w"), lambda: os.truncate(old, 0), lambda: os.chmod(old, 0o666), lambda: os.utime(old), lambda: os.link(old, "back", src_dir_fd=held, follow_symlinks=True)]
print(by_path, set(map(failure, by_descriptor)))
"#,
        store = json!(store)
    );
    let text = client.ok(&attempts);
    // Through FUSE, some of the attempts fail before the broker can refuse them.
    let refusals = if is_as_in_a_vm() { "{'E" } else { "{'EPERM'}" };
    assert!(
        text.starts_with(&format!("{{'ENOENT'}} {refusals}")) && !text.contains("None"),
        "{text}"
    );
    undoable_runs(&home).iter().rev().for_each(|run| assert_eq!(undo(&home, &[run]).code, 0));
    assert_eq!(snapshot(&folder), first);
}

#[test]
fn answers_to_the_broker_pass_a_large_result_that_code_is_not_reading_yet() {
    let Sandboxed { home, folder } = Sandboxed::of(Home::with_stub(), &[]);
    let code =
        "call = asyncio.ensure_future(mcp_stub.echo(text='x' * 3_000_000)); await asyncio.sleep(0)
for n in range(300): Path(str(n)).touch()
len((await call).data['text'])";
    assert_contains(&start_in(&home, &folder).ok(code), "3000000\nfiles: 300 created");
}

#[test]
fn only_advice_that_would_help_is_given() {
    let (home, _, mut client) = Sandboxed::with(&["log", "log.1"]);
    client.run("os.rename('log.1', 'log.2'); os.rename('log', 'log.1'); os.mkdir('new')").success();
    let run = &undoable_runs(&home)[0];
    let of_one = undo(&home, &[run, "~/data/log.2"]).stdout;
    assert!(of_one.contains("Name it too") && !of_one.contains("--force"), "{of_one}");
    home.write("data/new/mine", "");
    let of_all = undo(&home, &[run]).stdout;
    assert!(of_all.contains("it is not empty") && !of_all.contains("--force"), "{of_all}");
}

#[test]
fn a_file_in_a_read_only_directory_gets_its_content_back() {
    let (home, folder, mut client) = Sandboxed::with(&["fixed/file"]);
    let set_mode =
        |mode| fs::set_permissions(folder.join("fixed"), fs::Permissions::from_mode(mode));
    set_mode(0o500).unwrap();
    let first = snapshot(&folder);
    let id =
        change(&mut client, "Path('fixed/file').write_text('new'); os.chmod('fixed/file', 0o400)");
    assert_eq!(undo(&home, &[&id]).code, 0);
    assert_eq!(snapshot(&folder), first);
    set_mode(0o700).unwrap();
}
