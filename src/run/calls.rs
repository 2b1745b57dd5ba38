//! The only path from the guest to a server, for tool calls and resource requests alike.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::try_join;
use indexmap::IndexMap;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::observed::{Observed, Observer};
use super::outgoing::{Operation, Request};
use super::permission::{Consent, Permission};
use super::scope::Scope;
use crate::base::framing::Pool;
use crate::base::json;
use crate::base::problem::{Problem, ProblemKind, Result};
use crate::base::sync::Lock;
use crate::catalog::servers::learner::Learner;
use crate::config::discovery::Endpoint;
use crate::sandbox::frames::Answer;
use crate::upstream::{Caller, ToolResult};
use crate::workflows::{Invocation, JournaledWrite, WorkflowStore, WriteState};

pub struct Calls<'a> {
    scope: &'a Scope<'a>,
    permission: &'a Permission<'a>,
    observer: &'a Observer<'a>,
    learner: &'a Arc<Learner>,
    results: &'a Pool,
    workflows: &'a WorkflowStore,
    /// For each server, the queue of this run's calls that must reach it in the order made.
    orders: Lock<HashMap<String, Arc<Mutex<()>>>>,
}

/// Proof that the policy allows a request. No request can be sent without one.
pub struct Permitted<'a>(Observed<'a>, Option<OwnedSemaphorePermit>);

impl<'a> Calls<'a> {
    pub fn new(
        scope: &'a Scope,
        permission: &'a Permission,
        observer: &'a Observer,
        learner: &'a Arc<Learner>,
        results: &'a Pool,
        workflows: &'a WorkflowStore,
    ) -> Self {
        Self { scope, permission, observer, learner, results, workflows, orders: Lock::default() }
    }

    pub async fn resources(&self, server: &str, operation: Operation<'_>) -> Answer {
        let uri = if let Operation::ReadResource(uri) = operation { Some(uri) } else { None };
        let arguments =
            json::encode_bytes(&IndexMap::<_, _>::from_iter(uri.map(|uri| ("uri", uri))));
        self.perform(Request::new(&self.scope.server(server)?, operation, arguments)).await
    }

    pub async fn perform(&self, mut request: Request<'_>) -> Answer {
        let permitted = self.admit(&mut request, Consent::Nobody).await?;
        let (server, name) = (&request.server.name, request.name());
        let result = self.dispatch(&request, permitted).await;
        Ok(result.map_err(|problem| problem.during(format_args!("{server}.{name} failed")))?.json)
    }

    pub async fn admit<'r>(
        &'r self,
        request: &mut Request<'r>,
        consent: Consent,
    ) -> Result<Permitted<'r>> {
        let observed = self.observer.observe(request);
        let span = &observed.origin.span;
        let Some(call_slots) = self.call_slots_of(request) else {
            self.permission.permit(request, consent, span).await?;
            return Ok(Permitted(observed, None));
        };
        // The call joins its run's queue at once, so that calls keep their order while the user is
        // asked. It joins the server's queue only when permitted, so that a question holds up no
        // other run.
        let order = self.orders.lock().entry(request.server.name.clone()).or_default().clone();
        let turn = async { Ok(order.lock().await) };
        let (_turn, ()) = try_join(turn, self.permission.permit(request, consent, span)).await?;
        let place = call_slots.acquire_owned().await.ok();
        self.permission.refuse_if_denied(request, span).await?;
        Ok(Permitted(observed, place))
    }

    /// Returns the semaphore that limits this call, if any. Many local servers lose writes that
    /// overlap, so each gets its writes one at a time, unless its entry sets a concurrency.
    fn call_slots_of(&self, request: &Request<'_>) -> Option<Arc<Semaphore>> {
        let Operation::Call(tool) = request.operation else { return None };
        let status = request.server.status();
        let launch = &status.definition().launch;
        let is_local_write = matches!(launch.endpoint, Endpoint::Local(_))
            && tool.is_annotated
            && self.permission.is_write(request);
        (launch.concurrency.is_some() || is_local_write).then(|| status.call_slots())
    }

    pub async fn dispatch(
        &self,
        request: &Request<'_>,
        Permitted(mut observed, _place): Permitted<'_>,
    ) -> Result<ToolResult> {
        let (is_write, workflow) = (self.permission.is_write(request), self.scope.workflow());
        let entry = match workflow.filter(|_| is_write) {
            Some(it) if it.is_dry_run => return Err(Problem::new("a dry run sends no write")),
            Some(it) => Some(Box::pin(self.journal(it, request, WriteState::Unknown)).await?),
            None => None,
        };
        observed.start(&request.arguments).await;
        // The writes of a workflow that code has called are counted in that code's reply.
        let caller = workflow.and_then(|invocation| invocation.caller.as_ref());
        let run_progress = caller.unwrap_or(&self.scope.submission.run_progress);
        let write =
            is_write.then(|| run_progress.writes.begin(&request.server.name, request.name()));
        if is_write {
            // Store the job's progress before sending, so that its record has every write even if
            // the bridge dies.
            run_progress.store_progress().await;
        }
        let caller = Caller { origin: observed.origin.clone(), asker: self.scope.asker.clone() };
        let was_running = request.server.status().link().is_some();
        let result = match self.send(request, &caller).await {
            // Retrying is safe: the connection turned out to be dead, and the request was provably
            // not sent.
            Err(problem) if problem.kind == ProblemKind::NotSent && was_running => {
                self.send(request, &caller).await
            }
            result => result,
        };
        write.into_iter().for_each(|write| run_progress.writes.settle(write, &result));
        observed.finish(&result);
        self.note_confinement(request, &result);
        let (guard, rules) = (self.permission.guard, self.permission.rules());
        match &result {
            Ok(result) => guard.note_result(request, &rules, &result.json),
            Err(problem) if problem.kind == ProblemKind::NotSent => {}
            Err(problem) => guard.note_result(request, &rules, problem.to_string().as_bytes()),
        }
        if let (Operation::Call(tool), Ok(ToolResult { json, is_error: false, .. })) =
            (&request.operation, &result)
        {
            self.learner.offer(request.server, tool, &request.arguments, json);
        }
        if let Some(entry) = entry {
            // If this fails, the journal keeps saying that the outcome is unknown.
            let state = WriteState::after(&result);
            let _ = self.workflows.with(move |store| store.settle_write(entry, state)).await;
        }
        result
    }

    async fn journal(
        &self,
        invocation: &Invocation,
        request: &Request<'_>,
        state: WriteState,
    ) -> Result<i64> {
        let (server, tool) = (request.server.name.clone(), request.name().to_owned());
        let arguments = String::from_utf8_lossy(&request.arguments).into_owned();
        let (run, write) =
            (invocation.id.clone(), JournaledWrite { server, tool, arguments, state });
        let entry = self.workflows.with(move |store| store.journal_write(&run, &write)).await;
        entry.map_err(|problem| problem.during("it was not sent").of_kind(ProblemKind::NotSent))
    }

    /// Journals a write of a dry run, as a plan records one. It always returns an error, which the
    /// guest keeps and raises if code asks for the write's result.
    pub async fn record_for_a_dry_run(
        &self,
        invocation: &Invocation,
        request: &mut Request<'_>,
    ) -> Answer {
        self.permission.permit(request, Consent::Nobody, &self.scope.origin.span).await?;
        let number = self.journal(invocation, request, WriteState::NotSent).await? as usize;
        let cause =
            format!("{}.{} has no result in a dry run", request.server.name, request.name());
        Err(Problem::new(cause).of_kind(ProblemKind::Deferred { number }))
    }

    /// Says that a server is confined, if a call's failure looks like the result of that.
    fn note_confinement(&self, request: &Request<'_>, result: &Result<ToolResult>) {
        let error = match result {
            Ok(ToolResult { json, is_error: true, .. }) => &json[..],
            Err(Problem { kind: ProblemKind::Refused { .. }, cause, .. }) => cause.as_bytes(),
            _ => return,
        };
        let definition = request.server.definition();
        if let Some(confinement) = definition.confinement().filter(|it| it.may_have_caused(error)) {
            let (name, why) = (&definition.name, confinement.explanation());
            self.scope.note_fixed(format!("MCP server '{name}' may have failed because {why}."));
        }
    }

    async fn send(&self, request: &Request<'_>, caller: &Caller) -> Result<ToolResult> {
        let connection = self.scope.link(request.server).await?.connection;
        let user = self.scope.settings.principal.user_name().unwrap_or_default();
        if request
            .server
            .has_restarted_since_use_by(&format!("{user}\n{}", self.scope.submission.session_key))
        {
            self.scope.note_fixed(format!(
                "MCP server '{}' was restarted or reconnected since this session last used it, \
                 so what it kept only in memory is gone.",
                request.server.name
            ));
        }
        let listing = |items| ToolResult::new(json::encode_bytes(&items), false);
        let result = match request.operation {
            Operation::Call(tool) => {
                connection.call_tool(&tool.name, request.arguments.clone(), caller).await
            }
            Operation::ListResources => connection.list_resources().await.map(listing),
            Operation::ListResourceTemplates => {
                connection.list_resource_templates().await.map(listing)
            }
            Operation::ReadResource(uri) => connection.read_resource(uri, caller).await,
        }?;
        if !request.server.status().definition().launch.sharing.is_shared {
            return Ok(result);
        }
        // Move the result to this user's byte budget. Left unread in the shared server's budget, it
        // would hold up every user.
        let json = self.results.adopt(&result.json).ok_or_else(|| {
            Problem::new("it answered, but too many of this user's large results are still unread")
                .hint("ask for fewer large results at once")
                .of_kind(ProblemKind::OutcomeUnknown)
        })?;
        Ok(ToolResult { json, ..result })
    }
}
