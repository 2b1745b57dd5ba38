//! Answers about servers and tools. They never hold a server's command, environment or headers.

use std::sync::Arc;

use serde_json::{Value, json};

use super::calls::find_tool;
use super::gateway::Gateway;
use crate::catalog::docs::{Detail, ToolDocs};
use crate::catalog::{ToolSet, signature};
use crate::directory::Server;
use crate::discovery::Endpoint;
use crate::problem::Result;
use crate::text;

impl Gateway<'_> {
    /// From the catalog if it has them, so that reading about a server does not start it.
    pub(super) async fn tools(&self, server: &Arc<Server>) -> Result<Arc<ToolSet>> {
        self.context.indexer.recall(std::slice::from_ref(server)).await;
        match server.tools() {
            Some(tools) => Ok(tools),
            None => Ok(self.link(server, &self.origin).await?.tools),
        }
    }

    pub(super) async fn tool_docs(
        &self,
        server: &str,
        tool: Option<&str>,
        detail: Detail,
    ) -> Result<Vec<ToolDocs>> {
        let server = self.server(server)?;
        let tools = self.tools(&server).await?;
        let chosen = match tool {
            Some(name) => std::slice::from_ref(find_tool(&server, &tools, name)?),
            None => tools.all(),
        };
        Ok(chosen.iter().map(|tool| server.docs(tool, detail)).collect())
    }

    /// What `help()` and `inspect.signature` show.
    pub(super) async fn tool_help(&self, server: &str, tool: &str) -> Result<Value> {
        let server = self.server(server)?;
        let tools = self.tools(&server).await?;
        let tool = find_tool(&server, &tools, tool)?;
        Ok(
            json!({"docs": server.docs(tool, Detail::Full), "parameters": signature::parameters(&tool.parsed())}),
        )
    }

    pub(super) async fn search(
        &self,
        query: &str,
        limit: usize,
        detail: Detail,
    ) -> Result<Vec<ToolDocs>> {
        let indexer = &self.context.indexer;
        let usable = self.usable_servers();
        let missing = indexer.learn(&usable, &self.origin, || self.clock.pause()).await;
        for problem in missing {
            self.note(format!(
                "Not searched: {}",
                text::shorten(&problem.to_string().replace('\n', " "), 400)
            ));
        }
        let searchable = indexer.searchable(self.context.directory().servers.values()).await?;
        let rules = self.context.rules();
        let found = searchable
            .search(query)
            .filter(|(server, tool)| self.may_use(server) && !rules.denies(server.subject(tool)));
        let hits: Vec<_> =
            found.take(limit).map(|(server, tool)| server.docs(tool, detail)).collect();
        if hits.is_empty() && limit > 0 {
            self.note(advice_on_no_match(&usable));
            self.note_broken_configuration();
        }
        Ok(hits)
    }

    /// The problems themselves can quote a configuration file, so they are for the user alone.
    pub(super) fn note_broken_configuration(&self) {
        if !self.context.directory().discovery.diagnostics.is_empty() {
            let note = "Part of the configuration cannot be read, so a server may be missing. \
                    The user can see why with `mcp-bridge servers`.";
            self.note(note.to_owned());
        }
    }
}

fn advice_on_no_match(servers: &[Arc<Server>]) -> String {
    if servers.is_empty() {
        return "No servers are configured; the user can add one in ~/MCPs/*.json.".to_owned();
    }
    let proxies: Vec<_> = servers.iter().map(|server| format!("mcp_{}", server.alias)).collect();
    format!(
        "No tool matched. Search goes by words, so try others, or dir() of a server: {}",
        text::shorten(&proxies.join(", "), 400)
    )
}

pub fn describe(server: &Server, tools: &ToolSet) -> Value {
    let introduction = &tools.introduction;
    let tools = tools.all().iter().map(|tool| {
        let definition = tool.parsed();
        let description = definition["description"].as_str().unwrap_or_default();
        json!({"name": tool.name, "alias": tool.alias, "description": description, "input_schema": definition["inputSchema"]})
    });
    let cwd = match &server.definition().launch.endpoint {
        Endpoint::Local(local) => local.cwd.as_ref().map(|cwd| cwd.display().to_string()),
        Endpoint::Remote(_) | Endpoint::Unusable(_) => None,
    };
    json!({
        "name": server.name,
        "alias": server.alias,
        "cwd": cwd,
        "instructions": introduction.instructions,
        "resource_templates": introduction.resource_templates,
        "tools": tools.collect::<Vec<_>>(),
    })
}
