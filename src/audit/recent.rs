//! Keeps one user's latest runs and tool calls in memory, for `runtime.get_audit_log`. The audit
//! files hold other bridges' records too, so the sandbox is never given access to them.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use super::lines::clean;
use super::{Call, CallEnd, Record};
use crate::base::request::RequestId;
use crate::base::request::label::Label;
use crate::base::request::outcome::Status;
use crate::base::secrets::Secrets;
use crate::base::text;

const KEPT: usize = 1000;
const LONGEST_TEXT: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecentKind {
    Run,
    ToolCall,
}

#[derive(Clone, Serialize)]
pub struct Entry {
    kind: RecentKind,
    request_id: RequestId,
    #[serde(serialize_with = "as_in_the_logs")]
    at: Timestamp,
    success: bool,
    duration_ms: u64,
    #[serde(flatten)]
    subject: About,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
enum About {
    Run {
        summary: Box<str>,
        code: Box<str>,
        #[serde(skip)]
        label: Label,
    },
    Call {
        server: Box<str>,
        tool: Box<str>,
    },
}

impl Entry {
    /// `None` for a tool call, whose entry has no text but names.
    pub fn label(&self) -> Option<&Label> {
        if let About::Run { label, .. } = &self.subject { Some(label) } else { None }
    }
}

fn as_in_the_logs<S: Serializer>(at: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&text::time(*at))
}

#[derive(Deserialize)]
pub struct Selection {
    limit: usize,
    kind: Option<RecentKind>,
    server: Option<String>,
    failed: bool,
}

#[derive(Default)]
pub struct Recent(VecDeque<Entry>);

impl Recent {
    pub(super) fn note(&mut self, at: Timestamp, record: &Record, secrets: &Secrets) {
        let (kind, run, success, duration, subject) = match record {
            Record::CallEnded { call: Call { run, server, tool, .. }, duration, end } => {
                let subject =
                    About::Call { server: server.as_str().into(), tool: tool.as_str().into() };
                let success = matches!(end, CallEnd::Answered { error: None });
                (RecentKind::ToolCall, run, success, duration, subject)
            }
            Record::RunFinished(finished) => {
                let [summary, code] = [&finished.outcome.summary(), &finished.code]
                    .map(|text| clean(text, LONGEST_TEXT, secrets).into());
                let label = finished.outcome.label.clone();
                let (success, subject) = (
                    finished.outcome.status == Status::Success,
                    About::Run { summary, code, label },
                );
                (RecentKind::Run, &finished.run, success, &finished.duration, subject)
            }
            _ => return,
        };
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        let (request_id, duration_ms) = (run.clone(), duration.as_millis() as u64);
        self.0.push_back(Entry { kind, request_id, at, success, duration_ms, subject });
    }

    /// Returns the newest entries that match `filter`, oldest first.
    pub fn select(&self, filter: &Selection) -> Vec<Entry> {
        let matches = |entry: &&Entry| {
            let is_of = |wanted: &String| matches!(&entry.subject, About::Call { server, .. } if **server == **wanted);
            filter.kind.is_none_or(|kind| kind == entry.kind)
                && filter.server.as_ref().is_none_or(is_of)
                && !(filter.failed && entry.success)
        };
        let mut entries: Vec<_> =
            self.0.iter().rev().filter(matches).take(filter.limit).cloned().collect();
        entries.reverse();
        entries
    }
}
