//! One user's part of the bridge, as the MCP server and the commands use it. It holds only that
//! user's handles, so it cannot reach another user's sessions, plans, servers or records.

pub mod diagnosis;
pub mod disk_usage;
mod handle;
mod job_watcher;
mod jobs;
pub mod scheduler;
mod time_limit;
mod unreported;
pub mod users;
mod workflows;

use std::sync::Arc;

use futures::future::join_all;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tracing::Span;
use tracing::field::Empty;

pub use self::handle::{RunEvent, RunHandle};
pub use self::job_watcher::JobWatcher;
pub use self::jobs::Jobs;
pub use self::unreported::{Report, UnreportedRuns};
use crate::audit::{AuditQueue, RunDetails, RunTrail, history};
use crate::base::framing::Pool;
use crate::base::limits::WAITING_RUNS;
use crate::base::problem::{Problem, Result};
use crate::base::request::asking::ApprovalPage;
use crate::base::request::outcome::{Outcome, Status};
use crate::base::request::{Origin, Progress, RequestId, child_span};
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::base::sync::Lock;
use crate::base::telemetry::spans;
use crate::base::{json, text};
use crate::catalog::servers::ServerList;
use crate::catalog::servers::indexer::Indexer;
use crate::catalog::servers::learner::Learner;
use crate::consent::guard::{Conversation, Guard};
use crate::consent::policy::Rules;
use crate::files::grants::Grants;
use crate::files::packages::Packages;
use crate::jobs::{JobRecord, RunProgress};
use crate::messages::Address;
use crate::messages::session::{DEFAULT_SESSION, QueuedRun, Script, Submission};
use crate::messages::sessions::SessionsMessage;
use crate::messages::upstream::Purpose;
use crate::run::workflow::WorkflowRunner;
use crate::run::{Runner, Storage};
use crate::sandbox::{Copies, Sandbox};
use crate::upstream::roots::Roots;
use crate::workflows::{Invocation, Trigger};

pub struct Tenant {
    pub roots: Roots,
    pub jobs: Jobs,
    pub unreported: UnreportedRuns,
    runner: Arc<Runner>,
    sessions: Address<SessionsMessage>,
    /// Limits the waiting runs as they are submitted, because ractor's mailboxes have no bound.
    waiting: WaitingRuns,
    /// Tracks the runs whose outcome somebody still waits for, including jobs.
    runs: TaskTracker,
}

/// One token for each waiting run, which is cancelled when the run starts or is itself cancelled.
#[derive(Default)]
struct WaitingRuns(Lock<Vec<CancellationToken>>);

impl WaitingRuns {
    fn enter(&self, cancel: &CancellationToken) -> Result<DropGuard> {
        if cancel.is_cancelled() {
            let cause =
                "the code did not run, because the bridge is stopping or the token was revoked";
            return Err(Problem::new(cause));
        }
        let mut places = self.0.lock();
        places.retain(|place| !place.is_cancelled());
        if places.len() >= WAITING_RUNS {
            let problem =
                Problem::new(format!("the limit of {WAITING_RUNS} waiting runs is reached"));
            return Err(problem.hint("wait for earlier runs to finish"));
        }
        let place = cancel.child_token();
        places.push(place.clone());
        Ok(place.drop_guard())
    }
}

/// The client that asks for a run, as recorded in the run's span and audit records.
#[derive(Default)]
pub struct Requester {
    pub name: String,
    /// What its model has been shown.
    pub conversation: Arc<Conversation>,
    pub is_at_a_terminal: bool,
    /// Set if the person is asked in their browser, because the client cannot ask them.
    pub approval_page: Option<ApprovalPage>,
    /// The client's MCP session over HTTP, which tells one user's client windows apart.
    pub window: Option<u64>,
    pub jsonrpc_id: Option<String>,
    pub protocol_version: Option<String>,
    pub trace_context: spans::TraceContext,
}

impl Requester {
    /// Returns the key of the named session. Each client window has its own default session, while
    /// sessions with other names are shared between windows.
    fn session_key_for(&self, session: &str) -> String {
        match self.window.filter(|_| session == DEFAULT_SESSION) {
            Some(window) => format!("{session} of window {window}"),
            None => session.to_owned(),
        }
    }

    fn span(&self, request_id: &RequestId, user: Option<&str>) -> Span {
        let span = tracing::info_span!(
            parent: None,
            "tools/call run_python",
            request_id = request_id.as_str(),
            otel.kind = "server",
            otel.status_description = Empty,
            "error.type" = Empty,
            mcp.method.name = "tools/call",
            mcp.protocol.version = self.protocol_version,
            gen_ai.tool.name = "run_python",
            gen_ai.operation.name = "execute_tool",
            jsonrpc.request.id = self.jsonrpc_id,
            network.transport = if user.is_some() { "tcp" } else { "pipe" },
            user.name = user,
            client = self.name,
        );
        spans::continue_trace(&span, &self.trace_context);
        span
    }
}

impl Tenant {
    pub fn new(
        runner: Arc<Runner>,
        roots: Roots,
        jobs: Jobs,
        sessions: Address<SessionsMessage>,
    ) -> Self {
        Self {
            roots,
            jobs,
            unreported: UnreportedRuns::default(),
            runner,
            sessions,
            waiting: WaitingRuns::default(),
            runs: TaskTracker::new(),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.runner.mounts().settings
    }

    pub fn server_list(&self) -> Arc<ServerList> {
        self.runner.tools().server_list.borrow().clone()
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.runner.tools().rules.borrow().clone()
    }

    pub fn guard(&self) -> &Guard {
        self.runner.guard()
    }

    pub fn grants(&self) -> Arc<Grants> {
        self.runner.mounts().folders.latest()
    }

    pub fn follow_server_list(&self) -> watch::Receiver<Arc<ServerList>> {
        self.runner.tools().server_list.clone()
    }

    pub fn follow_rules(&self) -> watch::Receiver<Arc<Rules>> {
        self.runner.tools().rules.clone()
    }

    /// Returns the byte budget for this user's large requests.
    pub fn requests(&self) -> Pool {
        self.runner.mounts().requests.clone()
    }

    pub fn close_window(&self, window: u64) {
        let session_key = Requester { window: Some(window), ..Requester::default() }
            .session_key_for(DEFAULT_SESSION);
        self.unreported.abandon(&session_key);
        self.sessions.tell(SessionsMessage::Abandoned(session_key));
    }

    pub fn has_runs(&self) -> bool {
        !self.runs.is_empty()
    }

    pub async fn finish_runs(&self) {
        self.runs.close();
        self.runs.wait().await;
    }

    /// Cancels the tenant's runs, and ends its sessions and servers.
    pub fn stop(&self) {
        self.runner.shutdown().cancel();
    }

    pub fn storage(&self) -> &Storage {
        self.runner.storage()
    }

    pub fn indexer(&self) -> &Indexer {
        &self.runner.tools().indexer
    }

    pub fn learner(&self) -> &Arc<Learner> {
        &self.runner.tools().learner
    }

    pub fn audit(&self) -> &Arc<AuditQueue> {
        self.runner.audit()
    }

    /// Starts a sandbox that belongs to no session.
    pub async fn sandbox(&self, origin: &Origin) -> Result<Sandbox> {
        self.runner.acquire_sandbox(origin).await
    }

    pub async fn compile_packages(
        &self,
        packages: &Packages<'_>,
        copies: &Copies,
        origin: &Origin,
    ) {
        self.runner.compile_packages(packages, copies, origin).await
    }

    /// Waits until the configuration has first been read. If the disk hangs, this never returns.
    pub async fn configured(&self) {
        let _ = self
            .runner
            .tools()
            .server_list
            .clone()
            .wait_for(|server_list| server_list.generation > 0)
            .await;
    }

    /// Submits a run. A session's runs execute in the order submitted. Invalid arguments get their
    /// outcome through the returned handle, like any other run.
    pub async fn submit(&self, script: Result<Script>, client: &Requester) -> RunHandle {
        self.submit_with(script, None, client).await
    }

    /// Submits a run, whose script is the source of `workflow` if that is set.
    async fn submit_with(
        &self,
        script: Result<Script>,
        workflow: Option<Arc<Invocation>>,
        client: &Requester,
    ) -> RunHandle {
        let request_id = workflow.as_ref().map_or_else(RequestId::random, |it| it.id.clone());
        let user = self.settings().principal.user_name();
        let span = client.span(&request_id, user);
        let (code, session) =
            script.as_ref().map_or(("", ""), |script| (&script.code, &script.session));
        let traces_content = self.settings().trace_content;
        if traces_content {
            spans::add_content(&span, "gen_ai.tool.call.arguments", code.as_bytes());
        }
        let (secrets, key) =
            (Secrets::of(self.settings()), history::session_key(session, self.settings()));
        // Of a workflow's run, the model has written only the arguments.
        let arguments = workflow.as_ref().map(|it| json::encode(&it.arguments));
        let code_label = client.conversation.label_code(arguments.as_deref().unwrap_or(code)).await;
        let trail = RunTrail::begin(
            self.audit(),
            &request_id,
            code,
            code_label.clone(),
            session,
            &client.name,
            key,
        )
        .await;
        let (step_sender, steps) = mpsc::channel(16);
        let progress = Progress::new(move |step| drop(step_sender.try_send(step)));
        let origin = Origin {
            request_id: request_id.clone(),
            span: span.clone(),
            progress,
            user: user.map(Into::into),
        };
        let (questions, asked) = mpsc::channel(1);
        let (reply, outcome) = oneshot::channel();
        let cancel = self.runner.shutdown().child_token();
        let run_progress = Arc::new(RunProgress::new(code_label.clone()));
        let record = JobRecord {
            is_cut_off: false,
            request_id: request_id.clone(),
            session: session.to_owned(),
            client: client.name.clone(),
            code: text::shorten(&secrets.redact(text::first_chars(code, 5000)), 200).into_owned(),
            started_at: jiff::Timestamp::now(),
            was_cancelled: false,
            outcome: Outcome::default(),
        };
        let session_key = client.session_key_for(session);
        let room = match &workflow {
            Some(_) => Ok(()),
            None => self.jobs.check_room_for(&session_key, self.settings().max_sessions),
        };
        if workflow.as_ref().is_none_or(|it| it.trigger == Trigger::Model) {
            self.unreported.add(request_id.clone(), session_key.clone(), run_progress.clone());
        }
        if workflow.is_some() {
            self.unreported.abandon(&session_key);
        }
        let mut handle = RunHandle {
            secrets,
            run_progress: run_progress.clone(),
            record,
            session_key: session_key.clone(),
            _counted: self.runs.token(),
            request_id,
            span,
            traces_content,
            steps,
            outcome,
            questions: asked,
            notes: Vec::new(),
            advice_on_timeout: None,
            cancel: cancel.clone().drop_guard(),
        };
        let script =
            script.and_then(|script| self.server_list().find_all(&script.servers).map(|_| script));
        let place = room.and_then(|()| self.waiting.enter(&cancel));
        let refusal = match (script, place) {
            (Ok(script), Ok(place)) => {
                handle.advice_on_timeout = time_limit::advice_on_timeout(
                    &script,
                    client.is_at_a_terminal,
                    self.settings(),
                )
                .filter(|_| workflow.is_none());
                if let Some(note) = time_limit::note_on_clamping(&script, self.settings()) {
                    origin.progress.report_delay(&note);
                    // A terminal has already shown this as progress, but a model sees only replies,
                    // so it gets a note.
                    handle.notes.extend((!client.is_at_a_terminal).then_some(note));
                }
                if script.is_background {
                    run_progress.detach();
                }
                let _waiting = (place, child_span!(origin, "queue", session = script.session));
                let conversation = client.conversation.clone();
                let approval_page = client.approval_page.clone();
                let (is_at_a_terminal, client) = (client.is_at_a_terminal, client.name.clone());
                let submission = Submission {
                    origin,
                    script,
                    workflow: workflow.clone(),
                    session_key,
                    client,
                    conversation,
                    code_label,
                    is_at_a_terminal,
                    run_progress,
                    cancel,
                    questions,
                    approval_page,
                    untold_loss: None,
                };
                if let Some(invocation) = workflow {
                    let running = WorkflowRunner::new(&self.runner, invocation)
                        .execute(submission, trail, _waiting);
                    self.jobs.tasks.spawn(async move { reply.send(running.await).is_ok() });
                    return handle;
                }
                let run = Box::new(QueuedRun { submission, trail, reply, _waiting });
                self.sessions.send(SessionsMessage::Submit(run)).await;
                return handle;
            }
            (Err(problem), _) => Outcome::failure(Status::ValidationError, &problem),
            (_, Err(problem)) => Outcome::failure(Status::Error, &problem),
        };
        tracing::info!(target: "bridge:run", parent: &origin.span, "Run refused: {}", refusal.summary());
        trail.finish(&refusal, RunDetails::default()).await;
        let _ = reply.send(refusal);
        handle
    }

    /// Waits for the servers that are still starting, because stopping `npx` during its first
    /// download leaves it broken.
    pub async fn finish_starts(&self, origin: &Origin) {
        let server_list = self.server_list();
        let starting = server_list.servers.values().filter(|server| server.status().is_starting());
        join_all(starting.map(|server| server.connect(origin, Purpose::Index))).await;
    }
}
