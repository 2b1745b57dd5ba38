//! Answers the guest's questions about servers and tools. No answer ever includes a server's
//! command, environment or headers.

use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::guarding::RunGuard;
use super::scope::Scope;
use crate::base::problem::Result;
use crate::base::{sync, text};
use crate::catalog::docs::{Detail, ToolDocs};
use crate::catalog::search::mentions;
use crate::catalog::servers::Server;
use crate::catalog::servers::hits::{SavedTool, Selection};
use crate::catalog::servers::indexer::{Indexer, Unsearched};
use crate::catalog::servers::learner::Learner;
use crate::catalog::shape::Vocabulary;
use crate::catalog::shape::reading::Reader;
use crate::catalog::signature;
use crate::config::discovery::Endpoint;
use crate::consent::policy::Rules;
use crate::upstream::tools::{Tool, ToolSet};

/// The longest shape that `runtime.shape` writes, which leaves room for the rest of a note.
const SHAPE_CHARS: usize = 800;
const OFFER_OF_THE_MODEL: &str = "No tool has most of those words. Search goes by meaning too once \
    the user runs `mcp-bridge search-model add`.";

pub struct Lookups<'a> {
    pub scope: &'a Scope<'a>,
    pub guard: &'a RunGuard<'a>,
    pub indexer: &'a Indexer,
    pub learner: &'a Arc<Learner>,
    pub rules: &'a watch::Receiver<Arc<Rules>>,
}

impl Lookups<'_> {
    /// Returns a server's tools, from the cache if possible, so that reading about a server does
    /// not start it.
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

    /// Tells the guard of the changed ones among tools whose documentation code is getting.
    pub fn note_shown<'a>(&self, server: &Server, tools: impl IntoIterator<Item = &'a Tool>) {
        for tool in tools.into_iter().filter(|tool| tool.has_changed_text) {
            self.guard.note_changed_description(&server.name, &tool.name);
        }
    }

    pub fn describe(&self, server: &Server, tools: &ToolSet) -> ServerDescription {
        self.note_shown(server, tools.all());
        describe(server, tools)
    }

    pub async fn tool_docs(
        &self,
        server: &str,
        tool: Option<&str>,
        detail: Detail,
    ) -> Result<Vec<ToolDocs>> {
        let (server, tools) = self.tools(server).await?;
        let chosen = match tool {
            Some(name) => std::slice::from_ref(server.find_tool(&tools, name)?),
            None => tools.all(),
        };
        self.note_shown(&server, chosen);
        Ok(chosen.iter().map(|tool| server.docs(tool, detail)).collect())
    }

    /// Returns what `help()` and `inspect.signature` show for a tool.
    pub async fn tool_help(&self, server: &str, tool: &str) -> Result<Value> {
        let (server, tools) = self.tools(server).await?;
        let tool = server.find_tool(&tools, tool)?;
        self.note_shown(&server, [tool]);
        Ok(json!({
            "docs": server.docs(tool, Detail::Full),
            "parameters": signature::parameters(&tool.parsed()),
            "gives_json": server.gives_json(tool),
        }))
    }

    pub async fn search(
        &self,
        query: &str,
        limit: usize,
        detail: Detail,
        saved: &[SavedTool],
    ) -> Result<Vec<ToolDocs>> {
        let Self { scope, indexer, rules, .. } = self;
        let usable = scope.usable_servers();
        let missing = indexer.learn(&usable, &scope.origin, || scope.clock.pause()).await;
        self.learner.recall(&usable).await;
        let found = indexer.search(scope.server_list().servers.values(), query).await?;
        let rules = rules.borrow().clone();
        let is_usable = |server: &Server, tool: &Tool| {
            scope.may_use(server) && !rules.denies(server.subject(tool))
        };
        let hits = Selection { is_usable: &is_usable, saved, limit, detail }.hits(&found);
        for Unsearched { server, problem, is_news } in missing {
            // Repeat an already reported failure only if the search may have been meant for that
            // server.
            if is_news || hits.is_empty() || mentions(query, &server.name) {
                scope.note(format!("Not searched: {}", problem.to_string().replace('\n', " ")));
            }
        }
        if hits.is_empty() && limit > 0 {
            scope.note_fixed(advice_on_no_match(&usable));
            scope.note_broken_configuration();
        }
        let has_saved_hit = hits.iter().any(|hit| hit.server.is_none());
        if !has_saved_hit
            && scope.settings.principal.may_use_host()
            && found.would_gain_from_a_search_model()
        {
            scope.note_fixed(OFFER_OF_THE_MODEL.to_owned());
        }
        for hit in hits.iter().filter(|hit| hit.has_changed_text) {
            self.guard
                .note_changed_description(hit.server.as_deref().unwrap_or_default(), &hit.tool);
        }
        // A saved tool's description is from /projects, so it is not the bridge's own text.
        let of_servers = Vec::from_iter(hits.iter().filter(|hit| hit.server.is_some()));
        self.guard.note_our_text(&crate::base::json::encode_bytes(&of_servers));
        Ok(hits)
    }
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

/// Answers `runtime.shape`, from the outlines that the guest made of the values.
pub async fn shape(outlines: Vec<Box<RawValue>>) -> Result<String> {
    sync::blocking(move || {
        let outlines = Vec::from_iter(outlines.iter().map(|outline| &**outline));
        Reader::of_outlines(&Vocabulary::new(None)).read(&outlines).written(SHAPE_CHARS)
    })
    .await
}

/// The answer to `runtime.describe_server`. Schemas stay as JSON text, which takes a tenth of the
/// memory of a parsed tree.
#[derive(Serialize)]
pub struct ServerDescription {
    name: String,
    alias: String,
    cwd: Option<String>,
    instructions: Option<String>,
    resource_templates: Vec<Box<RawValue>>,
    tools: Vec<ToolDescription>,
}

#[derive(Serialize)]
struct ToolDescription {
    name: String,
    alias: String,
    description: String,
    input_schema: Option<Box<RawValue>>,
}

fn describe(server: &Server, tools: &ToolSet) -> ServerDescription {
    let describe_tool = |tool: &Tool| {
        let members = tool.members();
        let description = members.get("description").map(|json| serde_json::from_str(json.get()));
        ToolDescription {
            name: tool.name.clone(),
            alias: tool.alias.clone(),
            description: description.and_then(Result::ok).unwrap_or_default(),
            input_schema: members.get("inputSchema").map(|json| (*json).to_owned()),
        }
    };
    let cwd = match &server.definition().launch.endpoint {
        Endpoint::Local(local) => local.cwd.as_ref().map(|cwd| cwd.display().to_string()),
        _ => None,
    };
    ServerDescription {
        name: server.name.clone(),
        alias: server.alias.clone(),
        cwd,
        instructions: tools.introduction.instructions.clone(),
        resource_templates: tools.introduction.resource_templates.clone(),
        tools: tools.all().iter().map(describe_tool).collect(),
    }
}
