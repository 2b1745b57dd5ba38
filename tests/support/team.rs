//! A running `mcp-bridge serve`, and plain HTTP requests to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{Client, Daemon, Era, Home, PATIENCE, PYTHON, await_exit, signal, succeed};

pub struct Team<'a> {
    home: &'a Home,
    pub url: String,
    pub host: String,
    pub process: Daemon,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// With the headers.
    pub text: String,
}

impl Response {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let value = self.text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no {name} in {}", self.text))
    }
}

impl Home {
    pub fn token(&self, user: &str) -> String {
        succeed(&mut self.bridge(&["token", "add", user])).trim().to_owned()
    }

    /// Relative to the home.
    pub fn folder_of(&self, user: &str) -> String {
        let tokens = self.cli(&["token", "list", "--json"]).json();
        let token = tokens.as_array().unwrap().iter().find(|token| token["user"] == user).unwrap();
        self.mask(token["folder"].as_str().unwrap()).replace("$HOME/", "")
    }

    pub fn serve(&self) -> Team<'_> {
        self.serve_with(&["--listen", "127.0.0.1:0"])
    }

    pub fn serve_with(&self, arguments: &[&str]) -> Team<'_> {
        let mut command = self.bridge(&[&["serve"], arguments].concat());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Team {
            home: self,
            host: url.split('/').nth(2).unwrap().to_owned(),
            url,
            process: Daemon(child),
        }
    }
}

impl Team<'_> {
    /// One that can ask its user.
    pub fn client(&self, token: &str, era: Era) -> Client {
        self.client_with(token, era, json!({"elicitation": {}}))
    }

    pub fn client_with(&self, token: &str, era: Era, capabilities: Value) -> Client {
        let mut relay = self.home.command(&*PYTHON);
        relay.args(["-S", "-c", include_str!("../fixtures/relay.py"), &self.url, token]);
        Client::start(relay, era, capabilities)
    }

    /// `Host` and `Content-Length` are added unless `headers` has them.
    pub fn begin(&self, line: &str, headers: &[&str], body: &str) -> TcpStream {
        let usual = [format!("Host: {}", self.host), format!("Content-Length: {}", body.len())];
        let is_missing =
            |usual: &&str| headers.iter().all(|it| it.split(':').next() != usual.split(':').next());
        let all =
            headers.iter().copied().chain(usual.iter().map(String::as_str).filter(is_missing));
        let headers: String = all.map(|header| format!("{header}\r\n")).collect();
        let mut stream = TcpStream::connect(&self.host).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = format!("{line} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n{body}");
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    pub fn send(&self, line: &str, headers: &[&str], body: &str) -> Response {
        let (mut stream, mut text) = (self.begin(line, headers, body), String::new());
        // A refusal may close the connection on a body that it has not read.
        let _ = stream.read_to_string(&mut text);
        Response { status: text[9..12].parse().unwrap(), text }
    }

    /// A page of the console, or a form for it.
    pub fn visit(&self, token: &str, line: &str, form: &str) -> Response {
        self.send(line, &[&bearer(token), "Content-Type: application/x-www-form-urlencoded"], form)
    }

    pub fn post(&self, token: &str, headers: &[&str], message: &Value) -> Response {
        self.send(
            "POST /mcp",
            &[&[&*bearer(token)], &MCP_HEADERS[..], headers].concat(),
            &message.to_string(),
        )
    }

    pub fn initialize(&self, token: &str, version: &str) -> Response {
        let params = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "raw", "version": "1"}});
        self.post(
            token,
            &[],
            &json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}),
        )
    }

    /// Returns the header that names it.
    pub fn open_session(&self, token: &str) -> String {
        let header = format!(
            "Mcp-Session-Id: {}",
            self.initialize(token, "2025-03-26").header("mcp-session-id")
        );
        self.post(
            token,
            &[&header],
            &json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        );
        header
    }

    pub fn terminate(&self) {
        signal(self.process.0.id(), rustix::process::Signal::TERM);
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        await_exit(&mut self.process.0).code()
    }
}

pub const MCP_HEADERS: [&str; 2] =
    ["Content-Type: application/json", "Accept: application/json, text/event-stream"];

pub fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}")
}

/// Every route of the console, with its placeholders as plain words.
pub fn console_routes() -> Vec<String> {
    let routes = include_str!("../../src/console/mod.rs").split(".route(\"").skip(1);
    routes.map(|rest| rest.split('"').next().unwrap().replace(['{', '}'], "")).collect()
}
