//! What the host and the guest say to each other: one line per frame, as `TAG ID JSON`.
//!
//! With the ID outside the JSON, a payload that is too large or broken still gets its answer.
//! `guest/protocol.py` declares the same tags.

use bytes::Bytes;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::{Display, EnumString, VariantNames};

use crate::base::framing::{self, Line};
use crate::base::json;
use crate::base::limits::{KIB, MESSAGE_BYTES};
use crate::base::problem::{Problem, ProblemKind, Result};
use crate::files::grants::Grant;
use crate::files::packages::Platform;

/// The size limit for frames other than requests. It is low because reports are parsed into lists,
/// which take many times the memory of their JSON.
const REPORT_BYTES: usize = 1024 * KIB;

#[derive(EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum GuestTag {
    Ready,
    Call,
    Query,
    Cancel,
    Done,
    Shared,
    Bytecode,
}

#[derive(Display, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum HostTag {
    Run,
    Share,
    Preload,
    Compile,
    Ok,
    Error,
    Refused,
    Recorded,
    Ended,
}

#[derive(Debug, PartialEq)]
pub enum GuestFrame {
    Ready(Greeting),
    /// The answer to [`HostFrame::Share`].
    Shared,
    /// The unparsed JSON of one answer to [`HostFrame::Compile`].
    Bytecode(Bytes),
    /// A tool call or a query from code. `payload` holds its unparsed JSON, or the reason for
    /// refusing it unread.
    Request {
        id: u64,
        kind: RequestKind,
        payload: Result<Bytes>,
    },
    Cancel {
        id: u64,
    },
    Done {
        run: u64,
        report: Report,
    },
    Malformed,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RequestKind {
    Call,
    Query,
}

/// The guest's first frame. It is sent before any user code has run, so it can be trusted.
#[derive(Debug, PartialEq, Deserialize)]
pub struct Greeting {
    pub platform: Platform,
    pub limits: ObservedLimits,
    /// The granted folders that the sandbox's user may not read.
    #[serde(default)]
    pub closed_folders: Vec<String>,
}

/// The cgroup limits that the kernel shows inside the sandbox.
#[derive(Debug, PartialEq, Deserialize)]
pub struct ObservedLimits {
    pub memory_bytes: Option<u64>,
    pub pids: Option<u64>,
    pub cpu_quota: Option<u64>,
}

/// The guest's report of how a run ended.
#[derive(Debug, Default, PartialEq, Deserialize)]
pub struct Report {
    pub exit_code: i32,
    pub error: Option<String>,
    pub used_unknown_proxy: bool,
    pub notes: Vec<String>,
    pub workspace: Vec<crate::audit::Change>,
}

impl GuestFrame {
    pub fn parse(line: Line) -> Self {
        let (line, is_whole) = match line {
            Line::Whole(line) => (line, true),
            Line::Oversized { head, .. } => (head.into(), false),
        };
        Self::parse_parts(&line, is_whole).unwrap_or(Self::Malformed)
    }

    fn parse_parts(line: &Bytes, is_whole: bool) -> Option<Self> {
        let mut parts = line.splitn(3, |byte| *byte == b' ');
        let (tag, id, payload) = (parts.next()?, parts.next()?, parts.next()?);
        let id = str::from_utf8(id).ok()?.parse().ok()?;
        let request = |kind| {
            let payload = if is_whole {
                Ok(line.slice_ref(payload))
            } else {
                Err(Problem::new(framing::too_large("the request")))
            };
            Some(Self::Request { id, kind, payload })
        };
        match str::from_utf8(tag).ok()?.parse().ok()? {
            GuestTag::Call => request(RequestKind::Call),
            GuestTag::Query => request(RequestKind::Query),
            GuestTag::Bytecode => is_whole.then(|| Self::Bytecode(line.slice_ref(payload))),
            _ if !is_whole || payload.len() > REPORT_BYTES => None,
            GuestTag::Ready => Some(Self::Ready(serde_json::from_slice(payload).ok()?)),
            GuestTag::Cancel => Some(Self::Cancel { id }),
            GuestTag::Shared => Some(Self::Shared),
            GuestTag::Done => {
                Some(Self::Done { run: id, report: serde_json::from_slice(payload).ok()? })
            }
        }
    }
}

#[derive(Serialize)]
pub struct RunOrder<'a> {
    pub code: &'a str,
    /// The servers' names by alias, sent only when they have changed since the session's last run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub servers: Option<IndexMap<&'a str, &'a str>>,
    /// The user's current grants, so that no error hint asks for a folder that is already granted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// Set if `code` is a workflow's source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<WorkflowOrder>,
}

/// What `guest/workflows/launch.py` is to do with a workflow's source.
#[derive(Serialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum WorkflowOrder {
    /// Report its signature and what it names, without running any of it.
    Inspect,
    Run {
        arguments: Map<String, Value>,
        /// Each parameter's type, by name.
        types: Map<String, Value>,
        is_dry_run: bool,
        prints_result: bool,
        /// A note for an error that a missing folder or package may have caused.
        note_on_access: String,
    },
}

pub type Answer = Result<Bytes>;

pub enum HostFrame<'a> {
    Run {
        number: u64,
        order: RunOrder<'a>,
    },
    Answer {
        id: u64,
        answer: Answer,
    },
    /// Asks the guest to give the file group access to its files in `/projects`.
    Share,
    /// Tells a spare sandbox to import the modules that it would otherwise load only on first use.
    Preload,
    /// Asks for the bytecode that the installation with this name in `/packages` lacks.
    Compile(&'a str),
}

impl HostFrame<'_> {
    pub fn encode(self) -> Vec<Bytes> {
        let (tag, id, payload) = match self {
            Self::Run { number, order } => (HostTag::Run, number, json::encode_bytes(&order)),
            Self::Share => (HostTag::Share, 0, "null".into()),
            Self::Preload => (HostTag::Preload, 0, "null".into()),
            Self::Compile(name) => (HostTag::Compile, 0, json::encode_bytes(&name)),
            Self::Answer { id, answer: Ok(result) } if result.len() > MESSAGE_BYTES => {
                (HostTag::Error, id, json::encode_bytes(&framing::too_large("the answer")))
            }
            Self::Answer { id, answer: Ok(result) } => (HostTag::Ok, id, result),
            Self::Answer { id, answer: Err(problem) } => {
                let tag = match problem.kind {
                    ProblemKind::Denied => HostTag::Refused,
                    ProblemKind::Deferred { .. } => HostTag::Recorded,
                    ProblemKind::RunEnded => HostTag::Ended,
                    _ => HostTag::Error,
                };
                let payload = match (problem.kind, problem.to_string()) {
                    (ProblemKind::Deferred { number }, text) => json::encode_bytes(&(text, number)),
                    (_, text) => json::encode_bytes(&text),
                };
                (tag, id, payload)
            }
        };
        vec![format!("{tag} {id} ").into(), payload]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oversized_request_keeps_its_id() {
        let line = Line::Oversized { head: b"call 7 {\"server\"".to_vec(), tail: Vec::new() };
        let payload = Err(Problem::new("the request is over the message limit of 64 MiB"));
        assert_eq!(
            GuestFrame::parse(line),
            GuestFrame::Request { id: 7, kind: RequestKind::Call, payload }
        );
    }

    #[test]
    fn anything_else_is_malformed() {
        for line in ["{}", "call", "call x {}", "done 1 {}", "run 1 {}"] {
            assert_eq!(
                GuestFrame::parse(Line::Whole(line.into())),
                GuestFrame::Malformed,
                "{line}"
            );
        }
    }
}
