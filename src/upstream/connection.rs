//! An open connection to a server of any kind. Nothing outside `upstream` asks which.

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
    /// The one to try first at the next start.
    pub fn era(&self) -> Era {
        match self {
            Self::Mcp(server) => server.era,
            Self::OpenApi(_) => Era::default(),
        }
    }

    /// `arguments` must be a JSON object on one line. Dropping the future cancels the call.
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

    /// The tools as they are now, or `None` if they cannot have changed or are not to be had.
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

    /// Why the connection ended, once it has.
    pub async fn ended(&self) -> Problem {
        match self {
            Self::Mcp(server) => server.ended().await,
            Self::OpenApi(_) => std::future::pending().await,
        }
    }

    /// An API holds no process or session, so there is nothing to gain by ending it.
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

    /// Each call to an API has a socket of its own, which no successor needs to wait for.
    pub async fn finish_requests(&self) {
        if let Self::Mcp(server) = self {
            server.finish_requests().await;
        }
    }

    /// Returns once the server's processes are gone.
    pub async fn close(&self) {
        if let Self::Mcp(server) = self {
            server.close().await;
        }
    }
}
