//! Learns the return types of one user's tools from their results. A call only queues its result,
//! which the blocking pool reads later. Results that do not fit in the queue are dropped.

use std::collections::VecDeque;
use std::mem::{replace, take};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Server;
use crate::base::limits::{KIB, MIB};
use crate::base::records::RecordFolder;
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::base::sync::{self, Lock};
use crate::base::text;
use crate::catalog::shape::history::{History, REMEMBERED_RESULTS};
use crate::catalog::shape::reading::Reader;
use crate::catalog::shape::{Vocabulary, result};
use crate::catalog::{cache, signature};
use crate::config::discovery::Definition;
use crate::upstream::tools::{Tool, ToolSet};

/// How long results are batched before they are read. The delay spares a loop of calls many thread
/// switches, and keeps reading from competing with a result's delivery. It is short because queued
/// results hold part of the byte budget.
const GATHERING: Duration = Duration::from_millis(100);
const LARGE_BYTES: usize = 256 * KIB;
const BETWEEN_LARGE_RESULTS: Duration = Duration::from_secs(1);
const HELD_BYTES: usize = 24 * MIB;
const ARGUMENT_BYTES: usize = 16 * KIB;
const WAITING_TOOLS: usize = 256;
const STOP_DEADLINE: Duration = Duration::from_secs(1);

pub struct Learner {
    folder: PathBuf,
    secrets: Secrets,
    inbox: Lock<Inbox>,
    /// This lock is held while results are read, so that its next holder sees the learned types.
    turn: Arc<Mutex<()>>,
    tasks: TaskTracker,
    shutdown: CancellationToken,
}

#[derive(Default)]
struct Inbox {
    queued: Vec<RecentCalls>,
    /// The total size of the results that are queued or being read.
    held_bytes: usize,
    is_gathering: bool,
    /// The server, tool and time of each large result queued recently, to limit how often one is
    /// read.
    large: Vec<(String, String, Instant)>,
}

/// The latest calls of one tool, whose results are waiting to be read.
struct RecentCalls {
    server: Arc<Server>,
    definition: Arc<Definition>,
    tools: Arc<ToolSet>,
    tool: String,
    calls: VecDeque<Call>,
}

struct Call {
    arguments: Bytes,
    result: Bytes,
}

impl Learner {
    pub fn new(settings: &Settings, tasks: TaskTracker, shutdown: CancellationToken) -> Arc<Self> {
        let (folder, (inbox, turn)) = (settings.paths.shapes_dir(), Default::default());
        Arc::new(Self { folder, secrets: Secrets::of(settings), inbox, turn, tasks, shutdown })
    }

    /// Queues a successful call's result to learn from. It never waits, nor reads or copies the
    /// result.
    pub fn offer(
        self: &Arc<Self>,
        server: &Arc<Server>,
        tool: &Tool,
        arguments: &Bytes,
        result: &Bytes,
    ) {
        let arguments =
            if arguments.len() > ARGUMENT_BYTES { Bytes::new() } else { arguments.clone() };
        let (mut inbox, call) = (self.inbox.lock(), Call { arguments, result: result.clone() });
        if inbox.add(server, tool, call).is_some() && !replace(&mut inbox.is_gathering, true) {
            self.tasks.spawn(self.clone().learn_soon());
        }
    }

    async fn learn_soon(self: Arc<Self>) {
        self.shutdown.run_until_cancelled(sleep(GATHERING)).await;
        tokio::select! {
            () = self.recall(&[]) => {}
            () = async { self.shutdown.cancelled().await; sleep(STOP_DEADLINE).await } => {}
        }
    }

    /// Updates the learned return types of `servers`, from this bridge's queued results and from
    /// what other bridges have stored on disk.
    pub async fn recall(self: &Arc<Self>, servers: &[Arc<Server>]) {
        let turn = self.turn.clone().lock_owned().await;
        let queued = {
            let mut inbox = self.inbox.lock();
            inbox.is_gathering = false;
            take(&mut inbox.queued)
        };
        let stale = servers.iter().filter(|server| server.returns.is_stale(&server.definition()));
        let stale: Vec<_> = stale.cloned().collect();
        if queued.is_empty() && stale.is_empty() {
            return;
        }
        let learner = self.clone();
        let _ = sync::blocking(move || {
            let _turn = turn;
            for recent in queued {
                let bytes: usize = recent.calls.iter().map(|call| call.result.len()).sum();
                learner.learn(recent);
                learner.inbox.lock().held_bytes -= bytes;
            }
            stale.iter().for_each(|server| learner.load(server));
        })
        .await;
    }

    fn records(&self, definition: &Definition) -> RecordFolder<History> {
        RecordFolder::new(self.folder.join(cache::identity(definition)))
    }

    fn load(&self, server: &Server) {
        let definition = server.definition();
        let records = self.records(&definition);
        let stored = records.ids().into_iter().filter_map(|id| records.read(&id).ok()?);
        server.returns.load(&definition, &Vec::from_iter(stored), &self.secrets);
    }

    fn learn(&self, RecentCalls { server, definition, tools, tool, calls }: RecentCalls) {
        let tool = tools.find(&tool).filter(|tool| signature::needs_shape(&tool.parsed()));
        let Some(tool) = tool else { return };
        let (records, id) = (self.records(&definition), text::digest(&tool.name, 16));
        // The stored history is reread each time, since another bridge may have added to it.
        let (stored, fresh) = (records.read(&id).ok().flatten(), History::new(tool, &self.secrets));
        let before = stored.filter(|stored| stored.edition == fresh.edition).unwrap_or(fresh);
        let mut history = before.clone();
        let vocabulary = Vocabulary::new(Some(&tools)).without(&self.secrets);
        for Call { arguments, result } in calls {
            let reader = Reader::of_results(&vocabulary, &arguments);
            result::shape_of_data(&result, &reader).iter().for_each(|shape| history.add(shape));
        }
        server.returns.update(&definition, &history, &self.secrets);
        if history != before
            && let Err(problem) = records.write(&id, &history)
        {
            tracing::debug!("Cannot store what a tool of {} returns: {problem}", server.name);
        }
    }
}

impl Inbox {
    fn add(&mut self, server: &Arc<Server>, tool: &Tool, call: Call) -> Option<()> {
        let bytes = call.result.len();
        if self.held_bytes + bytes > HELD_BYTES {
            return None;
        }
        if bytes > LARGE_BYTES {
            self.large.retain(|(_, _, taken)| taken.elapsed() < BETWEEN_LARGE_RESULTS);
            if self.large.iter().any(|it| it.0 == server.name && it.1 == tool.name) {
                return None;
            }
            self.large.push((server.name.clone(), tool.name.clone(), Instant::now()));
        }
        let (definition, tools) = (server.definition(), server.tools()?);
        let is_its = |it: &RecentCalls| Arc::ptr_eq(&it.tools, &tools) && it.tool == tool.name;
        let place = self.queued.iter().position(is_its).or_else(|| {
            (self.queued.len() < WAITING_TOOLS).then(|| {
                let (server, tool, calls) = (server.clone(), tool.name.clone(), VecDeque::new());
                self.queued.push(RecentCalls { server, definition, tools, tool, calls });
                self.queued.len() - 1
            })
        })?;
        let calls = &mut self.queued[place].calls;
        calls.push_back(call);
        self.held_bytes += bytes;
        if calls.len() > REMEMBERED_RESULTS {
            self.held_bytes -= calls.pop_front()?.result.len();
        }
        Some(())
    }
}
