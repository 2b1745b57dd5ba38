//! The guest's requests other than tool calls. Answers never hold a server's command or secrets.

use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::gateway::Gateway;
use super::manual::MANUAL;
use crate::catalog::ToolSet;
use crate::directory::Server;
use crate::discovery::Endpoint;
use crate::json::encode_bytes;
use crate::problem::During;
use crate::sandbox::frames::Answer;
use crate::upstream::{CallError, Caller, Connection};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Query {
    DiscoveredServers {},
    ListServers {},
    LoadedServers {},
    ResolveServer { server: String },
    DescribeServer { server: String },
    ListTools { server: String },
    ListResources { server: String },
    ReadResource { server: String, uri: String },
    Manual {},
    Reset {},
}

impl Gateway<'_> {
    pub(super) async fn query(&self, payload: Bytes) -> Answer {
        let answer = match serde_json::from_slice(&payload).during("invalid argument")? {
            Query::DiscoveredServers {} => {
                let describe = |server: &Server| json!({"name": server.name, "description": server.definition().description});
                self.context.directory().servers.values().map(|server| describe(server)).collect()
            }
            Query::ListServers {} => {
                self.usable_servers().iter().map(|server| server.name.as_str()).collect()
            }
            Query::LoadedServers {} => self
                .usable_servers()
                .iter()
                .filter_map(|server| Some(describe(server, &server.link()?.tools)))
                .collect(),
            Query::ResolveServer { server } => {
                self.context.directory().find(&server)?.name.as_str().into()
            }
            Query::DescribeServer { server } => {
                let server = self.server(&server)?;
                describe(&server, &*self.tools(&server).await?)
            }
            Query::ListTools { server } => {
                let tools = self.tools(&*self.server(&server)?).await?;
                return Ok(encode_bytes(
                    &tools.all().iter().map(|tool| &tool.definition).collect::<Vec<_>>(),
                ));
            }
            Query::ListResources { server } => {
                let list =
                    |connection: Arc<Connection>| async move { connection.list_resources().await };
                let resources = self.send(&*self.server(&server)?, &self.origin, list).await;
                return Ok(encode_bytes(&resources.map_err(CallError::into_problem)?));
            }
            Query::ReadResource { server, uri } => {
                let (caller, uri) = (&Caller { origin: self.origin.clone() }, &uri);
                let read = |connection: Arc<Connection>| async move {
                    connection.read_resource(uri, caller).await
                };
                return Ok(self
                    .send(&*self.server(&server)?, &self.origin, read)
                    .await
                    .map_err(CallError::into_problem)?
                    .json);
            }
            Query::Manual {} => MANUAL.into(),
            Query::Reset {} => {
                self.request_reset();
                Value::Null
            }
        };
        Ok(encode_bytes(&answer))
    }
}

fn describe(server: &Server, tools: &ToolSet) -> Value {
    let tools = tools.all().iter().map(|tool| {
        let definition = tool.parsed();
        let description = definition["description"].as_str().unwrap_or_default();
        json!({"name": tool.name, "alias": tool.alias, "description": description, "input_schema": definition["inputSchema"]})
    });
    let cwd = match &server.definition().launch.endpoint {
        Endpoint::Local(local) => local.cwd.as_ref().map(|cwd| cwd.display().to_string()),
        _ => None,
    };
    json!({"name": server.name, "alias": server.alias, "cwd": cwd, "tools": tools.collect::<Vec<_>>()})
}
