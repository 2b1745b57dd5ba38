//! How a run ended, before it is rendered for a client or a terminal.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::problem::Problem;
use crate::base::request::image::Image;
use crate::base::request::label::Label;
use crate::base::secrets::{MARKER, Secrets};
use crate::base::text;

const REDACTION_NOTE: &str = "A configured secret was replaced with [redacted] in this reply. \
    Variables hold the real text: use them, and do not copy the marker into a call.";

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    #[default]
    Success,
    Error,
    Timeout,
    ValidationError,
    /// The run has become a background job, and is still running.
    Running,
}

impl Status {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Success | Self::Running)
    }
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
    pub was_redacted: bool,
}

/// Counts a run's calls of one tool that may have changed something.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Writes {
    pub server: String,
    pub tool: String,
    pub completed: u64,
    /// How many calls were sent and have had no answer.
    pub in_flight: u64,
    /// How many calls were answered with an error, which does not prove that nothing changed.
    pub failed: u64,
}

impl fmt::Display for Writes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { server, tool, completed, in_flight, failed } = self;
        write!(formatter, "{server}.{tool}: {completed} completed")?;
        let others = [(*failed, "failed"), (*in_flight, "in flight, outcome unknown")];
        let mut others = others.into_iter().filter(|(count, _)| *count > 0);
        others.try_for_each(|(count, what)| write!(formatter, ", {count} {what}"))
    }
}

/// A file that the code handed to the user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeliveredFile {
    pub name: String,
    /// The file's path on the host.
    pub path: String,
    /// The URL from which a user of `serve` downloads the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    pub size: u64,
    pub mime_type: String,
    /// The start of its content's SHA-256, by which a link tells it from a later file of that name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// The ID of the job that the run became. It is set while the status is `Running`.
    pub job: Option<String>,
    pub status: Status,
    pub error: Option<Problem>,
    /// Whether the error is only that somebody cancelled the run.
    pub is_cancelled: bool,
    pub exit_code: Option<i32>,
    pub printed: Printed,
    pub servers: Vec<String>,
    pub timeout_seconds: Option<u64>,
    pub writes: Vec<Writes>,
    /// Whether `writes` appear only in the reply's structured fields, and not in its text. Programs
    /// parse what a run printed, so the text is left as printed if every write was answered.
    #[serde(skip)]
    pub is_output_alone: bool,
    /// The writes of the session's earlier runs whose replies were lost. They are reported only
    /// once.
    #[serde(skip)]
    pub earlier_writes: Vec<Writes>,
    /// What the run changed in granted folders, and how to take that back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_changes: Option<String>,
    pub notes: Vec<String>,
    /// Why the session lost its variables. It is kept so that the next reply can say so if this
    /// reply is never read.
    pub state_loss: Option<String>,
    pub images: Vec<Image>,
    pub files: Vec<DeliveredFile>,
    /// What the run's session held, which the model is shown if the reply has any of its words.
    #[serde(default = "Label::unrecorded")]
    pub label: Label,
    /// The error and the notes that may quote the session. The guard checks them for whichever
    /// conversation gets the reply, which for a job need not be the one that wrote the code.
    pub session_remarks: Vec<String>,
}

impl Outcome {
    pub fn failure(status: Status, problem: &Problem) -> Self {
        let error = Problem { hint: problem.hint.clone(), ..Problem::new(&problem.cause) };
        Self { status, error: Some(error), ..Self::default() }
    }

    pub fn cancelled(cause: &str) -> Self {
        Self { is_cancelled: true, ..Self::failure(Status::Error, &Problem::new(cause)) }
    }

    pub fn cancelled_before_its_start() -> Self {
        Self::cancelled("the run was cancelled before it started")
    }

    /// Hides secrets in the error and the notes; the output is already redacted. If any text was
    /// altered, it adds a note that tells the reader so.
    pub fn redact(&mut self, secrets: &Secrets) {
        self.error.iter_mut().for_each(|error| secrets.redact_problem(error));
        self.notes
            .iter_mut()
            .chain(&mut self.session_remarks)
            .for_each(|note| *note = secrets.redact(note).into_owned());
        let Printed { stdout, stderr, was_redacted } = &self.printed;
        let printed = [stdout, stderr].into_iter().filter(|_| *was_redacted);
        let texts = printed.chain(self.error.iter().map(|it| &it.cause)).chain(&self.notes);
        if texts.into_iter().any(|text| text.contains(MARKER)) {
            self.notes.push(REDACTION_NOTE.to_owned());
        }
    }

    /// Returns a copy with only the fields that the audit trail keeps.
    pub fn for_the_record(&self) -> Self {
        let Self { status, is_cancelled, exit_code, timeout_seconds, .. } = *self;
        let (error, printed, label) =
            (self.error.clone(), self.printed.clone(), self.label.clone());
        Self {
            status,
            is_cancelled,
            exit_code,
            timeout_seconds,
            error,
            printed,
            label,
            ..Self::default()
        }
    }

    pub fn summary(&self) -> String {
        let cause =
            self.error.as_ref().and_then(|error| error.cause.lines().next()).unwrap_or_default();
        let has_attachments = !(self.images.is_empty() && self.files.is_empty());
        match self.status {
            Status::Success if self.has_output() || has_attachments => "Success".to_owned(),
            Status::Success => "Success (no output)".to_owned(),
            Status::Error => format!("Sandbox error: {cause}"),
            Status::Timeout => {
                format!("Timeout: execution exceeded {}s", self.timeout_seconds.unwrap_or_default())
            }
            Status::ValidationError => cause.to_owned(),
            Status::Running => "Running".to_owned(),
        }
    }

    /// Returns the size of the reply in bytes: its text, and its images as base64.
    pub fn size(&self) -> u64 {
        let words = self.remarks().into_iter().chain(self.explanation().map(|it| it.to_string()));
        let images = self.images.iter().map(|image| image.bytes.len().div_ceil(3) * 4);
        let printed = self.printed.stdout.len() + self.printed.stderr.len();
        (printed + words.map(|text| text.len()).chain(images).sum::<usize>()) as u64
    }

    pub fn has_output(&self) -> bool {
        !(self.printed.stdout.trim().is_empty() && self.printed.stderr.trim().is_empty())
    }

    /// Returns the lines that follow the output in a reply: files, writes and notes.
    pub fn remarks(&self) -> Vec<String> {
        let writes = self.writes.iter().filter(|_| !self.is_output_alone);
        let writes = writes.map(|writes| format!("writes: {writes}"));
        let earlier = self.earlier_writes.iter().map(|writes| format!("earlier writes: {writes}"));
        let files = self.files.iter();
        let files = files.map(|file| {
            format!(
                "file: {} ({})",
                file.url.as_ref().unwrap_or(&file.path),
                text::byte_size(file.size)
            )
        });
        files
            .chain(self.file_changes.iter().map(|changes| format!("files: {changes}")))
            .chain(writes)
            .chain(earlier)
            .chain(self.notes.iter().map(|note| format!("note: {note}")))
            .collect()
    }

    /// Returns a failed run's summary and the rest of its error, or `None` if the run did not fail
    /// or its traceback already shows the error.
    pub fn explanation(&self) -> Option<Problem> {
        let Problem { cause, hint, .. } = self.error.clone().unwrap_or(Problem::new(""));
        let is_in_traceback = self.status == Status::Error
            && self.printed.stderr.contains(cause.trim_end_matches('…'));
        let details = cause.find('\n').map_or("", |end_of_line| &cause[end_of_line..]);
        (self.status.is_failure() && !is_in_traceback)
            .then(|| Problem { hint, ..Problem::new(self.summary() + details) })
    }
}
