//! Gets the user's approval through the client, a command or the console, and limits how many
//! questions one run may ask.

use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::guarding::Explanation;
use super::scope::Scope;
use crate::base::limits::PLAN_BYTES;
use crate::base::problem::{During, Problem, Result};
use crate::base::request::asking::{AskingTurn, Unanswered};
use crate::base::sync::{self, Lock};
use crate::base::{json, text};
use crate::consent::remembered::RememberedStore;
use crate::consent::requests::{Answer, ApprovalRequest, ApprovalStore, Matter, Via};
use crate::db::POLL_INTERVAL;
use crate::jobs::RunProgress;
use crate::messages::session::Submission;

/// After this many refusals in a row, the run's further requests are declined without asking.
const ENOUGH_NOES: usize = 3;
/// The most approval requests that one run may leave open, so that one `gather` cannot use up the
/// limit that all runs share.
const REQUESTS_OF_A_RUN: usize = 10;

/// A proposed workflow that takes more text than this is not put to the person in their client,
/// which might cut it. It waits for a command or the console.
const PROPOSAL_CHARS_IN_A_CLIENT: usize = 12_000;

/// The outcome of asking for approval. An answer names the channel that it came through, unless it
/// was inferred from an earlier answer.
#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Approved(Option<Via>),
    /// The user approved a plan without the writes that have these numbers.
    PartlyApproved(Via, Vec<usize>),
    Declined(Option<Via>),
    Expired,
    /// The user could not be asked now. It has the ID of the request that was left open for them,
    /// or the reason why none was.
    Postponed(Result<String>),
}

impl Verdict {
    fn of(Answer { is_approved, via, left_out, .. }: Answer) -> Self {
        match is_approved {
            true if left_out.is_empty() => Self::Approved(Some(via)),
            true => Self::PartlyApproved(via, left_out),
            false => Self::Declined(Some(via)),
        }
    }

    pub fn via(&self) -> Option<Via> {
        match self {
            Self::Approved(via) | Self::Declined(via) => *via,
            Self::PartlyApproved(via, _) => Some(*via),
            Self::Expired | Self::Postponed(_) => None,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Approved(_) => "approved",
            Self::PartlyApproved(..) => "partly_approved",
            Self::Declined(_) => "declined",
            Self::Expired => "expired",
            Self::Postponed(_) => "cannot_ask",
        }
    }

    pub fn objection(&self) -> Option<&'static str> {
        match self {
            Self::Approved(_) | Self::PartlyApproved(..) => None,
            Self::Declined(_) => Some("the user declined it"),
            Self::Expired => Some("the user did not answer in time"),
            Self::Postponed(_) => Some("it needs the user's approval, and this client cannot ask"),
        }
    }
}

pub struct Approvals<'a> {
    scope: &'a Scope<'a>,
    pub store: &'a ApprovalStore,
    remembered: &'a RememberedStore,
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
    pub fn new(
        scope: &'a Scope,
        remembered: &'a RememberedStore,
        store: &'a ApprovalStore,
    ) -> Self {
        Self { scope, store, remembered, answers: Lock::default() }
    }

    pub fn is_allowed_for_run(&self, title: &str) -> bool {
        self.answers.lock().allowed_for_run.contains(title)
    }

    /// Asks the user for approval. Calls that queue behind a question about the same tool share its
    /// answer if that is a refusal or an `allow_for_run`.
    pub async fn ask(
        &self,
        matter: Matter,
        definition: &str,
        rule: &str,
        message: String,
        Explanation { reasons, always, must_be_asked }: Explanation,
    ) -> Verdict {
        let (title, submission) = (matter.title(), self.scope.submission);
        let (client, run) = (&submission.client, &submission.origin.request_id);
        let mut request = self.store.draft(matter, definition, rule, client, run);
        (request.reasons, request.always) = (reasons, always);
        let request = Arc::new(request);
        let refusal = || self.answers.lock().refusals.get(&title).cloned();
        let refusal_on_arrival = refusal();
        let turn = self.scope.asker.take_turn().await;
        if let Ok(Some(answer)) = self.in_store(&request, ApprovalStore::take_answer).await {
            return Verdict::of(answer);
        }
        if self.is_remembered(&request).await {
            return Verdict::Approved(None);
        }
        match refusal().filter(|latest| Some(latest) != refusal_on_arrival.as_ref()) {
            _ if self.is_allowed_for_run(&title) && !must_be_asked => {
                return Verdict::Approved(None);
            }
            Some((_, Verdict::Expired)) => return Verdict::Expired,
            None if self.answers.lock().noes_in_a_row < ENOUGH_NOES => {}
            _ => return Verdict::Declined(None),
        }
        let verdict = self.await_answer(&turn, &request, message).await;
        let mut answers = self.answers.lock();
        match verdict {
            Verdict::Approved(_) | Verdict::PartlyApproved(..) => answers.noes_in_a_row = 0,
            Verdict::Postponed(_) => {}
            Verdict::Declined(_) | Verdict::Expired => {
                answers.noes_in_a_row += 1;
                let count = refusal_on_arrival.map_or(1, |(count, _)| count + 1);
                answers.refusals.insert(title, (count, verdict.clone()));
            }
        }
        verdict
    }

    async fn in_store<T: Send + 'static>(
        &self,
        request: &Arc<ApprovalRequest>,
        act: impl FnOnce(&ApprovalStore, &ApprovalRequest) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (store, request) = (self.store.clone(), request.clone());
        sync::blocking(move || act(&store, &request)).await?
    }

    /// Opens the request for the user to answer later, and returns its ID.
    async fn leave(&self, request: &Arc<ApprovalRequest>) -> Result<String> {
        if self.answers.lock().requests_left.len() >= REQUESTS_OF_A_RUN {
            return Err(Problem::new(format!(
                "a run may leave {REQUESTS_OF_A_RUN}; a plan needs only one"
            )));
        }
        self.in_store(request, ApprovalStore::open).await?;
        self.answers.lock().requests_left.insert(request.id.clone());
        Ok(request.id.clone())
    }

    /// Waits for the first answer, whether it comes through the client, a command or the console.
    async fn await_answer(
        &self,
        turn: &AskingTurn<'_>,
        request: &Arc<ApprovalRequest>,
        message: String,
    ) -> Verdict {
        let _pause = self.scope.clock.pause();
        let is_on_a_page = Notify::new();
        let first = async {
            tokio::select! {
                verdict = self.ask_through_the_client(turn, request, message, &is_on_a_page) => verdict,
                verdict = self.wait_for_a_stored_answer(request, &is_on_a_page) => verdict,
            }
        };
        timeout(self.scope.asker.patience, first).await.unwrap_or(Verdict::Expired)
    }

    async fn ask_through_the_client(
        &self,
        turn: &AskingTurn<'_>,
        request: &Arc<ApprovalRequest>,
        message: String,
        is_on_a_page: &Notify,
    ) -> Verdict {
        // A job's question reaches its client only when that checks on it, but a page must not wait.
        let is_too_long = matches!(request.matter, Matter::Workflow(_))
            && message.chars().count() > PROPOSAL_CHARS_IN_A_CLIENT;
        let elicited = match self.scope.submission.approval_page {
            _ if is_too_long => Err(Unanswered::CannotAsk),
            Some(_) => Err(Unanswered::CannotAsk),
            None => self.elicit(turn, request, message).await,
        };
        let verdict = match elicited {
            Ok(verdict) => verdict,
            Err(Unanswered::Expired) => Verdict::Expired,
            Err(Unanswered::CannotAsk) => self.ask_without_the_client(request, is_on_a_page).await,
        };
        if let Some(via) = verdict.via() {
            let is_approved = verdict.objection().is_none();
            // The answer counts even if the history cannot be written.
            let _ = self
                .in_store(request, move |store, it| store.record_used(it, is_approved, via))
                .await;
        }
        verdict
    }

    /// Returns only if the call cannot wait, because it is neither in a job nor shown on a page.
    async fn ask_without_the_client(
        &self,
        request: &Arc<ApprovalRequest>,
        is_on_a_page: &Notify,
    ) -> Verdict {
        let Submission { approval_page, run_progress, .. } = self.scope.submission;
        if approval_page.is_some() || run_progress.is_job() {
            let _lock = match self.in_store(request, ApprovalStore::open_for_job).await {
                Ok(lock) => lock,
                Err(problem) => return Verdict::Postponed(Err(problem)),
            };
            let is_shown = match approval_page {
                Some(page) => page.show(&request.id).await,
                None => false,
            };
            if is_shown || run_progress.is_job() {
                is_on_a_page.notify_one();
                return pending().await;
            }
        }
        Verdict::Postponed(self.leave(request).await)
    }

    /// Once the call can wait, keeps the request open until a command or the console answers it.
    async fn wait_for_a_stored_answer(
        &self,
        request: &Arc<ApprovalRequest>,
        is_on_a_page: &Notify,
    ) -> Verdict {
        tokio::select! {
            () = self.scope.submission.run_progress.becomes_a_job() => {}
            () = is_on_a_page.notified() => {}
        }
        let _waiting = Waiting::begin(self.scope, request);
        let mut lock = None;
        loop {
            if let Ok(Some(answer)) = self.in_store(request, ApprovalStore::take_answer).await {
                return Verdict::of(answer);
            }
            // An identical call may have used the answer, and so closed the request.
            if lock.is_none()
                || self.in_store(request, ApprovalStore::is_current).await == Ok(false)
            {
                lock = self.in_store(request, ApprovalStore::open_for_job).await.ok();
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Asks through the client's elicitation form. Any decision other than a clear yes is a
    /// refusal.
    async fn elicit(
        &self,
        turn: &AskingTurn<'_>,
        request: &Arc<ApprovalRequest>,
        message: String,
    ) -> Result<Verdict, Unanswered> {
        let matter = &request.matter;
        let (choices, about): (&[_], _) = match matter {
            Matter::Call { .. } => (
                &["allow", "allow_for_run", "deny"],
                "allow: this call. allow_for_run: this tool, until this run ends.",
            ),
            Matter::Plan { .. } => (&["allow", "deny"], "allow: send them all, in order."),
            Matter::Workflow(_) => (
                &["allow", "deny"],
                "allow: this code may run, now and on its schedule, with no further question.",
            ),
            Matter::Packages(_) => (
                &["allow", "deny"],
                "allow: download them and what they need, for this and later sandboxes.",
            ),
        };
        let (mut choices, mut about) = (choices.to_vec(), about.to_owned());
        if !request.always.is_empty() {
            choices.insert(choices.len() - 1, "allow_always");
            about += " allow_always: also what the question says that it covers, from now on.";
        }
        let decision =
            json!({"type": "string", "title": "Decision", "description": about, "enum": choices});
        let schema = json!({"type": "object", "properties": {"decision": decision}, "required": ["decision"]});
        let answer = turn.ask(message, schema).await?;
        // Some clients accept every elicitation without showing it, so an empty form means that the
        // user was not asked.
        if answer["action"] == "accept" && answer["content"]["decision"].is_null() {
            return Err(Unanswered::CannotAsk);
        }
        // A proposal that the person has dismissed without a choice can wait for them.
        if answer["action"] == "cancel" && matches!(matter, Matter::Workflow(_)) {
            return Err(Unanswered::CannotAsk);
        }
        let via =
            if self.scope.submission.is_at_a_terminal { Via::Terminal } else { Via::Elicitation };
        let decision = answer["content"]["decision"].as_str().filter(|it| choices.contains(it));
        Ok(match decision.filter(|_| answer["action"] == "accept") {
            Some("allow") => Verdict::Approved(Some(via)),
            Some("allow_always") => {
                self.remember(request, via).await;
                Verdict::Approved(Some(via))
            }
            Some("allow_for_run") => {
                self.answers.lock().allowed_for_run.insert(matter.title());
                Verdict::Approved(Some(via))
            }
            _ => Verdict::Declined(Some(via)),
        })
    }

    /// The answer counts for this request even if it cannot be kept.
    async fn remember(&self, request: &ApprovalRequest, via: Via) {
        let (store, allowances) = (self.remembered.clone(), request.always.clone());
        if let Err(problem) = sync::blocking(move || store.add(&allowances, via)).await.flatten() {
            self.scope
                .note(format!("The user's answer could not be remembered: {}", problem.cause));
        }
    }

    /// Whether the person gave `allow_always` for such a call while this one waited for its turn.
    async fn is_remembered(&self, request: &ApprovalRequest) -> bool {
        let (Matter::Call { .. }, [allowance]) = (&request.matter, &request.always[..]) else {
            return false;
        };
        let (store, allowance) = (self.remembered.clone(), allowance.clone());
        let checking = sync::blocking(move || {
            let known = store.known(&allowance.server, &allowance.tool);
            known.is_ok_and(|known| known.covers(&allowance.targets))
        });
        checking.await == Ok(true)
    }
}

/// While this value lives, a check on the job says which approval request the job is waiting for.
struct Waiting<'a>(&'a RunProgress);

impl<'a> Waiting<'a> {
    fn begin(scope: &'a Scope, request: &ApprovalRequest) -> Self {
        let (title, how) = (request.matter.title(), scope.how_to_approve(&request.id));
        let run_progress = &*scope.submission.run_progress;
        *run_progress.waiting_for.lock() =
            Some(format!("The job waits for approval of {title}: {how}."));
        Self(run_progress)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting_for.lock().take();
    }
}

/// Parses arguments, and returns the tree and its re-encoded JSON. Sending that JSON leaves no
/// duplicate key or odd escape by which a server could read something other than what was shown.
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
