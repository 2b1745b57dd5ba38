//! Confined local servers. `tests/peers` adds the official ones, started by `npx` and `uvx`.

mod stdio;
mod team;

use serde_json::{Value, json};

use crate::support::{Client, Home, PYTHON};

const SHELL: &str = include_str!("../fixtures/shell_server.py");

/// Returns the entry of a server that evaluates what it is sent, with `fields` added.
fn shell(home: &Home, arguments: &[Value], fields: Value) -> Value {
    home.write("stub/shell.py", SHELL);
    let arguments = [&[json!("-S"), json!(home.path("stub/shell.py"))], arguments].concat();
    let mut entry = json!({"command": *PYTHON, "args": arguments});
    entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    entry
}

fn call(code: &str) -> String {
    format!("(await mcp_shell.run(code={})).text", json!(code))
}

/// Evaluates `code` in the server `shell`.
#[track_caller]
fn evaluate(client: &mut Client, code: &str) -> Value {
    client.value(&call(code)).as_str().unwrap().parse().unwrap()
}

/// Checks that the kernel refuses each of `attempts` to the server `shell`.
#[track_caller]
fn assert_refused(client: &mut Client, attempts: &[String]) {
    // These are EPERM, EACCES, EBUSY, EXDEV and EROFS.
    let refusals = [1, 13, 16, 18, 30].map(|number| format!("[Errno {number}]"));
    for code in attempts {
        let reply = client.run(&call(code)).text;
        assert!(refusals.iter().any(|it| reply.contains(it)), "{code}\n{reply}");
    }
}

fn path(home: &Home, relative: &str) -> String {
    format!("Path({})", json!(home.path(relative)))
}

fn read(home: &Home, relative: &str) -> String {
    format!("{}.read_text()", path(home, relative))
}

fn write(home: &Home, relative: &str) -> String {
    format!("{}.write_text('changed')", path(home, relative))
}

fn list(home: &Home, relative: &str) -> String {
    format!("os.listdir({})", path(home, relative))
}

/// Returns a listener of the test's own, and the code that connects to it.
fn listener() -> (std::net::TcpListener, String) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, format!("socket.socket().connect(('127.0.0.1', {port}))"))
}
