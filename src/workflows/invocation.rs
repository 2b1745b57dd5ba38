//! One run of a workflow, from the check of its arguments until its end is stored.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::definition::Workflow;
use super::signature::{Arguments, Signature};
use crate::base::file_lock::FileLock;
use crate::base::problem::{Problem, Result};
use crate::base::request::RequestId;
use crate::base::request::label::Label;
use crate::base::sync::Lock;
use crate::base::text;
use crate::jobs::RunProgress;

/// The start of the name of a workflow's session. No client may use it, since a session's name
/// gives access to its plans.
pub const SESSION_PREFIX: &str = "workflow run ";

/// What started a run.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Trigger {
    Command,
    Console,
    /// Code, or a call of the published tool.
    Model,
    Schedule,
    /// The failure of another workflow's scheduled run.
    Failure,
}

pub struct Invocation {
    pub id: RequestId,
    pub workflow: Workflow,
    pub arguments: Arguments,
    pub trigger: Trigger,
    pub is_dry_run: bool,
    /// Whose text the arguments hold.
    pub label: Label,
    /// The run whose code called the workflow, and whose reply counts its writes.
    pub caller: Option<Arc<RunProgress>>,
    /// What `main` has returned.
    pub result: Lock<Value>,
    /// The occurrence that a scheduled run is for.
    pub(super) due_at: Option<Timestamp>,
    /// Held while the run is stored as running, to show that its process lives.
    pub(super) lock: Lock<Option<FileLock>>,
}

impl Invocation {
    pub fn new(workflow: Workflow, arguments: Arguments, trigger: Trigger) -> Result<Self> {
        let invocation = Self::unchecked(workflow, arguments, trigger);
        invocation.check().map(|()| invocation)
    }

    pub(super) fn unchecked(workflow: Workflow, arguments: Arguments, trigger: Trigger) -> Self {
        let (is_dry_run, label, caller, result, due_at, lock) = Default::default();
        let id = RequestId::random();
        Self { id, workflow, arguments, trigger, is_dry_run, label, caller, result, due_at, lock }
    }

    pub(super) fn check(&self) -> Result<()> {
        let name = &self.workflow.name;
        if self.workflow.is_paused && !matches!(self.trigger, Trigger::Command | Trigger::Console) {
            return Err(Problem::new(format!("workflow {name} is paused")).hint(format!(
                "the user can resume it in the console, or with `mcp-bridge workflow resume {name}`"
            )));
        }
        let checked = self.workflow.signature().check(&self.arguments);
        checked.map_err(|problem| problem.during(format_args!("workflow {name} was not run")))
    }

    /// Makes this a run whose writes are recorded and never sent.
    pub fn dry(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }

    pub fn called_by(self, caller: Arc<RunProgress>) -> Self {
        Self { label: caller.label(), caller: Some(caller), ..self }
    }

    pub fn session(&self) -> String {
        format!(
            "{SESSION_PREFIX}{} {}",
            self.workflow.name,
            text::first_chars(self.id.as_str(), 12)
        )
    }
}

/// Returns the arguments that tell a handler of a failure. It gets those of `workflow`, `run` and
/// `error` that it declares, and a whole sentence for `message` or any other that it requires.
pub(super) fn arguments_for_handler(
    handler: &Signature,
    workflow: &str,
    run: &str,
    error: &str,
) -> Arguments {
    let message = format!("Run {run} of workflow {workflow} failed: {error}");
    let arguments = handler.parameters.iter().filter_map(|parameter| {
        let value = match parameter.name.as_str() {
            "workflow" => workflow,
            "run" => run,
            "error" => error,
            name if name == "message" || parameter.default.is_none() => &message,
            _ => return None,
        };
        Some((parameter.name.clone(), value.into()))
    });
    arguments.collect()
}
