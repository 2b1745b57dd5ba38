//! A minimal MCP client that shows tests exactly what is on the wire.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{assert_contains, await_exit, patience};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Era {
    Legacy,
    Modern,
}

pub struct Client {
    child: Child,
    stdin: Option<ChildStdin>,
    lines: Receiver<String>,
    stderr: Arc<Mutex<String>>,
    next_id: u64,
    era: Era,
    capabilities: Value,
    identity: Value,
    /// Messages that arrived while another was awaited.
    pub unclaimed: VecDeque<Value>,
    /// The result of `initialize` or `server/discover`.
    pub greeting: Value,
}

#[derive(Debug)]
pub struct Reply {
    pub text: String,
    pub fields: Value,
    pub result: Value,
}

impl Reply {
    #[track_caller]
    pub fn of(response: &Value) -> Self {
        let result = response["result"].clone();
        let Some(text) = result["content"][0]["text"].as_str() else {
            panic!("no text in {response}")
        };
        Self { text: text.to_owned(), fields: result["structuredContent"].clone(), result }
    }

    #[track_caller]
    pub fn status(&self) -> &str {
        let status = self.fields["status"].as_str().unwrap_or("success");
        assert_eq!(
            self.result["isError"],
            !["success", "running"].contains(&status),
            "{}",
            self.result
        );
        status
    }

    pub fn request_id(&self) -> &str {
        self.result["_meta"]["requestId"].as_str().unwrap()
    }

    /// The ID of the job that the run goes on as.
    #[track_caller]
    pub fn job(&self) -> String {
        assert_eq!(self.status(), "running", "{}", self.text);
        self.fields["job"].as_str().unwrap().to_owned()
    }

    pub fn notes(&self) -> String {
        self.fields["notes"].to_string()
    }

    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status(), "success", "{}", self.text);
        self.text
    }

    #[track_caller]
    pub fn fails_with(self, part: &str) -> Self {
        assert_ne!(self.status(), "success", "{}", self.text);
        assert_contains(&self.text, part);
        self
    }
}

impl Client {
    pub fn start(command: Command, era: Era, capabilities: Value) -> Self {
        Self::start_as("test-client", command, era, capabilities)
    }

    pub fn start_as(name: &str, mut command: Command, era: Era, capabilities: Value) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, lines) = mpsc::channel();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let stderr = Arc::<Mutex<String>>::default();
        let (source, sink) = (BufReader::new(child.stderr.take().unwrap()), stderr.clone());
        std::thread::spawn(move || {
            source
                .lines()
                .map_while(Result::ok)
                .for_each(|line| *sink.lock().unwrap() += &(line + "\n"))
        });
        let (stdin, unclaimed) = (child.stdin.take(), VecDeque::new());
        let mut client = Self {
            child,
            stdin,
            lines,
            stderr,
            next_id: 0,
            era,
            capabilities,
            identity: json!({"name": name, "version": "1"}),
            unclaimed,
            greeting: Value::Null,
        };
        client.greeting = client.greet()["result"].take();
        client
    }

    fn greet(&mut self) -> Value {
        if self.era == Era::Modern {
            return self.request("server/discover", json!({}));
        }
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": self.capabilities, "clientInfo": self.identity});
        let response = self.request("initialize", hello);
        self.notify("notifications/initialized", json!({}));
        response
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().clone()
    }

    pub fn write_line(&mut self, line: &str) {
        self.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write_line(&json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    pub fn respond(&mut self, request: &Value, result: Value) {
        self.write_line(
            &json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string(),
        );
    }

    pub fn send(&mut self, method: &str, mut params: Value) -> u64 {
        if self.era == Era::Modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
            params["_meta"]["io.modelcontextprotocol/clientInfo"] = self.identity.clone();
        }
        self.next_id += 1;
        self.write_line(
            &json!({"jsonrpc": "2.0", "id": self.next_id, "method": method, "params": params})
                .to_string(),
        );
        self.next_id
    }

    /// The first message that `is_wanted`. Anything on stdout but JSON-RPC fails the test.
    #[track_caller]
    pub fn receive(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(position) = self.unclaimed.iter().position(&is_wanted) {
            return self.unclaimed.remove(position).unwrap();
        }
        loop {
            let Ok(line) = self.lines.recv_timeout(patience()) else {
                panic!(
                    "the message never came; others: {:?}\nstderr:\n{}",
                    self.unclaimed,
                    self.stderr()
                );
            };
            let message: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(message.get(0).unwrap_or(&message)["jsonrpc"], "2.0");
            if is_wanted(&message) {
                return message;
            }
            self.unclaimed.push_back(message);
        }
    }

    #[track_caller]
    pub fn response(&mut self, id: u64) -> Value {
        self.receive(|message| message["id"] == id && message.get("method").is_none())
    }

    #[track_caller]
    pub fn incoming(&mut self, method: &str) -> Value {
        self.receive(|message| message["method"] == method)
    }

    #[track_caller]
    pub fn await_progress(&mut self, part: &str) {
        self.receive(|message| {
            message["params"]["message"].as_str().is_some_and(|text| text.contains(part))
        });
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.response(id)
    }

    pub fn begin(&mut self, arguments: Value) -> u64 {
        self.send("tools/call", json!({"name": "run_python", "arguments": arguments}))
    }

    pub fn begin_with_progress(&mut self, code: &str) -> u64 {
        self.send("tools/call", json!({"name": "run_python", "arguments": {"code": code}, "_meta": {"progressToken": "p"}}))
    }

    pub fn cancel(&mut self, id: u64) {
        self.notify("notifications/cancelled", json!({"requestId": id}));
    }

    #[track_caller]
    pub fn reply(&mut self, id: u64) -> Reply {
        Reply::of(&self.response(id))
    }

    #[track_caller]
    pub fn call(&mut self, arguments: Value) -> Reply {
        let id = self.begin(arguments);
        self.reply(id)
    }

    #[track_caller]
    pub fn run(&mut self, code: &str) -> Reply {
        self.call(json!({"code": code}))
    }

    /// Runs `code`, giving each question the `ElicitResult` that `answer` returns for its message.
    #[track_caller]
    pub fn converse(&mut self, code: &str, mut answer: impl FnMut(&str) -> Value) -> Reply {
        let mut call = json!({"name": "run_python", "arguments": {"code": code}});
        let mut id = self.send("tools/call", call.clone());
        loop {
            let message = self.receive(|message| {
                message["method"] == "elicitation/create"
                    || message["id"] == id && message["method"].is_null()
            });
            let question = &message["result"]["inputRequests"]["question"];
            if let Some(text) = message["params"]["message"].as_str() {
                self.respond(&message, answer(text));
            } else if let Some(text) = question["params"]["message"].as_str() {
                call["inputResponses"] = json!({"question": answer(text)});
                call["requestState"] = message["result"]["requestState"].clone();
                id = self.send("tools/call", call.clone());
            } else {
                self.unclaimed.push_back(message);
                return self.reply(id);
            }
        }
    }

    /// The text of a run that must succeed.
    #[track_caller]
    pub fn ok(&mut self, code: &str) -> String {
        self.run(code).success()
    }

    /// The value of a Python expression.
    #[track_caller]
    pub fn value(&mut self, expression: &str) -> Value {
        let text = self.ok(&format!("print(json.dumps({expression}))"));
        // A value that holds a secret is followed by the note that says so.
        let json = text.split("\nnote: A configured secret").next().unwrap();
        serde_json::from_str(json).unwrap_or_else(|_| panic!("not JSON: {text}"))
    }

    pub fn background(&mut self, code: &str) -> String {
        self.call(json!({"code": code, "background": true})).job()
    }

    pub fn look(&mut self, job: &str, seconds: u64) -> Reply {
        self.call(json!({"job": job, "timeout": seconds}))
    }

    /// As `kill -9` does.
    pub fn kill(mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        await_exit(&mut self.child)
    }

    /// Ends the bridge as clients do, so that its logs are complete.
    #[track_caller]
    pub fn finish(mut self) {
        self.close_stdin();
        let status = self.wait();
        assert!(status.success(), "{status}\n{}", self.stderr());
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.close_stdin();
        if std::thread::panicking() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        } else {
            self.wait();
        }
    }
}
