//! The running actor tree, as the MCP server and the commands use it.

use std::sync::Arc;
use std::time::Instant;

use futures::future::join_all;
use ractor::Actor;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Span;
use tracing::field::Empty;

use crate::actors::Supervisor;
use crate::actors::backoff::Backoff;
use crate::audit::{RunDetails, RunTrail};
use crate::base::limits::WAITING_RUNS;
use crate::base::problem::{Problem, Result};
use crate::base::sync::Lock;
use crate::context::Context;
use crate::messages::session::{Job, Run, Script};
use crate::messages::sessions::SessionsMessage;
use crate::messages::upstream::Purpose;
use crate::request::asking::Question;
use crate::request::outcome::{Outcome, Status};
use crate::request::{Origin, Progress, RequestId, Step, child_span};
use crate::settings::Settings;
use crate::telemetry::{self, spans};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Server,
    OneRun,
    /// A command that reports problems itself, so that the log need not.
    Listing,
}

pub struct Bridge {
    pub context: Arc<Context>,
    /// Closed once the tree has stopped.
    stopped: watch::Receiver<()>,
    /// ractor's mailboxes have no bound, so runs are counted here, on the way in.
    waiting: WaitingRoom,
}

/// One token for each waiting run, which is cancelled when the run starts or is itself cancelled.
#[derive(Default)]
struct WaitingRoom(Lock<Vec<CancellationToken>>);

impl WaitingRoom {
    fn enter(&self, cancel: &CancellationToken) -> Option<DropGuard> {
        let mut places = self.0.lock();
        places.retain(|place| !place.is_cancelled());
        (places.len() < WAITING_RUNS).then(|| {
            let place = cancel.child_token();
            places.push(place.clone());
            place.drop_guard()
        })
    }
}

/// Who asks for a run, for its span and its audit records.
#[derive(Default)]
pub struct Client {
    pub name: String,
    pub jsonrpc_id: Option<String>,
    pub protocol_version: Option<String>,
    pub trace_context: spans::TraceContext,
}

impl Client {
    fn span(&self, request_id: &RequestId) -> Span {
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
            network.transport = "pipe",
            client = self.name,
        );
        spans::continue_trace(&span, &self.trace_context);
        span
    }
}

/// A run in progress. Dropping it cancels the run.
pub struct RunHandle {
    pub request_id: RequestId,
    span: Span,
    traces_content: bool,
    steps: mpsc::Receiver<Step>,
    outcome: oneshot::Receiver<Outcome>,
    questions: mpsc::Receiver<Question>,
    notes: Vec<String>,
    cancel: DropGuard,
}

pub enum RunEvent {
    Progress(Step),
    Question(Question),
    Finished(Outcome),
}

impl Bridge {
    /// No runtime is touched and no server started.
    pub fn start(settings: Arc<Settings>, lifetime: Lifetime) -> Self {
        let context = Arc::new(Context::new(settings, lifetime == Lifetime::Server));
        let (running, stopped) = watch::channel(());
        tokio::spawn(keep_tree_running(context.clone(), running));
        Self { context, stopped, waiting: WaitingRoom::default() }
    }

    /// Returns once the configuration has been read, which a hung disk can put off for ever.
    pub async fn configured(&self) {
        let mut directory = self.context.directory.subscribe();
        let _ = directory.wait_for(|directory| directory.generation > 0).await;
    }

    /// Runs of one session execute in the order of these calls. Invalid arguments get an outcome
    /// by the same path as any other.
    pub async fn submit(&self, script: Result<Script>, client: &Client) -> RunHandle {
        let request_id = RequestId::random();
        let span = client.span(&request_id);
        let (code, session) =
            script.as_ref().map_or(("", ""), |script| (&script.code, &script.session));
        let traces_content = self.context.settings.trace_content;
        if traces_content {
            spans::add_content(&span, "gen_ai.tool.call.arguments", code.as_bytes());
        }
        let trail =
            RunTrail::begin(&self.context.audit, &request_id, code, session, &client.name).await;
        let (step_sender, steps) = mpsc::channel(16);
        let progress = Progress::new(move |step| drop(step_sender.try_send(step)));
        let origin = Origin { request_id: request_id.clone(), span: span.clone(), progress };
        let (questions, asked) = mpsc::channel(1);
        let (reply, outcome) = oneshot::channel();
        let cancel = self.context.shutdown.child_token();
        let handle = RunHandle {
            request_id,
            span,
            traces_content,
            steps,
            outcome,
            questions: asked,
            notes: Vec::new(),
            cancel: cancel.clone().drop_guard(),
        };
        let script = script
            .and_then(|script| self.context.directory().find_all(&script.servers).map(|_| script));
        let refusal = match (script, self.waiting.enter(&cancel)) {
            (Ok(script), Some(place)) => {
                let _waiting = (place, child_span!(origin, "queue", session = script.session));
                let job = Job { origin, script, cancel, questions, untold_loss: None };
                self.context
                    .sessions
                    .send(SessionsMessage::Submit(Box::new(Run { job, trail, reply, _waiting })))
                    .await;
                return handle;
            }
            (Err(problem), _) => Outcome::failure(Status::ValidationError, &problem),
            (Ok(_), None) => {
                let problem =
                    Problem::new(format!("the limit of {WAITING_RUNS} waiting runs is reached"));
                Outcome::failure(Status::Error, &problem.hint("wait for earlier runs to finish"))
            }
        };
        tracing::info!(target: "bridge:run", parent: &origin.span, "Run refused: {}", refusal.summary());
        trail.finish(&refusal, RunDetails::default()).await;
        let _ = reply.send(refusal);
        handle
    }

    /// Waits for the servers that are starting: stopping `npx` in its first download breaks it.
    pub async fn finish_starts(&self, origin: &Origin) {
        let directory = self.context.directory();
        let starting = directory.servers.values().filter(|server| server.is_starting());
        join_all(starting.map(|server| server.connect(origin, Purpose::Index))).await;
    }

    /// Cancels the runs, and returns once sandboxes and servers are gone.
    pub async fn stop(&self) {
        self.context.shutdown.cancel();
        let _ = self.stopped.clone().changed().await;
    }
}

/// Nothing is above the Supervisor, so this restarts it, and with it the tree.
async fn keep_tree_running(context: Arc<Context>, _running: watch::Sender<()>) {
    let mut backoff = Backoff::default();
    while !context.shutdown.is_cancelled() {
        let started = Instant::now();
        if let Ok((supervisor, ended)) = Actor::spawn(None, Supervisor(context.clone()), ()).await
            && context.shutdown.run_until_cancelled(ended).await.is_none()
        {
            let _ = supervisor.stop_and_wait(None, None).await;
            return;
        }
        tracing::error!("The Supervisor failed, and restarts with all of its actors");
        context
            .shutdown
            .run_until_cancelled(tokio::time::sleep(backoff.fail(started.elapsed())))
            .await;
    }
}

impl RunHandle {
    /// Stops the run, whose outcome still comes.
    pub fn cancel(&self) {
        self.cancel.token().cancel();
    }

    pub fn add_note(&mut self, note: &str) {
        self.notes.push(note.to_owned());
    }

    /// Must not be called again after `Finished`. Cancel safe.
    pub async fn next(&mut self) -> RunEvent {
        let outcome = tokio::select! {
            biased;
            Some(step) = self.steps.recv() => return RunEvent::Progress(step),
            outcome = &mut self.outcome => outcome,
            Some(question) = self.questions.recv() => return RunEvent::Question(question),
        };
        let mut outcome = outcome.unwrap_or_else(|_| Outcome {
            notes: vec![
                "The session's state may be lost, and the code may have run in part.".to_owned(),
            ],
            ..Outcome::failure(Status::Error, &Problem::internal("session"))
        });
        outcome.notes.append(&mut self.notes);
        if outcome.status != Status::Success {
            // Not the summary, which can quote the data that the code handled.
            telemetry::mark_failed(&self.span, "tool_error", outcome.status.name());
        }
        if self.traces_content {
            spans::add_content(
                &self.span,
                "gen_ai.tool.call.result",
                outcome.printed.stdout.as_bytes(),
            );
        }
        RunEvent::Finished(outcome)
    }
}
