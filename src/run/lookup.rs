//! Answers about servers and tools. They never hold a server's command, environment or headers.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::outgoing::find_tool;
use super::scope::Scope;
use crate::base::problem::Result;
use crate::base::{sync, text};
use crate::catalog::docs::{Detail, ToolDocs};
use crate::catalog::search::{Candidate, Index};
use crate::catalog::shape::Vocabulary;
use crate::catalog::shape::reading::Reader;
use crate::catalog::{Tool, ToolSet, signature};
use crate::directory::Server;
use crate::directory::indexer::Indexer;
use crate::directory::learner::Learner;
use crate::discovery::Endpoint;
use crate::policy::Rules;

/// Bounds the work of a search, since the list comes from the sandbox.
const MOST_SAVED_TOOLS: usize = 1000;
/// Leaves room for the rest of a note.
const SHAPE_CHARS: usize = 800;

/// A function in `/projects/user_tools.py`, as the guest describes it: the host never reads there.
#[derive(Deserialize)]
pub struct SavedTool {
    name: String,
    signature: String,
    description: String,
}

pub struct Lookups<'a> {
    pub scope: &'a Scope<'a>,
    pub indexer: &'a Indexer,
    pub learner: &'a Arc<Learner>,
    pub rules: &'a watch::Receiver<Arc<Rules>>,
}

impl Lookups<'_> {
    /// From the catalog if it has them, so that reading about a server does not start it.
    pub async fn tools(&self, server: &str) -> Result<(Arc<Server>, Arc<ToolSet>)> {
        let server = self.scope.server(server)?;
        self.indexer.recall(std::slice::from_ref(&server)).await;
        self.learner.recall(std::slice::from_ref(&server)).await;
        let tools = match server.tools() {
            Some(tools) => tools,
            None => self.scope.link(&server).await?.tools,
        };
        Ok((server, tools))
    }

    pub async fn tool_docs(
        &self,
        server: &str,
        tool: Option<&str>,
        detail: Detail,
    ) -> Result<Vec<ToolDocs>> {
        let (server, tools) = self.tools(server).await?;
        let chosen = match tool {
            Some(name) => std::slice::from_ref(find_tool(&server, &tools, name)?),
            None => tools.all(),
        };
        Ok(chosen.iter().map(|tool| server.docs(tool, detail)).collect())
    }

    /// What `help()` and `inspect.signature` show.
    pub async fn tool_help(&self, server: &str, tool: &str) -> Result<Value> {
        let (server, tools) = self.tools(server).await?;
        let tool = find_tool(&server, &tools, tool)?;
        Ok(
            json!({"docs": server.docs(tool, Detail::Full), "parameters": signature::parameters(&tool.parsed())}),
        )
    }

    pub async fn search(
        &self,
        query: &str,
        limit: usize,
        detail: Detail,
        saved: &[SavedTool],
    ) -> Result<Vec<Value>> {
        let Self { scope, indexer, rules, .. } = self;
        let usable = scope.usable_servers();
        let missing = indexer.learn(&usable, &scope.origin, || scope.clock.pause()).await;
        for problem in missing {
            scope.note(format!("Not searched: {}", problem.to_string().replace('\n', " ")));
        }
        self.learner.recall(&usable).await;
        let found = indexer.search(scope.directory().servers.values(), query).await?;
        let rules = rules.borrow().clone();
        let found = found
            .tools()
            .filter(|(server, tool)| scope.may_use(server) && !rules.denies(server.subject(tool)));
        let mut hits = rank_with_saved(query, &Vec::from_iter(found.take(limit)), saved, detail);
        hits.truncate(limit);
        if hits.is_empty() && limit > 0 {
            scope.note(advice_on_no_match(&usable));
            scope.note_broken_configuration();
        }
        Ok(hits)
    }
}

/// Ranks the saved tools against the servers' best, and puts each that matches in its place.
/// The servers' tools keep the order that the whole index gave them.
fn rank_with_saved(
    query: &str,
    best: &[(&Server, &Tool)],
    saved: &[SavedTool],
    detail: Detail,
) -> Vec<Value> {
    let mut from_servers = best.iter().map(|(server, tool)| json!(server.docs(tool, detail)));
    if saved.is_empty() {
        return from_servers.collect();
    }
    let saved = &saved[..saved.len().min(MOST_SAVED_TOOLS)];
    let definitions = saved.iter().filter_map(|tool| {
        to_raw_value(&json!({"name": tool.name, "description": tool.description})).ok()
    });
    let as_tools = ToolSet::new(definitions.collect(), |_| true);
    let theirs = best.iter().map(|(server, tool)| (server.name.as_str(), *tool));
    let candidates = as_tools.all().iter().map(|tool| ("saved", tool)).chain(theirs);
    let index = Index::new(candidates.map(|(server, tool)| Candidate {
        server,
        server_description: "",
        tool,
    }));
    let docs = |tool: &Tool| {
        let SavedTool { name, signature, .. } = saved.iter().find(|it| it.name == tool.name)?;
        Some(json!({
            "server": null,
            "serverAlias": null,
            "tool": name,
            "toolAlias": name,
            "description": ToolDocs::new("", "", tool, detail).description,
            "signature": signature,
        }))
    };
    let ranked = index.search(query, None).filter_map(|place| match as_tools.all().get(place) {
        Some(tool) => docs(tool),
        None => from_servers.next(),
    });
    let mut hits: Vec<_> = ranked.collect();
    hits.extend(from_servers);
    hits
}

fn advice_on_no_match(servers: &[Arc<Server>]) -> String {
    if servers.is_empty() {
        return "No servers are configured; the user can add one in ~/MCPs/*.json.".to_owned();
    }
    let proxies: Vec<_> = servers.iter().map(|server| format!("mcp_{}", server.alias)).collect();
    format!(
        "No tool matched. Try other words, or dir() of a server: {}",
        text::shorten(&proxies.join(", "), 400)
    )
}

/// What `runtime.shape` gives for the values that the guest has outlined.
pub async fn shape(outlines: Vec<Box<RawValue>>) -> Result<String> {
    sync::blocking(move || {
        let outlines = Vec::from_iter(outlines.iter().map(|outline| &**outline));
        Reader::of_outlines(&Vocabulary::new(None)).read(&outlines).written(SHAPE_CHARS)
    })
    .await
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
        _ => None,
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
