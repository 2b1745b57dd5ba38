//! Under `serve`, every local server is confined unless its entry says otherwise.

use std::os::unix::net::UnixListener;

use serde_json::json;

use super::{SHELL, assert_refused, call, evaluate, list, listener, path, read, shell, write};
use crate::support::{Bridge, Era, Home, PYTHON, assert_contains, eventually, succeed};

#[test]
fn each_instance_has_a_home_of_its_own_which_outlasts_it() {
    let home = Home::new().env("XDG_CACHE_HOME", "/var/cache/operator");
    let env = json!({"DATA": "${userHome}/data/notes.json", "ALSO": "${HOME}"});
    home.configure("shell", shell(&home, &[json!("~/notes")], json!({"env": env})));
    let tokens = ["alice", "bob"].map(|user| home.token(user));
    let team = home.serve();
    let mut temporary = Vec::new();
    for (user, token) in ["alice", "bob"].iter().zip(&tokens) {
        let own = home.path(&format!("{}/homes/shell", home.folder_of(user)));
        let mut client = team.client(token, Era::Legacy);
        assert_eq!(
            evaluate(
                &mut client,
                "[Path.home(), os.getcwd(), os.getenv('ALSO'), sys.argv[1], os.getenv('XDG_CACHE_HOME')]"
            ),
            json!([own, own, own, own.join("notes"), null])
        );
        for file in ["os.getenv('DATA')", "sys.argv[1], 'a'", "os.getenv('TMPDIR'), 'a'"] {
            let code = format!("Path({file}).open('x').write('{user}')");
            assert_eq!(evaluate(&mut client, &code), user.len());
        }
        temporary.push(evaluate(&mut client, "os.getenv('TMPDIR')").as_str().unwrap().to_owned());
    }
    let hers = format!("Path('{}/a').read_text()", temporary[0]);
    assert_refused(&mut team.client(&tokens[1], Era::Legacy), &[hers]);
    drop(team);
    eventually("the temporary folders go", || {
        !temporary.iter().any(|it| std::fs::exists(it).unwrap())
    });
    let team = home.serve();
    let mut client = team.client(&tokens[0], Era::Legacy);
    assert_eq!(evaluate(&mut client, "Path('data/notes.json').read_text()"), "alice");
}

/// Version 2 is the oldest Landlock that is supported, as on Debian 12.
#[test]
fn a_server_that_is_given_everything_reaches_nothing_of_another_user_or_of_the_bridge() {
    for (landlock, is_shared) in [("99", false), ("2", false), ("99", true)] {
        let home = Home::new().policy("").env("MCP_BRIDGE_FAULT_LANDLOCK", landlock);
        let [alice, bob] = ["alice", "bob"].map(|user| home.token(user));
        let (hers, binary) = (home.folder_of("alice"), crate::support::binary());
        for file in [
            &format!("{hers}/homes/shell/notes"),
            "granted/file",
            ".ssh/key",
            "MCPs/.env",
            "open/file",
        ] {
            home.write(file, "private");
        }
        succeed(home.bridge(&["folders", "add", "--user=alice"]).arg(home.path("granted")));
        let given = [
            json!("/"),
            json!(home.path("")),
            json!(home.path("MCPs")),
            json!(home.path(&hers)),
            json!(binary.parent()),
        ];
        home.configure("shell", shell(&home, &given, json!({"shared": is_shared})));
        let _engine = UnixListener::bind(home.path("open/engine.sock")).unwrap();
        let team = home.serve();
        team.client(&alice, Era::Legacy).ok("deliver(b'', 'hers.txt')");
        let mut client = team.client(&bob, Era::Legacy);
        let (_listener, connect) = listener();
        evaluate(&mut client, &connect);
        assert_eq!(evaluate(&mut client, &read(&home, "open/file")), "private");
        let (notes, open) = (format!("{hers}/homes/shell/notes"), path(&home, "open/file"));
        assert_refused(
            &mut client,
            &[
                read(&home, &notes),
                write(&home, &notes),
                format!("{}.unlink()", path(&home, &notes)),
                format!("os.link({}, 'link')", path(&home, &notes)),
                format!("os.truncate({}, 0)", path(&home, &notes)),
                format!("os.open({}, os.O_ACCMODE | os.O_TRUNC)", path(&home, &notes)),
                format!("os.open({open}, os.O_RDONLY | os.O_TRUNC)"),
                list(&home, &format!("{hers}/outputs")),
                list(&home, "MCPs/users/tokens"),
                read(&home, "MCPs/shell.json"),
                read(&home, "MCPs/policy.toml"),
                read(&home, "MCPs/logs/bridge.log"),
                read(&home, "MCPs/.env"),
                read(&home, "granted/file"),
                read(&home, ".ssh/key"),
                write(&home, "MCPs/new.json"),
                write(&home, "open/file"),
                format!("os.open({}, os.O_TMPFILE | os.O_WRONLY)", json!(binary.parent())),
                format!("Path('/proc/{}/environ').read_bytes()", team.pid()),
                format!(
                    "socket.socket(socket.AF_UNIX).connect(str({}))",
                    path(&home, "open/engine.sock")
                ),
            ],
        );
        assert_eq!(home.read(&notes), "private");
    }
}

#[test]
fn it_writes_in_the_folders_that_its_entry_names_and_cannot_choose_others_with_a_link() {
    let home = Home::new();
    for file in
        ["given/inner/file", "allowed/file", "in_env/file", "other/file", ".aws/key", ".ssh/key"]
    {
        home.write(file, "old");
    }
    let arguments = [
        json!(format!("--root={}", home.path("given").display())),
        json!(home.path("given/inner")),
        json!("~/own"),
    ];
    let env =
        json!({"DATA": home.path("in_env"), "KEY_FILE": home.path(".aws/key"), "OWN": "${OWN}"});
    let fields = json!({"env": env, "perUser": ["OWN"], "sandbox": home.sandbox_for("allowed")});
    home.configure("shell", shell(&home, &arguments, fields));
    let token = home.token("alice");
    let team = home.serve();
    let secret = format!("OWN={}", home.path(".ssh/key").display());
    assert_eq!(team.visit(&token, "POST /server/secret?name=shell", &secret).status, 303);
    let mut client = team.client(&token, Era::Legacy);
    for code in [write(&home, "given/new"), write(&home, "allowed/new"), read(&home, ".aws/key")] {
        evaluate(&mut client, &code);
    }
    let failure = client.run(&call(&write(&home, "in_env/file")));
    assert_contains(&failure.notes(), "because it is confined");
    assert_contains(&failure.notes(), "sandbox.filesystem.allowWrite");

    let (inner, other, keys) =
        (path(&home, "given/inner"), path(&home, "other"), path(&home, ".ssh"));
    evaluate(
        &mut client,
        &format!("[{inner}.rename({inner}.with_name('moved')), {inner}.symlink_to({other})]"),
    );
    evaluate(&mut client, &format!("[os.rmdir('own'), os.symlink({keys}, 'own')]"));
    drop((client, team));
    let team = home.serve();
    let attempts = [write(&home, "other/file"), read(&home, ".ssh/key")];
    assert_refused(&mut team.client(&token, Era::Legacy), &attempts);
}

#[test]
fn code_in_the_state_folder_starts_and_imports_what_lies_beside_it() {
    let home = Home::new();
    for (folder, module) in [("MCPs", "beside"), ("MCPs/servers/weather", "inside")] {
        home.write(&format!("{folder}/server.py"), format!("import {module}\n{SHELL}"));
        home.write(&format!("{folder}/{module}.py"), "");
        let entry = json!({"command": *PYTHON, "args": ["-S", format!("~/{folder}/server.py")]});
        home.configure("shell", entry);
        let (token, team) = (home.token("alice"), home.serve());
        let attempts =
            [read(&home, "MCPs/shell.json"), write(&home, &format!("{folder}/server.py"))];
        assert_refused(&mut team.client(&token, Era::Legacy), &attempts);
    }
}

#[test]
fn a_server_that_cannot_be_confined_starts_only_if_its_entry_opts_out() {
    let home = Home::new();
    home.configure(
        "engine",
        json!({"command": home.path("bin/docker"), "args": ["run", "-i", "image"]}),
    );
    home.configure("wide", shell(&home, &[], json!({"sandbox": home.sandbox_for("")})));
    home.configure("crash", json!({"command": *PYTHON, "args": ["-c", format!("open({}, 'w')", json!(home.path("file")))]}));
    let token = home.token("alice");
    let team = home.serve();
    let mut client = team.client(&token, Era::Legacy);
    let mut fails_with = |server: &str, parts: [&str; 2]| {
        client.run(&format!("await mcp_{server}.run()")).fails_with(parts[0]).fails_with(parts[1]);
    };
    fails_with("engine", ["a container engine", "\"sandboxEnabled\": false"]);
    fails_with("wide", ["would let it change the bridge's own files", "narrower"]);
    fails_with("crash", ["it is confined", "sandbox.filesystem.allowWrite"]);

    drop((client, team));
    let home = home.env("MCP_BRIDGE_FAULT_LANDLOCK", "1");
    home.configure("shell", shell(&home, &[json!("~")], json!({"sandboxEnabled": false})));
    let team = home.serve();
    let mut client = team.client(&token, Era::Legacy);
    client.run("await mcp_crash.run()").fails_with("cannot be confined without Landlock");
    evaluate(&mut client, "Path(sys.argv[1], 'file').write_text('free')");
    assert_eq!(home.read("file"), "free");
}

#[test]
fn a_files_rule_on_the_network_holds_for_its_entries() {
    let home = Home::new();
    let (entry, rules) = (shell(&home, &[], json!({})), json!({"network": {"allowedDomains": []}}));
    let file = json!({"mcpServers": {"shell": entry}, "sandbox": rules});
    home.write("MCPs/shell.json", file.to_string());
    let (token, team, (_listener, connect)) = (home.token("alice"), home.serve(), listener());
    assert_refused(&mut team.client(&token, Era::Legacy), &[connect]);
}

#[test]
fn a_running_instance_loses_a_folder_that_is_granted_to_another_user() {
    let home = Home::new();
    home.write("shared/bobs/file", "private");
    home.configure("shell", shell(&home, &[], json!({})));
    let (token, team) = (home.token("alice"), home.serve());
    let (mut client, reading) = (team.client(&token, Era::Legacy), read(&home, "shared/bobs/file"));
    assert_eq!(evaluate(&mut client, &reading), "private");
    succeed(&mut home.bridge(&["folders", "add", "~/shared/bobs", "--user=bob"]));
    eventually("it is hidden", || client.run(&call(&reading)).text.contains("[Errno 13]"));
}
