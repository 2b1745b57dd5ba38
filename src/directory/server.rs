//! One server, as runs and commands see it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::watch;

use super::returns::Returns;
use super::status::ServerStatus;
use crate::base::problem::Result;
use crate::base::sync::Lock;
use crate::catalog::docs::{Detail, ToolDocs};
use crate::catalog::{Tool, ToolSet};
use crate::discovery::Definition;
use crate::messages::Address;
use crate::messages::upstream::{Link, Purpose, UpstreamMessage};
use crate::policy::Subject;
use crate::request::Origin;

const SLOW_START: Duration = Duration::from_secs(5);
const REMEMBERED_USERS: usize = 256;

pub struct Server {
    pub name: String,
    pub alias: String,
    pub actor: Address<UpstreamMessage>,
    pub(super) returns: Returns,
    status: watch::Receiver<ServerStatus>,
    /// For the latest sessions to use it, how often it had restarted by then.
    users: Lock<IndexMap<String, u64>>,
}

impl Server {
    pub fn new(name: &str, alias: &str, status: watch::Receiver<ServerStatus>) -> Self {
        let actor = Address::new("connection to that server");
        let (returns, users) = Default::default();
        Self { name: name.into(), alias: alias.into(), actor, returns, status, users }
    }

    pub fn status(&self) -> watch::Ref<'_, ServerStatus> {
        self.status.borrow()
    }

    pub fn definition(&self) -> Arc<Definition> {
        self.status().definition().clone()
    }

    pub fn tools(&self) -> Option<Arc<ToolSet>> {
        self.status().tools()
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
        let learned = self.returns.of(&self.definition(), tool);
        ToolDocs::new(&self.name, &self.alias, tool, detail).returning(learned)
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

    /// Counts as a use, so each session hears of each restart once.
    pub fn has_restarted_since_use_by(&self, session: &str) -> bool {
        let (mut users, restarts) = (self.users.lock(), self.status().restarts());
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
