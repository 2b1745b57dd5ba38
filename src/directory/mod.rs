//! The discovered servers, as the Registry publishes them for everybody to read.

pub mod indexer;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::Semaphore;

use crate::base::problem::{Problem, Result};
use crate::base::sync::Lock;
use crate::base::text;
use crate::catalog::alias::{self, Aliases};
use crate::catalog::docs::{Detail, ToolDocs};
use crate::catalog::{Tool, ToolSet};
use crate::discovery::{Definition, Discovery, Endpoint};
use crate::messages::Address;
use crate::messages::upstream::{Link, Purpose, UpstreamMessage};
use crate::policy::Subject;
use crate::request::Origin;
use crate::upstream::Connection;

/// How many servers are started side by side just to learn their tools.
pub const STARTED_AT_ONCE: usize = 4;
const SLOW_START: Duration = Duration::from_secs(5);
const REMEMBERED_USERS: usize = 256;

pub struct Directory {
    /// Zero until the first discovery.
    pub generation: u64,
    pub discovery: Arc<Discovery>,
    pub aliases: Aliases,
    pub servers: IndexMap<String, Arc<Server>>,
    by_alias: HashMap<String, Arc<Server>>,
}

impl Default for Directory {
    fn default() -> Self {
        Self::new(0, Arc::default(), Aliases::for_servers(), IndexMap::new())
    }
}

/// Usable servers go first, so that an untrusted project file cannot take a user's alias.
pub fn assign_aliases(aliases: &mut Aliases, discovery: &Discovery) {
    let (unusable, usable): (Vec<_>, Vec<_>) = discovery
        .servers
        .values()
        .partition(|server| matches!(server.launch.endpoint, Endpoint::Unusable(_)));
    for servers in [usable, unusable] {
        aliases.assign(servers.iter().map(|server| server.name.as_str()));
    }
}

impl Directory {
    pub fn new(
        generation: u64,
        discovery: Arc<Discovery>,
        aliases: Aliases,
        servers: IndexMap<String, Arc<Server>>,
    ) -> Self {
        let by_alias =
            servers.values().map(|server| (server.alias.clone(), server.clone())).collect();
        Self { generation, discovery, aliases, servers, by_alias }
    }

    pub fn find_all(&self, names: &[String]) -> Result<Vec<Arc<Server>>> {
        names.iter().map(|name| self.find(name)).collect()
    }

    pub fn find(&self, name_or_alias: &str) -> Result<Arc<Server>> {
        let found = self.servers.get(name_or_alias).or_else(|| self.by_alias.get(name_or_alias));
        found.cloned().ok_or_else(|| {
            if self.aliases.get(name_or_alias).is_some() {
                return Problem::new(format!(
                    "MCP server '{name_or_alias}' is no longer configured"
                ));
            }
            let hint = alias::suggest(name_or_alias, self.servers.keys().map(String::as_str))
                .unwrap_or_else(|| {
                    let none = "no servers are configured; the user can add one in ~/MCPs/*.json";
                    if self.servers.is_empty() {
                        none
                    } else {
                        "runtime.discovered_servers() lists them"
                    }
                    .to_owned()
                });
            Problem::new(format!("Unknown MCP server '{}'", text::shorten(name_or_alias, 100)))
                .hint(hint)
        })
    }
}

/// One server. Its actor keeps the status up to date, so that runs need not ask.
pub struct Server {
    pub name: String,
    pub alias: String,
    pub actor: Address<UpstreamMessage>,
    pub status: Lock<ServerStatus>,
    /// How often it has ended unasked, or been restarted by the user.
    pub restarts: AtomicU64,
    /// For the latest sessions to use it, what `restarts` was then.
    pub users: Lock<IndexMap<String, u64>>,
}

pub struct ServerStatus {
    pub definition: Arc<Definition>,
    /// As last listed, which may have been by an earlier process.
    pub tools: Option<Arc<ToolSet>>,
    pub connection: Option<Arc<Connection>>,
    pub is_starting: bool,
    /// The places for calls that must not all run at once.
    pub lane: Arc<Semaphore>,
}

impl ServerStatus {
    pub fn new(definition: Definition) -> Self {
        let places = definition.launch.concurrency.map_or(1, |places| places.get().into());
        let lane = Arc::new(Semaphore::new(places));
        Self {
            definition: Arc::new(definition),
            tools: None,
            connection: None,
            is_starting: false,
            lane,
        }
    }
}

impl Server {
    pub fn definition(&self) -> Arc<Definition> {
        self.status.lock().definition.clone()
    }

    pub fn tools(&self) -> Option<Arc<ToolSet>> {
        self.status.lock().tools.clone()
    }

    pub fn subject<'a>(&'a self, tool: &'a Tool) -> Subject<'a> {
        Subject {
            server: &self.name,
            tool: &tool.name,
            server_alias: &self.alias,
            tool_alias: &tool.alias,
            claims_read_only: tool.read_only,
            claims_destructive: tool.destructive,
        }
    }

    /// Rules name a request for resources by its method, as if that were a tool that only reads.
    pub fn reading<'a>(&'a self, method: &'a str) -> Subject<'a> {
        Subject {
            server: &self.name,
            tool: method,
            server_alias: &self.alias,
            tool_alias: method,
            claims_read_only: true,
            claims_destructive: false,
        }
    }

    pub fn docs(&self, tool: &Tool, detail: Detail) -> ToolDocs {
        ToolDocs::new(&self.name, &self.alias, tool, detail)
    }

    /// `None` unless it is running.
    pub fn link(&self) -> Option<Link> {
        let status = self.status.lock();
        let connection = status.connection.clone().filter(|connection| connection.is_open())?;
        Some(Link { connection, tools: status.tools.clone()? })
    }

    /// Starts the server if need be.
    pub async fn connect(&self, origin: &Origin, purpose: Purpose) -> Result<Link> {
        let mut connecting =
            pin!(self.actor.ask(|reply| UpstreamMessage::Connect(origin.clone(), purpose, reply)));
        if let Ok(link) = tokio::time::timeout(SLOW_START, &mut connecting).await {
            return link;
        }
        let name = &self.name;
        origin
            .progress
            .report_delay(format!("Waiting for MCP server {name}, which may be downloading"));
        connecting.await
    }

    pub fn is_starting(&self) -> bool {
        self.status.lock().is_starting
    }

    pub fn restarts(&self) -> u64 {
        self.restarts.load(Ordering::Relaxed)
    }

    /// Counts as a use, so each session hears of each restart once.
    pub fn has_restarted_since_use_by(&self, session: &str) -> bool {
        let (mut users, restarts) = (self.users.lock(), self.restarts());
        if let Some(seen) = users.get_mut(session) {
            return std::mem::replace(seen, restarts) != restarts;
        }
        if users.len() == REMEMBERED_USERS {
            users.shift_remove_index(0);
        }
        users.insert(session.to_owned(), restarts);
        false
    }
}
