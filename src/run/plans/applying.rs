//! Applies a plan: checks it, has it approved, and sends its writes one by one.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use strum::{Display, VariantNames};
use tracing::field::Empty;

use super::{HeldPlan, Planner, request_for};
use crate::base::json::encode_bytes;
use crate::base::limits::{PLAN_RESULT_BYTES, PLAN_RESULTS_BYTES};
use crate::base::problem::{Problem, ProblemKind, Result};
use crate::base::request::child_span;
use crate::base::secrets::Secrets;
use crate::catalog::servers::Server;
use crate::consent::requests::Matter;
use crate::plans::{Choice, Event, Plan, PlannedWrite, Write, numbers};
use crate::run::permission::Consent;
use crate::run::{review, showing};
use crate::sandbox::frames::Answer;
use crate::upstream::ToolResult;
use crate::upstream::tools::ToolSet;

/// The time that `apply` leaves for the code after it, but at most a tenth of the run's timeout.
const LONGEST_FIXED_MARGIN: Duration = Duration::from_secs(1);

/// The answer to the guest's `send_next`. The result of `Finished` is the plan's headline.
#[derive(Display, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum PlanStep {
    Completed,
    Failed,
    Finished,
}

impl PlanStep {
    /// Builds the answer for one write. It is assembled as bytes, to avoid parsing the result.
    fn about(self, number: usize, problem: Option<Problem>, result: &[u8]) -> Bytes {
        let problem = json!(problem);
        let start = format!(r#"{{"step":"{self}","number":{number},"problem":{problem},"result":"#);
        [start.as_bytes(), result, b"}"].concat().into()
    }
}

impl Planner<'_> {
    /// Checks and approves a plan before it is applied. Returns how many writes it has, and a
    /// sentence about the write that was skipped, if any.
    pub(super) async fn prepare(
        &self,
        held: &HeldPlan,
        choice: Option<Choice>,
        check: bool,
    ) -> Result<Value> {
        let _turn = held.turn.lock().await;
        // The choice is journaled only at the end, or each refused `apply(skip=True)` would skip
        // another write.
        let chosen = held.read(|plan| plan.choose(choice));
        held.report_unknown().await;
        let chosen = chosen?;
        let plan = held.read(|plan| plan.after(chosen.clone()))?;
        let unread = held.warning.lock().clone().map(|warning| {
            Problem::new(warning)
                .hint("to send them again, apply it in the next run, or with check=False")
        });
        if let Some(problem) = showing::mismatches(&plan).or(unread).filter(|_| check) {
            return Err(problem.during("nothing was sent"));
        }
        let is_approved = plan.is_approved_within(self.scope.settings.approval_timeout);
        let left_out = self.approve(&plan, is_approved).await?;
        let (was_asked, left_out) = (left_out.is_some(), left_out.filter(|it| !it.is_empty()));
        let skipped = match chosen {
            Some(Event::Skipped(number)) => {
                Some(format!("Plan {} skipped {} for good.", plan.id, plan.name_write(number)))
            }
            _ => None,
        };
        let note = left_out.as_ref().map(|left_out| {
            format!(
                "The user approved plan {} without these writes, which are not sent: {}. Do not make them another way.",
                plan.id,
                numbers::show(left_out)
            )
        });
        let approval = was_asked.then(|| Event::Approved(Timestamp::now()));
        for event in [chosen, left_out.map(Event::LeftOut), approval].into_iter().flatten() {
            held.append(event).await?;
        }
        note.into_iter().for_each(|note| self.scope.note_fixed(note));
        held.has_consent.store(is_approved || was_asked, Ordering::Relaxed);
        self.skips.lock().extend(skipped.clone());
        Ok(json!({"count": plan.writes().len(), "skipped": skipped}))
    }

    /// Returns a write's server and tools, after checking that the server's definition is still the
    /// one that the write was recorded for.
    async fn target_of(&self, write: &Write) -> Result<(Arc<Server>, Arc<ToolSet>)> {
        let server = self.scope.server(&write.server)?;
        if server.definition().fingerprint(&self.scope.settings.environment) != write.definition {
            let cause = format!(
                "the definition of MCP server '{}' has changed, or the folder that it runs in, since the plan was recorded",
                server.name
            );
            return Err(Problem::new(cause).hint(
                "have the user restore it, or record the remaining plan.writes() in a new plan",
            ));
        }
        let tools = self.scope.link(&server).await?.tools;
        Ok((server, tools))
    }

    /// Checks the plan's remaining writes against the policy, and asks the user if it says so.
    /// If they were asked and agreed, returns the numbers of the writes that they left out.
    async fn approve(&self, plan: &Plan, is_approved: bool) -> Result<Option<Vec<usize>>> {
        let writes: Vec<_> = plan.remaining().map(|it| it.number).collect();
        let span = child_span!(
            self.scope.origin,
            "plan approval",
            writes = writes.len(),
            policy.decision = Empty,
            policy.rule = Empty
        );
        let (rules, mut policy_rule, mut objections) = (self.permission.rules(), None, Vec::new());
        for PlannedWrite { write, .. } in plan.remaining() {
            let (server, tools) = self.target_of(write).await?;
            let request = request_for(write, &server, server.find_tool(&tools, &write.tool)?);
            self.permission.refuse_if_denied(&request, &span).await?;
            let (rule, objection) = self.permission.review(&request, &rules, &span).await?;
            policy_rule = policy_rule.or(rule);
            objections.extend(objection);
        }
        let grounds = self.permission.grounds(policy_rule, &objections);
        let Some((rule, explanation)) = grounds.filter(|_| !is_approved) else { return Ok(None) };
        let (matter, review) = (Matter::Plan { id: plan.id, writes }, review::of_plan(plan));
        let warning = self.repeats_in(plan.clone()).await?.map(|it| it + "\n").unwrap_or_default();
        let message = format!("Send these writes?\n{warning}Rule: {rule}\n{explanation}{review}");
        self.permission
            .permit_matter(matter, message, explanation, &review, &rule, &span)
            .await
            .map(Some)
    }

    /// Fails if the run has too little time left for another write. Stopping between writes is
    /// better, because a write that the timeout cuts off has an unknown outcome.
    fn require_time_for(&self, held: &HeldPlan, number: usize) -> Result<()> {
        let limit = Duration::from_secs(self.scope.submission.script.timeout_seconds);
        let margin = (limit / 10).min(LONGEST_FIXED_MARGIN);
        if self.scope.clock.remaining() > held.slowest_write.lock().mul_f32(1.5) + margin {
            return Ok(());
        }
        held.read(|plan| {
            let (write, headline) = (plan.name_write(number), plan.headline());
            let cause = format!("stopped before {write}, since the run's time is nearly over. {headline}");
            Err(Problem::new(cause).hint(format!(
                "go on with `await runtime.plan({}).apply()` in a new run, which `background: true` \
                 gives more time. No write is in doubt, and none is repeated",
                plan.id
            )))
        })
    }

    /// Sends the plan's next write and journals its outcome. The caller must hold the plan's
    /// `turn`.
    pub(super) async fn send_next(&self, held: &HeldPlan, passed: usize) -> Answer {
        let next = held.read(|plan| plan.next_write(passed).map(Option::<&_>::cloned))?;
        let Some(PlannedWrite { number, write, .. }) = next else {
            return Ok(PlanStep::Finished.about(
                0,
                None,
                &encode_bytes(&held.read(Plan::headline)),
            ));
        };
        let (server, tools) = self.target_of(&write).await?;
        let mut request = request_for(&write, &server, server.find_tool(&tools, &write.tool)?);
        let consent =
            if held.has_consent.load(Ordering::Relaxed) { Consent::Plan } else { Consent::Nobody };
        let permitted = self.calls.admit(&mut request, consent).await?;
        self.require_time_for(held, number)?;
        let time_before = self.scope.clock.remaining();
        held.append(Event::Sending(number)).await?;
        let stopped = |how: &str| held.read(|plan| plan.stopped_at(number, how));
        let (json, error) = match self.calls.dispatch(&request, permitted).await {
            Ok(ToolResult { is_in_doubt: true, .. }) => {
                return Err(stopped(
                    "may or may not have happened: the server failed to answer it",
                ));
            }
            Ok(ToolResult { json, is_error, .. }) => {
                (Some(json), is_error.then(|| "failed".to_owned()))
            }
            Err(Problem {
                kind: ProblemKind::NotSent | ProblemKind::Refused { .. },
                cause,
                ..
            }) => (None, Some(format!("failed: {}", self.secrets().redact(&cause)))),
            Err(it) => return Err(stopped(&format!("may or may not have happened: {}", it.cause))),
        };
        let time_taken = time_before.saturating_sub(self.scope.clock.remaining());
        let slowest = time_taken.max(*held.slowest_write.lock());
        *held.slowest_write.lock() = slowest;
        let result = json
            .as_deref()
            .and_then(|json| worth_keeping(json, held.read(Plan::result_bytes), &self.secrets()));
        let (step, event) = match error.clone() {
            None => (PlanStep::Completed, Event::Completed { number, result }),
            Some(error) => (PlanStep::Failed, Event::Failed { number, result, error }),
        };
        held.append(event).await.map_err(|it| it.during(format_args!("write {number} {step}")))?;
        Ok(step.about(number, error.as_deref().map(stopped), json.as_deref().unwrap_or(b"null")))
    }
}

/// Returns a result as the journal keeps it, redacted and on one line, or `None` if it is over the
/// journal's limits.
fn worth_keeping(result: &[u8], kept_bytes: usize, secrets: &Secrets) -> Option<Box<RawValue>> {
    let fits = result.len() <= PLAN_RESULT_BYTES && kept_bytes + result.len() <= PLAN_RESULTS_BYTES;
    let mut tree = fits.then(|| serde_json::from_slice(result).ok())??;
    secrets.redact_tree(&mut tree);
    to_raw_value(&tree).ok()
}
