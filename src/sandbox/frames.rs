//! What the host and the guest say to each other: one line per frame, as `KIND ID JSON`.
//!
//! With the ID outside the JSON, a payload that is too large or broken still gets its answer.

use bytes::Bytes;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::base::json;
use crate::base::limits::{KIB, MESSAGE_BYTES};
use crate::wire::{self, Line};

/// Reports are parsed into lists, which take many times the room of their JSON.
const REPORT_BYTES: usize = 1024 * KIB;

#[derive(Debug, PartialEq)]
pub enum GuestFrame {
    /// The guest waits for a command.
    Ready(Greeting),
    /// The payload is parsed by whoever answers, or is the reason for refusing it unread.
    Request {
        id: u64,
        kind: RequestKind,
        payload: Result<Bytes, String>,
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

/// The first one comes before any user code has run, so it can be believed.
#[derive(Debug, PartialEq, Deserialize)]
pub struct Greeting {
    pub platform: Platform,
    pub limits: ObservedLimits,
}

/// What a wheel has to fit.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Platform {
    /// Names this interpreter's directory in `/packages`.
    pub tag: String,
    pub python: String,
    pub machine: String,
    /// `None` for musl.
    pub glibc_minor: Option<u32>,
}

/// The cgroup limits as the kernel shows them inside.
#[derive(Debug, PartialEq, Deserialize)]
pub struct ObservedLimits {
    pub memory_bytes: Option<u64>,
    pub pids: Option<u64>,
    pub cpu_quota: Option<u64>,
}

/// The guest's account of a run.
#[derive(Debug, Default, PartialEq, Deserialize)]
pub struct Report {
    pub exit_code: i32,
    pub error: Option<String>,
    pub used_unknown_proxy: bool,
    pub notes: Vec<String>,
    pub workspace: Vec<crate::store::Change>,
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
        let (kind, id, payload) = (parts.next()?, parts.next()?, parts.next()?);
        let id = str::from_utf8(id).ok()?.parse().ok()?;
        let request = |kind| {
            let payload = if is_whole {
                Ok(line.slice_ref(payload))
            } else {
                Err(wire::too_large("the request"))
            };
            Some(Self::Request { id, kind, payload })
        };
        match kind {
            b"call" => request(RequestKind::Call),
            b"query" => request(RequestKind::Query),
            _ if !is_whole || payload.len() > REPORT_BYTES => None,
            b"ready" => Some(Self::Ready(serde_json::from_slice(payload).ok()?)),
            b"cancel" => Some(Self::Cancel { id }),
            b"done" => Some(Self::Done { run: id, report: serde_json::from_slice(payload).ok()? }),
            _ => None,
        }
    }
}

#[derive(Serialize)]
pub struct RunOrder<'a> {
    pub code: &'a str,
    /// Names by alias, when they changed since the session's last run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub servers: Option<IndexMap<&'a str, &'a str>>,
}

/// Why a request got no result, which decides the exception that the guest raises.
#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    Error(String),
    Policy(String),
}

impl From<crate::base::problem::Problem> for Refusal {
    fn from(problem: crate::base::problem::Problem) -> Self {
        Self::Error(problem.to_string())
    }
}

impl Refusal {
    pub fn message(&self) -> &str {
        let (Self::Error(message) | Self::Policy(message)) = self;
        message
    }
}

pub type Answer = Result<Bytes, Refusal>;

pub enum HostFrame<'a> {
    Run {
        number: u64,
        order: RunOrder<'a>,
    },
    Answer {
        id: u64,
        answer: Answer,
    },
    /// Asks the guest to open its files in `/projects` to the group.
    Share,
}

impl HostFrame<'_> {
    pub fn encode(self) -> Vec<Bytes> {
        let (kind, id, payload) = match self {
            Self::Run { number, order } => ("run", number, json::encode_bytes(&order)),
            Self::Share => ("share", 0, "null".into()),
            Self::Answer { id, answer: Ok(result) } if result.len() > MESSAGE_BYTES => {
                ("error", id, json::encode_bytes(&wire::too_large("the answer")))
            }
            Self::Answer { id, answer: Ok(result) } => ("ok", id, result),
            Self::Answer { id, answer: Err(refusal) } => {
                let kind = if matches!(refusal, Refusal::Policy(_)) { "refused" } else { "error" };
                // Errors quote servers' stderr and URLs, and credentials stay on the host.
                (
                    kind,
                    id,
                    json::encode_bytes(&crate::telemetry::secrets::redact(refusal.message())),
                )
            }
        };
        vec![format!("{kind} {id} ").into(), payload]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oversized_request_keeps_its_id() {
        let line = Line::Oversized { head: b"call 7 {\"server\"".to_vec(), tail: Vec::new() };
        let payload = Err("the request is over the message limit of 64 MiB".to_owned());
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
