//! One user's servers, as the Registry publishes them, and the search over their tools.

pub mod health;
pub mod hits;
pub mod indexer;
pub mod learner;
pub mod restarts;
mod returns;
mod searchable;
mod server;
mod status;

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

pub use self::server::Server;
pub use self::status::{Activity, ServerStatus};
use crate::base::alias::{self, Aliases};
use crate::base::problem::{Problem, Result};
use crate::base::text;
use crate::config::discovery::{Discovery, Endpoint, Skipped};

/// How many servers may be starting at once just to have their tools listed.
pub const STARTED_AT_ONCE: usize = 4;

pub struct ServerList {
    /// The version of this list, which is zero until the configuration has first been read.
    pub generation: u64,
    pub discovery: Arc<Discovery>,
    pub aliases: Aliases,
    pub servers: IndexMap<String, Arc<Server>>,
    by_alias: HashMap<String, Arc<Server>>,
}

impl Default for ServerList {
    fn default() -> Self {
        Self::new(0, Arc::default(), Aliases::for_servers(), IndexMap::new())
    }
}

/// Gives each server a Python alias. Usable servers go first, so that an untrusted project file
/// cannot take the alias of one of the user's servers.
pub fn assign_aliases(aliases: &mut Aliases, discovery: &Discovery) {
    let (unusable, usable): (Vec<_>, Vec<_>) = discovery
        .servers
        .values()
        .partition(|server| matches!(server.launch.endpoint, Endpoint::Unusable(_)));
    for servers in [usable, unusable] {
        aliases.assign(servers.iter().map(|server| server.name.as_str()));
    }
}

impl ServerList {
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
        found.cloned().ok_or_else(|| self.why_missing(name_or_alias))
    }

    fn why_missing(&self, name: &str) -> Problem {
        let is_it = |it: &&Skipped| it.name == name || alias::alias_of(&it.name) == name;
        if let Some(Skipped { name, reason, .. }) = self.discovery.skipped.iter().find(is_it) {
            return Problem::new(format!("MCP server '{name}' is not available: {reason}"))
                .hint("tell the user; `mcp-bridge servers` shows where it is defined");
        }
        if self.aliases.get(name).is_some() {
            return Problem::new(format!("MCP server '{name}' is no longer configured"));
        }
        let usual = match self.servers.len() {
            0 => "no servers are configured; the user can add one in ~/MCPs/*.json",
            _ => "runtime.discovered_servers() lists them",
        };
        let nearest = alias::suggest(name, self.servers.keys().map(String::as_str));
        let problem = Problem::new(format!("Unknown MCP server '{}'", text::shorten(name, 100)));
        problem.hint(nearest.unwrap_or(usual.to_owned()))
    }
}
