//! Lists the tools of servers that are not running, and keeps the search index over all servers.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join_all};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use super::searchable::{Found, Indexed, Searchable};
use super::{STARTED_AT_ONCE, Server};
use crate::base::problem::{Problem, Result};
use crate::base::request::Origin;
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::base::sync::{self, Lock};
use crate::catalog::cache;
use crate::catalog::changes::{Listing, ToolChanges};
use crate::catalog::embedding::Embedder;
use crate::config::discovery::Definition;
use crate::messages::upstream::{Purpose, UpstreamMessage};

/// Only a few servers start at once. One that takes longer than this lets the next one begin.
const TURN: Duration = Duration::from_secs(2);
/// After this long, a search retries a server that failed to start, but does not wait for it.
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// A timeout that in effect never expires, being longer than any server's own start timeout.
const UNTIL_THE_START_ENDS: Duration = Duration::from_secs(u32::MAX as u64);

/// One attempt to start a server and list its tools. It continues even after the searches that were
/// waiting for it give up.
#[derive(Clone)]
struct Attempt {
    definition: Arc<Definition>,
    restarts: u64,
    began: Instant,
    wait_until: Instant,
    outcome: Shared<BoxFuture<'static, Result<()>>>,
}

/// A server that a search could not cover, because its tools are still unknown.
pub struct Unsearched {
    pub server: Arc<Server>,
    pub problem: Problem,
    /// Whether the problem is new. It is false if an earlier search reported the same failure.
    pub is_news: bool,
}

pub struct Indexer {
    cache_dir: PathBuf,
    secrets: Secrets,
    pub changes: ToolChanges,
    patience: Duration,
    turns: Arc<Semaphore>,
    attempts: Lock<HashMap<String, Attempt>>,
    /// For each server, the failure that a search last reported in full.
    reported_failures: Lock<HashMap<String, Problem>>,
    /// For each server, the time of the cache file that [`Self::recall_latest`] last saw.
    recalled: Mutex<HashMap<String, Option<SystemTime>>>,
    latest: Mutex<Option<Arc<Searchable>>>,
    embedder: Arc<Embedder>,
}

impl Indexer {
    /// Creates the indexer. In a command it waits for every server's start to end, because a
    /// command has no later search that could find a slow server.
    pub fn new(
        settings: &Settings,
        changes: ToolChanges,
        is_long_lived: bool,
        embedder: Arc<Embedder>,
    ) -> Self {
        Self {
            cache_dir: settings.paths.cache_dir(),
            secrets: Secrets::of(settings),
            changes,
            patience: if is_long_lived { settings.index_timeout } else { UNTIL_THE_START_ENDS },
            turns: Arc::new(Semaphore::new(STARTED_AT_ONCE)),
            attempts: Lock::default(),
            reported_failures: Lock::default(),
            recalled: Mutex::default(),
            latest: Mutex::default(),
            embedder,
        }
    }

    /// Loads from the disk cache the tools of those `servers` that an earlier bridge has listed.
    pub async fn recall(&self, servers: &[Arc<Server>]) {
        self.load_cached(
            servers.iter().filter(|server| server.tools().is_none()).cloned().collect(),
            false,
        )
        .await;
    }

    /// Like [`Self::recall`], but also follows what other bridges have listed since.
    pub async fn recall_latest(&self, servers: &[Arc<Server>]) {
        let (cache_dir, all) = (self.cache_dir.clone(), servers.to_vec());
        let stored_at =
            move |server: &Arc<Server>| cache::stored_at(&cache_dir, &server.definition());
        let times = sync::blocking(move || Vec::from_iter(all.iter().map(stored_at))).await;
        // Only one page at a time finds a change, so the others wait until it has been loaded.
        let mut recalled = self.recalled.lock().await;
        let is_new = |(server, time): &(&Arc<Server>, _)| {
            recalled.insert(server.name.clone(), *time) != Some(*time)
        };
        let changed = servers.iter().zip(times.unwrap_or_default()).filter(is_new);
        self.load_cached(changed.map(|(server, _)| server.clone()).collect(), true).await;
        self.recall(servers).await;
    }

    async fn load_cached(&self, servers: Vec<Arc<Server>>, replaces: bool) {
        if servers.is_empty() {
            return;
        }
        let (cache_dir, secrets) = (self.cache_dir.clone(), self.secrets.clone());
        let changes = self.changes.clone();
        let load = move |server: Arc<Server>| {
            let definition = server.definition();
            let mut tools = cache::load(&cache_dir, &definition, &secrets)?;
            changes.review(&server.name, &mut tools, Listing::Cached).store();
            Some((Arc::new(tools), definition, server))
        };
        let found = sync::blocking(move || Vec::from_iter(servers.into_iter().filter_map(load)));
        join_all(found.await.into_iter().flatten().map(|(tools, definition, server)| async move {
            server
                .actor
                .ask(|reply| UpstreamMessage::Recalled { definition, tools, replaces, reply })
                .await
        }))
        .await;
    }

    /// Lists the tools of all `servers` within the index timeout, and returns those that remain
    /// unknown, with reasons. The guard from `while_waiting` is held while a start is awaited.
    pub async fn learn<Guard>(
        &self,
        servers: &[Arc<Server>],
        origin: &Origin,
        while_waiting: impl Fn() -> Guard,
    ) -> Vec<Unsearched> {
        self.recall(servers).await;
        let unknown = servers.iter().filter(|server| server.tools().is_none());
        let waits = unknown.map(|server| {
            let attempt = self.attempt(server, origin);
            let guard = (attempt.wait_until > Instant::now() && attempt.outcome.peek().is_none())
                .then(&while_waiting);
            async move {
                let (_guard, name) = (guard, &server.name);
                match timeout_at(attempt.wait_until, attempt.outcome).await {
                    Ok(outcome) => {
                        outcome.err().map(|failure| self.report_in_full_once(server, failure))
                    }
                    Err(_) => Some(Unsearched {
                        server: server.clone(),
                        problem: Problem::new(format!("MCP server '{name}' is still starting")),
                        is_news: true,
                    }),
                }
            }
        });
        join_all(waits).await.into_iter().flatten().collect()
    }

    /// Reports a server's failure in full the first time, and as a short reminder after that.
    /// Otherwise every search would spend the model's context on the same long error.
    fn report_in_full_once(&self, server: &Arc<Server>, failure: Problem) -> Unsearched {
        let earlier = self.reported_failures.lock().insert(server.name.clone(), failure.clone());
        let is_news = earlier.as_ref() != Some(&failure);
        let reminder = format!("MCP server '{}' did not start; using it says why", server.name);
        let problem = if is_news { failure } else { Problem::new(reminder) };
        Unsearched { server: server.clone(), problem, is_news }
    }

    fn attempt(&self, server: &Arc<Server>, origin: &Origin) -> Attempt {
        let (mut attempts, definition, now) =
            (self.attempts.lock(), server.definition(), Instant::now());
        let earlier = attempts.get(&server.name).filter(|earlier| {
            earlier.definition == definition && earlier.restarts == server.status().restarts()
        });
        let wait_until =
            match earlier.map(|earlier| (earlier, earlier.outcome.clone().now_or_never())) {
                Some((earlier, Some(Err(_)))) if earlier.began.elapsed() >= RETRY_AFTER => now,
                Some((_, Some(Ok(())))) | None => now + self.patience,
                Some((earlier, _)) => return earlier.clone(),
            };
        let (turns, starting, origin) = (self.turns.clone(), server.clone(), origin.clone());
        let task = tokio::spawn(async move {
            let turn = turns.acquire().await;
            let mut connecting = std::pin::pin!(starting.connect(&origin, Purpose::Index));
            let quick = timeout(TURN, &mut connecting).await;
            drop(turn);
            if let Ok(result) = quick { result } else { connecting.await }.map(drop)
        });
        let outcome = task
            .map(|joined| joined.unwrap_or_else(|_| Err(Problem::internal("indexer"))))
            .boxed()
            .shared();
        let attempt = Attempt {
            definition,
            restarts: server.status().restarts(),
            began: now,
            wait_until,
            outcome,
        };
        attempts.insert(server.name.clone(), attempt.clone());
        attempt
    }

    /// Searches the known tools of `servers` by keywords, and semantically if a model is ready.
    pub async fn search<'a>(
        &self,
        servers: impl Iterator<Item = &'a Arc<Server>>,
        query: &str,
    ) -> Result<Found> {
        Ok(self.searchable(servers).await?.search(query, &self.embedder).await)
    }

    /// Returns the search index for `servers`, rebuilding it only if their tools have changed.
    async fn searchable<'a>(
        &self,
        servers: impl Iterator<Item = &'a Arc<Server>>,
    ) -> Result<Arc<Searchable>> {
        let current = servers.filter_map(|server| {
            let (tools, definition) = (server.tools()?, server.definition());
            Some(Indexed { tools, definition, server: server.clone() })
        });
        let current: Vec<_> = current.collect();
        let mut latest = self.latest.lock().await;
        match &*latest {
            Some(searchable) if searchable.covers(&current) => Ok(searchable.clone()),
            _ => {
                let secrets = self.secrets.clone();
                let built = sync::blocking(|| Arc::new(Searchable::new(current, secrets))).await?;
                Ok(latest.insert(built).clone())
            }
        }
    }
}
