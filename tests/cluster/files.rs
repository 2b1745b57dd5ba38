//! `/projects` and packages, which a pod has as copies.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::Namespace;
use crate::support::{Client, Era, assert_contains};

#[test]
fn two_pods_share_files_memories_saved_tools_and_packages() {
    let namespace = Namespace::new("files");
    let home = namespace.home().env("MCP_BRIDGE_MAX_STORE", "8m");
    home.write("MCPs/user_tools/old/file", "from the host");
    let mut client = home.start();
    let mut within =
        |session: &str, code: &str| client.call(json!({"code": code, "session": session}));
    let first = r#"
import os, shutil, sys
def double(n): return 2 * n
save_tool(double)
open("/projects/old/file", "a").write(", and a pod")
os.makedirs("/projects/new/empty"); os.symlink("../old/file", "/projects/new/link")
open(b"/projects/new/\xff\n", "wb").write(bytes(range(256)) * 1000)
sys.modules["guest.api.packages"].platform()["tag"]
"#;
    let tag = within("a", first).success().replace('\'', "");
    assert_eq!(home.read("MCPs/user_tools/old/file"), "from the host, and a pod");

    home.write("MCPs/packages/.install-1/greeter/__init__.py", "NAME = 'greeter'");
    symlink(".install-1", home.path(&format!("MCPs/packages/{tag}"))).unwrap();
    let second = r#"
import greeter, os, shutil
assert open(b"/projects/new/\xff\n", "rb").read() == bytes(range(256)) * 1000 and os.path.isdir("/projects/new/empty")
print(double(21), greeter.NAME, open("/projects/new/link").read())
shutil.rmtree("/projects/new"); open("/projects/new", "w").write("a file now")
open(greeter.__file__, "w").close()
"#;
    assert_eq!(within("b", second).success(), "42 greeter from the host, and a pod");
    let seen = within("a", "import greeter; greeter.NAME, open('/projects/new').read()");
    assert_eq!(seen.success(), "('greeter', 'a file now')");

    let sparse = within("a", "open('/projects/huge', 'w').truncate(1 << 40)");
    assert_contains(&sparse.notes(), "/projects/huge was not kept: there is no room");
    assert!(!home.path("MCPs/user_tools/huge").exists());

    let count = "for _ in range(10): update_memory('count', lambda count: (count or 0) + 1)";
    let ids = ["a", "b"]
        .map(|session| client.begin(json!({"code": count, "session": session, "timeout": 120})));
    ids.into_iter().for_each(|id| drop(client.reply(id).success()));
    let crash =
        "print(load_memory('count')); open('/projects/last', 'w').write('words'); os._exit(3)";
    let reply = client.call(json!({"code": crash, "session": "a"}));
    assert_eq!(reply.fields["stdout"], json!(["20"]));
    assert_eq!(home.read("MCPs/user_tools/last"), "words");
}

#[test]
fn in_read_only_mode_nothing_comes_back() {
    let namespace = Namespace::new("read-only");
    let home = namespace.home();
    home.write("MCPs/user_tools/file", "kept");
    let mut client = Client::start(home.bridge(&["--read-only"]), Era::Legacy, json!({}));
    let code = "import os; os.rename('/projects/file', '/projects/moved'); save_memory('k', 1)";
    let reply = client.run(code).fails_with("OSError: Read-only file system");
    assert_contains(
        &reply.notes(),
        "/projects/moved was not kept: the bridge runs with --read-only",
    );
    assert_eq!(home.read("MCPs/user_tools/file"), "kept");
    assert_eq!(fs::read_dir(home.path("MCPs/user_tools")).unwrap().count(), 1);
}
