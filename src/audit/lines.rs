//! Formats each audit record as the JSON lines that are written to the audit files.

use std::borrow::Cow;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::record::{Arguments, Call, CallEnd, Finding, FinishedRun, Record};
use crate::audit::ChangeKind;
use crate::base::request::outcome::Status;
use crate::base::request::{RequestId, random_id};
use crate::base::secrets::Secrets;
use crate::base::text;

pub(super) const LONGEST_TEXT: usize = 32_000;
const LONGEST_DETAIL: usize = 2000;
const MESSAGE_CHARS: usize = 100;
const MOST_ARTIFACTS: usize = 1000;
/// The value of the `mcp` field in trace events that concern no server.
const BRIDGE: &str = "mcp-bridge";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Destination {
    Executions(jiff::civil::Date),
    Session(String),
    Traces,
    Files,
    Scans,
}

pub struct Lines<'a> {
    at: Timestamp,
    secrets: &'a Secrets,
    emit: &'a mut dyn FnMut(Destination, Value),
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

/// Returns the timestamp of an audit line. Each kind of line keeps it under a different key.
pub fn time_of(record: &Value) -> Option<Timestamp> {
    let keys = ["executed_at", "timestamp", "ts", "at", "started_at"];
    keys.iter().find_map(|key| record[key].as_str())?.parse().ok()
}

/// Redacts secrets in `text` and then cuts it to `limit` characters. A cut text ends with a note of
/// its full length.
pub fn clean(text: &str, limit: usize, secrets: &Secrets) -> String {
    let redacted = secrets.redact(text);
    match text::first_chars(&redacted, limit) {
        kept if kept.len() < redacted.len() => {
            format!("{kept}… [cut; {} characters in all]", text.chars().count())
        }
        _ => redacted.into_owned(),
    }
}

impl<'a> Lines<'a> {
    pub fn write(
        at: Timestamp,
        record: &Record,
        secrets: &'a Secrets,
        emit: &'a mut dyn FnMut(Destination, Value),
    ) {
        Self { at, secrets, emit }.record(record);
    }

    fn time(&self) -> String {
        text::time(self.at)
    }

    fn record(&mut self, record: &Record) {
        match record {
            Record::RunReceived { run, code, session, client } => {
                let data = json!({"text": text::first_chars(&self.secrets.redact(code), MESSAGE_CHARS), "session": session, "client": client});
                self.trace(run, "message_received", data);
            }
            Record::ContextLoaded { run, session_id, runtime, servers } => {
                self.trace(
                    run,
                    "context_loaded",
                    json!({"session_id": session_id, "sandbox_mode": runtime, "servers": servers}),
                );
            }
            Record::CallStarted(call @ Call { run, server, tool, .. }, arguments) => {
                self.scan_for_secrets(run, "arguments", &arguments.start, || {
                    format!("{server}/{tool}")
                });
                self.call(
                    call,
                    "tool_call_start",
                    json!({"tool": tool, "args": shown(arguments, self.secrets)}),
                );
            }
            Record::CallEnded { call: call @ Call { tool, .. }, duration, end } => {
                let duration_ms = milliseconds(*duration);
                let (event, data) = match end {
                    CallEnd::Answered { success } => (
                        "tool_call_complete",
                        json!({"tool": tool, "success": success, "duration_ms": duration_ms}),
                    ),
                    CallEnd::Failed(error) => (
                        "tool_call_error",
                        json!({"tool": tool, "error": clean(error, LONGEST_DETAIL, self.secrets), "duration_ms": duration_ms}),
                    ),
                };
                self.call(call, event, data);
            }
            Record::RunFinished(run) => self.finished_run(run),
            Record::SessionStarted { session_id, name } => {
                let fields = json!({"name": name, "pid": std::process::id(), "language": "python", "started_at": self.time()});
                self.session("session_start", session_id, fields);
            }
            Record::SessionEnded { session_id, reason, duration, runs } => {
                let fields = json!({"reason": reason, "total_duration_ms": duration.as_millis(), "executions_count": runs, "at": self.time()});
                self.session("session_end", session_id, fields);
            }
            Record::PackageInstalled { session_id, name, version } => {
                let fields = json!({"package_name": name, "version": version, "success": version.is_some(), "at": self.time()});
                self.session("package_install", session_id, fields);
            }
            Record::FileDelivered { run, file } => {
                self.trace(
                    run,
                    "file_delivered",
                    json!({"path": file.path, "size_bytes": file.size}),
                );
            }
            Record::Scanned(scan) => self.scan(scan),
        }
    }

    fn event(&self, run: &RequestId, server: &str, event: &str, data: Value) -> Value {
        let mut line = json!({"trace_id": run, "ts": self.time(), "mcp": server, "event": event});
        line["data"] = data;
        line
    }

    fn trace(&mut self, run: &RequestId, event: &str, data: Value) {
        let line = self.event(run, BRIDGE, event, data);
        (self.emit)(Destination::Traces, line);
    }

    fn call(&mut self, call: &Call, event: &str, data: Value) {
        let mut line = self.event(&call.run, &call.server, event, data);
        line["call"] = call.number.into();
        (self.emit)(Destination::Traces, line);
    }

    fn session(&mut self, kind: &str, session_id: &str, fields: Value) {
        let mut line = serde_json::Map::from_iter([
            ("type".into(), kind.into()),
            ("session_id".into(), session_id.into()),
        ]);
        if let Value::Object(fields) = fields {
            line.extend(fields);
        }
        (self.emit)(Destination::Session(session_id.to_owned()), line.into());
    }

    fn scan(&mut self, scan: &Finding) {
        let mut line = json!({
            "scan_id": random_id(),
            "timestamp": self.time(),
            "source": scan.source,
            "content_hash": scan.content_hash,
            "content_length": scan.content_length,
            "safe": scan.safe,
            "threats": [{"path": scan.path, "type": scan.kind, "snippet": clean(&scan.snippet, 200, self.secrets)}],
            "latency_ms": milliseconds(scan.latency),
            "trace_id": scan.run,
        });
        if let Some(via) = scan.via {
            line["via"] = via.into();
        }
        (self.emit)(Destination::Scans, line);
    }

    fn scan_for_secrets(
        &mut self,
        run: &RequestId,
        source: &'static str,
        content: &str,
        path: impl FnOnce() -> String,
    ) {
        if let Cow::Owned(redacted) = self.secrets.redact(content) {
            self.redaction(run, source, &redacted, path());
        }
    }

    /// Records that a secret was redacted. The recorded hash is of the redacted text, because a
    /// hash of the original would let someone confirm a guess at the secret.
    fn redaction(&mut self, run: &RequestId, source: &'static str, redacted: &str, path: String) {
        self.scan(&Finding {
            snippet: "[redacted]".to_owned(),
            ..Finding::of(run, source, redacted.as_bytes(), path, "secret")
        });
    }

    fn finished_run(&mut self, finished: &FinishedRun) {
        let FinishedRun { run, outcome, details, .. } = finished;
        self.scan_for_secrets(run, "code", &finished.code, || "code".to_owned());
        if outcome.printed.was_redacted {
            self.redaction(
                run,
                "output",
                &format!("{}{}", outcome.printed.stdout, outcome.printed.stderr),
                "output".to_owned(),
            );
        }
        let [code, stdout, stderr] =
            [&finished.code, &outcome.printed.stdout, &outcome.printed.stderr]
                .map(|text| clean(text, LONGEST_TEXT, self.secrets));
        let (duration_ms, timed_out) =
            (finished.duration.as_millis(), outcome.status == Status::Timeout);
        let cause = outcome.error.as_ref().map(|problem| problem.cause.clone());
        let error = cause.or_else(|| timed_out.then(|| outcome.summary()));
        let execution = json!({
            "type": "execution",
            "execution_id": run,
            "session_id": details.session_id,
            "language": "python",
            "code": code,
            "stdout": stdout,
            "stderr": stderr,
            "status": outcome.status,
            "exit_code": outcome.exit_code,
            "timed_out": timed_out,
            "duration_ms": duration_ms,
            "sandbox_mode": details.runtime,
            "working_dir": "/workspace",
            "artifacts": {
                "created": artifacts(finished, ChangeKind::Created, self.secrets),
                "modified": artifacts(finished, ChangeKind::Modified, self.secrets),
                "deleted": artifacts(finished, ChangeKind::Deleted, self.secrets),
            },
            "executed_at": text::time(finished.began),
            "client": finished.client,
            "session_key": finished.session_key,
            "servers": details.servers_used,
            "error": error.map(|error| clean(&error, LONGEST_DETAIL, self.secrets)),
            "tool_bytes": details.tool_bytes,
            "reply_bytes": details.reply_bytes,
            "label": outcome.label,
            "code_label": finished.code_label,
        });
        (self.emit)(
            Destination::Executions(jiff::tz::Offset::UTC.to_datetime(finished.began).date()),
            execution,
        );
        if let Some(session_id) = &details.session_id {
            let fields = json!({"execution_id": run, "code": code, "stdout": stdout, "stderr": stderr, "duration_ms": duration_ms, "timed_out": timed_out, "at": self.time()});
            self.session("session_exec", session_id, fields);
        }
        self.file_operations(finished);
        if outcome.status != Status::Success {
            self.trace(
                run,
                "error",
                json!({"error": clean(&outcome.summary(), LONGEST_DETAIL, self.secrets)}),
            );
        }
        self.trace(run, "response_sent", json!({"status": outcome.status}));
        self.trace(run, "complete", json!({"duration_ms": duration_ms, "tools_used": details.tools_used, "total_steps": details.calls}));
    }

    fn file_operations(&mut self, finished: &FinishedRun) {
        for change in &finished.details.changes {
            let mut line = json!({
                "timestamp": self.time(),
                "operation": change.kind.operation(),
                "path": clean(&change.path, LONGEST_DETAIL, self.secrets),
                "domain": domain(&change.path),
                "agent_id": finished.client,
                "session_id": finished.details.session_id,
                "success": true,
                "size_bytes": change.size,
                "execution_id": finished.run,
            });
            if change.is_uncertain {
                line["uncertain"] = true.into();
            }
            (self.emit)(Destination::Files, line);
        }
    }
}

fn domain(path: &str) -> &'static str {
    match path.split('/').nth(1) {
        Some("projects") => "granted",
        Some("workspace") => "workspace",
        _ => "folder",
    }
}

fn artifacts(finished: &FinishedRun, kind: ChangeKind, secrets: &Secrets) -> Vec<String> {
    let changes = finished.details.changes.iter().filter(|change| change.kind == kind);
    let mut paths: Vec<_> = changes
        .clone()
        .take(MOST_ARTIFACTS)
        .map(|change| clean(&change.path, LONGEST_DETAIL, secrets))
        .collect();
    let total = changes.count();
    paths.extend((total > MOST_ARTIFACTS).then(|| format!("… [cut; {total} paths in all]")));
    paths
}

/// Returns a call's redacted arguments for its trace event: as JSON, or as text if they were cut.
fn shown(arguments: &Arguments, secrets: &Secrets) -> Value {
    let redacted = secrets.redact(&arguments.start);
    if arguments.bytes > LONGEST_DETAIL {
        let start = text::first_chars(&redacted, LONGEST_DETAIL);
        return format!("{start}… [cut; {} bytes in all]", arguments.bytes).into();
    }
    // Deeply nested arguments are stored as text, since JSON parsers limit nesting and readers must
    // be able to parse the whole audit line.
    let is_shallow = memchr::memchr2_iter(b'[', b'{', redacted.as_bytes()).count() < 100;
    is_shallow
        .then(|| serde_json::from_str(&redacted).ok())
        .flatten()
        .unwrap_or_else(|| redacted.into())
}
