//! Runs a workflow in a session of its own, and keeps its history.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::audit::{RunDetails, RunTrail};
use crate::base::problem::{During, Result};
use crate::base::request::outcome::{Outcome, Status};
use crate::base::settings::{Paths, Principal, Settings};
use crate::consent::guard::{Guard, Holder, SessionLabels};
use crate::files::grants::Folders;
use crate::files::projects::ProjectsFolder;
use crate::messages::runtime::RuntimeMessage;
use crate::messages::session::{Script, Submission};
use crate::messages::session_state::EndReason;
use crate::run::Runner;
use crate::run::guarding::RunGuard;
use crate::run::permission::Permission;
use crate::run::resources::Sandboxes;
use crate::run::scope::Scope;
use crate::sandbox::Mounts;
use crate::workflows::Invocation;

/// How often a run checks whether it was cancelled, or has lost a folder.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub struct WorkflowRunner {
    /// Has the tenant's servers and policy, and the workflow's own files.
    runner: Runner,
    invocation: Arc<Invocation>,
    /// The mounts of the tenant's sessions, for the spare sandbox that follows this run.
    tenants_mounts: Mounts,
}

impl WorkflowRunner {
    pub fn new(tenants: &Runner, invocation: Arc<Invocation>) -> Self {
        let (workflow, tenants_mounts) = (&invocation.workflow, tenants.mounts().clone());
        let usual = &*tenants_mounts.settings;
        let workflow_dir = Some(tenants.storage.workflows.folder_of(workflow));
        let settings = Arc::new(Settings {
            paths: Paths { workflow_dir, ..usual.paths.clone() },
            read_only: usual.read_only || invocation.is_dry_run,
            // `serve` also runs the schedules that were made with the commands, which have the
            // folders of whoever uses those.
            principal: usual
                .principal
                .user_name()
                .map_or(Principal::OWNER, |_| usual.principal.clone()),
            ..usual.clone()
        });
        let store =
            Arc::new(ProjectsFolder::new(settings.paths.projects_dir(), settings.max_store_bytes));
        let folders = Folders::new(settings.clone()).limited_to(workflow.access().folders.clone());
        let holder = Holder::Workflow(workflow.id.clone());
        let guard = Guard::new(tenants.storage.database.clone(), store.clone(), holder);
        let mounts = Mounts { settings, store, folders: folders.into(), ..tenants_mounts.clone() };
        let sandboxes = Sandboxes { mounts, ..tenants.sandboxes.clone() };
        let runner = Runner { sandboxes, guard: guard.into(), ..tenants.clone() };
        Self { runner, invocation, tenants_mounts }
    }

    /// Returns the script of a workflow's run, which has a job's time limit.
    pub fn script(invocation: &Invocation, settings: &Settings) -> Script {
        Script {
            code: invocation.workflow.version.definition.source.clone(),
            servers: Vec::new(),
            timeout_seconds: settings.max_job_seconds,
            is_timeout_clamped: false,
            session: invocation.session(),
            is_background: false,
        }
    }

    /// Runs the workflow, and drops `waiting` once its turn has come. The future is boxed, since
    /// another run's future may hold it.
    pub fn execute(
        self,
        submission: Submission,
        trail: RunTrail,
        waiting: impl Send + 'static,
    ) -> BoxFuture<'static, Outcome> {
        let span = submission.origin.span.clone();
        let running = async move {
            let cancel = submission.cancel.clone();
            let mut outcome = tokio::select! {
                outcome = self.run(submission, trail, waiting) => outcome,
                never = self.watch(&cancel) => never,
            };
            let (invocation, ended) = (self.invocation.clone(), outcome.clone());
            let stored =
                self.runner.storage.workflows.with(move |it| it.end_run(&invocation, &ended));
            if let Err(problem) = stored.await {
                outcome.notes.push(format!("The run's end could not be stored: {}", problem.cause));
            }
            self.runner.sandboxes.runtime.tell(RuntimeMessage::Released(self.tenants_mounts));
            outcome
        };
        Box::pin(running.instrument(span))
    }

    async fn run(&self, submission: Submission, trail: RunTrail, waiting: impl Send) -> Outcome {
        let admitted = submission.cancel.run_until_cancelled(self.admit(&submission)).await;
        drop(waiting);
        let _turn = match admitted.transpose() {
            Ok(Some(turn)) => turn,
            refused => {
                let refusal = match refused {
                    Err(problem) => Outcome::failure(Status::Error, &problem),
                    Ok(_) => Outcome::cancelled_before_its_start(),
                };
                trail.finish(&refusal, RunDetails::default()).await;
                return refusal;
            }
        };
        let mut session = None;
        let outcome = self.runner.execute(submission, trail, &mut session).await;
        if let Some(session) = session {
            session.end(EndReason::Manual).await;
        }
        outcome
    }

    /// Asks the guard, stores the run's start, and waits for its turn.
    async fn admit(&self, submission: &Submission) -> Result<OwnedSemaphorePermit> {
        let Runner { storage, tools, .. } = &self.runner;
        // Code that calls a workflow has been through the guard in its own run.
        if self.invocation.caller.is_none() {
            self.ask_the_guard(submission).await?;
        }
        let (invocation, groups) = (self.invocation.clone(), tools.rules.borrow().groups.clone());
        let beginning = storage.workflows.with(move |store| {
            store.begin_run(&invocation)?;
            store.shares.check_still_shared(&invocation.workflow, &groups)
        });
        beginning.await?;
        let Invocation { workflow, trigger, .. } = &*self.invocation;
        let version = workflow.version.number;
        tracing::info!(target: "bridge:workflow", version, %trigger, "Running workflow {}", workflow.name);
        self.runner.workflow_turns.clone().acquire_owned().await.during("the run got no turn")
    }

    async fn ask_the_guard(&self, submission: &Submission) -> Result<()> {
        let Runner { storage, tools, guard, audit, .. } = &self.runner;
        let scope = Scope::new(submission, &[], &tools.server_list, &self.tenants_mounts.settings);
        let labels = Arc::<SessionLabels>::default();
        labels.take_in_code(&submission.code_label);
        let guard = RunGuard::new(&scope, guard, &labels, &storage.remembered);
        let permission = Permission::new(&scope, &tools.rules, &guard, audit, &storage.approvals);
        permission.permit_workflow(&self.invocation).await
    }

    /// Cancels the run when another process asks for that, and follows the user's grants, so that
    /// the sandbox ends when one of its folders is taken back.
    async fn watch<Never>(&self, cancel: &CancellationToken) -> Never {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let _ = self.runner.mounts().folders.catch_up().await;
            let invocation = self.invocation.clone();
            if self.runner.storage.workflows.with(move |it| it.must_stop(&invocation)).await
                == Ok(true)
            {
                cancel.cancel();
            }
        }
    }
}
