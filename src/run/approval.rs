//! Asks the person about a call, and remembers enough of the answers not to flood them.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use serde_json::{Value, json};

use super::showing;
use crate::base::limits::PLAN_BYTES;
use crate::base::problem::{During, Problem, Result};
use crate::base::sync::Lock;
use crate::base::{json, text};
use crate::request::asking::{Asker, Floor, Unanswered};

/// After this many noes in a row, the run has its answer to every other question too.
const ENOUGH_NOES: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Approved,
    ApprovedForRun,
    Declined,
    Unanswered(Unanswered),
}

impl Verdict {
    /// Anything but a clear yes is a no.
    fn of(answer: Result<Value, Unanswered>) -> Self {
        match answer
            .as_ref()
            .map(|answer| (answer["action"].as_str(), answer["content"]["decision"].as_str()))
        {
            Ok((Some("accept"), Some("allow"))) => Self::Approved,
            Ok((Some("accept"), Some("allow_for_run"))) => Self::ApprovedForRun,
            Ok(_) => Self::Declined,
            Err(unanswered) => Self::Unanswered(*unanswered),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Approved | Self::ApprovedForRun => "approved",
            Self::Declined => "declined",
            Self::Unanswered(Unanswered::Expired) => "expired",
            Self::Unanswered(Unanswered::CannotAsk) => "cannot_ask",
        }
    }

    pub fn objection(self) -> Option<&'static str> {
        match self {
            Self::Approved | Self::ApprovedForRun => None,
            Self::Declined => Some("the user declined it"),
            Self::Unanswered(Unanswered::Expired) => Some("the user did not answer in time"),
            Self::Unanswered(Unanswered::CannotAsk) => Some(
                "it needs the user's approval, and this client cannot ask (`exec` needs a terminal)",
            ),
        }
    }
}

#[derive(Default)]
pub struct Approvals(Lock<Answers>);

#[derive(Default)]
struct Answers {
    allowed_for_run: HashSet<String>,
    /// How many times each tool was refused, and the last refusal.
    refusals: HashMap<String, (usize, Verdict)>,
    noes_in_a_row: usize,
}

impl Approvals {
    pub fn is_allowed_for_run(&self, tool: &str) -> bool {
        self.0.lock().allowed_for_run.contains(tool)
    }

    /// `tool` is `server/tool`. Calls that queue behind a question about it share a lasting yes, or a no.
    pub async fn ask_about_call(
        &self,
        asker: &Asker,
        tool: &str,
        arguments: &Value,
        rule: &str,
    ) -> Verdict {
        let refusal = || self.0.lock().refusals.get(tool).copied();
        let refusal_on_arrival = refusal();
        let floor = asker.take_floor().await;
        if self.is_allowed_for_run(tool) {
            return Verdict::ApprovedForRun;
        }
        if let Some((_, verdict)) = refusal().filter(|latest| Some(*latest) != refusal_on_arrival) {
            return verdict;
        }
        let message = format!(
            "Allow this call?\nTool: {}\nRule: {rule}\nArguments: {}",
            text::escape_controls(tool),
            showing::call_arguments(arguments)
        );
        let about = "allow: this call. allow_for_run: this tool, until this run ends.";
        let verdict = self.ask(&floor, message, &["allow", "allow_for_run", "deny"], about).await;
        let mut answers = self.0.lock();
        match verdict {
            Verdict::Approved => {}
            Verdict::ApprovedForRun => drop(answers.allowed_for_run.insert(tool.to_owned())),
            refused => drop(answers.refusals.insert(
                tool.to_owned(),
                (refusal_on_arrival.map_or(1, |(count, _)| count + 1), refused),
            )),
        }
        verdict
    }

    pub async fn ask_about_plan(&self, asker: &Asker, review: &str, rule: &str) -> Verdict {
        let message = format!("Send these writes?\nRule: {rule}\n{review}");
        self.ask(
            &asker.take_floor().await,
            message,
            &["allow", "deny"],
            "allow: send them all, in order.",
        )
        .await
    }

    pub async fn ask_about_install(&self, asker: &Asker, list: &str, rule: &str) -> Verdict {
        let message = format!("Install these Python packages?\nRule: {rule}\nPackages: {list}");
        let about = "allow: download them and what they need, for this and later sandboxes.";
        self.ask(&asker.take_floor().await, message, &["allow", "deny"], about).await
    }

    async fn ask(
        &self,
        floor: &Floor<'_>,
        message: String,
        choices: &[&str],
        about: &str,
    ) -> Verdict {
        if self.0.lock().noes_in_a_row >= ENOUGH_NOES {
            return Verdict::Declined;
        }
        let decision =
            json!({"type": "string", "title": "Decision", "description": about, "enum": choices});
        let verdict = Verdict::of(floor.ask(message, json!({"type": "object", "properties": {"decision": decision}, "required": ["decision"]})).await);
        let mut answers = self.0.lock();
        answers.noes_in_a_row = match verdict {
            Verdict::Approved | Verdict::ApprovedForRun => 0,
            Verdict::Unanswered(Unanswered::CannotAsk) => answers.noes_in_a_row,
            Verdict::Declined | Verdict::Unanswered(Unanswered::Expired) => {
                answers.noes_in_a_row + 1
            }
        };
        verdict
    }
}

/// The arguments as a tree, and as that tree's own JSON. Sending the latter leaves no duplicate
/// key or odd escape by which a server could read something other than what was shown.
pub fn canonical(arguments: &[u8]) -> Result<(Value, Bytes)> {
    if arguments.len() > PLAN_BYTES {
        return Err(Problem::new(format!(
            "the arguments are over the approval limit of {}",
            text::byte_size(PLAN_BYTES as u64)
        )));
    }
    let tree: Value =
        serde_json::from_slice(arguments).during("the arguments cannot be shown for approval")?;
    let json = json::encode_bytes(&tree);
    Ok((tree, json))
}
