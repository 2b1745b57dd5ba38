//! Lists everything that sandboxed code can ask of the host, and routes each request to the part of
//! the run that answers it.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use strum::VariantNames;

use super::calls::Calls;
use super::deliveries::{Deliveries, DeliveryStep};
use super::installs::Installs;
use super::lookup::{Lookups, shape};
use super::manual::MANUAL;
use super::outgoing::{Operation, Request, bind_arguments};
use super::permission::Permission;
use super::plans::{PlanAction, Planner};
use super::result_limiter::ResultLimiter;
use super::scope::Scope;
use super::undoing;
use super::workflow::{ProposalRequest, WorkflowRequests};
use crate::audit::{AuditQueue, history, recent};
use crate::base::json::encode_bytes;
use crate::base::problem::{During, Problem, ProblemKind, Result};
use crate::base::request::image::Image;
use crate::base::request::label::Label;
use crate::base::sync::{self, Lock};
use crate::base::text;
use crate::catalog::docs::Detail;
use crate::catalog::servers::Server;
use crate::catalog::servers::hits::SavedTool;
use crate::jobs::JobStore;
use crate::messages::upstream::Link;
use crate::sandbox::frames::{Answer, RequestKind};
use crate::sandbox::output::Output;
use crate::upstream::tools::NEXT_PAGE;
use crate::workflows::Arguments;

#[derive(Deserialize)]
struct CallFrame<'a> {
    server: String,
    tool: String,
    #[serde(borrow)]
    arguments: &'a RawValue,
    /// The number of the run that started the calling code; see [`Gateway::require_own_work`].
    run: Option<u64>,
    /// The plan in whose recording block the calling code was started, if any.
    plan: Option<u64>,
}

/// The guest's requests other than tool calls. The guest's `protocol.py` declares the same set.
#[derive(Deserialize, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Query {
    DiscoveredServers {},
    ListServers {},
    LoadedServers {},
    ResolveServer { server: String },
    DescribeServer { server: String },
    ListTools { server: String },
    ListResources { server: String },
    ListResourceTemplates { server: String },
    ReadResource { server: String, uri: String },
    ToolDocs { server: String, tool: Option<String>, detail: Detail },
    InputSchema { server: String, tool: String },
    ToolHelp { server: String, tool: String },
    Search { query: String, limit: usize, detail: Detail, saved: Vec<SavedTool> },
    Shape { outlines: Vec<Box<RawValue>> },
    Display { base64: String },
    Deliver(DeliveryStep),
    LastOutput {},
    Install { requirements: Vec<String> },
    AuditLog(recent::Selection),
    History { limit: usize, is_for_a_hint: bool },
    ProjectsRead { is_code: bool },
    CreatePlan {},
    Plan { id: u64, run: Option<u64>, action: PlanAction },
    Plans {},
    Jobs {},
    CancelJob { id: String },
    Undo { id: String, paths: Vec<PathBuf>, run: Option<u64> },
    Workflows {},
    ProposeWorkflow(Box<ProposalRequest>),
    RunWorkflow { name: String, arguments: Arguments, run: Option<u64>, plan: Option<u64> },
    WorkflowResult { value: Value },
    Manual {},
    Reset {},
}

/// What the code has asked to happen when its run ends: images to show, and a session reset.
#[derive(Default)]
pub struct EndOfRunRequests {
    pub images: Vec<Image>,
    pub reset: bool,
}

impl Query {
    /// Whether the query reaches beyond the tools, folders and packages approved for a workflow.
    fn is_closed_to_workflows(&self) -> bool {
        matches!(
            self,
            Self::AuditLog(_)
                | Self::Jobs {}
                | Self::CancelJob { .. }
                | Self::Undo { .. }
                | Self::Workflows {}
                | Self::ProposeWorkflow(_)
                | Self::RunWorkflow { .. }
        )
    }

    /// Whether the answer is documentation, which has nothing of a session's or a result's.
    fn is_for_documentation(&self) -> bool {
        matches!(
            self,
            Self::DiscoveredServers {}
                | Self::DescribeServer { .. }
                | Self::ListTools { .. }
                | Self::ToolDocs { .. }
                | Self::ToolHelp { .. }
                | Self::Manual {}
        )
    }
}

pub struct Gateway<'a> {
    /// This run's number within its session, counting from 1.
    pub run_number: u64,
    pub scope: &'a Scope<'a>,
    pub permission: &'a Permission<'a>,
    pub calls: &'a Calls<'a>,
    pub lookups: Lookups<'a>,
    pub planner: Planner<'a>,
    pub deliveries: Deliveries<'a>,
    pub installs: Installs<'a>,
    pub workflows: WorkflowRequests<'a>,
    pub output: &'a Output,
    pub jobs: &'a JobStore,
    pub audit: &'a AuditQueue,
    pub result_limiter: Option<&'a ResultLimiter>,
    pub end_requests: Lock<EndOfRunRequests>,
}

impl Gateway<'_> {
    pub async fn answer(&self, kind: RequestKind, payload: Bytes) -> Answer {
        let guard = self.permission.guard;
        let answer = match kind {
            RequestKind::Call => {
                self.call(serde_json::from_slice(&payload).during("the call is malformed")?).await
            }
            RequestKind::Query => {
                let query: Query = serde_json::from_slice(&payload).during("invalid argument")?;
                let is_documentation = query.is_for_documentation();
                // Boxed, so that the future of a tool call stays small.
                let answer = Box::pin(self.query(query)).await;
                answer.iter().filter(|_| is_documentation).for_each(|it| guard.note_our_text(it));
                answer
            }
        };
        let answer = answer.inspect_err(|problem| {
            if problem.kind == ProblemKind::Denied {
                guard.note_our_text(problem.to_string().as_bytes());
            }
        })?;
        if let Some(result_limiter) = self.result_limiter {
            result_limiter.wait_for(answer.len()).await;
        }
        Ok(answer)
    }

    async fn call(&self, frame: CallFrame<'_>) -> Answer {
        let server = self.scope.server(&frame.server)?;
        let Link { connection, mut tools } = self.scope.link(&server).await?;
        if tools.find(&frame.tool).is_none() {
            // List the tools again, since the previous call may have added this one after the last
            // listing.
            let definition = server.definition();
            if let Some(listed) = connection.list_tools_again(&definition.launch.tool_filter).await
            {
                let changes = &self.lookups.indexer.changes;
                let (listed, finding) = changes.reviewed(&server.name, listed).await?;
                sync::blocking(|| finding.store()).await?;
                tools = Arc::new(listed);
            }
        }
        let tool = server.find_tool(&tools, &frame.tool)?;
        // A message about a wrong argument quotes the tool's signature.
        let note_signature = || self.lookups.note_shown(&server, [tool]);
        let arguments = bind_arguments(self.scope, &server, tool, frame.arguments)
            .inspect_err(|_| note_signature())?;
        let stray = arguments.keys().find(|name| *name != NEXT_PAGE && tool.lacks_parameter(name));
        let mut request = Request::call(&server, tool, encode_bytes(&arguments));
        let is_write = self.permission.is_write(&request);
        if is_write {
            self.require_own_work(frame.run, &format!("{}.{}", server.name, tool.name))?;
        }
        let answer = match frame.plan.filter(|_| is_write) {
            _ if is_write
                && let Some(dry_run) = self.scope.workflow().filter(|it| it.is_dry_run) =>
            {
                let listed = Box::pin(self.calls.record_for_a_dry_run(dry_run, &mut request)).await;
                match (frame.plan, listed) {
                    (Some(plan), Err(Problem { kind: ProblemKind::Deferred { .. }, .. })) => {
                        Box::pin(self.planner.record(plan, &request, &tools)).await
                    }
                    (_, listed) => listed,
                }
            }
            Some(plan) => Box::pin(self.planner.record(plan, &request, &tools)).await,
            None => self.calls.perform(request).await,
        };
        let fate = match answer.as_ref().map_err(|problem| problem.kind) {
            Ok(_) | Err(ProblemKind::Refused { .. } | ProblemKind::OutcomeUnknown) => Some("sent"),
            Err(ProblemKind::Deferred { .. }) => Some("recorded"),
            Err(_) => None,
        };
        // Warn of an unknown argument, since most servers ignore one and so answer a different
        // question.
        if let Some((stray, fate)) = stray.zip(fate) {
            note_signature();
            let (stray, signature) =
                (text::shorten(stray, 100), server.docs(tool, Detail::Summary).signature);
            self.scope.note(format!("`{stray}` was {fate}, but is not an argument of {signature}"));
        }
        answer
    }

    /// Refuses a write from a task or thread that this run did not start, so that the count of
    /// writes in an earlier reply stays final. The guest reports run 0 for work that it could not
    /// trace.
    fn require_own_work(&self, run: Option<u64>, write: &str) -> Result<()> {
        let (cause, hint) = match run.filter(|run| *run != self.run_number) {
            None => return Ok(()),
            Some(0) => (
                "the run that started its code cannot be told",
                "start that code with asyncio, threading.Thread or concurrent.futures",
            ),
            Some(_) => (
                "it comes from a task or thread that an earlier run left behind",
                "start that work again in this run; a lasting ThreadPoolExecutor may be given new work",
            ),
        };
        let cause = format!("{write} was not sent: {cause}");
        // Add a note too, since nobody may be waiting for that task or thread to see its exception.
        self.scope.note_fixed(format!("{cause}."));
        Err(Problem::new(cause).hint(hint).of_kind(ProblemKind::RunEnded))
    }

    async fn query(&self, query: Query) -> Answer {
        let Self { scope, calls, lookups, planner, .. } = self;
        let guard = self.permission.guard;
        if scope.workflow().is_some() && query.is_closed_to_workflows() {
            let cause = "a workflow cannot reach the audit log, jobs, undo or other workflows";
            return Err(Problem::new(cause).of_kind(ProblemKind::Denied));
        }
        let answer = match query {
            Query::DiscoveredServers {} => {
                let describe = |it: &Server| json!({"name": it.name, "description": it.definition().description});
                scope.server_list().servers.values().map(|server| describe(server)).collect()
            }
            Query::ListServers {} => scope.usable_servers().iter().map(|it| &*it.name).collect(),
            Query::LoadedServers {} => {
                let running = |server: &Server| server.status().link().map(|link| link.tools);
                let servers = scope.usable_servers();
                let described =
                    servers.iter().filter_map(|it| Some(lookups.describe(it, &*running(it)?)));
                return Ok(encode_bytes(&Vec::from_iter(described)));
            }
            Query::ResolveServer { server } => scope.find_server(&server)?.name.as_str().into(),
            Query::DescribeServer { server } => {
                let (server, tools) = lookups.tools(&server).await?;
                return Ok(encode_bytes(&lookups.describe(&server, &tools)));
            }
            Query::ListTools { server } => {
                let (server, tools) = lookups.tools(&server).await?;
                lookups.note_shown(&server, tools.all());
                return Ok(tools.to_json().into());
            }
            Query::ListResources { server } => {
                return calls.resources(&server, Operation::ListResources).await;
            }
            Query::ListResourceTemplates { server } => {
                return calls.resources(&server, Operation::ListResourceTemplates).await;
            }
            Query::ReadResource { server, uri } => {
                return calls.resources(&server, Operation::ReadResource(&uri)).await;
            }
            Query::AuditLog(selection) => {
                let _ = self.audit.flush().await;
                let entries = self.audit.recent.lock().select(&selection);
                guard
                    .session
                    .take_in_text(&Label::strictest(entries.iter().flat_map(|it| it.label())));
                json!(entries)
            }
            Query::History { limit, is_for_a_hint } => {
                let _ = self.audit.flush().await;
                let (settings, session) =
                    (scope.settings.clone(), scope.submission.script.session.clone());
                let id = self.installs.session_id.to_owned();
                let reading = move || history::earlier_runs(&settings, &session, &id, limit);
                let runs = sync::blocking(reading).await?;
                for run in runs.iter().filter(|_| !is_for_a_hint) {
                    guard.session.take_in_text(&run.label);
                    // Earlier code is mostly fetched in order to run it again.
                    guard.session.take_in_code(&run.code_label);
                }
                json!(runs)
            }
            Query::ProjectsRead { is_code } => {
                guard.note_projects_read(is_code).await;
                Value::Null
            }
            Query::ToolDocs { server, tool, detail } => {
                return Ok(encode_bytes(
                    &lookups.tool_docs(&server, tool.as_deref(), detail).await?,
                ));
            }
            // Take the schema from the running server: with a stale cached one, a file could be
            // sent as just its name.
            Query::InputSchema { server, tool } => {
                let server = scope.server(&server)?;
                let tools = scope.link(&server).await?.tools;
                server.find_tool(&tools, &tool)?.parsed()["inputSchema"].take()
            }
            Query::ToolHelp { server, tool } => lookups.tool_help(&server, &tool).await?,
            Query::Search { query, limit, detail, mut saved } => {
                saved.splice(..0, self.workflows.searchable().await);
                json!(lookups.search(&query, limit, detail, &saved).await?)
            }
            Query::Shape { outlines } => shape(outlines).await?.into(),
            Query::Display { base64 } => {
                let images = &mut self.end_requests.lock().images;
                images.push(Image::admit(&base64, images)?);
                Value::Null
            }
            Query::Deliver(step) => self.deliveries.take_step(step).await?,
            Query::LastOutput {} => return Ok(self.output.last_as_json()),
            Query::Install { requirements } => self.installs.install(&requirements).await?,
            Query::CreatePlan {} => planner.create().await?.into(),
            Query::Plan { id, run, action } => {
                self.require_own_work(run, &format!("the rest of plan {id}"))?;
                return planner.act(id, action).await;
            }
            Query::Plans {} => json!(planner.list().await?),
            Query::Jobs {} => {
                let jobs = self.jobs.clone();
                let jobs = sync::blocking(move || jobs.list()).await??;
                guard.session.take_in_text(&Label::strictest(jobs.iter().map(|job| &job.label)));
                json!(jobs)
            }
            Query::CancelJob { id } => {
                let jobs = self.jobs.clone();
                sync::blocking(move || jobs.cancel(&id)).await??.into()
            }
            Query::Undo { id, paths, run } => {
                self.require_own_work(run, "the undo")?;
                undoing::undo(scope, guard, id, paths).await?
            }
            Query::Workflows {} => self.workflows.list().await?,
            Query::ProposeWorkflow(request) => Box::pin(self.workflows.propose(*request)).await?,
            Query::RunWorkflow { name, arguments, run, plan } => {
                let invocation =
                    Box::pin(self.workflows.invocation(name, arguments, plan.is_some())).await?;
                if invocation.workflow.access().may_write() {
                    self.require_own_work(
                        run,
                        &format!("the call of workflow {}", invocation.workflow.name),
                    )?;
                }
                Box::pin(self.workflows.run(invocation)).await?
            }
            Query::WorkflowResult { value } => {
                scope.workflow().inspect(|invocation| *invocation.result.lock() = value);
                Value::Null
            }
            Query::Manual {} => MANUAL.into(),
            Query::Reset {} => {
                self.end_requests.lock().reset = true;
                Value::Null
            }
        };
        Ok(encode_bytes(&answer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::plans::PlanStep;
    use crate::sandbox::frames::{GuestTag, HostTag};

    #[test]
    fn the_guest_declares_the_same_messages() {
        let sets = include_str!("../../guest/protocol.py").split("= Literal[").skip(1);
        let declared = sets.map(|set| Vec::from_iter(set.split('"').skip(1).step_by(2)));
        let (tags, plans) =
            ([GuestTag::VARIANTS, HostTag::VARIANTS], [PlanAction::VARIANTS, PlanStep::VARIANTS]);
        let queries = [Query::VARIANTS, DeliveryStep::VARIANTS];
        assert_eq!(Vec::from_iter(declared), [tags, queries, plans].concat());
    }
}
