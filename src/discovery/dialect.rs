//! How clients differ: where a file keeps its servers, and how it switches them off.

use std::path::Path;

use serde_json::Value;

use super::definition::{Inherit, ToolFilter};
use super::files::Files;
use super::sources;
use crate::problem::{Problem, Result};
use crate::settings::Environment;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Bridge,
    ClaudeCode,
    /// The working directory's own servers in Claude Code's state file.
    ClaudeCodeLocal,
    /// `.mcp.json`.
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

/// The file being read, and what its entries may refer to.
pub struct Surroundings<'a> {
    pub environment: &'a Environment,
    pub files: &'a Files,
    pub path: &'a Path,
    pub dialect: Dialect,
}

/// An entry that has yet to be read.
pub struct Candidate<'a> {
    pub name: &'a str,
    pub key_path: Vec<&'a str>,
    pub entry: &'a Value,
    pub document: &'a Value,
    pub reason_to_skip: Option<&'static str>,
}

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
            // In version 1, `servers` could only be a server's name.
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

pub fn candidates<'a>(
    document: &'a Value,
    surroundings: &Surroundings<'a>,
) -> Result<Vec<Candidate<'a>>> {
    let project = surroundings.environment.working_dir.to_str().unwrap_or_default();
    let section = surroundings.dialect.section(document, project);
    let entries = match section.iter().fold(document, |value, key| &value[key]) {
        Value::Object(entries) => entries,
        Value::Null if surroundings.dialect == Bridge && looks_like_misplaced_servers(document) => {
            let hint = r#"write it as {"mcpServers": {"NAME": {"command": "...", "args": []}}}"#;
            return Err(Problem::new("it has no \"mcpServers\" key").hint(hint));
        }
        Value::Null => return Ok(Vec::new()),
        _ => {
            return Err(Problem::new(format!(
                "\"{}\" must map names to servers",
                section.join(".")
            )));
        }
    };
    let is_option = |name: &str, entry: &Value| {
        surroundings.dialect == OpenCode && name == "timeout" && entry.get("type").is_none()
    };
    let candidates =
        entries.iter().filter(|(name, entry)| !is_option(name, entry)).map(|(name, entry)| {
            Candidate {
                name,
                key_path: [&section[..], &[name]].concat(),
                entry,
                document,
                reason_to_skip: reason_to_skip(name, entry, document, surroundings),
            }
        });
    Ok(candidates.collect())
}

fn looks_like_misplaced_servers(document: &Value) -> bool {
    let children = |value| Value::as_object(value).into_iter().flat_map(|object| object.values());
    let mut levels = [document]
        .into_iter()
        .chain(children(document))
        .chain(children(document).flat_map(children));
    levels.any(|value| value["command"].is_string() && value["args"].is_array())
}

fn lists(list: &Value, name: &str) -> bool {
    list.as_array().is_some_and(|names| names.iter().any(|listed| listed == name))
}

fn reason_to_skip(
    name: &str,
    entry: &Value,
    document: &Value,
    surroundings: &Surroundings<'_>,
) -> Option<&'static str> {
    let Surroundings { environment, files, path, dialect } = surroundings;
    let project = &environment.working_dir;
    let in_claude_list = |list: &str| {
        let state = files.document(&sources::claude_state_file(environment), project);
        state.is_some_and(|state| {
            lists(&state.value["projects"][&*project.to_string_lossy()][list], name)
        })
    };
    let is_off = match dialect {
        ClaudeCode | ClaudeCodeLocal => {
            lists(&document["projects"][&*project.to_string_lossy()]["disabledMcpServers"], name)
        }
        ClaudeCodeProject => {
            in_claude_list("disabledMcpServers") || in_claude_list("disabledMcpjsonServers")
        }
        Gemini => {
            let (options, switches) = (
                &document["mcp"],
                files.document(&path.with_file_name("mcp-server-enablement.json"), project),
            );
            lists(&options["excluded"], name)
                || options["allowed"].is_array() && !lists(&options["allowed"], name)
                || switches.is_some_and(|switches| {
                    switches.value[name.trim().to_lowercase()]["enabled"] == false
                })
        }
        _ => false,
    };
    let says = |key: &str, flag: bool| {
        entry[key] == flag || entry[key].as_str() == Some(&flag.to_string())
    };
    if is_off || says("disabled", true) || says("enabled", false) {
        return Some("it is switched off");
    }
    let is_extension = *dialect == Zed
        && entry.get("settings").is_some()
        && entry["command"].is_null()
        && entry["url"].is_null();
    is_extension.then_some("it belongs to a Zed extension, so there is nothing to launch")
}

pub fn tool_filter(candidate: &Candidate<'_>, dialect: Dialect) -> ToolFilter {
    let names = |key: &&str| {
        Some(
            candidate.entry[key]
                .as_array()?
                .iter()
                .filter_map(Value::as_str)
                .map(str::to_owned)
                .collect::<Vec<_>>(),
        )
    };
    let mut filter = ToolFilter {
        only: ["includeTools", "enabled_tools"].iter().find_map(names),
        except: ["disabledTools", "excludeTools", "disabled_tools"]
            .iter()
            .filter_map(names)
            .flatten()
            .collect(),
    };
    if dialect == OpenCode {
        apply_opencode_switches(candidate, &mut filter);
    }
    filter
}

/// OpenCode switches tools by patterns on `<server>_<tool>`, and the last match wins.
fn apply_opencode_switches(candidate: &Candidate<'_>, filter: &mut ToolFilter) {
    let prefix = format!("{}_", candidate.name);
    for (pattern, is_on) in candidate.document["tools"].as_object().into_iter().flatten() {
        let covers_all = pattern.strip_suffix('*').is_some_and(|start| prefix.starts_with(start));
        match (covers_all, pattern.strip_prefix(&prefix), is_on.as_bool()) {
            (true, _, Some(is_on)) => {
                *filter = ToolFilter { only: (!is_on).then(Vec::new), except: Vec::new() }
            }
            (_, Some(tools), Some(false)) => filter.except.push(tools.to_owned()),
            (_, Some(tools), Some(true)) => {
                filter.only.iter_mut().for_each(|only| only.push(tools.to_owned()))
            }
            _ => {}
        }
    }
}
