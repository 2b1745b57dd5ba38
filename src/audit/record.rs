//! The records that other modules hand to the audit trail. They are formatted later, by the writer,
//! so that formatting does not slow a run.

use std::time::Duration;

use crate::base::request::RequestId;
use crate::base::request::label::Label;
use crate::base::request::outcome::{DeliveredFile, Outcome};

/// How much of a call's arguments is kept. It is more than the audit line shows, so that a secret
/// that straddles the line's cut is still recognised.
const KEPT_ARGUMENT_BYTES: usize = 8192;

pub enum Record {
    RunReceived { run: RequestId, code: String, session: String, client: String },
    ContextLoaded { run: RequestId, session_id: String, runtime: &'static str, servers: usize },
    CallStarted(Call, Arguments),
    CallEnded { call: Call, duration: Duration, end: CallEnd },
    RunFinished(Box<FinishedRun>),
    SessionStarted { session_id: String, name: String },
    SessionEnded { session_id: String, reason: &'static str, duration: Duration, runs: u64 },
    PackageInstalled { session_id: String, name: String, version: Option<String> },
    FileDelivered { run: RequestId, file: DeliveredFile },
    Scanned(Finding),
}

pub struct Call {
    pub run: RequestId,
    /// The call's number within its run, which tells concurrent calls of one tool apart.
    pub number: u64,
    pub server: String,
    pub tool: String,
}

/// The first bytes of a call's JSON arguments, and their full length.
pub struct Arguments {
    pub start: String,
    pub bytes: usize,
}

impl Arguments {
    pub fn of(json: &[u8]) -> Self {
        Self {
            start: String::from_utf8_lossy(&json[..json.len().min(KEPT_ARGUMENT_BYTES)])
                .into_owned(),
            bytes: json.len(),
        }
    }
}

pub enum CallEnd {
    /// `error` is the text of a result that says that the tool failed.
    Answered {
        error: Option<String>,
    },
    Failed(String),
}

pub struct FinishedRun {
    pub run: RequestId,
    pub code: String,
    pub client: String,
    /// The key by which `runtime.history()` finds this run; see [`super::history::session_key`].
    pub session_key: String,
    pub began: jiff::Timestamp,
    pub duration: Duration,
    pub outcome: Outcome,
    /// What the model had been shown when it wrote the code.
    pub code_label: Label,
    pub details: super::RunDetails,
}

/// An entry for the scan log: a redaction, or a policy decision other than a plain allow.
pub struct Finding {
    pub run: RequestId,
    pub source: &'static str,
    pub content_hash: String,
    pub content_length: usize,
    /// Whether the scanned call or content was allowed through.
    pub safe: bool,
    pub path: String,
    pub kind: &'static str,
    pub snippet: String,
    pub latency: Duration,
    /// How the user gave their answer, if this finding records the answer to an approval request.
    pub via: Option<&'static str>,
}

impl Finding {
    /// Creates a finding about `content`. Only the content's hash and length are kept.
    pub fn of(
        run: &RequestId,
        source: &'static str,
        content: &[u8],
        path: String,
        kind: &'static str,
    ) -> Self {
        let (content_hash, content_length) =
            (crate::base::text::digest(content, 16), content.len());
        Self {
            run: run.clone(),
            source,
            content_hash,
            content_length,
            safe: false,
            path,
            kind,
            snippet: String::new(),
            latency: Duration::ZERO,
            via: None,
        }
    }
}
