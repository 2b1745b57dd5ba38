//! The guest's side of plans. It may only ask for the next write; the host knows which that is.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use strum::{Display, VariantNames};
use tracing::field::Empty;

use super::calls::Calls;
use super::outgoing::{Request, find_tool};
use super::permission::{Consent, Permission};
use super::scope::Scope;
use super::{approval, showing};
use crate::base::json::encode_bytes;
use crate::base::problem::{Problem, ProblemKind, Result};
use crate::catalog::ToolSet;
use crate::plan::{Choice, Plan, Plans, Write};
use crate::policy::Action;
use crate::request::child_span;
use crate::sandbox::frames::Answer;
use crate::upstream::ToolResult;

#[derive(Deserialize, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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

/// The answer to [`PlanAction::SendNext`].
#[derive(Display, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum PlanStep {
    Completed,
    Failed,
    Finished,
}

impl PlanStep {
    /// Put together as bytes, so that the result is not parsed.
    fn with(self, key: &str, value: Value, result: &[u8]) -> Bytes {
        let start = format!(r#"{{"step":"{self}","{key}":{value},"result":"#);
        [start.as_bytes(), result, b"}"].concat().into()
    }
}

pub struct Planner<'a> {
    pub scope: &'a Scope<'a>,
    pub permission: &'a Permission<'a>,
    pub calls: &'a Calls<'a>,
    pub plans: &'a Plans,
}

impl Planner<'_> {
    pub async fn act(&self, id: u64, action: PlanAction) -> Answer {
        let plan = self.plans.find(id, self.scope.session)?;
        let plan = &mut *plan.lock().await;
        let answer = match action {
            PlanAction::Close { is_complete } => {
                plan.close(is_complete);
                Value::Null
            }
            PlanAction::Review {} => showing::plan_for_the_model(plan).into(),
            PlanAction::Prepare { choice } => {
                plan.choose(choice)?;
                let was_approved = self.approve(plan).await?;
                plan.resume(was_approved)?;
                plan.len().into()
            }
            PlanAction::SendNext {} => return self.send_next(plan).await,
        };
        Ok(encode_bytes(&answer))
    }

    /// A recorded write has no result. The guest keeps the problem, to raise if code asks for one.
    pub async fn record(&self, id: u64, request: &Request<'_>, tools: &ToolSet) -> Answer {
        self.permission.refuse_if_denied(request, &tracing::Span::none()).await?;
        let (server, tool) = (request.server.name.clone(), request.name().to_owned());
        let mut problem = Problem::new(format!(
            "{server}.{tool} was recorded in the plan and not sent, so it has no result yet; \
             `await plan.apply()` returns the results"
        ));
        let rules = self.permission.rules();
        if !tools.all().iter().any(|tool| rules.is_read_only(request.server.subject(tool))) {
            problem = problem.hint(format!(
                "{server} marks no tool as read-only, so every call to it is recorded. If this one only reads, \
                 call it before the block, or have the user add read_only = [\"{server}/{tool}\"] to policy.toml"
            ));
        }
        let write = Write { server, tool, arguments: approval::canonical(&request.arguments)?.1 };
        self.plans.find(id, self.scope.session)?.lock().await.record(write)?;
        Err(problem.of_kind(ProblemKind::Deferred))
    }

    /// Returns whether the person was asked, and agreed.
    async fn approve(&self, plan: &Plan) -> Result<bool> {
        let span = child_span!(
            self.scope.origin,
            "plan approval",
            writes = plan.remaining().len(),
            policy.decision = Empty,
            policy.rule = Empty
        );
        let mut asking_rule = None;
        for write in plan.remaining() {
            let server = self.scope.server(&write.server)?;
            let tools = self.scope.link(&server).await?.tools;
            let tool = find_tool(&server, &tools, &write.tool)?;
            let request = Request::call(&server, tool, write.arguments.clone());
            self.permission.refuse_if_denied(&request, &span).await?;
            let decision = self.permission.rules().decide(request.subject());
            asking_rule = asking_rule.or((decision.action == Action::Ask).then_some(decision.rule));
        }
        let Some(rule) = asking_rule.filter(|_| !plan.is_approved()) else { return Ok(false) };
        let review = showing::plan_for_approval(plan);
        self.permission.permit_plan(plan.id, &review, &rule, &span).await.map(|()| true)
    }

    async fn send_next(&self, plan: &mut Plan) -> Answer {
        let Some(write) = plan.next_write()?.cloned() else {
            return Ok(encode_bytes(&json!({"step": PlanStep::Finished.to_string()})));
        };
        let server = self.scope.server(&write.server)?;
        let tools = self.scope.link(&server).await?.tools;
        let tool = find_tool(&server, &tools, &write.tool)?;
        let mut request = Request::call(&server, tool, write.arguments);
        let consent = if plan.is_approved() { Consent::Plan } else { Consent::Nobody };
        let permitted = self.calls.admit(&mut request, consent).await?;
        let sending = plan.begin_sending()?;
        match self.calls.dispatch(&request, permitted).await {
            Ok(ToolResult { json, is_error: false }) => {
                Ok(PlanStep::Completed.with("position", sending.completed().into(), &json))
            }
            Ok(ToolResult { json, is_error: true }) => {
                Ok(PlanStep::Failed.with("problem", json!(sending.failed("failed")), &json))
            }
            Err(Problem {
                kind: ProblemKind::NotSent | ProblemKind::Refused { .. },
                cause,
                ..
            }) => Err(sending.failed(&format!("failed: {cause}"))),
            Err(problem) => Err(sending.unanswered(&problem.cause)),
        }
    }
}
