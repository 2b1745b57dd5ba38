//! One user's client, with a connection for each request. It checks every response for others' data.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use super::user::name;
use super::{Life, Stage, USERS};
use crate::support::team::{MCP_HEADERS, Response, bearer};
use crate::support::{Era, PATIENCE, Reply};

/// The connection ended without an answer, because the bridge was killed.
pub struct Dropped;

pub struct Window<'a> {
    stage: &'a Stage<'a>,
    life: Arc<Life<'a>>,
    user: String,
    token: &'a str,
    era: Era,
    session: Option<String>,
    id: u64,
}

impl<'a> Window<'a> {
    pub fn new(stage: &'a Stage<'a>, user: &str, token: &'a str, era: Era) -> Self {
        Self { stage, life: stage.life(), user: user.into(), token, era, session: None, id: 0 }
    }

    pub fn reopen(&mut self) {
        (self.life, self.session) = (self.stage.life(), None);
    }

    #[track_caller]
    pub fn dropped(&self, what_came: &str) -> Dropped {
        assert!(self.life.is_killed.load(SeqCst), "no fault explains this: {what_came:?}");
        Dropped
    }

    /// HTTP/1.0, so that a response ends with its connection and has no chunks.
    fn begin(&self, line: &str, headers: &[&str], body: &str) -> Result<TcpStream, Dropped> {
        self.stage.requests.fetch_add(1, SeqCst);
        let (host, headers, length) = (&self.life.team.host, headers.join("\r\n"), body.len());
        let request = format!(
            "{line} HTTP/1.0\r\nHost: {host}\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        // Another test may have the port of a bridge that is gone.
        if self.life.is_killed.load(SeqCst) {
            return Err(Dropped);
        }
        let sending = TcpStream::connect(host).and_then(|mut stream| {
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all(request.as_bytes()).map(|()| stream)
        });
        sending.map_err(|error| self.dropped(&error.to_string()))
    }

    fn finish(&self, mut stream: TcpStream) -> Result<Response, Dropped> {
        let mut text = String::new();
        if stream.read_to_string(&mut text).is_err() || self.life.is_killed.load(SeqCst) {
            return Err(self.dropped(&text));
        }
        let mut others = (0..USERS).map(name).filter(|name| *name != self.user);
        assert!(!others.any(|name| text.contains(&name)), "{} was sent {text}", self.user);
        Ok(Response { status: text[9..12].parse().unwrap(), text })
    }

    pub fn visit(&self, line: &str, form: &str) -> Result<Response, Dropped> {
        let headers = [&*bearer(self.token), "Content-Type: application/x-www-form-urlencoded"];
        self.finish(self.begin(line, &headers, form)?)
    }

    fn post(&self, mut message: Value, more: &[&str]) -> Result<TcpStream, Dropped> {
        message["jsonrpc"] = "2.0".into();
        let token = bearer(self.token);
        let headers =
            [&[&*token], &MCP_HEADERS[..], more, &Vec::from_iter(self.session.as_deref())];
        self.begin("POST /mcp", &headers.concat(), &message.to_string())
    }

    pub fn begin_call(&mut self, mut arguments: Value) -> Result<TcpStream, Dropped> {
        let identity = json!({"name": "soak", "version": "1"});
        if self.era == Era::Legacy && self.session.is_none() {
            let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": identity});
            let greeting =
                self.post(json!({"id": 0, "method": "initialize", "params": hello}), &[])?;
            let greeting = self.finish(greeting)?;
            self.session = Some(format!("Mcp-Session-Id: {}", greeting.header("mcp-session-id")));
            self.finish(self.post(json!({"method": "notifications/initialized"}), &[])?)?;
        }
        self.id += 1;
        arguments["session"] = "soak".into();
        let params = json!({"name": "run_python", "arguments": arguments});
        let mut call = json!({"id": self.id, "method": "tools/call", "params": params});
        if self.era == Era::Legacy {
            return self.post(call, &[]);
        }
        call["params"]["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": identity,
        });
        let modern =
            ["MCP-Protocol-Version: 2026-07-28", "Mcp-Method: tools/call", "Mcp-Name: run_python"];
        self.post(call, &modern)
    }

    /// The one message of the response, which must answer the latest call.
    pub fn reply(&self, stream: TcpStream) -> Result<Reply, Dropped> {
        let Response { text, .. } = self.finish(stream)?;
        let lines = text.lines().map(|line| line.trim_start_matches("data: "));
        let messages = Vec::from_iter(lines.filter(|line| line.starts_with('{')));
        let [answer] = messages[..] else { panic!("not one answer: {text}") };
        let answer: Value = serde_json::from_str(answer).unwrap();
        assert_eq!(answer["id"], self.id);
        Ok(Reply::of(&answer))
    }

    pub fn call(&mut self, arguments: Value) -> Result<Reply, Dropped> {
        let stream = self.begin_call(arguments)?;
        self.reply(stream)
    }

    /// A modern client cancels by dropping the stream.
    pub fn cancel(&self, _stream: TcpStream) -> Result<(), Dropped> {
        if self.era == Era::Legacy {
            let notice =
                json!({"method": "notifications/cancelled", "params": {"requestId": self.id}});
            assert_eq!(self.finish(self.post(notice, &[])?)?.status, 202);
        }
        Ok(())
    }
}
