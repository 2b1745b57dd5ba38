//! The actor for one MCP server, which it starts on first use, keeps running, and restarts if it
//! ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::join_all;
use ractor::{Actor, ActorRef};
use tokio::sync::watch;

use super::{Handled, Ref, fault, report_to};
use crate::base::backoff::Backoff;
use crate::base::problem::{Problem, Result};
use crate::base::request::{Origin, child_span};
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::base::sync::{self, Task};
use crate::base::telemetry;
use crate::catalog::cache;
use crate::catalog::changes::ToolChanges;
use crate::catalog::servers::health::HealthRecord;
use crate::catalog::servers::{Activity, Server, ServerStatus};
use crate::config::discovery::Definition;
use crate::db::Database;
use crate::messages::Reply;
use crate::messages::upstream::{Link, Purpose, UpstreamEvent, UpstreamMessage};
use crate::upstream::tools::ToolSet;
use crate::upstream::{Connection, Connector, Era};

/// After this many failures in a row, only a use or a new definition starts the server again.
const CRASH_LOOP: u32 = 5;
const RELISTING_DEADLINE: Duration = Duration::from_secs(30);
/// How long calls may still finish when the user restarts a server. It is short, because the server
/// may be hanging.
const RESTART_GRACE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Upstream {
    pub connector: Connector,
    pub database: Database,
    pub server: Arc<Server>,
    pub status: watch::Sender<ServerStatus>,
}

enum Phase {
    Stopped,
    /// The server's old process is finishing its calls after a change of definition. A new caller
    /// starts the new process without waiting for it.
    Draining {
        _handover: Task,
    },
    /// The server will start shortly: after a backoff, or once its previous process has exited.
    Waiting {
        _timer: Task,
    },
    Starting {
        _connecting: Task,
    },
    Running {
        link: Link,
        since: Instant,
        _monitor: Task,
        /// The timer that stops a server which was started only to list its tools. Its first use
        /// cancels it.
        linger: Option<Task>,
    },
}

pub struct State {
    myself: ActorRef<UpstreamMessage>,
    status: watch::Sender<ServerStatus>,
    phase: Phase,
    generation: u64,
    era: Era,
    backoff: Backoff,
    /// Whether the server has been used for a call, and so should be kept running.
    is_wanted: bool,
    waiters: Vec<(Origin, Purpose, Reply<Link>)>,
    /// Earlier connections that are finishing their calls or shutting down.
    closing: Vec<(Arc<Connection>, Task)>,
    _retirement: Option<Task>,
}

impl Drop for State {
    fn drop(&mut self) {
        self.phase = Phase::Stopped;
        self.publish();
    }
}

impl Actor for Upstream {
    type Msg = UpstreamMessage;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: Ref<Self>, (): ()) -> Handled<State> {
        self.server.actor.bind(myself.clone());
        Ok(State {
            myself,
            status: self.status.clone(),
            phase: Phase::Stopped,
            generation: 0,
            era: Era::default(),
            backoff: Backoff::default(),
            is_wanted: false,
            waiters: Vec::new(),
            closing: Vec::new(),
            _retirement: None,
        })
    }

    async fn handle(&self, myself: Ref<Self>, message: Self::Msg, state: &mut State) -> Handled {
        fault::point("upstream");
        state.closing.retain(|(_, closing)| !closing.is_finished());
        match message {
            UpstreamMessage::Connect(origin, purpose, reply) => {
                self.on_connect(origin, purpose, reply, state)
            }
            UpstreamMessage::Redefine(definition) => {
                if self.status.send_if_modified(|status| status.redefine(definition)) {
                    self.replace("with its new definition", None, state);
                }
            }
            UpstreamMessage::Recalled { definition, tools, replaces, reply } => {
                let replaces = replaces && !matches!(state.phase, Phase::Running { .. });
                self.status.send_modify(|status| status.recall(&definition, tools, replaces));
                let _ = reply.send(Ok(()));
            }
            UpstreamMessage::Restart => {
                self.status.send_modify(ServerStatus::forget_changed_tools);
                self.status.send_modify(ServerStatus::count_restart);
                self.replace("as the user asked", Some(RESTART_GRACE), state);
            }
            UpstreamMessage::Retire => {
                state.stop();
                let cause = format!("MCP server '{}' is no longer configured", self.server.name);
                state.fail_waiters(&Problem::new(cause));
                let closing: Vec<_> =
                    state.closing.iter().map(|(connection, _)| connection.clone()).collect();
                state._retirement = Some(sync::spawn(async move {
                    join_all(closing.iter().map(|connection| drain(connection))).await;
                    myself.stop(None);
                }));
            }
            UpstreamMessage::Event { generation, .. } if generation != state.generation => {}
            UpstreamMessage::Event { event, .. } => match event {
                UpstreamEvent::StartDue => self.start(state),
                UpstreamEvent::Started(result) => self.on_started(result, state),
                UpstreamEvent::ToolsListed(tools) => {
                    if let Phase::Running { link, .. } = &mut state.phase {
                        link.tools = tools;
                    }
                }
                UpstreamEvent::Ended(reason) => self.on_ended(&reason, state),
                UpstreamEvent::Unused if !state.is_wanted => drop(state.stop()),
                UpstreamEvent::Unused => {}
                UpstreamEvent::Idle => {
                    self.status.send_modify(ServerStatus::count_restart);
                    state.is_wanted = false;
                    state.stop();
                }
            },
        }
        state.publish();
        Ok(())
    }

    async fn post_stop(&self, _: Ref<Self>, state: &mut State) -> Handled {
        state.stop();
        join_all(state.closing.iter().map(|(connection, _)| connection.close())).await;
        Ok(())
    }
}

impl Upstream {
    fn on_connect(&self, origin: Origin, purpose: Purpose, reply: Reply<Link>, state: &mut State) {
        if let Phase::Running { link, linger, .. } = &mut state.phase
            && link.connection.is_open()
        {
            if purpose == Purpose::Use {
                (state.is_wanted, *linger) = (true, None);
            }
            let link = link.clone();
            state.publish();
            let _ = reply.send(Ok(link));
            return;
        }
        origin.progress.report(format!("Starting MCP server {}", self.server.name));
        state.waiters.retain(|(_, _, reply)| !reply.is_closed());
        state.waiters.push((origin, purpose, reply));
        if matches!(state.phase, Phase::Stopped | Phase::Draining { .. }) {
            self.start(state);
        }
    }

    fn start(&self, state: &mut State) {
        state.generation += 1;
        if state.is_wanted {
            telemetry::metrics::server_restarted(&self.server.name);
        }
        let origin =
            state.waiters.first().map_or_else(Origin::background, |(origin, ..)| origin.clone());
        let (server, restart) = (&self.server.name, state.is_wanted);
        let span = child_span!(origin, "server start", server, restart);
        let (connector, definition, era) =
            (self.connector.clone(), self.server.definition(), state.era);
        // Close earlier connections first, since an old process may hold a port or a lock. One that
        // is still busy is not waited for.
        let previous = state.closing.iter().map(|(connection, _)| connection.clone());
        let previous: Vec<_> = previous.filter(|connection| !connection.is_busy()).collect();
        let health = self.health();
        let changes = self.tool_changes();
        let connecting = async move {
            join_all(previous.iter().map(|connection| connection.close())).await;
            // The span is never entered, because the connection's own tasks would inherit it and
            // keep it open.
            let result = async {
                let (connected, ()) =
                    tokio::join!(connector.connect(&definition, era), changes.prepare());
                let (connection, tools) = connected?;
                let tools = catalogue(&connector.settings, &changes, &definition, tools).await?;
                Ok(Link { connection, tools })
            };
            let result: Result<Link> = result.await;
            if let Err(problem) = &result {
                telemetry::mark_failed(&span, "start_failed", &problem.cause);
                let Problem { cause, hint, .. } = problem.for_the_user();
                tracing::warn!(parent: &span, hint, "MCP server {} failed to start: {cause}", definition.name);
                let problem = problem.clone();
                let _ = sync::blocking(move || health.note_failure(&problem)).await;
            } else {
                tracing::info!(parent: &span, "Loaded MCP server {}", definition.name);
            }
            UpstreamEvent::Started(result)
        };
        state.phase = Phase::Starting { _connecting: state.spawn(connecting) };
    }

    fn on_started(&self, result: Result<Link>, state: &mut State) {
        let link = match result {
            Ok(link) => link,
            Err(problem) => {
                let source = self.server.definition().source.display().to_string();
                let attempt =
                    format!("MCP server '{}' (from {source}) did not start", self.server.name);
                state.fail_waiters(&problem.during(attempt));
                return self.back_off(Duration::ZERO, state);
            }
        };
        state.era = link.connection.era();
        state.is_wanted |= state.waiters.iter().any(|(_, purpose, _)| *purpose == Purpose::Use);
        let monitor = self.monitor(link.connection.clone(), state);
        // Keep the server for a while after listing its tools, since a search is usually followed
        // by a call.
        let patience = self.connector.settings.index_linger;
        let linger = (!state.is_wanted).then(|| state.remind(patience, UpstreamEvent::Unused));
        state.phase =
            Phase::Running { link: link.clone(), since: Instant::now(), _monitor: monitor, linger };
        // Publish the status before replying, because a waiter on another thread reads it at once.
        state.publish();
        for (_, _, reply) in state.waiters.drain(..) {
            let _ = reply.send(Ok(link.clone()));
        }
    }

    fn monitor(&self, connection: Arc<Connection>, state: &State) -> Task {
        let (myself, generation, definition) =
            (state.myself.clone(), state.generation, self.server.definition());
        let (settings, changes) = (self.connector.settings.clone(), self.tool_changes());
        let health = self.health();
        state.spawn(async move {
            let _presence = sync::blocking(move || health.note_start()).await;
            let follow_tools = async {
                loop {
                    connection.tools_changed().await;
                    let listing = connection.list_tools_again(&definition.launch.tool_filter);
                    if let Ok(Some(tools)) = tokio::time::timeout(RELISTING_DEADLINE, listing).await
                        && let Ok(tools) = catalogue(&settings, &changes, &definition, tools).await
                    {
                        let event = UpstreamEvent::ToolsListed(tools);
                        let _ = myself.send_message(UpstreamMessage::Event { generation, event });
                    }
                }
            };
            tokio::select! {
                reason = connection.ended() => UpstreamEvent::Ended(reason),
                () = connection.idle_for(settings.server_idle_timeout.unwrap_or(Duration::MAX)) => UpstreamEvent::Idle,
                never = follow_tools => never,
            }
        })
    }

    fn tool_changes(&self) -> ToolChanges {
        ToolChanges::new(self.database.clone(), Secrets::of(&self.connector.settings))
    }

    fn health(&self) -> HealthRecord {
        HealthRecord::of(&self.server.definition(), &self.database, &self.connector.settings)
    }

    fn on_ended(&self, reason: &Problem, state: &mut State) {
        tracing::warn!("MCP server {} ended: {}", self.server.name, reason.for_the_user().cause);
        self.status.send_modify(ServerStatus::count_restart);
        let (health, reason) = (self.health(), reason.clone());
        sync::spawn_blocking(move || health.note_failure(&reason));
        let Phase::Running { since, .. } = state.phase else { return };
        state.stop();
        self.back_off(since.elapsed(), state);
    }

    fn back_off(&self, uptime: Duration, state: &mut State) {
        let delay = state.backoff.fail(uptime);
        let is_looping = state.backoff.failures() >= CRASH_LOOP;
        if !state.waiters.is_empty() && is_looping {
            return self.start(state);
        }
        if state.is_wanted && is_looping {
            tracing::warn!(
                "MCP server {} keeps failing; it rests until it is used or its definition changes",
                self.server.name
            );
        }
        state.phase = if state.is_wanted && !is_looping {
            Phase::Waiting { _timer: state.remind(delay, UpstreamEvent::StartDue) }
        } else {
            Phase::Stopped
        };
    }

    /// Restarts the server after its calls in flight have finished, or after `grace` if that is
    /// given.
    fn replace(&self, why: &str, grace: Option<Duration>, state: &mut State) {
        let previous = state.stop();
        (state.backoff, state.era) = Default::default();
        if !state.is_wanted && state.waiters.is_empty() {
            return;
        }
        tracing::info!("MCP server {} restarts {why}", self.server.name);
        let is_busy = grace.is_none() && previous.as_ref().is_some_and(|old| old.is_busy());
        // Start the new process only after the old one has ended, since that may hold a port or a
        // lock.
        let handover = state.spawn(async move {
            if let Some(old) = previous {
                let _ = tokio::time::timeout(grace.unwrap_or(Duration::MAX), old.finish_requests())
                    .await;
                old.close().await;
            }
            UpstreamEvent::StartDue
        });
        state.phase = if is_busy {
            Phase::Draining { _handover: handover }
        } else {
            Phase::Waiting { _timer: handover }
        };
    }
}

impl State {
    fn spawn(&self, work: impl Future<Output = UpstreamEvent> + Send + 'static) -> Task {
        let generation = self.generation;
        let message = move |event| UpstreamMessage::Event { generation, event };
        report_to(&self.myself, work.map(message))
    }

    fn remind(&self, delay: Duration, event: UpstreamEvent) -> Task {
        self.spawn(tokio::time::sleep(delay).map(|()| event))
    }

    /// Publishes the server's status. The connection of a server that has not been used yet is
    /// withheld, because runs would use it without telling this actor, which would then stop it.
    fn publish(&self) {
        let (activity, link) = match &self.phase {
            Phase::Running { link, .. } if self.is_wanted => {
                (Activity::Serving(link.connection.clone()), Some(link))
            }
            Phase::Running { link, .. } => (Activity::Idle, Some(link)),
            Phase::Starting { .. } => (Activity::Starting, None),
            _ => (Activity::Idle, None),
        };
        self.status
            .send_modify(|status| status.show(activity, link.map(|link| link.tools.clone())));
    }

    /// Stops using the current connection, which finishes its calls and closes in the background.
    /// Raising the generation makes its later events stale.
    fn stop(&mut self) -> Option<Arc<Connection>> {
        self.generation += 1;
        let Phase::Running { link, .. } = std::mem::replace(&mut self.phase, Phase::Stopped) else {
            return None;
        };
        let connection = link.connection.clone();
        self.closing
            .push((link.connection.clone(), sync::spawn(async move { drain(&connection).await })));
        Some(link.connection)
    }

    fn fail_waiters(&mut self, problem: &Problem) {
        for (_, _, reply) in self.waiters.drain(..) {
            let _ = reply.send(Err(problem.clone()));
        }
    }
}

async fn drain(connection: &Connection) {
    connection.finish_requests().await;
    connection.close().await;
}

/// Reviews a server's newly listed tools, and stores them in the disk cache, which also corrects a
/// stale entry.
async fn catalogue(
    settings: &Settings,
    changes: &ToolChanges,
    definition: &Arc<Definition>,
    tools: ToolSet,
) -> Result<Arc<ToolSet>> {
    let (tools, finding) = changes.reviewed(&definition.name, tools).await?;
    let tools = Arc::new(tools);
    let (cache_dir, definition, stored) =
        (settings.paths.cache_dir(), definition.clone(), tools.clone());
    let secrets = Secrets::of(settings);
    let caching = sync::blocking(move || cache::store(&cache_dir, &definition, &stored, &secrets));
    let _ = tokio::join!(sync::blocking(|| finding.store()), caching);
    Ok(tools)
}
