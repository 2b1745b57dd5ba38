//! Applies the policy to a request, and records each decision other than a plain allow.

use std::time::Instant;

use super::approval::{self, Verdict};
use super::calls::Request;
use super::gateway::Gateway;
use crate::audit::{Record, Scan};
use crate::policy::{Action, Decision};
use crate::sandbox::frames::Refusal;
use crate::telemetry;

/// Who has already agreed to a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Consent {
    Nobody,
    /// The person approved the plan that it is part of.
    Plan,
}

/// One decision about some content, for the audit trail and a span.
pub struct Ruling<'a> {
    pub about: String,
    pub content: &'a [u8],
    pub rule: &'a str,
    pub span: &'a tracing::Span,
    pub began: Instant,
}

impl Gateway<'_> {
    /// May replace the arguments with the form that the person saw.
    pub(super) async fn permit(
        &self,
        request: &mut Request<'_>,
        consent: Consent,
        span: &tracing::Span,
    ) -> Result<(), Refusal> {
        let began = Instant::now();
        let Decision { action, rule } = self.context.rules().decide(request.subject());
        if action == Action::Ask && consent == Consent::Nobody {
            let about = request.path();
            let verdict = if self.approvals.is_allowed_for_run(&about) {
                Verdict::ApprovedForRun
            } else {
                let tree;
                (tree, request.arguments) = approval::canonical(&request.arguments)?;
                self.approvals.ask_about_call(&self.asker, &about, &tree, &rule).await
            };
            self.rule_on(
                Ruling { about, content: &request.arguments, rule: &rule, span, began },
                verdict.name(),
                verdict.objection(),
            )
            .await?;
        }
        // Checked last, since the policy may have changed while the person was deciding.
        self.refuse_if_denied(request, span).await?;
        if let Some(budget) =
            self.context.rules().call_budget().filter(|budget| self.spend_a_call() > *budget)
        {
            let ruling = Ruling {
                about: request.path(),
                content: &request.arguments,
                rule: &format!("max_calls_per_run = {budget}"),
                span,
                began,
            };
            self.rule_on(ruling, "over_budget", Some("this run has used up its calls")).await?;
        }
        Ok(())
    }

    pub(super) async fn refuse_if_denied(
        &self,
        request: &Request<'_>,
        span: &tracing::Span,
    ) -> Result<(), Refusal> {
        let began = Instant::now();
        let decision = self.context.rules().decide(request.subject());
        if decision.action != Action::Deny {
            return Ok(());
        }
        let ruling = Ruling {
            about: request.path(),
            content: &request.arguments,
            rule: &decision.rule,
            span,
            began,
        };
        self.rule_on(ruling, "denied", Some("the user's policy denies it")).await
    }

    /// Records the outcome, and refuses if there is an objection.
    pub(super) async fn rule_on(
        &self,
        ruling: Ruling<'_>,
        outcome: &'static str,
        objection: Option<&str>,
    ) -> Result<(), Refusal> {
        let Ruling { about, content, rule, span, began } = ruling;
        span.record("policy.decision", outcome).record("policy.rule", rule);
        let scan = Scan::of(&self.origin.request_id, "policy", content, about.clone(), outcome);
        let scan = Scan {
            safe: objection.is_none(),
            snippet: rule.to_owned(),
            latency: began.elapsed(),
            ..scan
        };
        self.context.audit.record(Record::Scanned(scan)).await;
        let Some(objection) = objection else { return Ok(()) };
        telemetry::mark_failed(span, outcome, rule);
        Err(Refusal::Policy(format!("{about} was not sent: {objection} (rule: {rule})")))
    }
}
