//! A handle to one configured MCP server, through which runs and commands use it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::watch;

use super::returns::Returns;
use super::status::ServerStatus;
use crate::base::problem::{Problem, ProblemKind, Result};
use crate::base::request::Origin;
use crate::base::sync::Lock;
use crate::base::{alias, text};
use crate::catalog::docs::{Detail, Entry, ToolDocs};
use crate::catalog::shape::Shape;
use crate::catalog::signature;
use crate::config::discovery::Definition;
use crate::consent::policy::Subject;
use crate::messages::Address;
use crate::messages::upstream::{Link, Purpose, UpstreamMessage};
use crate::upstream::tools::{Tool, ToolSet, Withheld};

const SLOW_START: Duration = Duration::from_secs(5);
const REMEMBERED_USERS: usize = 256;

pub struct Server {
    pub name: String,
    pub alias: String,
    pub actor: Address<UpstreamMessage>,
    pub(super) returns: Returns,
    status: watch::Receiver<ServerStatus>,
    /// For each session that recently used the server, the server's restart count at that time.
    users: Lock<IndexMap<String, u64>>,
}

impl Server {
    pub fn new(name: &str, alias: &str, status: watch::Receiver<ServerStatus>) -> Self {
        let actor = Address::new("connection to that server");
        let (returns, users) = Default::default();
        Self { name: name.into(), alias: alias.into(), actor, returns, status, users }
    }

    /// Returns another user's handle to this shared server. It has its own learned return types,
    /// since those hold the keys of that user's results.
    pub fn for_another_user(&self) -> Self {
        Self {
            actor: self.actor.clone(),
            ..Self::new(&self.name, &self.alias, self.status.clone())
        }
    }

    pub fn is_same_instance(&self, other: &Self) -> bool {
        self.status.same_channel(&other.status)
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
            client_asks: self.definition().ask_rules.asks_before(&tool.name),
        }
    }

    /// Describes a resource request to the policy. Rules name such a request by its method, as if
    /// the method were a read-only tool.
    pub fn reading<'a>(&'a self, method: &'a str) -> Subject<'a> {
        Subject {
            server: &self.name,
            tool: method,
            server_alias: &self.alias,
            tool_alias: method,
            claims_read_only: true,
            claims_destructive: false,
            client_asks: false,
        }
    }

    /// Finds the tool that code calls `name`. The error explains why there is no such tool.
    pub fn find_tool<'a>(&self, tools: &'a ToolSet, name: &str) -> Result<&'a Tool> {
        tools.find(name).ok_or_else(|| match tools.find_withheld(name) {
            Some((name, reason)) => self.why_withheld(name, reason),
            None => {
                let hint = alias::suggest(name, tools.all().iter().map(|tool| tool.alias.as_str()));
                let hint =
                    hint.unwrap_or_else(|| format!("dir(mcp_{}) lists its tools", self.alias));
                let name = text::shorten(name, 100);
                Problem::new(format!("MCP server '{}' has no tool '{name}'", self.name)).hint(hint)
            }
        })
    }

    /// Builds the error for a tool that code may not call. It suggests no other tool, since that
    /// would point to a way around the user's choice.
    fn why_withheld(&self, tool: &str, reason: Withheld) -> Problem {
        let (server, shown) = (&self.name, text::shorten(tool, 100));
        let missing = format!("MCP server '{server}' has no tool '{shown}' for code");
        let cause = match reason {
            Withheld::ForItsInterface => {
                format!("{missing}: only its own user interface may call it")
            }
            Withheld::Filtered if self.definition().launch.tool_filter.client_denies(tool) => {
                format!("the user's client denies the tool '{shown}' of MCP server '{server}'")
            }
            Withheld::Filtered => format!("{missing}: the user has switched it off in its entry"),
        };
        Problem::new(cause)
            .hint("tell the user; do not work around it")
            .of_kind(ProblemKind::Denied)
    }

    pub fn docs(&self, tool: &Tool, detail: Detail) -> ToolDocs {
        self.entry(tool).docs(detail)
    }

    pub(super) fn entry<'a>(&'a self, tool: &'a Tool) -> Entry<'a> {
        Entry {
            server: &self.name,
            server_alias: &self.alias,
            tool,
            definition: tool.parsed(),
            learned: self.returns.of(&self.definition(), tool),
            also_on: Vec::new(),
        }
    }

    /// Whether the tool declares that it returns a list or an object, or has recently returned one.
    pub fn gives_json(&self, tool: &Tool) -> bool {
        let learned = self.returns.of(&self.definition(), tool);
        learned.as_ref().is_some_and(Shape::has_json) || signature::declares_json(&tool.parsed())
    }

    /// Returns a connection to the server, starting the server if it is not running.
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

    /// Whether the server has restarted since `session` last used it. Asking counts as a use, so
    /// each session is told of each restart once.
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
