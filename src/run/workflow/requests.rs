//! Answers the guest's requests about workflows: to list them, to propose one, and to run one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::drafting::Drafter;
use super::runner::WorkflowRunner;
use crate::audit::{RunTrail, history};
use crate::base::problem::{Problem, ProblemKind, Result};
use crate::base::request::outcome::Status;
use crate::base::request::{Origin, child_span};
use crate::base::secrets::Secrets;
use crate::base::sync::Lock;
use crate::base::text;
use crate::catalog::servers::hits::SavedTool;
use crate::files::packages::project_name;
use crate::jobs::RunProgress;
use crate::messages::session::Submission;
use crate::messages::session_state::Usage;
use crate::run::Runner;
use crate::run::observed::Observer;
use crate::run::permission::Permission;
use crate::run::scope::Scope;
use crate::sandbox::frames::WorkflowOrder;
use crate::workflows::{
    Access, Arguments, Definition, Invocation, Proposal, Schedule, Signature, Trigger, Workflow,
    WorkflowStore, check_name, normalize_source,
};

/// Each proposal pauses the run's clock and starts a sandbox.
const PROPOSALS_IN_A_RUN: usize = 10;

#[derive(Deserialize)]
pub struct ProposalRequest {
    name: String,
    source: String,
    schedule: Option<String>,
    /// The arguments of the scheduled runs.
    arguments: Arguments,
    /// What the code asks for, beyond what its session has used.
    tools: Vec<String>,
    folders: BTreeMap<PathBuf, bool>,
    /// The packages that the session has loaded.
    packages: Vec<String>,
}

/// Returns what the guest needs, beside the source, to run a workflow.
pub fn order_for(invocation: &Invocation) -> WorkflowOrder {
    let Invocation { workflow, arguments, is_dry_run, caller, .. } = invocation;
    let types = workflow.signature().parameters.iter().map(|it| (it.name.clone(), json!(it.kind)));
    WorkflowOrder::Run {
        arguments: arguments.clone(),
        types: types.collect(),
        is_dry_run: *is_dry_run,
        prints_result: caller.is_none(),
        note_on_access: format!(
            "A workflow has only the folders and packages that were approved for it. The user can \
             add some with `mcp-bridge workflow allow {}` and `--folder PATH`, `--write-folder PATH` \
             or `--package NAME`.",
            workflow.name
        ),
    }
}

pub fn for_search(name: &str, signature: &Signature) -> SavedTool {
    let description = signature.description.clone();
    SavedTool { name: name.to_owned(), signature: signature.as_called_from_code(name), description }
}

pub struct WorkflowRequests<'a> {
    pub runner: &'a Runner,
    pub scope: &'a Scope<'a>,
    pub permission: &'a Permission<'a>,
    pub observer: &'a Observer<'a>,
    /// What the session's earlier runs have used.
    pub usage: Arc<Lock<Usage>>,
    /// Lists what this run has changed in granted folders so far.
    pub touched_paths: Box<dyn Fn() -> Vec<PathBuf> + Send + Sync>,
    /// How many proposals this run has made. It is locked during each.
    pub proposals: Mutex<usize>,
}

impl WorkflowRequests<'_> {
    fn store(&self) -> &WorkflowStore {
        &self.runner.storage.workflows
    }

    fn groups(&self) -> Vec<String> {
        self.permission.rules().groups.clone()
    }

    /// Returns the workflows that code can call, and the shared ones that it can ask for, by name.
    async fn callable(&self) -> Result<BTreeMap<String, Definition>> {
        let groups = self.groups();
        let listing = self.store().with(move |store| {
            let offers =
                store.shares.offers(&groups).into_iter().map(|it| (it.name, it.definition));
            let mut callable = BTreeMap::from_iter(offers);
            for Workflow { name, version, is_paused, .. } in store.all()? {
                match is_paused {
                    true => callable.remove(&name),
                    false => callable.insert(name, version.definition),
                };
            }
            Ok(callable)
        });
        listing.await
    }

    /// Returns the workflows as a search ranks them. A failure costs the search only those.
    pub async fn searchable(&self) -> Vec<SavedTool> {
        let callable = self.callable().await.unwrap_or_else(|problem| {
            self.scope.note(format!("Workflows were not searched: {}", problem.cause));
            BTreeMap::new()
        });
        callable.iter().map(|(name, definition)| for_search(name, &definition.signature)).collect()
    }

    pub async fn list(&self) -> Result<Value> {
        let groups = self.groups();
        let listing = self.store().with(move |store| {
            let (mut rows, mut labels, own) = (Vec::new(), Vec::new(), store.all()?);
            for workflow in &own {
                let last = store.last_run(workflow)?;
                rows.push(workflow.to_json(last.as_ref()));
                labels
                    .extend(last.filter(|run| run.error().is_some()).map(|run| run.outcome.label));
            }
            let mut offers = store.shares.offers(&groups);
            offers.retain(|offer| own.iter().all(|it| !it.name.eq_ignore_ascii_case(&offer.name)));
            rows.extend(offers.iter().map(|offer| offer.to_json()));
            Ok((rows, labels))
        });
        let (rows, labels) = listing.await?;
        labels.iter().for_each(|label| self.permission.guard.session.take_in_text(label));
        Ok(rows.into())
    }

    pub async fn propose(&self, request: ProposalRequest) -> Result<Value> {
        let mut made = self.proposals.lock().await;
        *made += 1;
        if *made > PROPOSALS_IN_A_RUN {
            return Err(Problem::new(format!(
                "over the limit of {PROPOSALS_IN_A_RUN} proposals in one run"
            )));
        }
        let _pause = self.scope.clock.pause();
        let proposal = self.draft(request).await.map_err(|it| it.during("nothing was proposed"))?;
        let access = &proposal.definition.access;
        let mut answer = json!({"name": proposal.name, "status": "approved"});
        for (kind, entries) in access.lists() {
            answer[kind.to_lowercase()] = entries.into();
        }
        match self.obtain_approval(&proposal).await? {
            Ok(workflow) => {
                answer["version"] = workflow.version.number.into();
                let store = self.store();
                let absence = store.with(|store| Ok(store.scheduler.absence())).await?;
                if let Some(Problem { cause, hint, .. }) =
                    absence.filter(|_| workflow.schedule.is_some())
                {
                    let hint = hint.unwrap_or_default();
                    self.scope.note_fixed(format!("Tell the user: {cause}. They can {hint}."));
                }
            }
            Err(request) => {
                let how = self.scope.how_to_approve(&request);
                self.scope.note_fixed(format!(
                    "Workflow {} waits for approval: {how}. It then works with no further call.",
                    proposal.name
                ));
                (answer["status"], answer["request"]) = ("pending".into(), request.into());
            }
        }
        Ok(answer)
    }

    async fn draft(&self, request: ProposalRequest) -> Result<Proposal> {
        let ProposalRequest { name, source, schedule, arguments, tools, folders, packages } =
            request;
        check_name(&name)?;
        let source = normalize_source(&source)?;
        let drafter = Drafter { runner: self.runner, origin: &self.scope.origin };
        let inspection = drafter.inspect(&source).await?;
        let was_loaded = |name: &str| packages.iter().any(|it| project_name(it) == name);
        let mut access =
            Access { packages: inspection.requirements(was_loaded), ..Access::default() };
        let usage = self.usage_with(&source, &arguments);
        let used = usage.tools.iter().filter(|_| inspection.has_other_calls);
        for path in BTreeSet::from_iter(inspection.tools.iter().chain(used).chain(&tools)) {
            match drafter.tools_named(path).await {
                Ok(tools) => access.allow(tools),
                Err(problem) if tools.contains(path) => return Err(problem),
                Err(problem) => {
                    self.scope.note(format!("The workflow may not call {path}: {}", problem.cause))
                }
            }
        }
        access.folders = usage.folders;
        for (path, write) in folders {
            self.runner.mounts().folders.latest().check_covers(&path, write)?;
            access.folders.insert(path, write);
        }
        let signature = inspection.signature;
        if schedule.is_some() {
            signature.check(&arguments).map_err(|problem| {
                problem.during("the schedule does not fit").hint(
                    "pass arguments={...} for the scheduled runs, or give the parameters defaults, \
                     such as None for a month that the function works out itself",
                )
            })?;
        }
        let definition = Definition { source, signature, access, shared_by: None };
        let environment = self.scope.settings.environment.clone();
        let drafting = self.store().with(move |store| {
            let current = store.get(&name)?;
            let schedule = schedule.map(|cron| Schedule::new(&cron, None, arguments, &environment));
            let earlier = current.as_ref().and_then(|workflow| workflow.schedule.as_ref());
            let schedule = schedule.transpose()?.map(|schedule| schedule.in_place_of(earlier));
            Ok(Proposal { schedule, ..Proposal::new(&name, definition, current.as_ref()) })
        });
        drafting.await
    }

    /// Returns what the session has used up to now, and the folders that the workflow names.
    fn usage_with(&self, source: &str, arguments: &Arguments) -> Usage {
        let (mut usage, grants) =
            (self.usage.lock().clone(), self.runner.mounts().folders.latest());
        let details = self.observer.details.lock();
        for code in [&self.scope.submission.script.code, source, &json!(arguments).to_string()] {
            usage.add(code, &details, &grants);
        }
        let touched = (self.touched_paths)();
        for grant in
            grants.usable().filter(|grant| touched.iter().any(|it| it.starts_with(&grant.path)))
        {
            usage.folders.insert(grant.path.clone(), true);
        }
        usage.folders.retain(|path, write| grants.check_covers(path, *write).is_ok());
        usage
    }

    /// Returns the workflow once `proposal` is in force, or the ID of the request that was left for
    /// the person, whose answer puts it into force.
    async fn obtain_approval(&self, proposal: &Proposal) -> Result<Result<Workflow, String>> {
        let in_force = async || {
            let name = proposal.name.clone();
            let current = self.store().with(move |store| store.get(&name)).await;
            current.map(|current| current.filter(|workflow| proposal.is_in_force(workflow)))
        };
        if let Some(workflow) = in_force().await? {
            return Ok(Ok(workflow));
        }
        if let Some(request) = self.permission.permit_proposal(proposal).await? {
            return Ok(Err(request));
        }
        in_force().await?.map(Ok).ok_or_else(|| {
            Problem::new(format!("workflow {} has changed since this was proposed", proposal.name))
                .hint("make the same call again")
        })
    }

    /// Finds a workflow. One that is shared with the user needs their approval first.
    async fn find(&self, name: String) -> Result<Workflow> {
        let groups = self.groups();
        let finding = self.store().with(move |store| {
            match (store.get(&name)?, store.shares.offer(&name, &groups)?) {
                (None, Some(offer)) => {
                    Ok(Err(Box::new(Proposal::new(&offer.name, offer.definition, None))))
                }
                (Some(workflow), offer) => {
                    let is_behind = offer.is_some_and(|offer| offer.is_newer_than(&workflow));
                    Ok(Ok((workflow, is_behind)))
                }
                (None, None) => store.find(&name).map(|workflow| Ok((workflow, false))),
            }
        });
        match finding.await? {
            Ok((workflow, is_behind)) => {
                if is_behind {
                    self.scope.note_fixed(format!(
                        "A newer version of workflow {} waits for the user on the console's Workflows page.",
                        workflow.name
                    ));
                }
                Ok(workflow)
            }
            Err(offer) => self.obtain_approval(&offer).await?.map_err(|request| {
                let how = self.scope.how_to_approve(&request);
                Problem::new(format!(
                    "the user has not yet approved the shared workflow {}",
                    offer.name
                ))
                .hint(format!("{how}, and then make the same call again"))
                .of_kind(ProblemKind::Denied)
            }),
        }
    }

    /// Checks a call of a workflow, up to the question of whether it may be made.
    pub async fn invocation(
        &self,
        name: String,
        arguments: Arguments,
        is_in_a_plan: bool,
    ) -> Result<Invocation> {
        let invocation = Invocation::new(self.find(name).await?, arguments, Trigger::Model)?;
        if is_in_a_plan && invocation.workflow.access().may_write() {
            let cause = format!(
                "workflow {} may write, which a plan cannot record",
                invocation.workflow.name
            );
            return Err(Problem::new(cause).hint("run it outside the plan's block"));
        }
        for tool in &invocation.workflow.access().tools {
            self.scope.server(&tool.server)?;
        }
        Ok(invocation.called_by(self.scope.submission.run_progress.clone()))
    }

    /// Runs a workflow, and returns its result, its output, and its error if it has failed.
    pub async fn run(&self, invocation: Invocation) -> Result<Value> {
        self.permission.permit_workflow(&invocation).await?;
        let (invocation, caller) = (Arc::new(invocation), self.scope.submission);
        let (settings, id) = (self.scope.settings, &invocation.id);
        let script = WorkflowRunner::script(&invocation, settings);
        let (code_label, key) =
            (caller.code_label.clone(), history::session_key(&script.session, settings));
        let audit = &self.runner.audit;
        let trail = RunTrail::begin(
            audit,
            id,
            &script.code,
            code_label.clone(),
            &script.session,
            &caller.client,
            key,
        )
        .await;
        let origin = Origin { request_id: id.clone(), ..self.scope.origin.clone() };
        let run_progress = Arc::new(RunProgress::new(invocation.label.clone()));
        let submission = Submission {
            origin: origin.within(child_span!(origin, "workflow")),
            session_key: script.session.clone(),
            script,
            workflow: Some(invocation.clone()),
            client: caller.client.clone(),
            conversation: caller.conversation.clone(),
            code_label,
            is_at_a_terminal: caller.is_at_a_terminal,
            run_progress,
            cancel: caller.cancel.child_token(),
            questions: caller.questions.clone(),
            approval_page: None,
            untold_loss: None,
        };
        // The run has a task of its own, so that it stores its end even if this request is dropped.
        let _cancel = submission.cancel.clone().drop_guard();
        let running =
            WorkflowRunner::new(self.runner, invocation.clone()).execute(submission, trail, ());
        let mut outcome = tokio::spawn(running).await.map_err(|_| Problem::internal("workflow"))?;
        outcome.redact(&Secrets::of(settings));
        self.permission.guard.session.take_in_text(&outcome.label);
        caller.run_progress.files.lock().extend(outcome.files.iter().cloned());
        if let Some(changes) = &outcome.file_changes {
            self.scope
                .note_fixed(format!("Files of workflow {}: {changes}", invocation.workflow.name));
        }
        outcome.notes.iter().for_each(|note| self.scope.note(note.clone()));
        let error = (outcome.status != Status::Success).then(|| {
            let (name, run) = (&invocation.workflow.name, text::first_chars(id.as_str(), 12));
            let problem = outcome.error.clone().unwrap_or_else(|| Problem::new(outcome.summary()));
            problem.during(format_args!("run {run} of workflow {name} failed")).to_string()
        });
        let (printed, result) = (outcome.printed, invocation.result.lock().take());
        Ok(
            json!({"result": result, "stdout": printed.stdout, "stderr": printed.stderr, "error": error}),
        )
    }
}
