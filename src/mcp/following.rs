//! Follows a run or a job for the request that waits on it, relaying progress, questions and the
//! reply.

use std::future::pending;
use std::sync::Arc;

use rmcp::model::{
    CallToolResponse, CallToolResult, CustomRequest, InputRequiredResult,
    ProgressNotificationParam, RequestId, ServerRequest,
};
use rmcp::service::{OriginatingRequestId, PeerRequestOptions, RequestContext};
use rmcp::{Peer, RoleServer};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::delivery::{self, RecentReplies};
use super::profile::Profile;
use super::reply;
use super::suspended::{Followed, SuspendedRuns};
use crate::base::request::Step;
use crate::base::request::asking::Question;
use crate::base::request::outcome::Outcome;
use crate::base::secrets::Secrets;
use crate::base::text;
use crate::consent::guard::Conversation;
use crate::tenant::{JobWatcher, RunEvent, Tenant};

/// The key of our question in `inputRequests`, and of its answer in `inputResponses`.
pub const QUESTION_KEY: &str = "question";
const ELICITATION: &str = "elicitation/create";

pub struct Follower<'a> {
    pub request: &'a RequestContext<RoleServer>,
    pub client: &'static Profile,
    pub suspended: &'a SuspendedRuns,
    pub recent_replies: &'a RecentReplies,
    pub tenant: &'a Tenant,
    pub conversation: Arc<Conversation>,
}

impl Follower<'_> {
    pub fn is_legacy(&self) -> bool {
        self.request.protocol_version().is_none_or(|version| version.has_initialize())
    }

    pub fn can_ask(&self) -> bool {
        let offered = self.request.client_capabilities().and_then(|offered| offered.elicitation);
        offered.is_some_and(|modes| modes.supports_form())
    }

    /// Sends a question to a legacy client as an elicitation request. A modern client can only be
    /// asked in a reply, so for it the question is returned. It is dropped if the client cannot
    /// ask.
    pub fn ask(&self, question: Question) -> Option<Question> {
        if self.can_ask() && self.is_legacy() {
            tokio::spawn(elicit(self.request.peer.clone(), self.request.id.clone(), question));
            return None;
        }
        self.can_ask().then_some(question)
    }

    /// Relays the events of a run or job until there is a response. If it is still running at
    /// `deadline`, this returns a watcher of its job as the error.
    pub async fn follow(
        &self,
        mut followed: Followed,
        deadline: Option<Instant>,
    ) -> Result<CallToolResponse, JobWatcher> {
        let (request, settings) = (self.request, self.tenant.settings());
        // MCP requires progress to increase, and a run's steps have no common unit, so they are
        // counted.
        let mut steps = 0.0;
        loop {
            let too_late = async {
                if let Some(deadline) = deadline {
                    sleep_until(deadline).await
                } else {
                    pending().await
                }
            };
            let event = tokio::select! {
                biased;
                event = followed.next() => event,
                () = too_late => break,
            };
            match event {
                RunEvent::Finished(mut outcome) => {
                    outcome.notes.extend(self.tenant.take_workflow_failures().await);
                    return Ok(self.reply(outcome, followed.request_id()).into());
                }
                RunEvent::Progress(step) => {
                    let Some(token) = request.meta.get_progress_token() else { continue };
                    steps += 1.0;
                    let progress = ProgressNotificationParam::new(token, steps);
                    let _ = request
                        .peer
                        .notify_progress(
                            progress.with_message(describe(&step, &Secrets::of(settings))),
                        )
                        .await;
                    // Check the deadline here too: `select!` prefers events, and a server can send
                    // progress without a pause.
                    if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                        break;
                    }
                }
                RunEvent::Question(question) => {
                    let Some(question) = self.ask(question) else { continue };
                    let elicitation = json!({"method": ELICITATION, "params": question.params()});
                    let Ok(elicitation) = serde_json::from_value(elicitation) else { continue };
                    let ticket =
                        self.suspended.suspend(followed, question.reply, settings.approval_timeout);
                    let questions = [(QUESTION_KEY.to_owned(), elicitation)].into();
                    return Ok(InputRequiredResult::new(Some(questions), Some(ticket)).into());
                }
            }
        }
        Err(match followed {
            Followed::Run(run) => self.tenant.jobs.adopt(run).await,
            Followed::Job(watcher) => watcher,
        })
    }

    pub fn reply_still_running(&self, watcher: &JobWatcher) -> CallToolResponse {
        let (mut outcome, id) = (watcher.so_far(), watcher.record.id());
        outcome.notes.push(format!(
            "It is still running. To wait for it, call run_python with `job: \"{id}\"` and no code."
        ));
        outcome.redact(&Secrets::of(self.tenant.settings()));
        self.reply(outcome, &watcher.record.request_id).into()
    }

    /// Builds the reply for `run`, adding the writes of earlier runs whose replies were lost.
    pub fn reply(
        &self,
        mut outcome: Outcome,
        run: &crate::base::request::RequestId,
    ) -> CallToolResult {
        if !delivery::is_unreachable(self.request)
            && let Some(report) = self.tenant.unreported.report(run, &mut outcome)
        {
            self.recent_replies.add(self.request.id.clone(), report);
        }
        self.conversation.note_reply(&outcome);
        reply::render(&outcome, run, self.client, self.tenant.settings())
    }
}

fn describe(step: &Step, secrets: &Secrets) -> String {
    let message = text::shorten(&secrets.redact(&step.message), 300).into_owned();
    match step.bytes {
        Some((done, total @ 1..)) => {
            format!("{message}: {} of {}", text::byte_size(done), text::byte_size(total))
        }
        _ => message,
    }
}

/// Sends an elicitation to a legacy client and passes on its answer. The question is withdrawn if
/// the run stops waiting for it.
async fn elicit(client: Peer<RoleServer>, during: RequestId, mut question: Question) {
    let mut request = CustomRequest::new(ELICITATION, Some(question.params()));
    // Over HTTP, this makes rmcp send the question on the stream of the request that is waiting.
    request.extensions.insert(OriginatingRequestId(during));
    let request = ServerRequest::CustomRequest(request);
    let Ok(mut sent) =
        client.send_request_with_option(request, PeerRequestOptions::no_options()).await
    else {
        return;
    };
    tokio::select! {
        answer = &mut sent.rx => {
            if let Ok(Ok(answer)) = answer {
                let _ = question.reply.send(json!(answer));
            }
        }
        () = question.reply.closed() => drop(sent.cancel(Some("the run no longer waits for this".to_owned())).await),
    }
}
