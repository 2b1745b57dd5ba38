//! On stdio, a server is confined if its entry says so, by VS Code's rules.

use serde_json::json;

use super::{assert_refused, call, evaluate, list, listener, path, read, shell, write};
use crate::support::{Home, assert_contains};

#[test]
fn vs_codes_file_rules_hold_and_there_is_no_network() {
    for (file, section) in
        [(".config/Code/User/mcp.json", "servers"), ("MCPs/own.json", "mcpServers")]
    {
        let home = Home::new();
        for file in
            ["project/.env", "project/a/kept/file", "project/secret/file", ".ssh/key", "given/file"]
        {
            home.write(file, "old");
        }
        let rules = json!({
            "allowWrite": ["${workspaceFolder}"],
            "denyWrite": ["${workspaceFolder}/a/kept/**"],
            "denyRead": [".env", "secret", "missing"],
        });
        let fields = json!({"sandboxEnabled": true, "sandbox": {"filesystem": rules}});
        let entry = shell(&home, &[json!(home.path("given"))], fields);
        let for_all = json!({"denyRead": ["${userHome}/.ssh"], "allowWrite": [home.path("given")]});
        home.write(
            file,
            json!({section: {"shell": entry}, "sandbox": {"filesystem": for_all}}).to_string(),
        );
        let (mut client, (_listener, connect)) = (home.start(), listener());
        assert_eq!(
            evaluate(&mut client, "[Path.home(), os.getcwd()]"),
            json!([home.path(""), home.path("project")])
        );
        for code in [
            write(&home, "project/new"),
            write(&home, "project/a/new"),
            read(&home, "project/a/kept/file"),
            read(&home, "given/file"),
            list(&home, ""),
            "Path(os.getenv('TMPDIR'), 'a').write_text('')".to_owned(),
            "subprocess.run(['true'], stdout=subprocess.DEVNULL, check=True)".to_owned(),
        ] {
            evaluate(&mut client, &code);
        }
        assert_refused(
            &mut client,
            &[
                write(&home, "given/file"),
                write(&home, "project/a/kept/file"),
                write(&home, "project/a/kept/new"),
                write(&home, "project/secret/new"),
                write(&home, "project/.env"),
                read(&home, "project/.env"),
                format!("{}.rename('moved')", path(&home, "project/a")),
                "socket.socket(type=socket.SOCK_DGRAM)".to_owned(),
                connect,
            ],
        );
        // Root finds a covered folder empty, and any other account cannot open it.
        for file in [".ssh/key", "project/secret/file"] {
            client.run(&call(&read(&home, file))).fails_with("[Errno ");
        }
    }
}

#[test]
fn the_network_can_be_given_whole_and_an_entry_without_the_switch_is_free() {
    let home = Home::new();
    let sandbox = json!({"network": {"allowedDomains": ["*"]}});
    home.configure("shell", shell(&home, &[], json!({"sandboxEnabled": true, "sandbox": sandbox})));
    let (mut client, (_listener, connect)) = (home.start(), listener());
    evaluate(&mut client, &connect);
    assert_refused(&mut client, &[write(&home, "file")]);

    home.configure("shell", shell(&home, &[], json!({"sandbox": sandbox})));
    evaluate(&mut home.start(), &write(&home, "file"));
    assert_contains(&home.cli(&["doctor"]).stdout, "add \"sandboxEnabled\": true");
}

#[test]
fn an_entry_whose_rules_cannot_be_enforced_is_listed_as_unusable() {
    let home = Home::new();
    let cases = [
        (json!({"network": {"allowedDomains": ["api.example.com"]}}), "a list of domains"),
        (
            json!({"network": {"allowedDomains": ["*"], "deniedDomains": ["a.test"]}}),
            "a list of domains",
        ),
        (json!({"filesystem": {"denyRead": ["**/*.pem"]}}), "wildcard"),
        (json!({"filesystem": {"denyread": ["a"]}}), "unknown field `denyread`"),
        (json!({"filesystem": {"denyRead": "a"}}), "expected a sequence"),
        (json!({"filesystem": {"allowWrite": ["."], "denyWrite": ["new"]}}), "could create it"),
    ];
    for (number, (sandbox, _)) in cases.iter().enumerate() {
        let entry = shell(&home, &[], json!({"sandboxEnabled": true, "sandbox": sandbox}));
        home.configure(&format!("s{number}"), entry);
    }
    home.configure("text", shell(&home, &[], json!({"sandboxEnabled": "yes"})));
    let mut client = home.start();
    for (number, (_, reason)) in cases.iter().enumerate() {
        client.run(&format!("await mcp_s{number}.run(code='1')")).fails_with(reason);
    }
    client.run("await mcp_text.run(code='1')").fails_with("must be true or false");
    assert_contains(&home.cli(&["servers"]).stdout, "a list of domains");
}
