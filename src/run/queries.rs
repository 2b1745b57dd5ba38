//! The guest's requests other than tool calls.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::calls::Operation;
use super::gateway::Gateway;
use super::lookup::{SavedTool, describe};
use super::manual::MANUAL;
use super::plans::PlanAction;
use crate::audit::recent;
use crate::base::json::encode_bytes;
use crate::base::problem::During;
use crate::catalog::docs::Detail;
use crate::directory::Server;
use crate::request::image::Image;
use crate::sandbox::frames::Answer;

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
    ListResourceTemplates { server: String },
    ReadResource { server: String, uri: String },
    ToolDocs { server: String, tool: Option<String>, detail: Detail },
    ToolHelp { server: String, tool: String },
    Search { query: String, limit: usize, detail: Detail, saved: Vec<SavedTool> },
    Display { base64: String },
    AuditLog(recent::Filter),
    CreatePlan {},
    Plan { id: u64, action: PlanAction },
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
            Query::ResolveServer { server } => self.find_server(&server)?.name.as_str().into(),
            Query::DescribeServer { server } => {
                let server = self.server(&server)?;
                describe(&server, &*self.tools(&server).await?)
            }
            Query::ListTools { server } => {
                return Ok(self.tools(&self.server(&server)?).await?.to_json().into());
            }
            Query::ListResources { server } => {
                return self.resources(&server, Operation::ListResources).await;
            }
            Query::ListResourceTemplates { server } => {
                return self.resources(&server, Operation::ListResourceTemplates).await;
            }
            Query::ReadResource { server, uri } => {
                return self.resources(&server, Operation::ReadResource(&uri)).await;
            }
            Query::AuditLog(filter) => {
                let _ = self.context.audit.flush().await;
                json!(self.context.audit.recent.lock().select(&filter))
            }
            Query::ToolDocs { server, tool, detail } => {
                json!(self.tool_docs(&server, tool.as_deref(), detail).await?)
            }
            Query::ToolHelp { server, tool } => self.tool_help(&server, &tool).await?,
            Query::Search { query, limit, detail, saved } => {
                self.search(&query, limit, detail, &saved).await?.into()
            }
            Query::Display { base64 } => {
                let mut images = self.images.lock();
                let image = Image::admit(&base64, &images)?;
                images.push(image);
                Value::Null
            }
            Query::CreatePlan {} => self.context.plans.create(self.session).into(),
            Query::Plan { id, action } => return self.on_plan(id, action).await,
            Query::Manual {} => MANUAL.into(),
            Query::Reset {} => {
                self.request_reset();
                Value::Null
            }
        };
        Ok(encode_bytes(&answer))
    }
}
