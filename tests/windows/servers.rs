//! Local servers as Windows users write them.

use serde_json::json;

use crate::support::{eventually, processes_marked};
use crate::user::{BRIDGE, HOME, User, finish};

#[test]
fn arguments_stay_arguments_however_a_server_is_started() {
    let user = User::new();
    user.write("My Work/start notes.cmd", "@python server.py %*");
    // `npx` finds a package's program here, and so needs no registry.
    user.write("My Work/package.json", "{}");
    user.write("My Work/node_modules/.bin/notes", "");
    user.write("My Work/node_modules/.bin/notes.cmd", "@python server.py %*");
    let (batch_file, python) =
        (format!(r"{HOME}\My Work\start notes"), r"C:\Program Files\Some Tools\python.exe");
    let arguments = ["two words", "https://example.com/?a=1&b=2", r"C:\a b\c"];
    let starts: [(&str, &[&str]); 6] = [
        (python, &["server.py"]),
        (&batch_file, &[]),
        ("cmd", &["/c", "python", "server.py"]),
        ("cmd.exe", &["/C", r"%UserProfile%\My Work\start notes.cmd"]),
        ("npx", &["notes"]),
        ("cmd", &["/c", "npx", "notes"]),
    ];
    let entry = |(command, first): &(&str, &[&str])| json!({"command": command, "args": ([first, &arguments[..]].concat())});
    user.configure(
        starts.iter().enumerate().map(|(at, start)| (format!("s{at}"), entry(start))).collect(),
    );
    let mut client = user.start();
    for (at, start) in starts.iter().enumerate() {
        assert_eq!(
            client.value(&format!("(await mcp_s{at}.arguments()).data[1:]")),
            json!(arguments),
            "{start:?}"
        );
    }
}

#[test]
fn servers_their_children_and_containers_end_with_the_bridge_even_when_it_is_killed() {
    let (user, child, sleeper) = (User::new(), "child-of-a-windows-server", "4242.42");
    user.configure(
        json!({"notes": {"command": "python", "args": ["server.py"], "env": {"Child": child}}}),
    );
    for is_killed in [false, true] {
        let mut client = user.start();
        client.ok(&format!("import subprocess; subprocess.Popen(['sleep', '{sleeper}']); await mcp_notes.arguments()"));
        eventually("both run", || {
            [child, sleeper].iter().all(|it| !processes_marked(it).is_empty())
        });
        if is_killed {
            client.kill()
        } else {
            finish(client)
        }
        for marker in [child, sleeper, BRIDGE] {
            eventually(&format!("{marker} is gone"), || processes_marked(marker).is_empty());
        }
    }
}
