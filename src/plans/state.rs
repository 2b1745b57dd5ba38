//! A plan's state, derived from its journal's events. An event that the state does not allow is
//! refused.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::base::limits::{PLAN_BYTES, PLAN_WRITES};
use crate::base::problem::{Problem, Result};
use crate::base::request::label::Label;
use crate::base::text;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Write {
    pub server: String,
    pub tool: String,
    pub arguments: Box<RawValue>,
    /// The arguments with secrets redacted, if they hold any. They are stored because a process
    /// that shows the plan may not know those secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redacted_arguments: Option<Box<RawValue>>,
    /// The fingerprint that the server's definition had when the write was recorded.
    pub definition: String,
    /// How the write's arguments violate the tool's schema, if they do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mismatch: Option<String>,
    /// The guard's label of the run that recorded it.
    #[serde(default, skip_serializing_if = "Label::is_nothing")]
    pub code_label: Label,
    /// What that run's session held, and so what the arguments may hold.
    #[serde(default, skip_serializing_if = "Label::is_nothing")]
    pub label: Label,
}

impl Write {
    pub fn shown_arguments(&self) -> &RawValue {
        self.redacted_arguments.as_ref().unwrap_or(&self.arguments)
    }
}

/// What the model says of a write. Nothing checks it, so it is only ever shown beside the arguments.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Description {
    /// What the write is about, with secrets redacted.
    pub text: String,
    /// The JSON of the value that the write replaces.
    pub before: Option<String>,
    /// `before` with secrets redacted, if it holds any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redacted_before: Option<String>,
}

impl Description {
    pub fn shown_before(&self) -> Option<&str> {
        self.redacted_before.as_deref().or(self.before.as_deref())
    }

    fn bytes(&self) -> usize {
        self.text.len() + self.before.as_ref().map_or(0, String::len)
    }
}

impl fmt::Display for Description {
    /// The text is quoted as JSON, so that it cannot pass for a line of ours.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", json!(self.text))?;
        self.shown_before().map_or(Ok(()), |before| write!(formatter, ", before: {before}"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Progress {
    Pending,
    /// The write was sent, and no answer came.
    Unknown,
    Completed,
    /// The write was answered with an error, or was provably not sent.
    Failed,
    /// The write was dropped from the plan, or was skipped after it had stopped the plan.
    Skipped,
}

#[derive(Debug, Clone)]
pub struct PlannedWrite {
    /// The write's number within its plan, counting from 1.
    pub number: usize,
    pub write: Write,
    pub description: Option<Description>,
    pub progress: Progress,
    /// Whether it is skipped because the user approved the plan without it.
    pub is_left_out: bool,
    result: Option<Box<RawValue>>,
    error: Option<String>,
}

impl PlannedWrite {
    /// Returns why the write failed, in the server's words if there are any, and otherwise in ours.
    pub fn failure(&self) -> Option<String> {
        let result =
            self.result.as_ref().and_then(|it| serde_json::from_str::<Value>(it.get()).ok());
        let words = || Some(result.as_ref()?["content"][0]["text"].as_str()?.to_owned());
        self.error.as_ref().map(|error| words().unwrap_or(error.clone()))
    }

    pub fn to_json(&self) -> Value {
        let Self { number, write, description, progress, is_left_out, result, error } = self;
        let (label, before) = description.as_ref().map(|it| (&it.text, it.shown_before())).unzip();
        let before = before.flatten().and_then(|json| serde_json::from_str::<Value>(json).ok());
        let Write { server, tool, mismatch, .. } = write;
        json!({
            "number": number, "server": server, "tool": tool, "arguments": write.shown_arguments(),
            "state": progress, "result": result, "error": error, "mismatch": mismatch,
            "label": label, "before": before, "left_out": is_left_out,
        })
    }
}

/// One entry in a plan's journal. The numbers in its variants identify writes.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Recorded(Write),
    /// The code has described a write. `label` is what its session held by then.
    Described {
        number: usize,
        description: Description,
        label: Label,
    },
    /// The plan's `with` block has ended. If it raised, the plan is incomplete, since only some of
    /// the intended writes may have been recorded.
    Closed {
        is_complete: bool,
    },
    Approved(Timestamp),
    /// This write is about to be sent. The event is on disk before the write leaves.
    Sending(usize),
    Completed {
        number: usize,
        result: Option<Box<RawValue>>,
    },
    Failed {
        number: usize,
        result: Option<Box<RawValue>>,
        error: String,
    },
    Skipped(usize),
    Dropped(Vec<usize>),
    /// The user has approved the plan without these writes.
    LeftOut(Vec<usize>),
    /// The code has chosen to resend this write, accepting that it may happen twice.
    Retrying(usize),
    /// The model or the user has been shown that this write's outcome is unknown.
    Reported(usize),
    /// An imported journal file was cut short here, so this write may have been sent.
    Torn(usize),
}

/// What to do with the write at which a plan has stopped.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Choice {
    Retry,
    Skip,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Recording,
    Abandoned,
    Closed,
}

#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub id: u64,
    pub session: String,
    pub created_at: String,
    stage: Stage,
    approved_at: Option<Timestamp>,
    is_torn: bool,
    writes: Vec<PlannedWrite>,
    /// The number of the one write whose outcome is unknown. Nothing else is sent while there is
    /// one.
    unknown: Option<usize>,
    /// Whether anybody has been shown the write of unknown outcome. Until then, a choice to retry
    /// or skip cannot have been meant for it.
    is_unknown_reported: bool,
    /// Every write before this index is completed or skipped.
    settled: usize,
    argument_bytes: usize,
    result_bytes: usize,
}

impl Plan {
    pub fn new(id: u64, session: String, created_at: String) -> Self {
        Self { id, session, created_at, ..Self::default() }
    }

    /// Returns an error that says why `event` is not allowed in the plan's current state, if it is
    /// not.
    pub(super) fn check(&self, event: &Event) -> Result<()> {
        use Progress::{Failed, Pending, Unknown};
        match event {
            Event::Recorded(write) => return self.check_room_for(write),
            Event::Described { number, description, .. } => {
                return self.check_description(*number, description);
            }
            Event::Closed { .. } => return Ok(()),
            _ => self.require_closed()?,
        }
        match event {
            Event::Sending(_) | Event::Torn(_) if self.unknown.is_some() => {
                Err(self.stopped("has stopped the plan"))
            }
            Event::Sending(number) | Event::Torn(number) => {
                self.require(*number, &[Pending, Failed])
            }
            Event::Completed { number, .. } | Event::Failed { number, .. } => {
                self.require(*number, &[Unknown])
            }
            Event::Retrying(number) | Event::Reported(number) => self.require(*number, &[Unknown]),
            Event::Skipped(number) => self.require(*number, &[Failed, Unknown]),
            Event::Dropped(numbers) | Event::LeftOut(numbers) => {
                numbers.iter().try_for_each(|it| self.require(*it, &[Pending, Failed, Unknown]))
            }
            Event::Recorded(_)
            | Event::Described { .. }
            | Event::Closed { .. }
            | Event::Approved(_) => Ok(()),
        }
    }

    /// Parses, checks and applies one stored event, which may be damaged.
    pub(super) fn replay(&mut self, json: &[u8]) -> Result<()> {
        let event = serde_json::from_slice(json).map_err(|error| Problem::from_error(&error))?;
        self.check(&event).map(|()| self.apply(event))
    }

    /// Returns a copy of the plan as it would be after `event`.
    pub fn after(&self, event: Option<Event>) -> Result<Self> {
        let mut plan = self.clone();
        event.iter().try_for_each(|event| self.check(event))?;
        event.into_iter().for_each(|event| plan.apply(event));
        Ok(plan)
    }

    /// Applies an event, which must have passed [`Plan::check`].
    pub(super) fn apply(&mut self, event: Event) {
        // Dropping or retrying a write cancels the approval, since the user approved exactly the
        // original writes, each sent once.
        self.approved_at.take_if(|_| matches!(event, Event::Dropped(_) | Event::Retrying(_)));
        match event {
            Event::Recorded(write) => {
                self.argument_bytes += write.arguments.get().len();
                let (number, progress) = (self.writes.len() + 1, Progress::Pending);
                self.writes.push(PlannedWrite {
                    number,
                    write,
                    description: None,
                    progress,
                    is_left_out: false,
                    result: None,
                    error: None,
                });
            }
            Event::Described { number, description, label } => {
                self.argument_bytes += description.bytes();
                let planned = &mut self.writes[number - 1];
                planned.write.label = Label::strictest([&planned.write.label, &label]);
                planned.description = Some(description);
            }
            Event::Closed { .. } if self.stage != Stage::Recording => {}
            Event::Closed { is_complete: true } => self.stage = Stage::Closed,
            Event::Closed { is_complete: false } => self.stage = Stage::Abandoned,
            Event::Approved(time) => self.approved_at = Some(time),
            Event::Sending(number) | Event::Torn(number) => {
                (self.is_torn, self.is_unknown_reported) = (matches!(event, Event::Torn(_)), false);
                self.set(number, Progress::Unknown, None, None)
            }
            Event::Reported(_) => self.is_unknown_reported = true,
            Event::Completed { number, result } => {
                self.set(number, Progress::Completed, result, None)
            }
            Event::Failed { number, result, error } => {
                self.set(number, Progress::Failed, result, Some(error))
            }
            Event::Retrying(number) => self.set(number, Progress::Pending, None, None),
            Event::Skipped(number) => self.set(number, Progress::Skipped, None, None),
            Event::Dropped(numbers) => {
                numbers.into_iter().for_each(|it| self.set(it, Progress::Skipped, None, None))
            }
            Event::LeftOut(numbers) => {
                numbers.iter().for_each(|number| self.writes[number - 1].is_left_out = true);
                self.apply(Event::Dropped(numbers))
            }
        }
    }

    fn set(
        &mut self,
        number: usize,
        progress: Progress,
        result: Option<Box<RawValue>>,
        error: Option<String>,
    ) {
        self.result_bytes += result.as_ref().map_or(0, |result| result.get().len());
        let entry = &mut self.writes[number - 1];
        (entry.progress, entry.result, entry.error) = (progress, result, error);
        let other = self.unknown.filter(|unknown| *unknown != number);
        self.unknown = if progress == Progress::Unknown { Some(number) } else { other };
        let first = self.remaining().next().map(|first| first.number - 1);
        self.settled = first.unwrap_or(self.writes.len());
    }

    fn check_room_for(&self, write: &Write) -> Result<()> {
        if self.stage != Stage::Recording {
            let cause = "this call belongs to a plan whose block has ended, so it was not sent";
            return Err(Problem::new(cause).hint(
                "await it inside the `with` block, with any task, thread or queue's worker that \
                 the block gave work to",
            ));
        }
        self.check_size(1, write.arguments.get().len())
    }

    /// A write can be described only in its block, so that no label changes under an approval.
    fn check_description(&self, number: usize, description: &Description) -> Result<()> {
        if self.stage != Stage::Recording {
            let problem = Problem::new("a write cannot be described after its plan's block");
            return Err(problem.hint("call plan.describe() inside the block, just after the write"));
        }
        self.require(number, &[Progress::Pending]).and(self.check_size(0, description.bytes()))
    }

    fn check_size(&self, more_writes: usize, more_bytes: usize) -> Result<()> {
        if self.writes.len() + more_writes > PLAN_WRITES
            || self.argument_bytes + more_bytes > PLAN_BYTES
        {
            let size = text::byte_size(PLAN_BYTES as u64);
            let cause =
                format!("over the plan limit of {PLAN_WRITES} writes or {size} of arguments");
            return Err(Problem::new(cause).hint("make several plans"));
        }
        Ok(())
    }

    fn require_closed(&self) -> Result<()> {
        let (cause, hint) = match self.stage {
            Stage::Recording => (
                "the plan is still recording",
                "apply it after the `with` block; if that was cut short, record it again",
            ),
            Stage::Abandoned => {
                ("the plan's block raised, so the plan is incomplete", "record it again")
            }
            Stage::Closed => return Ok(()),
        };
        Err(Problem::new(cause).hint(hint))
    }

    fn require(&self, number: usize, allowed: &[Progress]) -> Result<()> {
        let cause = match self.writes.get(number.wrapping_sub(1)) {
            Some(entry) if allowed.contains(&entry.progress) => return Ok(()),
            Some(entry) => format!("write {number} is {}", <&str>::from(entry.progress)),
            None => format!("there is no write {number}"),
        };
        Err(Problem::new(cause).hint("plan.writes() gives each write's number and state"))
    }

    /// Returns the event, if any, that carries out the code's choice to retry or skip, or an error
    /// that says why the plan cannot go on.
    pub fn choose(&self, choice: Option<Choice>) -> Result<Option<Event>> {
        self.require_closed()?;
        let is_unreported = self.report_of_unknown().is_some();
        match (self.stopping_write(), choice.filter(|_| !is_unreported)) {
            (Some(write), Some(Choice::Skip)) => Ok(Some(Event::Skipped(write.number))),
            _ if self.unknown.is_none() => Ok(None),
            (_, Some(_)) => Ok(self.unknown.map(Event::Retrying)),
            _ if self.is_torn => {
                Err(self.stopped("may or may not have happened: the journal is torn there"))
            }
            _ => Err(self.stopped("may or may not have happened")),
        }
    }

    /// Returns the event to journal when the write of unknown outcome is shown for the first time.
    pub fn report_of_unknown(&self) -> Option<Event> {
        self.unknown.filter(|_| !self.is_unknown_reported).map(Event::Reported)
    }

    /// Names a write for a message, as in `write 2 of 3 (github.close_issue)`.
    pub fn name_write(&self, number: usize) -> String {
        let Write { server, tool, .. } = &self.writes[number - 1].write;
        format!("write {number} of {} ({server}.{tool})", self.writes.len())
    }

    /// Returns the write to send next. Failed writes with numbers up to `passed` are not tried
    /// again.
    pub fn next_write(&self, passed: usize) -> Result<Option<&PlannedWrite>> {
        self.require_closed()?;
        if self.unknown.is_some() {
            return Err(self.stopped("has stopped the plan"));
        }
        Ok(self.remaining().find(|it| it.progress == Progress::Pending || it.number > passed))
    }

    pub fn stopping_write(&self) -> Option<&PlannedWrite> {
        let failed = || self.remaining().next().filter(|first| first.progress == Progress::Failed);
        self.unknown.map(|number| &self.writes[number - 1]).or_else(failed)
    }

    fn stopped(&self, what_happened: &str) -> Problem {
        self.stopped_at(self.unknown.unwrap_or(1), what_happened)
    }

    /// Builds the error that says where the plan stopped and how to continue it.
    pub fn stopped_at(&self, number: usize, what_happened: &str) -> Problem {
        let id = self.id;
        let hint = if self.unknown.is_some() {
            "check whether it happened, then use apply(retry=True) or apply(skip=True)"
        } else {
            "apply() tries it again and goes on; apply(skip=True) passes over it, and apply(keep_going=True) over every failure"
        };
        Problem::new(format!("{} {what_happened}", self.name_write(number)))
            .hint(format!("{hint}. No earlier write is repeated. runtime.plan({id}) is this plan"))
    }

    pub fn writes(&self) -> &[PlannedWrite] {
        &self.writes
    }

    /// Returns the writes that are neither completed nor skipped.
    pub fn remaining(&self) -> impl Iterator<Item = &PlannedWrite> {
        let unsettled = self.writes[self.settled..].iter();
        unsettled.filter(|it| !matches!(it.progress, Progress::Completed | Progress::Skipped))
    }

    pub fn count(&self, progress: Progress) -> usize {
        self.writes.iter().filter(|it| it.progress == progress).count()
    }

    pub fn is_approved_within(&self, lifetime: Duration) -> bool {
        self.approved_at
            .is_some_and(|time| time.duration_until(Timestamp::now()).unsigned_abs() < lifetime)
    }

    pub fn is_recording(&self) -> bool {
        self.stage == Stage::Recording
    }

    pub fn result_bytes(&self) -> usize {
        self.result_bytes
    }

    /// Whether some of the plan's writes have been sent, or may have been, while others remain.
    pub fn is_half_applied(&self) -> bool {
        let has_begun = self.unknown.is_some() || self.count(Progress::Completed) > 0;
        has_begun && self.remaining().next().is_some()
    }

    pub fn state(&self) -> &'static str {
        match self.stage {
            Stage::Recording => "recording",
            Stage::Abandoned => "abandoned",
            Stage::Closed if self.remaining().next().is_none() => "finished",
            Stage::Closed if self.is_half_applied() || self.count(Progress::Failed) > 0 => {
                "unfinished"
            }
            Stage::Closed => "ready",
        }
    }

    pub fn code_label(&self) -> Label {
        Label::strictest(self.writes.iter().map(|planned| &planned.write.code_label))
    }

    /// What the arguments of its writes may hold.
    pub fn label(&self) -> Label {
        Label::strictest(self.writes.iter().map(|planned| &planned.write.label))
    }

    pub fn headline(&self) -> String {
        let [completed, skipped] =
            [Progress::Completed, Progress::Skipped].map(|it| self.count(it));
        let progress = match self.remaining().count() {
            left if left == self.writes.len() && self.unknown.is_none() => "none sent".to_owned(),
            left => format!("{completed} completed, {skipped} skipped, {left} to go"),
        };
        format!("Plan {}: {}, {progress}", self.id, text::counted(self.writes.len(), "write"))
    }
}
