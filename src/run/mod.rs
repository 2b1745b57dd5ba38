//! Carries out one run: gets a sandbox and servers, drives the code, and builds the outcome.

mod approval;
mod calls;
mod deliveries;
mod driver;
mod gateway;
mod guarding;
mod installs;
mod interrupt;
mod judging;
mod lookup;
pub mod manual;
mod observed;
mod outgoing;
mod permission;
mod plans;
mod resources;
mod result_limiter;
mod review;
mod scope;
mod showing;
mod storage;
mod undoing;
pub mod workflow;

use std::mem::take;
use std::sync::Arc;

use futures::future::try_join_all;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::calls::Calls;
use self::deliveries::Deliveries;
use self::gateway::{EndOfRunRequests, Gateway};
use self::guarding::RunGuard;
use self::installs::Installs;
use self::lookup::Lookups;
use self::observed::Observer;
use self::permission::Permission;
use self::plans::Planner;
pub use self::resources::{Sandboxes, ToolAccess};
use self::result_limiter::ResultLimiter;
use self::scope::Scope;
pub use self::storage::Storage;
use self::workflow::WorkflowRequests;
use crate::audit::{AuditQueue, Record, RunDetails, RunTrail};
use crate::base::problem::Result;
use crate::base::request::Origin;
use crate::base::request::label::{Label, Level};
use crate::base::request::outcome::{Outcome, Status};
use crate::base::sync::Lock;
use crate::base::telemetry;
use crate::consent::guard::{Guard, Holder, SessionLabels};
use crate::files::packages::Packages;
use crate::messages::runtime::RuntimeMessage;
use crate::messages::session::Submission;
use crate::messages::session_state::{EndReason, SessionState};
use crate::messages::upstream::Purpose;
use crate::sandbox::{Exit, Mounts, Sandbox};

/// Runs one user's code. Each part of a run borrows only the handles that it uses.
#[derive(Clone)]
pub struct Runner {
    sandboxes: Sandboxes,
    tools: Arc<ToolAccess>,
    storage: Storage,
    audit: Arc<AuditQueue>,
    /// Limits the rate of large results. It is `None` on stdio, where there is no other user to
    /// slow.
    result_limiter: Option<Arc<ResultLimiter>>,
    guard: Arc<Guard>,
    /// Limits the workflows that run at once. Their sessions are not among the named ones, so that
    /// code which calls a workflow never waits for its own session to end.
    workflow_turns: Arc<Semaphore>,
    shutdown: CancellationToken,
}

impl Runner {
    pub fn new(
        sandboxes: Sandboxes,
        tools: ToolAccess,
        storage: Storage,
        audit: Arc<AuditQueue>,
        shutdown: CancellationToken,
    ) -> Self {
        let result_limiter =
            sandboxes.mounts.settings.principal.shares_the_bridge().then(Arc::default);
        let Mounts { store, settings, .. } = &sandboxes.mounts;
        let guard = Guard::new(storage.database.clone(), store.clone(), Holder::Projects).into();
        let turns = settings.max_sessions.min(Semaphore::MAX_PERMITS);
        let (tools, workflow_turns) = (tools.into(), Semaphore::new(turns).into());
        Self { sandboxes, tools, storage, audit, result_limiter, guard, workflow_turns, shutdown }
    }

    pub fn mounts(&self) -> &Mounts {
        &self.sandboxes.mounts
    }

    pub fn tools(&self) -> &ToolAccess {
        &self.tools
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    pub fn audit(&self) -> &Arc<AuditQueue> {
        &self.audit
    }

    /// Cancelled when the tenant stops, which cancels its runs.
    pub fn shutdown(&self) -> &CancellationToken {
        &self.shutdown
    }

    pub async fn acquire_sandbox(&self, origin: &Origin) -> Result<Sandbox> {
        self.sandboxes.runtime.acquire(origin, self.mounts()).await
    }

    /// Runs `submission` in `session`. It starts a session if there is none, and leaves `None`
    /// there if the session's state is lost.
    pub async fn execute(
        &self,
        submission: Submission,
        mut trail: RunTrail,
        session: &mut Option<SessionState>,
    ) -> Outcome {
        submission.run_progress.begin();
        let mut earlier_loss = submission.untold_loss.clone();
        if let Some(state) = session
            && let Some(exit) = state.sandbox.exit_before_a_run().await
        {
            earlier_loss = Some(exit.describe());
            end(session, EndReason::ProcessExit).await;
        }
        let starting = submission.cancel.run_until_cancelled(async {
            let started = self.start(&submission, session).await;
            trail.start_is_written().await;
            started
        });
        let (mut outcome, details, end_reason) = match starting.await {
            None => (Outcome::cancelled_before_its_start(), RunDetails::default(), None),
            Some(Ok((state, requested))) => self.run(&submission, state, requested).await,
            Some(Err(problem)) => {
                (Outcome::failure(Status::Error, &problem), RunDetails::default(), None)
            }
        };
        let tell = |why| {
            format!(
                "This is a fresh session: earlier variables and /workspace were lost because {why}."
            )
        };
        outcome.notes.splice(..0, earlier_loss.as_deref().map(tell));
        outcome.state_loss = outcome.state_loss.or(earlier_loss);
        outcome.label = submission.run_progress.label();
        let (duration_ms, summary) = (trail.elapsed().as_millis() as u64, outcome.summary());
        tracing::info!(session = submission.script.session, duration_ms, "Run finished: {summary}");
        trail.finish(&outcome, details).await;
        if let Some(reason) =
            end_reason.or(self.shutdown.is_cancelled().then_some(EndReason::ProcessExit))
        {
            end(session, reason).await;
        }
        if submission.workflow.is_none() {
            self.sandboxes.runtime.tell(RuntimeMessage::Released(self.mounts().clone()));
        }
        outcome
    }

    /// Starts the sandbox and the requested servers concurrently. Returns the session's state and
    /// those servers' real names.
    async fn start<'a>(
        &self,
        submission: &Submission,
        session: &'a mut Option<SessionState>,
    ) -> Result<(&'a mut SessionState, Vec<String>)> {
        let requested = self.tools.server_list.borrow().find_all(&submission.script.servers)?;
        let sandbox = async move {
            if let Some(state) = session {
                return Ok(state);
            }
            let sandbox = self.acquire_sandbox(&submission.origin).await?;
            Ok(session.insert(SessionState::new(
                &submission.script.session,
                sandbox,
                self.audit.clone(),
            )))
        };
        let servers = try_join_all(
            requested.iter().map(|server| server.connect(&submission.origin, Purpose::Use)),
        );
        let (state, servers) = tokio::join!(sandbox, servers);
        let state = servers.and(state)?;
        if let Some(invocation) = &submission.workflow {
            let (settings, reaper) = (&self.mounts().settings, &self.sandboxes.reaper);
            let packages =
                Packages { settings, platform: &state.sandbox.greeting.platform, reaper };
            let wanted = &invocation.workflow.access().packages;
            Box::pin(installs::provide(&packages, wanted, &submission.origin)).await?;
            self.compile_packages(&packages, &state.sandbox.copies, &submission.origin).await;
        }
        state.sandbox.copies.send(&state.sandbox.greeting.platform).await;
        Ok((state, requested.iter().map(|server| server.name.clone()).collect()))
    }

    /// Brings the session's labels up to date for a run that is about to begin in it.
    async fn label_run(&self, submission: &Submission, state: &SessionState) -> Arc<SessionLabels> {
        let labels = state.labels.clone();
        self.guard.projects.begin_run(&labels).await;
        if state.runs == 0 && !state.sandbox.latest_grants().is_empty() {
            labels.take_in_text(&Label::new(Level::Local, "a granted folder"));
        }
        match &submission.workflow {
            // The person approved a workflow's code, so its caller has only supplied data.
            Some(invocation) => {
                labels.take_in_text(&Label::strictest([&submission.code_label, &invocation.label]))
            }
            None => labels.take_in_code(&submission.code_label),
        }
        submission.run_progress.share_label(labels.holds());
        labels
    }

    /// Runs the code in a started sandbox. Returns the outcome, the audit details, and the reason
    /// to end the session if it must end.
    async fn run(
        &self,
        submission: &Submission,
        state: &mut SessionState,
        servers: Vec<String>,
    ) -> (Outcome, RunDetails, Option<EndReason>) {
        let Self { sandboxes: Sandboxes { mounts, reaper, .. }, audit, shutdown, .. } = self;
        let ToolAccess { server_list, rules, indexer, learner, results } = &*self.tools;
        let Storage { plans, jobs, approvals, .. } = &self.storage;
        let (session_id, runtime) = (state.id.clone(), state.sandbox.runtime);
        audit.record_now(Record::ContextLoaded {
            run: submission.origin.request_id.clone(),
            session_id: session_id.clone(),
            runtime,
            servers: server_list.borrow().servers.len(),
        });
        let scope = &Scope::new(submission, &servers, server_list, &mounts.settings);
        let (origin, traces_content) = (&scope.origin, mounts.settings.trace_content);
        let observer = &Observer { origin, audit, traces_content, details: Lock::default() };
        let labels = &self.label_run(submission, state).await;
        let guard = &RunGuard::new(scope, &self.guard, labels, &self.storage.remembered);
        let permission = &Permission::new(scope, rules, guard, audit, approvals);
        let calls =
            &Calls::new(scope, permission, observer, learner, results, &self.storage.workflows);
        let lookups = Lookups { scope, guard, indexer, learner, rules };
        let (planner, end_requests) =
            (Planner::new(scope, permission, calls, plans), Lock::default());
        let (output, leases) = (&state.sandbox.output.clone(), &state.leases.clone());
        let (settings, platform) = (&mounts.settings, &state.sandbox.greeting.platform.clone());
        let deliveries = Deliveries::new(scope, settings, audit);
        let (packages, begun) = (Packages { settings, platform, reaper }, 0.into());
        let copies = state.sandbox.copies.clone();
        let installs = Installs {
            runner: self,
            scope,
            permission,
            audit,
            packages,
            session_id: &session_id,
            leases,
            copies,
            begun,
        };
        let (usage, proposals) = (state.usage.clone(), Default::default());
        let (runner, touched_paths) = (self, state.sandbox.touched_paths());
        let workflows = WorkflowRequests {
            runner,
            scope,
            permission,
            observer,
            usage,
            touched_paths,
            proposals,
        };
        state.runs += 1;
        let gateway = Gateway {
            run_number: state.runs,
            scope,
            permission,
            calls,
            lookups,
            planner,
            deliveries,
            installs,
            workflows,
            output,
            jobs,
            audit,
            result_limiter: self.result_limiter.as_deref(),
            end_requests,
        };
        gateway.installs.lease();
        *submission.run_progress.output.lock() = Some(output.clone());
        let driving = driver::drive(submission, &gateway, &mounts.store, shutdown, state);
        let ending = driving.instrument(origin.span.clone()).await;
        self.guard.projects.end_run(labels).await;
        // Lease the packages again, since they may have changed just before the guest read them.
        gateway.installs.lease();

        let EndOfRunRequests { images, reset } = take(&mut *gateway.end_requests.lock());
        submission.run_progress.output.lock().take();
        let judged = judging::judge(&ending, &submission.script, mounts);
        let printed =
            if ending.report.is_ok() && !reset { output.take_and_keep() } else { output.take() };
        let files = submission.run_progress.files.lock().clone();
        let (servers, file_changes) = (servers.clone(), ending.file_changes);
        let mut outcome = Outcome { printed, servers, images, files, file_changes, ..judged };
        if ending.report.as_ref().is_ok_and(|report| report.used_unknown_proxy) {
            scope.note_broken_configuration();
        }
        outcome.notes.extend(scope.notes());
        outcome.notes.extend(state.sandbox.take_folder_notes(outcome.status != Status::Success));
        // Taken here, since the notes that are added later quote nothing from the session.
        let remarks = ending.report.iter().flat_map(|it| &it.error).chain(&outcome.notes);
        outcome.session_remarks = remarks.filter(|it| !scope.is_fixed_note(it)).cloned().collect();
        outcome.writes = submission.run_progress.writes.summary();
        outcome.is_output_alone = outcome.status == Status::Success
            && outcome.has_output()
            && outcome.writes.iter().all(|writes| writes.in_flight == 0);
        if !outcome.is_output_alone {
            outcome.notes.extend(gateway.planner.take_skips());
        }
        if outcome.status != Status::Success {
            telemetry::mark_failed(&origin.span, outcome.status.name(), outcome.status.name());
        }
        if matches!(ending.report, Err(Exit::Lost(_))) {
            self.sandboxes.runtime.tell(RuntimeMessage::Lost);
        }
        let end_reason = match ending.report {
            Err(_) => Some(EndReason::ProcessExit),
            Ok(_) if reset => {
                outcome.notes.push("The session was reset: the next run starts afresh.".to_owned());
                Some(EndReason::Manual)
            }
            Ok(_) => None,
        };
        let details = RunDetails {
            session_id: Some(session_id.clone()),
            runtime: Some(runtime),
            changes: ending.changes,
            ..take(&mut observer.details.lock())
        };
        state.usage.lock().add(&submission.script.code, &details, &mounts.folders.latest());
        (outcome, details, end_reason)
    }
}

async fn end(session: &mut Option<SessionState>, reason: EndReason) {
    if let Some(state) = session.take() {
        state.end(reason).await;
    }
}
