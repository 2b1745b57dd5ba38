//! Messages for an Upstream.

use std::sync::Arc;

use super::Reply;
use crate::base::problem::{Problem, Result};
use crate::base::request::Origin;
use crate::config::discovery::Definition;
use crate::upstream::Connection;
use crate::upstream::tools::ToolSet;

/// A running server.
#[derive(Clone)]
pub struct Link {
    pub connection: Arc<Connection>,
    pub tools: Arc<ToolSet>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The server is then kept warm.
    Use,
    /// Only its tools are wanted, so it is stopped again unless somebody uses it soon.
    Index,
}

pub enum UpstreamMessage {
    Connect(Origin, Purpose, Reply<Link>),
    Redefine(Arc<Definition>),
    /// What the cache holds for that definition.
    Recalled {
        definition: Arc<Definition>,
        tools: Arc<ToolSet>,
        reply: Reply<()>,
    },
    /// The user has asked for a fresh process or connection.
    Restart,
    /// The server has left the configuration; its calls in flight may finish.
    Retire,
    /// From the actor's own tasks. An event of an earlier generation is stale.
    Event {
        generation: u64,
        event: UpstreamEvent,
    },
}

pub enum UpstreamEvent {
    Started(Result<Link>),
    ToolsListed(Arc<ToolSet>),
    Ended(Problem),
    /// Nobody has used the server since it was started for its tools.
    Unused,
    /// It has had no request for `MCP_BRIDGE_SERVER_IDLE_TIMEOUT`.
    Idle,
    /// The backoff is over, or the previous definition's server has stopped.
    StartDue,
}
