//! Applies the policy to a request, and records each decision other than a plain allow.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use tokio::sync::watch;
use tracing::Span;

use super::approval::{self, Approvals, Verdict};
use super::guarding::{Explanation, Objection, RunGuard};
use super::outgoing::Request;
use super::scope::Scope;
use super::showing;
use crate::audit::{AuditQueue, Finding, Record};
use crate::base::problem::{Problem, ProblemKind, Result};
use crate::base::secrets::Secrets;
use crate::base::{json, telemetry, text};
use crate::consent::policy::{Action, Decision, Rules, Subject};
use crate::consent::requests::{ApprovalStore, Matter, Via};
use crate::workflows::{Invocation, Proposal};

/// Who has already agreed to a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Consent {
    Nobody,
    /// The user approved the plan that the request is part of.
    Plan,
}

/// One policy decision, as it is recorded in the audit trail and in a span.
struct Ruling<'a> {
    about: String,
    content: &'a [u8],
    rule: &'a str,
    span: &'a Span,
    began: Instant,
    via: Option<&'static str>,
}

impl<'a> Ruling<'a> {
    fn on(request: &'a Request, rule: &'a str, span: &'a Span, began: Instant) -> Self {
        Self { about: request.path(), content: &request.arguments, rule, span, began, via: None }
    }
}

pub struct Permission<'a> {
    pub guard: &'a RunGuard<'a>,
    scope: &'a Scope<'a>,
    rules: &'a watch::Receiver<Arc<Rules>>,
    audit: &'a AuditQueue,
    approvals: Approvals<'a>,
    calls_spent: AtomicU64,
}

impl<'a> Permission<'a> {
    pub fn new(
        scope: &'a Scope,
        rules: &'a watch::Receiver<Arc<Rules>>,
        guard: &'a RunGuard,
        audit: &'a AuditQueue,
        store: &'a ApprovalStore,
    ) -> Self {
        Self {
            guard,
            scope,
            rules,
            audit,
            approvals: Approvals::new(scope, guard.remembered, store),
            calls_spent: 0.into(),
        }
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.borrow().clone()
    }

    pub fn is_write(&self, request: &Request<'_>) -> bool {
        !self.rules().is_read_only(request.subject())
    }

    /// Applies the policy to a request, asking the user if it says so. The arguments may be
    /// replaced with the exact form that the user saw.
    pub async fn permit(
        &self,
        request: &mut Request<'_>,
        consent: Consent,
        span: &Span,
    ) -> Result<()> {
        let began = Instant::now();
        let rules = self.rules();
        // An approved plan has had its question, so only a refusal can stop its writes now.
        if consent == Consent::Nobody || rules.guard() == Action::Deny {
            let (policy_rule, objection) = self.review(request, &rules, span).await?;
            let objections = Vec::from_iter(objection);
            if consent == Consent::Nobody
                && let Some((rule, explanation)) = self.grounds(policy_rule, &objections)
            {
                let is_allowed = self.approvals.is_allowed_for_run(&request.path());
                let verdict = if is_allowed && !explanation.must_be_asked {
                    Verdict::Approved(None)
                } else {
                    // Boxed, so that the future of a call that needs no question stays small.
                    Box::pin(self.ask_about_call(request, &rule, explanation)).await?
                };
                self.follow(verdict, Ruling::on(request, &rule, span, began)).await?;
            }
        }
        // Denial is checked last, since the policy may have changed while the user was deciding.
        self.refuse_if_denied(request, span).await?;
        let is_spent = |budget: &u64| self.calls_spent.fetch_add(1, Ordering::Relaxed) >= *budget;
        let Some(budget) = self.rules().call_budget().filter(is_spent) else { return Ok(()) };
        let rule = format!("max_calls_per_run = {budget}");
        let ruling = Ruling::on(request, &rule, span, began);
        self.rule_on(ruling, "over_budget", Some("this run has used up its calls")).await
    }

    /// Returns the policy's rule that asks about the request, and the guard's objection to it.
    /// Fails if the guard refuses it.
    pub async fn review(
        &self,
        request: &Request<'_>,
        rules: &Rules,
        span: &Span,
    ) -> Result<(Option<String>, Option<Objection>)> {
        if let Some(invocation) = self.scope.workflow() {
            return Box::pin(self.hold_to_access(invocation, request, rules, span))
                .await
                .map(|()| (None, None));
        }
        let began = Instant::now();
        let Decision { action, rule } = rules.decide_call(request.subject(), &request.arguments);
        let objection =
            if action == Action::Deny { None } else { self.guard.review(request, rules).await? };
        if let Some(objection) = objection.as_ref().filter(|it| it.action == Action::Deny) {
            let rule = objection.decision().rule;
            let ruling = Ruling::on(request, &rule, span, began);
            let ruled = self.rule_on(ruling, "denied", Some("the user's policy denies it")).await;
            ruled.map_err(|refusal| {
                refusal.hint(format!("tell the user. {}", objection.reason()))
            })?;
        }
        Ok(((action == Action::Ask).then_some(rule), objection))
    }

    /// Decides on a workflow's request, about which nobody is ever asked: its approval has answered
    /// the policy's questions about its tools, and all else is refused.
    async fn hold_to_access(
        &self,
        invocation: &Invocation,
        request: &Request<'_>,
        rules: &Rules,
        span: &Span,
    ) -> Result<()> {
        let (began, workflow) = (Instant::now(), &invocation.workflow);
        self.refuse_if_denied(request, span).await?;
        let how_to_allow = || match self.scope.settings.principal.may_use_host() {
            true => {
                let path = request.path();
                let path = shlex::try_quote(&path).unwrap_or_default();
                format!(
                    "the user can allow it with `mcp-bridge workflow allow {} {path}`",
                    workflow.name
                )
            }
            false => format!("propose the workflow again, with tools=[{:?}]", request.path()),
        };
        let (objection, hint) = match workflow.access().tool(&request.server.name, request.name()) {
            None => ("it is not among the workflow's approved tools", how_to_allow()),
            Some(allowed) if !allowed.writes && self.is_write(request) => {
                ("it was approved as read-only, and no longer is", how_to_allow())
            }
            Some(_) => match self.guard.review(request, rules).await? {
                Some(objection) => ("the guard stops it", objection.reason()),
                None => return Ok(()),
            },
        };
        let rule = format!("workflow {}, version {}", workflow.name, workflow.version.number);
        let ruled =
            self.rule_on(Ruling::on(request, &rule, span, began), "denied", Some(objection));
        ruled.await.map_err(|refusal| refusal.hint(hint))
    }

    /// Applies the guard to the model's call of a workflow, which counts as one call.
    pub async fn permit_workflow(&self, invocation: &Invocation) -> Result<()> {
        let Some(objection) = self.guard.review_workflow(invocation, &self.rules())? else {
            return Ok(());
        };
        let (workflow, arguments) = (&invocation.workflow, invocation.arguments.clone().into());
        let shown = showing::call_arguments(&arguments, &Secrets::of(self.scope.settings));
        let (content, rule) = (json::encode(&arguments), objection.decision().rule);
        let matter =
            Matter::Call { server: "workflow".to_owned(), tool: workflow.name.clone(), arguments };
        let (about, span) = (matter.title(), &self.scope.origin.span);
        let ruling = Ruling {
            about,
            content: content.as_bytes(),
            rule: &rule,
            span,
            began: Instant::now(),
            via: None,
        };
        if objection.action == Action::Deny {
            return self.rule_on(ruling, "denied", Some("the user's policy denies it")).await;
        }
        // A remembered answer would also cover later versions, so `allow_always` is not offered.
        let mut explanation =
            Explanation { always: Vec::new(), ..self.guard.explain(&[objection]) };
        let touched =
            workflow.access().lists().into_iter().take(2).flat_map(|(_, entries)| entries);
        let touched = format!("The workflow may use {}.", Vec::from_iter(touched).join(", "));
        explanation.reasons.push(text::escape_controls(&touched).into_owned());
        let message = format!(
            "Run this workflow?\nWorkflow: {}\nRule: {rule}\n{explanation}Arguments: {shown}",
            workflow.name
        );
        let version = format!("{} {}", workflow.id, workflow.version.number);
        self.follow(self.approvals.ask(matter, &version, &rule, message, explanation).await, ruling)
            .await
    }

    /// Asks the person to approve a workflow. If they cannot be asked now, it returns the ID of the
    /// request that waits for them.
    pub async fn permit_proposal(&self, proposal: &Proposal) -> Result<Option<String>> {
        let (author, rule, began) = (self.guard.session.author(), Proposal::RULE, Instant::now());
        let is_models = !author.is_nothing() && proposal.definition.shared_by.is_none();
        let reason =
            is_models.then(|| format!("The model wrote this code after reading {author}."));
        let reasons = Vec::from_iter(reason.map(|it| text::escape_controls(&it).into_owned()));
        let explanation = Explanation { reasons, must_be_asked: true, always: Vec::new() };
        let message = format!("{}?\n{explanation}{proposal}", proposal.headline());
        let message = Secrets::of(self.scope.settings).redact(&message).into_owned();
        let (matter, span) = (Matter::Workflow(proposal.clone().into()), &self.scope.origin.span);
        let (about, content) = (matter.title(), proposal.definition.source.as_bytes());
        let verdict = self.approvals.ask(matter, "", rule, message, explanation).await;
        let followed = self
            .follow(verdict.clone(), Ruling { about, content, rule, span, began, via: None })
            .await;
        match verdict {
            Verdict::Postponed(Ok(request)) => Ok(Some(request)),
            // An answer through a command or the console has put the workflow into force itself.
            Verdict::Approved(Some(Via::Elicitation | Via::Terminal)) => {
                let proposal = proposal.clone();
                self.approvals
                    .store
                    .workflows
                    .with(move |it| it.accept(&proposal))
                    .await
                    .map(|_| None)
            }
            _ => followed.map(|()| None),
        }
    }

    /// The rule that a question names and what the guard adds to it, or `None` if none is needed.
    pub fn grounds(
        &self,
        policy_rule: Option<String>,
        objections: &[Objection],
    ) -> Option<(String, Explanation)> {
        let explanation = self.guard.explain(objections);
        match policy_rule {
            // A remembered answer would not keep the policy from asking again.
            Some(rule) => Some((rule, Explanation { always: Vec::new(), ..explanation })),
            None => Some((objections.first()?.decision().rule, explanation)),
        }
    }

    async fn ask_about_call(
        &self,
        request: &mut Request<'_>,
        rule: &str,
        explanation: Explanation,
    ) -> Result<Verdict> {
        let arguments;
        (arguments, request.arguments) = approval::canonical(&request.arguments)?;
        let (path, shown) = (
            request.path(),
            showing::call_arguments(&arguments, &Secrets::of(self.scope.settings)),
        );
        let path = text::escape_controls(&path);
        let message = format!(
            "Allow this call?\nTool: {path}\nRule: {rule}\n{explanation}Arguments: {shown}"
        );
        let (server, tool) = (request.server.name.clone(), request.name().to_owned());
        let definition = request.server.definition().fingerprint(&self.scope.settings.environment);
        Ok(self
            .approvals
            .ask(Matter::Call { server, tool, arguments }, &definition, rule, message, explanation)
            .await)
    }

    /// Asks for approval of a plan or an install. `message` is the question, and `content` is what
    /// the audit record hashes. Returns the numbers of the writes that the user left out.
    pub async fn permit_matter(
        &self,
        matter: Matter,
        message: String,
        explanation: Explanation,
        content: &str,
        rule: &str,
        span: &Span,
    ) -> Result<Vec<usize>> {
        let (about, began) = (matter.title(), Instant::now());
        let verdict = self.approvals.ask(matter, "", rule, message, explanation).await;
        let ruling = Ruling { about, content: content.as_bytes(), rule, span, began, via: None };
        self.follow(verdict.clone(), ruling).await?;
        Ok(if let Verdict::PartlyApproved(_, left_out) = verdict { left_out } else { Vec::new() })
    }

    async fn follow(&self, verdict: Verdict, mut ruling: Ruling<'_>) -> Result<()> {
        ruling.via = verdict.via().map(Into::into);
        let off_switch = match ruling.rule.starts_with("guard =") {
            true => ". The user can turn the guard off with guard = \"allow\" in policy.toml",
            false => "",
        };
        let ruled = self.rule_on(ruling, verdict.name(), verdict.objection()).await;
        ruled.map_err(|refusal| match verdict {
            Verdict::Postponed(Ok(id)) => refusal.hint(format!(
                "{}, and then make the same call again (for a plan, only its `apply`){off_switch}",
                self.scope.how_to_approve(&id)
            )),
            Verdict::Postponed(Err(why)) => {
                refusal.hint(format!("no request was left for the user: {}", why.cause))
            }
            _ => refusal,
        })
    }

    pub async fn permit_install(&self, list: &str, decision: Decision, span: &Span) -> Result<()> {
        let (matter, rule) =
            (Matter::Packages(list.split(' ').map(str::to_owned).collect()), &decision.rule);
        match decision.action {
            Action::Allow => Ok(()),
            Action::Deny => {
                let (about, began) = (matter.title(), Instant::now());
                let ruling =
                    Ruling { about, content: list.as_bytes(), rule, span, began, via: None };
                self.rule_on(ruling, "denied", Some("the user's policy denies it")).await
            }
            Action::Ask => {
                let message =
                    format!("Install these Python packages?\nRule: {rule}\nPackages: {list}");
                self.permit_matter(matter, message, Explanation::default(), list, rule, span)
                    .await
                    .map(drop)
            }
        }
    }

    pub async fn refuse_if_denied(&self, request: &Request<'_>, span: &Span) -> Result<()> {
        let began = Instant::now();
        let Decision { action: Action::Deny, rule } =
            self.rules().decide_call(request.subject(), &request.arguments)
        else {
            return Ok(());
        };
        let ruling = Ruling::on(request, &rule, span, began);
        let ruled = self.rule_on(ruling, "denied", Some("the user's policy denies it")).await;
        let as_a_read = Subject { claims_read_only: true, ..request.subject() };
        let hint = request.advice_on_safe_gets().filter(|_| !self.rules().denies(as_a_read));
        ruled.map_err(|refusal| Problem { hint, ..refusal })
    }

    /// Records a decision in the audit trail, and returns a refusal if there is an `objection`.
    async fn rule_on(
        &self,
        ruling: Ruling<'_>,
        outcome: &'static str,
        objection: Option<&str>,
    ) -> Result<()> {
        let Ruling { about, content, rule, span, began, via } = ruling;
        span.record("policy.decision", outcome).record("policy.rule", rule);
        let finding = Finding {
            safe: objection.is_none(),
            snippet: rule.to_owned(),
            latency: began.elapsed(),
            via,
            ..Finding::of(&self.scope.origin.request_id, "policy", content, about.clone(), outcome)
        };
        self.audit.record(Record::Scanned(finding)).await;
        let Some(objection) = objection else { return Ok(()) };
        telemetry::mark_failed(span, outcome, rule);
        let cause = format!("{about} was not sent: {objection} (rule: {rule})");
        Err(Problem::new(cause).of_kind(ProblemKind::Denied))
    }
}
