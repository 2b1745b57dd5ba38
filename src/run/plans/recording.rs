//! What happens inside a plan's block: recording writes, describing them, and the block's end.

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::{HeldPlan, Planner};
use crate::base::problem::{During, Problem, ProblemKind, Result};
use crate::base::text;
use crate::catalog::validation::Validator;
use crate::plans::{Description, Event, Plan, Write};
use crate::run::outgoing::{Operation, Request};
use crate::run::{approval, showing};
use crate::sandbox::frames::Answer;
use crate::upstream::tools::ToolSet;

/// A longer label is cut, since it is there to be read at a glance.
const LABEL_CHARS: usize = 300;

impl Planner<'_> {
    /// Records a write in a plan instead of sending it. It always returns an error, which the guest
    /// keeps and raises if code asks for the write's result.
    pub async fn record(&self, id: u64, request: &Request<'_>, tools: &ToolSet) -> Answer {
        self.permission.refuse_if_denied(request, &tracing::Span::none()).await?;
        let (server, tool) = (request.server.name.clone(), request.name().to_owned());
        let mut problem = Problem::new(format!(
            "{server}.{tool} was recorded in the plan and not sent, so it has no result yet; \
             `await plan.apply()` returns the results"
        ));
        let rules = self.permission.rules();
        if let Some(advice) = request.advice_on_safe_gets() {
            problem = problem.hint(format!("call it before the block: {advice}"));
        } else if !tools.all().iter().any(|tool| rules.is_read_only(request.server.subject(tool))) {
            problem = problem.hint(format!(
                "{server} marks no tool as read-only, so every call to it is recorded. If this one only reads, \
                 call it before the block, or have the user add read_only = [\"{server}/{tool}\"] to policy.toml"
            ));
        }
        let (mut tree, _) = approval::canonical(&request.arguments)?;
        let (mismatch, definition) = (
            self.mismatch(request, &tree),
            request.server.definition().fingerprint(&self.scope.settings.environment),
        );
        let arguments = to_raw_value(&tree).during("the arguments cannot be recorded")?;
        self.secrets().redact_tree(&mut tree);
        let redacted_arguments = to_raw_value(&tree).ok().filter(|it| it.get() != arguments.get());
        let session = self.permission.guard.session;
        let (code_label, label) = (session.author(), session.holds().lock().clone());
        let write = Write {
            server,
            tool,
            arguments,
            redacted_arguments,
            definition,
            mismatch,
            code_label,
            label,
        };
        let held = self.hold(id).await?;
        let _turn = held.turn.lock().await;
        if !held.read(Plan::is_recording) {
            // Add a note too, since nobody may be waiting for the task that made the call to see
            // its exception.
            self.scope.note_fixed(format!(
                "A call to {}.{} came after the block of plan {id} had ended, so it was neither \
                 recorded nor sent.",
                write.server, write.tool
            ));
        }
        held.append(Event::Recorded(write)).await?;
        Err(problem
            .of_kind(ProblemKind::Deferred { number: held.read(|plan| plan.writes().len()) }))
    }

    fn mismatch(&self, request: &Request<'_>, arguments: &Value) -> Option<String> {
        let Operation::Call(tool) = request.operation else { return None };
        let mut validators = self.validators.lock();
        let validator = validators.entry(request.path()).or_insert_with(|| Validator::of(tool));
        validator.as_ref()?.mismatch(arguments)
    }

    /// Attaches the model's words to a write. `before` is the JSON of the value that it replaces.
    pub(super) async fn describe(
        &self,
        held: &HeldPlan,
        number: usize,
        text: &str,
        before: Option<String>,
    ) -> Result<()> {
        let tree = before.map(|json| serde_json::from_str::<Value>(&json)).transpose();
        let mut tree = tree.during("the old value cannot be recorded")?;
        let before = tree.as_ref().map(Value::to_string);
        tree.iter_mut().for_each(|tree| self.secrets().redact_tree(tree));
        let redacted_before =
            tree.map(|it| it.to_string()).filter(|it| Some(it) != before.as_ref());
        let text = text::shorten(&self.secrets().redact(text), LABEL_CHARS).into_owned();
        let label = self.permission.guard.session.holds().lock().clone();
        let _turn = held.turn.lock().await;
        held.append(Event::Described {
            number,
            description: Description { text, before, redacted_before },
            label,
        })
        .await
    }

    pub(super) async fn close(&self, held: &HeldPlan, is_complete: bool) -> Result<()> {
        let _turn = held.turn.lock().await;
        held.append(Event::Closed { is_complete }).await?;
        if !is_complete {
            return Ok(());
        }
        let plan = held.read(Plan::clone);
        showing::mismatches(&plan).into_iter().for_each(|it| self.scope.note(it.to_string()));
        let warning = self.repeats_in(plan).await?;
        warning.iter().for_each(|warning| self.scope.note_fixed(warning.clone()));
        *held.warning.lock() = warning;
        Ok(())
    }
}
