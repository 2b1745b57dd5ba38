//! Gets the person's answer in whichever way they give it, and takes care not to flood them.

use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::scope::Scope;
use crate::base::limits::PLAN_BYTES;
use crate::base::problem::{During, Problem, Result};
use crate::base::records::POLL_INTERVAL;
use crate::base::request::asking::{AskingTurn, Unanswered};
use crate::base::sync::{self, Lock};
use crate::base::{json, text};
use crate::consent::requests::{Answer, ApprovalRequest, Desk, Matter};
use crate::jobs::RunProgress;

/// After this many noes in a row, the run has its answer to every other question too.
const ENOUGH_NOES: usize = 3;
/// So that one `gather` cannot take the places of every other run's requests.
const REQUESTS_OF_A_RUN: usize = 10;

/// An answer says how it was given, unless it follows from an earlier one.
#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Approved(Option<&'static str>),
    Declined(Option<&'static str>),
    Expired,
    /// Nobody could be asked now. With the ID of the request that was left, or why none was.
    Postponed(Result<String>),
}

impl Verdict {
    fn of(Answer { is_approved, via }: Answer) -> Self {
        if is_approved {
            Self::Approved(Some(via.into()))
        } else {
            Self::Declined(Some(via.into()))
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Approved(_) => "approved",
            Self::Declined(_) => "declined",
            Self::Expired => "expired",
            Self::Postponed(_) => "cannot_ask",
        }
    }

    pub fn objection(&self) -> Option<&'static str> {
        match self {
            Self::Approved(_) => None,
            Self::Declined(_) => Some("the user declined it"),
            Self::Expired => Some("the user did not answer in time"),
            Self::Postponed(_) => Some("it needs the user's approval, and this client cannot ask"),
        }
    }
}

pub struct Approvals<'a> {
    scope: &'a Scope<'a>,
    desk: &'a Desk,
    answers: Lock<Answers>,
}

#[derive(Default)]
struct Answers {
    allowed_for_run: HashSet<String>,
    /// How many times each tool was refused, and the last refusal.
    refusals: HashMap<String, (usize, Verdict)>,
    noes_in_a_row: usize,
    requests_left: HashSet<String>,
}

impl<'a> Approvals<'a> {
    pub fn new(scope: &'a Scope, desk: &'a Desk) -> Self {
        Self { scope, desk, answers: Lock::default() }
    }

    pub fn is_allowed_for_run(&self, title: &str) -> bool {
        self.answers.lock().allowed_for_run.contains(title)
    }

    /// Calls that queue behind a question about their tool share a lasting yes, or a no.
    pub async fn ask(
        &self,
        matter: Matter,
        definition: &str,
        rule: &str,
        message: String,
    ) -> Verdict {
        let (title, submission) = (matter.title(), self.scope.submission);
        let request = Arc::new(self.desk.draft(
            matter,
            definition,
            rule,
            &submission.client,
            &submission.origin.request_id,
        ));
        let refusal = || self.answers.lock().refusals.get(&title).cloned();
        let refusal_on_arrival = refusal();
        let turn = self.scope.asker.take_turn().await;
        if let Ok(Some(answer)) = self.at_desk(&request, Desk::take_answer).await {
            return Verdict::of(answer);
        }
        match refusal().filter(|latest| Some(latest) != refusal_on_arrival.as_ref()) {
            _ if self.is_allowed_for_run(&title) => return Verdict::Approved(None),
            Some((_, Verdict::Expired)) => return Verdict::Expired,
            None if self.answers.lock().noes_in_a_row < ENOUGH_NOES => {}
            _ => return Verdict::Declined(None),
        }
        let verdict = self.await_answer(&turn, &request, message).await;
        let mut answers = self.answers.lock();
        match verdict {
            Verdict::Approved(_) => answers.noes_in_a_row = 0,
            Verdict::Postponed(_) => {}
            Verdict::Declined(_) | Verdict::Expired => {
                answers.noes_in_a_row += 1;
                let count = refusal_on_arrival.map_or(1, |(count, _)| count + 1);
                answers.refusals.insert(title, (count, verdict.clone()));
            }
        }
        verdict
    }

    async fn at_desk<T: Send + 'static>(
        &self,
        request: &Arc<ApprovalRequest>,
        act: fn(&Desk, &ApprovalRequest) -> T,
    ) -> Result<T> {
        let (desk, request) = (self.desk.clone(), request.clone());
        sync::blocking(move || act(&desk, &request)).await
    }

    async fn leave(&self, request: &Arc<ApprovalRequest>) -> Result<String> {
        if self.answers.lock().requests_left.len() >= REQUESTS_OF_A_RUN {
            return Err(Problem::new(format!(
                "a run may leave {REQUESTS_OF_A_RUN}; a plan needs only one"
            )));
        }
        self.at_desk(request, Desk::leave).await??;
        self.answers.lock().requests_left.insert(request.id.clone());
        Ok(request.id.clone())
    }

    /// The first answer counts, whether it comes through the client or through the desk.
    async fn await_answer(
        &self,
        turn: &AskingTurn<'_>,
        request: &Arc<ApprovalRequest>,
        message: String,
    ) -> Verdict {
        let run_progress = &self.scope.submission.run_progress;
        let through_the_client = async {
            match self.elicit(turn, &request.matter, message).await {
                Err(Unanswered::CannotAsk) if run_progress.is_job() => {
                    match self.at_desk(request, Desk::leave).await.flatten() {
                        Ok(()) => pending().await,
                        Err(problem) => Verdict::Postponed(Err(problem)),
                    }
                }
                Err(Unanswered::CannotAsk) => Verdict::Postponed(self.leave(request).await),
                answered => {
                    let _ = self.at_desk(request, Desk::withdraw).await;
                    answered.unwrap_or(Verdict::Expired)
                }
            }
        };
        let through_the_desk = async {
            run_progress.becomes_a_job().await;
            let _waiting = Waiting::begin(self.scope, self.desk, request);
            loop {
                if let Ok(Some(answer)) = self.at_desk(request, Desk::take_answer_or_insist).await {
                    return Verdict::of(answer);
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        let _pause = self.scope.clock.pause();
        let first = async {
            tokio::select! {
                verdict = through_the_client => verdict,
                verdict = through_the_desk => verdict,
            }
        };
        timeout(self.scope.asker.patience, first).await.unwrap_or(Verdict::Expired)
    }

    /// Any decision but a clear yes is a no.
    async fn elicit(
        &self,
        turn: &AskingTurn<'_>,
        matter: &Matter,
        message: String,
    ) -> Result<Verdict, Unanswered> {
        let (choices, about): (&[_], _) = match matter {
            Matter::Call { .. } => (
                &["allow", "allow_for_run", "deny"],
                "allow: this call. allow_for_run: this tool, until this run ends.",
            ),
            Matter::Plan { .. } => (&["allow", "deny"], "allow: send them all, in order."),
            Matter::Packages(_) => (
                &["allow", "deny"],
                "allow: download them and what they need, for this and later sandboxes.",
            ),
        };
        let decision =
            json!({"type": "string", "title": "Decision", "description": about, "enum": choices});
        let schema = json!({"type": "object", "properties": {"decision": decision}, "required": ["decision"]});
        let answer = turn.ask(message, schema).await?;
        // Some clients accept every question by themselves, with no form shown and nothing filled in.
        if answer["action"] == "accept" && answer["content"]["decision"].is_null() {
            return Err(Unanswered::CannotAsk);
        }
        let via =
            Some(if self.scope.submission.is_at_a_terminal { "terminal" } else { "elicitation" });
        let decision = answer["content"]["decision"].as_str().filter(|it| choices.contains(it));
        Ok(match decision.filter(|_| answer["action"] == "accept") {
            Some("allow") => Verdict::Approved(via),
            Some("allow_for_run") => {
                self.answers.lock().allowed_for_run.insert(matter.title());
                Verdict::Approved(via)
            }
            _ => Verdict::Declined(via),
        })
    }
}

/// A job's wait at the desk, which its looks tell of. Its request ends with it.
struct Waiting<'a> {
    run_progress: &'a RunProgress,
    desk: &'a Desk,
    request: &'a Arc<ApprovalRequest>,
}

impl<'a> Waiting<'a> {
    fn begin(scope: &'a Scope, desk: &'a Desk, request: &'a Arc<ApprovalRequest>) -> Self {
        let (run_progress, title) = (&*scope.submission.run_progress, request.matter.title());
        let note = format!(
            "The job waits for approval of {title}: {}.",
            scope.how_to_approve(&request.id)
        );
        *run_progress.waiting_for.lock() = Some(note);
        Self { run_progress, desk, request }
    }
}

impl Drop for Waiting<'_> {
    /// Not on another thread, where it could remove the request of an identical call that follows.
    fn drop(&mut self) {
        self.run_progress.waiting_for.lock().take();
        self.desk.withdraw(self.request);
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
