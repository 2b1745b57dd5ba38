//! How clients' configuration files differ: where each keeps its servers, and which environment
//! variables those inherit.

use serde_json::{Map, Value};

use super::definition::Inherit;
use super::slips;
use crate::base::problem::{Problem, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dialect {
    Bridge,
    ClaudeCode,
    /// The servers that Claude Code's state file lists for the current project.
    ClaudeCodeLocal,
    /// A project's `.mcp.json` file, which Claude Code reads.
    ClaudeCodeProject,
    ClaudeDesktop,
    Codex,
    Cursor,
    Gemini,
    OldOpenCode,
    OpenCode,
    VsCode,
    VsCodeSettings,
    Windsurf,
    Zed,
}

use Dialect::*;

impl Dialect {
    pub fn inherit(self) -> Inherit {
        match self {
            ClaudeCode | ClaudeCodeLocal | ClaudeCodeProject | OpenCode | VsCode
            | VsCodeSettings | Zed => Inherit::All,
            Gemini => Inherit::AllButSecrets,
            Codex => Inherit::Minimal,
            Bridge | ClaudeDesktop | Cursor | OldOpenCode | Windsurf => Inherit::Baseline,
        }
    }

    /// The keys that lead to the map of servers in `document`.
    pub fn section<'a>(self, document: &Value, project: &'a str) -> Vec<&'a str> {
        match self {
            ClaudeCodeLocal => vec!["projects", project, "mcpServers"],
            Codex => vec!["mcp_servers"],
            // In OpenCode 1, `mcp.servers` can only be a server named `servers`, which its `type`
            // gives away.
            OpenCode
                if document["mcp"]["servers"].is_object()
                    && !document["mcp"]["servers"]["type"].is_string() =>
            {
                vec!["mcp", "servers"]
            }
            OpenCode => vec!["mcp"],
            VsCode => vec!["servers"],
            VsCodeSettings if document.get("mcp.servers").is_some() => vec!["mcp.servers"],
            VsCodeSettings => vec!["mcp", "servers"],
            Zed => vec!["context_servers"],
            Bridge | ClaudeCode | ClaudeCodeProject | ClaudeDesktop | Cursor | Gemini
            | OldOpenCode | Windsurf => vec!["mcpServers"],
        }
    }
}

pub(super) fn entries(
    document: &Value,
    dialect: Dialect,
    project: &str,
) -> Result<Map<String, Value>> {
    let section = dialect.section(document, project);
    let mut entries = match section.iter().fold(document, |value, key| &value[key]) {
        Value::Object(entries) => entries.clone(),
        Value::Null if dialect == Bridge && looks_like_misplaced_servers(document) => {
            let hint = r#"write it as {"mcpServers": {"NAME": {"command": "...", "args": []}}}"#;
            return Err(Problem::new("it has no \"mcpServers\" key").hint(hint));
        }
        Value::Null if dialect == Bridge => {
            return slips::misspelt_keys(document, &section).pop().map_or(Ok(Map::new()), Err);
        }
        Value::Null => Map::new(),
        _ => {
            let key = section.join(".");
            return Err(Problem::new(format!("\"{key}\" must map names to servers")));
        }
    };
    if dialect == OpenCode {
        entries.retain(|name, entry| name != "timeout" || entry.get("type").is_some());
    }
    Ok(entries)
}

fn looks_like_misplaced_servers(document: &Value) -> bool {
    let children = |value| Value::as_object(value).into_iter().flat_map(|object| object.values());
    let mut levels = [document]
        .into_iter()
        .chain(children(document))
        .chain(children(document).flat_map(children));
    levels.any(|value| value["command"].is_string() && value["args"].is_array())
}
