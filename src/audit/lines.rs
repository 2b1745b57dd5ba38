//! Formats each audit record as the JSON lines that are written to the audit files.

use std::borrow::Cow;
use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::object::object;
use super::record::{Arguments, Call, CallEnd, Finding, FinishedRun, Record};
use crate::audit::ChangeKind;
use crate::base::presence::BridgeId;
use crate::base::request::outcome::Status;
use crate::base::request::{RequestId, random_id};
use crate::base::secrets::Secrets;
use crate::base::{json, text};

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

/// The lines of a batch of records.
pub struct Lines<'a> {
    secrets: &'a Secrets,
    user: Option<&'a str>,
    bridge: Option<BridgeId>,
    pub by_destination: IndexMap<Destination, String>,
}

/// Adds the lines of one record.
struct RecordLines<'a, 'b> {
    time: &'b str,
    secrets: &'a Secrets,
    lines: &'b mut Lines<'a>,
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
    pub fn new(secrets: &'a Secrets, user: Option<&'a str>, bridge: Option<BridgeId>) -> Self {
        Self { secrets, user, bridge, by_destination: IndexMap::new() }
    }

    pub fn add(&mut self, at: Timestamp, record: &Record) {
        RecordLines { time: &text::time(at), secrets: self.secrets, lines: self }.record(record);
    }

    fn emit(&mut self, destination: Destination, fields: impl Serialize) {
        let user = self.user.map(|user| object! { user });
        let line = json::encode(&object! { #[serde(flatten)] fields, #[serde(flatten)] user });
        let lines = self.by_destination.entry(destination).or_default();
        lines.extend([&*text::escape_controls(&line), "\n"]);
    }
}

impl RecordLines<'_, '_> {
    fn record(&mut self, record: &Record) {
        let at = self.time;
        match record {
            Record::RunReceived { run, code, session, client } => {
                let code = self.secrets.redact(code);
                let text = text::first_chars(&code, MESSAGE_CHARS);
                let bridge = self.lines.bridge;
                self.trace(run, "message_received", object! { text, session, client, bridge });
            }
            Record::ContextLoaded { run, session_id, runtime, servers } => {
                let data = object! { session_id, sandbox_mode: runtime, servers };
                self.trace(run, "context_loaded", data);
            }
            Record::CallStarted(call @ Call { run, server, tool, .. }, arguments) => {
                self.scan_for_secrets(run, "arguments", &arguments.start, || {
                    format!("{server}/{tool}")
                });
                let args = shown(arguments, self.secrets);
                self.call(call, "tool_call_start", object! { tool, args });
            }
            Record::CallEnded { call: call @ Call { tool, .. }, duration, end } => {
                let duration_ms = milliseconds(*duration);
                match end {
                    CallEnd::Answered { error } => {
                        let success = error.is_none();
                        let error =
                            error.as_ref().map(|it| clean(it, LONGEST_DETAIL, self.secrets));
                        let error = error.map(|error| object! { error });
                        let data = object! { tool, success, duration_ms, #[serde(flatten)] error };
                        self.call(call, "tool_call_complete", data);
                    }
                    CallEnd::Failed(error) => {
                        let error = clean(error, LONGEST_DETAIL, self.secrets);
                        self.call(call, "tool_call_error", object! { tool, error, duration_ms });
                    }
                }
            }
            Record::RunFinished(run) => self.finished_run(run),
            Record::SessionStarted { session_id, name } => {
                let pid = std::process::id();
                let fields = object! { name, pid, language: "python", started_at: at };
                self.session("session_start", session_id, fields);
            }
            Record::SessionEnded { session_id, reason, duration, runs } => {
                let total_duration_ms = duration.as_millis();
                let fields = object! { reason, total_duration_ms, executions_count: runs, at };
                self.session("session_end", session_id, fields);
            }
            Record::PackageInstalled { session_id, name, version } => {
                let fields =
                    object! { package_name: name, version, success: version.is_some(), at };
                self.session("package_install", session_id, fields);
            }
            Record::FileDelivered { run, file } => {
                let data =
                    object! { path: &file.path, size_bytes: file.size, digest: &file.digest };
                self.trace(run, "file_delivered", data);
            }
            Record::Scanned(scan) => self.scan(scan),
        }
    }

    fn trace(&mut self, run: &RequestId, event: &str, data: impl Serialize) {
        let line = object! { trace_id: run, ts: self.time, mcp: BRIDGE, event, data };
        self.lines.emit(Destination::Traces, line);
    }

    fn call(&mut self, call: &Call, event: &str, data: impl Serialize) {
        let Call { run, number, server, .. } = call;
        let line = object! { trace_id: run, ts: self.time, mcp: server, event, data, call: number };
        self.lines.emit(Destination::Traces, line);
    }

    fn session(&mut self, kind: &str, session_id: &str, fields: impl Serialize) {
        let line = object! { r#type: kind, session_id, #[serde(flatten)] fields };
        self.lines.emit(Destination::Session(session_id.to_owned()), line);
    }

    fn scan(&mut self, scan: &Finding) {
        let snippet = clean(&scan.snippet, 200, self.secrets);
        let line = object! {
            scan_id: random_id(),
            timestamp: self.time,
            source: scan.source,
            content_hash: &scan.content_hash,
            content_length: scan.content_length,
            safe: scan.safe,
            threats: [object! { path: &scan.path, r#type: scan.kind, snippet }],
            latency_ms: milliseconds(scan.latency),
            trace_id: &scan.run,
            #[serde(flatten)] via: scan.via.map(|via| object! { via }),
        };
        self.lines.emit(Destination::Scans, line);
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
        let execution = object! {
            r#type: "execution",
            execution_id: run,
            session_id: &details.session_id,
            language: "python",
            code: &code,
            stdout: &stdout,
            stderr: &stderr,
            status: outcome.status,
            exit_code: outcome.exit_code,
            timed_out,
            cancelled: outcome.is_cancelled,
            duration_ms,
            sandbox_mode: details.runtime,
            working_dir: "/workspace",
            artifacts: object! {
                created: artifacts(finished, ChangeKind::Created, self.secrets),
                modified: artifacts(finished, ChangeKind::Modified, self.secrets),
                deleted: artifacts(finished, ChangeKind::Deleted, self.secrets),
            },
            executed_at: text::time(finished.began),
            client: &finished.client,
            session_key: &finished.session_key,
            servers: &details.servers_used,
            error: error.map(|error| clean(&error, LONGEST_DETAIL, self.secrets)),
            tool_bytes: details.tool_bytes,
            reply_bytes: details.reply_bytes,
            label: &outcome.label,
            code_label: &finished.code_label,
        };
        let day = jiff::tz::Offset::UTC.to_datetime(finished.began).date();
        self.lines.emit(Destination::Executions(day), execution);
        if let Some(session_id) = &details.session_id {
            let at = self.time;
            let fields =
                object! { execution_id: run, code, stdout, stderr, duration_ms, timed_out, at };
            self.session("session_exec", session_id, fields);
        }
        self.file_operations(finished);
        if outcome.status != Status::Success {
            let error = clean(&outcome.summary(), LONGEST_DETAIL, self.secrets);
            self.trace(run, "error", object! { error });
        }
        self.trace(run, "response_sent", object! { status: outcome.status });
        let (tools_used, total_steps) = (&details.tools_used, details.calls);
        self.trace(run, "complete", object! { duration_ms, tools_used, total_steps });
    }

    fn file_operations(&mut self, finished: &FinishedRun) {
        for change in &finished.details.changes {
            let line = object! {
                timestamp: self.time,
                operation: change.kind.operation(),
                path: clean(&change.path, LONGEST_DETAIL, self.secrets),
                domain: domain(&change.path),
                agent_id: &finished.client,
                session_id: &finished.details.session_id,
                success: true,
                size_bytes: change.size,
                execution_id: &finished.run,
                #[serde(flatten)] uncertain: change.is_uncertain.then_some(object! { uncertain: true }),
            };
            self.lines.emit(Destination::Files, line);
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
