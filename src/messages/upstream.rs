//! Messages for an Upstream actor, which manages one MCP server.

use std::sync::Arc;

use super::Reply;
use crate::base::problem::{Problem, Result};
use crate::base::request::Origin;
use crate::config::discovery::Definition;
use crate::upstream::Connection;
use crate::upstream::tools::ToolSet;

/// A connection to a running server, with the tools that it listed.
#[derive(Clone)]
pub struct Link {
    pub connection: Arc<Connection>,
    pub tools: Arc<ToolSet>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The server is needed for a call, so it is kept running afterwards.
    Use,
    /// Only the server's tool list is needed, so it is stopped again unless somebody uses it soon.
    Index,
}

pub enum UpstreamMessage {
    Connect(Origin, Purpose, Reply<Link>),
    Redefine(Arc<Definition>),
    /// Offers the tools that the disk cache holds for `definition`.
    Recalled {
        definition: Arc<Definition>,
        tools: Arc<ToolSet>,
        /// Whether they take the place of the tools that are known, unless the server is running.
        replaces: bool,
        reply: Reply<()>,
    },
    /// The user has asked to restart the server, with a new process or connection.
    Restart,
    /// The server has been removed from the configuration. Its calls in flight may still finish.
    Retire,
    /// An event from one of the actor's own tasks. It is ignored if `generation` is out of date.
    Event {
        generation: u64,
        event: UpstreamEvent,
    },
}

pub enum UpstreamEvent {
    Started(Result<Link>),
    ToolsListed(Arc<ToolSet>),
    Ended(Problem),
    /// Nobody has used the server since it was started to list its tools.
    Unused,
    /// The server has had no request for `MCP_BRIDGE_SERVER_IDLE_TIMEOUT`.
    Idle,
    /// It is time to start the server: the backoff is over, or its previous process has stopped.
    StartDue,
}
