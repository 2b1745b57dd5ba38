//! Starts a tenant's workflows, and tells the model of those that have failed.

use std::sync::Arc;

use indexmap::IndexMap;

use super::handle::{RunEvent, RunHandle};
use super::{Requester, Tenant};
use crate::base::request::Origin;
use crate::base::text;
use crate::run::workflow::{Drafter, WorkflowRunner};
use crate::workflows::{Invocation, WorkflowStore};

/// How many workflows' failures one reply names.
const FAILURES_NAMED: usize = 5;

impl Tenant {
    pub fn drafter<'a>(&'a self, origin: &'a Origin) -> Drafter<'a> {
        Drafter { runner: &self.runner, origin }
    }

    /// Submits a run of a workflow, which gets a fresh session.
    pub async fn submit_workflow(
        &self,
        invocation: Arc<Invocation>,
        client: &Requester,
    ) -> RunHandle {
        let script = WorkflowRunner::script(&invocation, self.settings());
        self.submit_with(Ok(script), Some(invocation), client).await
    }

    /// Starts a run that nobody waits for, so that only its history tells of it. A server's
    /// questions go unanswered.
    pub async fn start_unattended(&self, invocation: Invocation, client: &str) {
        let (invocation, store) = (Arc::new(invocation), self.storage().workflows.clone());
        let client = Requester { name: client.to_owned(), ..Requester::default() };
        let mut run = self.submit_workflow(invocation.clone(), &client).await;
        self.jobs.tasks.spawn(async move {
            let outcome = loop {
                if let RunEvent::Finished(outcome) = run.next().await {
                    break outcome;
                }
            };
            if outcome.status.is_failure() {
                let (name, summary) = (&invocation.workflow.name, outcome.summary());
                tracing::warn!(target: "bridge:workflow", "Workflow {name} failed: {summary}");
            }
            // A claimed run that was refused, or whose task panicked, has not stored its end.
            let _ = store.with(move |store| store.end_run(&invocation, &outcome)).await;
        });
    }

    /// Returns notes on the failures that the model has not been told of. They quote no error,
    /// which may hold a stranger's text.
    pub async fn take_workflow_failures(&self) -> Vec<String> {
        let store = &self.storage().workflows;
        if !store.is_used() {
            return Vec::new();
        }
        let mut by_workflow = IndexMap::<_, (usize, _)>::new();
        for run in store.with(WorkflowStore::take_untold_failures).await.unwrap_or_default() {
            let (count, last) = by_workflow.entry(run.workflow).or_insert((0, run.started_at));
            (*count, *last) = (*count + 1, run.started_at);
        }
        let others = by_workflow.len().saturating_sub(FAILURES_NAMED);
        let named = by_workflow.iter().take(FAILURES_NAMED).map(|(name, (count, last))| {
            let (times, last) =
                (text::counted(*count, "time"), last.strftime("%Y-%m-%d %H:%M UTC"));
            format!(
                "Tell the user that workflow {name} has failed {times}, last at {last}. \
                 runtime.workflows() has its last run."
            )
        });
        named.chain((others > 0).then(|| format!("{others} more have failed too."))).collect()
    }
}
