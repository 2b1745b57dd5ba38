//! The guest's side of plans. It may only ask for the next write; the host knows which that is.

use std::time::Instant;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::field::Empty;

use super::calls::{Operation, Request, find_tool};
use super::gateway::Gateway;
use super::permission::{Consent, Ruling};
use super::{approval, showing};
use crate::base::json::encode_bytes;
use crate::catalog::ToolSet;
use crate::plan::{Choice, Plan, Stage, Write};
use crate::policy::Action;
use crate::request::child_span;
use crate::sandbox::frames::{Answer, Refusal};
use crate::upstream::{CallError, ToolResult};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanAction {
    Close {
        is_complete: bool,
    },
    Review {},
    /// Checks the remaining writes against the policy, and asks if it must.
    Prepare {
        choice: Option<Choice>,
    },
    SendNext {},
}

impl Gateway<'_> {
    pub(super) async fn on_plan(&self, id: u64, action: PlanAction) -> Answer {
        let plan = self.context.plans.find(id, self.session)?;
        let plan = &mut *plan.lock().await;
        let answer = match action {
            PlanAction::Close { is_complete } => {
                plan.close(is_complete);
                Value::Null
            }
            PlanAction::Review {} => showing::plan_for_the_model(plan).into(),
            PlanAction::Prepare { choice } => {
                let stage = plan.stage;
                plan.resume(choice)?;
                // A retry that is not approved leaves the outcome as unknown as it was.
                plan.stage = if choice == Some(Choice::Skip) { Stage::Ready } else { stage };
                self.approve(plan).await?;
                plan.stage = Stage::Ready;
                plan.len().into()
            }
            PlanAction::SendNext {} => return self.send_next(plan).await,
        };
        Ok(encode_bytes(&answer))
    }

    /// Answers with a string, which no result is: the error for using the result that is not there.
    pub(super) async fn record_in_plan(
        &self,
        id: u64,
        request: &Request<'_>,
        tools: &ToolSet,
    ) -> Answer {
        self.refuse_if_denied(request, &tracing::Span::none()).await?;
        let (server, tool) = (request.server.name.clone(), request.name().to_owned());
        let mut error = format!(
            "{server}.{tool} was recorded in the plan and not sent, so it has no result yet; `await plan.apply()` returns the results"
        );
        let rules = self.context.rules();
        if !tools.all().iter().any(|tool| rules.is_read_only(request.server.subject(tool))) {
            error += &format!(
                "\nhint: {server} marks no tool as read-only, so every call to it is recorded. If this one only reads, \
                 call it before the block, or have the user add read_only = [\"{server}/{tool}\"] to policy.toml"
            );
        }
        let (_, arguments) = approval::canonical(&request.arguments)?;
        self.context.plans.find(id, self.session)?.lock().await.record(Write {
            server,
            tool,
            arguments,
        })?;
        Ok(encode_bytes(&error))
    }

    async fn approve(&self, plan: &mut Plan) -> Result<(), Refusal> {
        let span = child_span!(
            self.origin,
            "plan approval",
            writes = plan.remaining().len(),
            policy.decision = Empty,
            policy.rule = Empty
        );
        let (began, mut asking_rule) = (Instant::now(), None);
        for write in plan.remaining() {
            let server = self.server(&write.server)?;
            let tools = self.link(&server, &self.origin).await?.tools;
            let request = Request {
                server: &server,
                operation: Operation::Call(find_tool(&server, &tools, &write.tool)?),
                arguments: write.arguments.clone(),
            };
            self.refuse_if_denied(&request, &span).await?;
            let decision = self.context.rules().decide(request.subject());
            asking_rule = asking_rule.or((decision.action == Action::Ask).then_some(decision.rule));
        }
        if let Some(rule) = asking_rule.filter(|_| !plan.is_approved) {
            let review = showing::plan_for_approval(plan);
            let verdict = self.approvals.ask_about_plan(&self.asker, &review, &rule).await;
            let ruling = Ruling {
                about: format!("plan {}", plan.id),
                content: review.as_bytes(),
                rule: &rule,
                span: &span,
                began,
            };
            self.rule_on(ruling, verdict.name(), verdict.objection()).await?;
            plan.is_approved = true;
        }
        Ok(())
    }

    /// Answers `null` at the end, or the write's position and result and, if it failed, the error.
    async fn send_next(&self, plan: &mut Plan) -> Answer {
        if plan.stage != Stage::Ready {
            return Err(plan.stopped("has stopped the plan").into());
        }
        let Some(write) = plan.remaining().first().cloned() else { return Ok("null".into()) };
        let (server, position) = (self.server(&write.server)?, plan.position());
        let tools = self.link(&server, &self.origin).await?.tools;
        let mut request = Request {
            server: &server,
            operation: Operation::Call(find_tool(&server, &tools, &write.tool)?),
            arguments: write.arguments,
        };
        let permitted = self
            .admit(&mut request, if plan.is_approved { Consent::Plan } else { Consent::Nobody })
            .await?;
        // If the run is stopped from here on, this is what stays on record.
        plan.stage = Stage::Unknown;
        let (result, error) = match self.dispatch(&request, permitted).await {
            Ok(ToolResult { json, is_error: false }) => {
                plan.complete_next();
                (json, None)
            }
            Ok(ToolResult { json, is_error: true }) => {
                plan.stage = Stage::Failed;
                (json, Some(plan.stopped("failed")))
            }
            Err(CallError::Unknown(problem)) => {
                return Err(plan
                    .stopped(&format!("may or may not have happened: {}", problem.cause))
                    .into());
            }
            Err(error) => {
                plan.stage = Stage::Failed;
                return Err(plan
                    .stopped(&format!("failed: {}", error.into_problem().cause))
                    .into());
            }
        };
        Ok(Bytes::from(
            [format!("[{position},{},", json!(error)).as_bytes(), &result, b"]"].concat(),
        ))
    }
}
