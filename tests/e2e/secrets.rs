//! `mcp-bridge secret`, and `${secret:NAME}` in entries.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Finished, Home, PYTHON, assert_contains, binary, eventually, succeed};

const FILE: &str = "MCPs/secrets/named.json";

fn set(home: &Home, name: &str, value: impl AsRef<[u8]>) -> Finished {
    home.write("value", value);
    let value = File::open(home.path("value")).unwrap();
    Finished::of(home.bridge(&["secret", "set", name]).stdin(value))
}

/// Its server has the secret in a variable whose name gives nothing away.
fn home_using(name: &str) -> Home {
    let home = Home::new();
    let mut entry = home.stub("stub", &[]);
    entry["env"] = json!({"GREETING": format!("${{secret:{name}}}")});
    home.configure("stub", entry);
    home
}

const READ_IT: &str =
    "value = (await mcp_stub.probe()).data['env']['GREETING']\nprint(value, value[::-1])";

#[test]
fn a_running_bridge_follows_a_secret_and_never_shows_it() {
    let home = home_using("WORD");
    let mut client = home.start();
    client.run(READ_IT).fails_with("uses the secret WORD").fails_with("secret set WORD");
    for (value, reversed) in [("swordfish", "hsifdrows"), ("password", "drowssap")] {
        assert_eq!(set(&home, "WORD", format!("{value}\n")).code, 0);
        let shown = format!("[redacted] {reversed}");
        eventually("the server has the value", || client.run(READ_IT).text.contains(&shown));
    }
    assert_eq!(fs::metadata(home.path(FILE)).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(home.cli(&["secret", "list"]).stdout, "WORD\n");

    assert_eq!(home.cli(&["secret", "remove", "WORD"]).code, 0);
    eventually("the entry is unusable", || client.run(READ_IT).text.contains("is not stored"));
    assert_contains(&home.cli(&["secret", "remove", "WORD"]).stderr, "no secret is named");
    client.finish();
    for log in fs::read_dir(home.path("MCPs/logs")).unwrap().flatten() {
        assert!(!fs::read_to_string(log.path()).unwrap_or_default().contains("swordfish"));
    }
}

#[test]
fn a_secret_is_hidden_even_if_no_entry_uses_it_or_a_name_holds_it() {
    let home = Home::new().server("orchard", &[]);
    set(&home, "UNUSED", "orchard");
    assert_contains(&home.start().ok("print('orch' + 'ard')"), "[redacted]");
}

#[test]
fn a_value_is_the_same_however_its_file_was_saved() {
    let utf16 = Vec::from_iter("\u{feff}made-up\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    for saved in [&b"made-up"[..], b"\xef\xbb\xbfmade-up\r\n", b" made-up \n\n", &utf16] {
        let home = Home::new();
        assert_eq!(set(&home, "KEY", saved).code, 0);
        assert_eq!(home.read(FILE), r#"{"version":1,"record":{"KEY":"made-up"}}"#);
    }
}

#[test]
fn bad_input_is_refused_without_being_quoted_and_loses_nothing() {
    let home = home_using("KEY");
    set(&home, "KEY", "made-up");
    for (name, value, cause) in [
        ("KEY=made-up-too", "made-up".to_owned(), "letters, digits and `_`"),
        ("KEY", String::new(), "fewer than 6 characters"),
        ("KEY", "x".repeat(1 << 20), "at most 65536 bytes"),
    ] {
        let refused = set(&home, name, value).stderr;
        assert_contains(&refused, cause);
        assert!(!refused.contains("made-up"), "{refused}");
    }
    assert_contains(&home.read(FILE), "made-up");

    for (content, cause) in [
        (r#"{"version":1,"record":"made-up"}"#, "named.json is damaged"),
        (r#"{"version":2,"record":{}}"#, "written by a newer mcp-bridge"),
    ] {
        home.write(FILE, content);
        let refused = set(&home, "OTHER", "another one").stderr;
        assert_contains(&refused, cause);
        assert!(!refused.contains("made-up"), "{refused}");
        assert_eq!(home.read(FILE), content);
        home.start().run(READ_IT).fails_with(cause);
    }
}

#[test]
fn a_clients_file_cannot_use_a_secret() {
    let home = Home::new();
    set(&home, "KEY", "made-up");
    let mut entry = home.stub("stub", &[]);
    entry["env"] = json!({"GREETING": "${secret:KEY}"});
    home.write(".cursor/mcp.json", json!({"mcpServers": {"stub": entry}}).to_string());
    assert_contains(&home.start().ok(READ_IT), "${secret:KEY}");
}

#[test]
fn a_terminal_does_not_show_the_value() {
    let typing = r#"
import os, pty, sys, termios, time
child, terminal = pty.fork()
if not child: os.execv(sys.argv[1], sys.argv[1:])
while termios.tcgetattr(terminal)[3] & termios.ECHO: time.sleep(0.01)
os.write(terminal, b"made-up\n")
try:
    while data := os.read(terminal, 4096): sys.stdout.buffer.write(data)
except OSError: pass
"#;
    let (home, mut command) = (Home::new(), Vec::from(["-c".into(), typing.into(), binary()]));
    command.extend(["secret", "set", "KEY"].map(Into::into));
    let shown = succeed(home.command(&*PYTHON).args(command));
    assert_contains(&shown, "Stored KEY");
    assert!(!shown.contains("made-up"), "{shown}");
    assert_contains(&home.read(FILE), "made-up");
}
