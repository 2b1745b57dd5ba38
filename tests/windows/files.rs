//! Folders, names and packages on a Windows disk.

use serde_json::json;

use crate::support::{assert_contains, succeed};
use crate::user::{HOME, User, finish};

const IN_SANDBOX: &str = "/mnt/c/users/root/My Work/Sales";

#[test]
fn a_granted_folder_has_a_linux_path_to_which_its_windows_path_leads() {
    let user = User::new();
    user.write("My Work/Sales/q1.csv", "1,2");
    user.write("My Work/Sales/keys/id", "secret");
    let misspelt = user.cli(&["folders", "add", "sales", "--except", r"D:\sales\keys"]);
    assert_contains(&misspelt.stderr, "is not inside");
    let said = user.ok(&["folders", "add", "sales", "--except", r"keys\id"]);
    assert_contains(&said, &format!(r"can read {HOME}\My Work\Sales, at {IN_SANDBOX}."));
    let mut client = user.start();
    assert_contains(client.greeting["instructions"].as_str().unwrap(), IN_SANDBOX);
    assert_eq!(client.value("runtime.folders()[0]['path']"), IN_SANDBOX);
    assert_eq!(client.value(&format!("open('{IN_SANDBOX}/q1.csv').read()")), "1,2");
    client.run(&format!("open('{IN_SANDBOX}/keys/id')")).fails_with("PermissionError");
    client
        .run(&format!("open('{IN_SANDBOX}/q1.csv', 'w')"))
        .fails_with(&format!(r#"add "{HOME}\My Work\Sales" --write"#));
    for mode in ["r", "w"] {
        let code = format!(r"open(r'c:\Users\root\my work\sales\q1.csv', '{mode}')");
        client.run(&code).fails_with(&format!("where that path is {IN_SANDBOX}/q1.csv"));
    }
    client
        .run(r"open(r'D:\Other Data\a.csv')")
        .fails_with(r#"mcp-bridge folders add "D:\Other Data""#);
}

#[test]
fn a_folder_without_undo_is_written_and_audited_but_not_under_a_second_name() {
    let user = User::new();
    user.write("My Work/Sales/.git/config", "");
    user.write("My Work/Sales/draft~1.txt", "kept");
    user.ok(&["folders", "add", "Sales", "--write", "--no-undo"]);
    let mut client = user.start();
    client.ok(&format!("import os; os.chdir('{IN_SANDBOX}'); open('new.txt', 'w').write('x')"));
    assert_eq!(user.read("My Work/Sales/new.txt"), "x");
    assert_eq!(client.value("open('draft~1.txt').read()"), "kept");
    client.ok("import sqlite3; sqlite3.connect(':memory:').close()");
    client.run("open('.git/config', 'w')").fails_with("git's own files");
    client.run("os.mkdir('.git.')").fails_with("cannot end with a dot");
    // A child has no audit hook, so this refusal is the broker's.
    assert_eq!(client.ok("os.system('mkdir .git. 2>/dev/null') != 0"), "True");
    finish(client);
    let changes = user.cli(&["audit", "--kind=files", "--json"]).json();
    assert_eq!(changes[0]["path"], format!(r"{HOME}\My Work\Sales\new.txt"));
}

#[test]
fn names_that_windows_cannot_hold_are_refused_with_the_reason() {
    let user = User::new();
    let mut client = user.start();
    for (name, reason) in [
        ("10:30.txt", "Windows allows none of"),
        ("why?.txt", "Windows allows none of"),
        ("notes.", "cannot end with a dot or a space"),
        ("nul", "a device's name"),
        ("Com1.txt", "a device's name"),
    ] {
        client.run(&format!("deliver(b'x', '{name}')")).fails_with(reason);
        client.run(&format!("open('/projects/{name}', 'w')")).fails_with(reason);
        client.run(&format!("import os; os.makedirs('/projects/a/{name}/b')")).fails_with(reason);
        client.ok(&format!("open('/workspace/{name}', 'w').close()"));
    }
    client.ok("save_memory('con', 1); open('/projects/a/console.txt', 'w').close()");
    assert_eq!(user.start().value("[load_memory('con'), len(list_memories())]"), json!([1, 1]));
    finish(client);
    assert_contains(&user.ok(&["audit", "--kind=files", "--json"]), "/projects/a/console.txt");
}

#[test]
fn packages_are_switched_without_links() {
    let user = User::new();
    let make_wheel = "import zipfile
with zipfile.ZipFile('greeter-1.0-py3-none-any.whl', 'w') as wheel:
    wheel.writestr('greeter.py', 'NAME = 1')
    wheel.writestr('greeter-1.0.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: greeter\\nVersion: 1.0')
    wheel.writestr('greeter-1.0.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true')
    wheel.writestr('greeter-1.0.dist-info/RECORD', '')";
    succeed(
        std::process::Command::new("python3")
            .args(["-c", make_wheel])
            .current_dir(user.path("My Work")),
    );
    let mut client = user.start();
    client.run("import greeter").fails_with("ModuleNotFoundError");
    let mut add = user.bridge(&["packages", "add", r".\greeter-1.0-py3-none-any.whl"]);
    // Installed from Linux, this Python has its pip where Linux would.
    add.env("PYTHONPATH", r"C:\Program Files\Some Tools\lib\python3.11\site-packages");
    assert_contains(&succeed(add.env("PIP_NO_INDEX", "1")), "greeter  1.0");
    assert_eq!(client.ok("import greeter; greeter.NAME"), "1");
    user.ok(&["packages", "remove", "greeter"]);
    user.start().run("import greeter").fails_with("ModuleNotFoundError");
}
