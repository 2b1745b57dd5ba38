//! HTTP APIs as servers, judged by what a real HTTP server receives.

mod credentials;
mod media_types;
mod pages;
mod reading;
mod replies;
mod requests;
mod rules;
mod schemas;
mod uploads;
mod values;

use serde_json::{Value, json};

use crate::support::{Client, Daemon, Home, PYTHON, free_port, repository};

const KEY: &str = "key-12345678";

/// The fixture HTTP server, with a home of its own for its journal and files.
struct Site {
    url: String,
    disk: Home,
    _daemon: Daemon,
}

impl Site {
    fn new() -> Self {
        let (disk, port) = (Home::new(), free_port());
        let mut command = disk.command(&*PYTHON);
        command.arg("-S").arg(repository().join("tests/fixtures/http_api.py"));
        let daemon = Daemon::listening(command.arg(port.to_string()).arg(disk.path("")), port);
        Self { url: format!("http://127.0.0.1:{port}"), disk, _daemon: daemon }
    }

    /// Returns the file's URL.
    fn publish(&self, name: &str, content: &Value) -> String {
        self.disk.write(name, content.to_string());
        format!("{}/files/{name}", self.url)
    }

    fn requests(&self) -> Vec<Value> {
        self.disk.json_lines("journal")
    }

    fn lines(&self) -> Vec<String> {
        self.requests().iter().map(|it| it["line"].as_str().unwrap().to_owned()).collect()
    }

    /// The `X-API-Key` of each request, or "" for none.
    fn keys(&self) -> Vec<String> {
        let key = |it: &Value| it["headers"]["x-api-key"].as_str().unwrap_or_default().to_owned();
        self.requests().iter().map(key).collect()
    }

    /// A home in which `api` is this site under `/v1`. `fields` override those of its entry.
    fn home(&self, description: &Value, fields: Value) -> Home {
        let home = Home::new().unguarded().env("KEY", KEY);
        home.write("apis/api.json", description.to_string());
        let mut entry = json!({
            "openapi": "../apis/api.json",
            "baseUrl": format!("{}/v1/", self.url),
            "headers": {"X-API-Key": "${KEY}"},
        });
        entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        home.configure("api", entry);
        home
    }
}

fn described(paths: Value) -> Value {
    json!({"openapi": "3.0.3", "paths": paths})
}

fn parameter(name: &str, place: &str) -> Value {
    json!({"name": name, "in": place, "schema": {"type": "string"}})
}

/// An operation whose body has this `content`.
fn taking_any_of(content: Value) -> Value {
    json!({"requestBody": {"required": true, "content": content}})
}

fn taking(media_type: &str, content: Value) -> Value {
    taking_any_of(json!({media_type: content}))
}

/// `get`, `head`, `post` and `delete`, whose arguments choose the fixture's reply.
fn obedient() -> Value {
    let wishes = ["status", "location", "link", "cookie", "type", "encoding", "hex", "fault"]
        .map(|it| parameter(it, "query"));
    let body = json!({"content": {"application/json": {}}});
    described(json!({"/do": {
        "parameters": wishes,
        "get": {"operationId": "get", "parameters": [parameter("X-Own", "header")]},
        "head": {"operationId": "head"},
        "post": {"operationId": "post", "summary": "Charge a card", "requestBody": body},
        "delete": {"operationId": "delete", "requestBody": body},
    }}))
}

/// What the site received for a call to a tool of `api`.
#[track_caller]
fn sent(client: &mut Client, call: &str) -> Value {
    client.value(&format!("(await mcp_api.{call}).data"))
}

/// Without what they all start with.
#[track_caller]
fn signatures(home: &Home) -> Vec<String> {
    let all = "[it['signature'].removeprefix('await mcp_api.') for it in await runtime.query_tool_docs('api')]";
    serde_json::from_value(home.start().value(all)).unwrap()
}
