//! An open connection to an MCP server or an HTTP API. Code outside `upstream` treats both alike.

use std::time::Duration;

use bytes::Bytes;
use serde_json::value::RawValue;

use super::handler::{Caller, Era};
use super::mcp_connection::McpConnection;
use super::openapi::Api;
use super::operations::ToolResult;
use crate::base::problem::{Problem, ProblemKind, Result};
use crate::config::discovery::ToolFilter;
use crate::upstream::tools::ToolSet;

pub enum Connection {
    Mcp(Box<McpConnection>),
    OpenApi(Box<Api>),
}

impl Connection {
    /// Returns this connection's protocol era, which is the one to try first at the server's next
    /// start.
    pub fn era(&self) -> Era {
        match self {
            Self::Mcp(server) => server.era,
            Self::OpenApi(_) => Era::default(),
        }
    }

    /// Calls a tool. `arguments` must be a JSON object on one line. Dropping the future cancels the
    /// call.
    pub async fn call_tool(
        &self,
        tool: &str,
        arguments: Bytes,
        caller: &Caller,
    ) -> Result<ToolResult> {
        match self {
            Self::Mcp(server) => server.call_tool(tool, arguments, caller).await,
            Self::OpenApi(api) => api.call(tool, &arguments, caller.origin.user.clone()).await,
        }
    }

    /// Lists the server's tools again. Returns `None` if the listing fails, or for an HTTP API,
    /// whose tools cannot change.
    pub async fn list_tools_again(&self, filter: &ToolFilter) -> Option<ToolSet> {
        match self {
            Self::Mcp(server) => server.list_tools(filter).await.ok(),
            Self::OpenApi(_) => None,
        }
    }

    pub async fn list_resources(&self) -> Result<Vec<Box<RawValue>>> {
        match self {
            Self::Mcp(server) => server.list_resources().await,
            Self::OpenApi(_) => Ok(Vec::new()),
        }
    }

    pub async fn list_resource_templates(&self) -> Result<Vec<Box<RawValue>>> {
        match self {
            Self::Mcp(server) => server.list_resource_templates().await,
            Self::OpenApi(_) => Ok(Vec::new()),
        }
    }

    pub async fn read_resource(&self, uri: &str, caller: &Caller) -> Result<ToolResult> {
        match self {
            Self::Mcp(server) => server.read_resource(uri, caller).await,
            Self::OpenApi(_) => {
                Err(Problem::new("it has no resources").of_kind(ProblemKind::NotSent))
            }
        }
    }

    pub fn is_open(&self) -> bool {
        match self {
            Self::Mcp(server) => server.is_open(),
            Self::OpenApi(_) => true,
        }
    }

    pub fn is_busy(&self) -> bool {
        match self {
            Self::Mcp(server) => server.is_busy(),
            Self::OpenApi(_) => false,
        }
    }

    /// Waits until the connection ends, and returns the reason.
    pub async fn ended(&self) -> Problem {
        match self {
            Self::Mcp(server) => server.ended().await,
            Self::OpenApi(_) => std::future::pending().await,
        }
    }

    /// Waits until the connection has been idle for `time`. For an HTTP API this never returns,
    /// since it holds no process or session that closing would free.
    pub async fn idle_for(&self, time: Duration) {
        match self {
            Self::Mcp(server) => server.idle_for(time).await,
            Self::OpenApi(_) => std::future::pending().await,
        }
    }

    pub async fn tools_changed(&self) {
        match self {
            Self::Mcp(server) => server.tools_changed().await,
            Self::OpenApi(_) => std::future::pending().await,
        }
    }

    /// Waits for an MCP server's pending requests. An HTTP API needs no wait, since each call has
    /// its own socket, which a replacement connection does not disturb.
    pub async fn finish_requests(&self) {
        if let Self::Mcp(server) = self {
            server.finish_requests().await;
        }
    }

    /// Closes the connection, and returns once a local server's processes are gone.
    pub async fn close(&self) {
        if let Self::Mcp(server) = self {
            server.close().await;
        }
    }
}
