//! Reads the settings with which each client disables servers and tools, or asks before using a
//! tool, whether they are in a server's entry or outside it.
//!
//! A project's files count without being trusted, because these settings can only restrict.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::dialect::Dialect::{self, *};
use super::document::Document;
use super::scan::Scan;
use super::tool_filter::{
    self, AskRules, ClientRule, Effect, RuleList, ServerRules, ToolFilter, for_a_model,
};
use super::{claude_code, sources};
use crate::base::problem::Problem;

pub struct Switches {
    dialect: Dialect,
    denied: Servers,
    /// The client's allow-lists. A server must be on every one of them.
    allowed: Vec<Servers>,
    rule_lists: Vec<RuleList>,
    /// The tool filters in a project's entries, which also apply to the user's entries of the same
    /// names.
    adjustments: HashMap<String, Vec<ToolFilter>>,
    /// The approval modes in a project's entries, which also apply to the user's of the same names.
    adjusted_modes: HashMap<String, Vec<ServerRules>>,
    /// A settings file that could not be read, and so may disable more servers or tools.
    pub(super) unreadable: Option<PathBuf>,
}

#[derive(Default)]
struct Servers {
    names: HashSet<String>,
    lowercase_names: HashSet<String>,
    command_lines: HashSet<Vec<String>>,
    url_patterns: Vec<String>,
}

impl Servers {
    /// Adds the servers in a JSON list, whose items are names or Claude Code's objects that match
    /// by name, command or URL.
    fn add(&mut self, list: &Value) {
        for item in items(list) {
            self.names.extend(item.as_str().or(item["serverName"].as_str()).map(str::to_owned));
            self.command_lines.extend(item.get("serverCommand").map(strings));
            self.url_patterns.extend(item["serverUrl"].as_str().map(str::to_owned));
        }
    }

    fn include(&self, name: &str, entry: &Value) -> bool {
        let has_url = |url| self.url_patterns.iter().any(|it| tool_filter::matches(it, url));
        let has_command = |command: &str| {
            self.command_lines.contains(&[vec![command.into()], strings(&entry["args"])].concat())
        };
        self.names.contains(name)
            || self.lowercase_names.contains(&name.trim().to_lowercase())
            || entry["url"].as_str().is_some_and(has_url)
            || entry["command"].as_str().is_some_and(has_command)
    }
}

impl Switches {
    pub fn read(dialect: Dialect, scan: &Scan<'_>) -> Self {
        scan.unreadable.take();
        let mut switches = Self {
            dialect,
            denied: Servers::default(),
            allowed: Vec::new(),
            rule_lists: Vec::new(),
            adjustments: HashMap::new(),
            adjusted_modes: HashMap::new(),
            unreadable: None,
        };
        match dialect {
            ClaudeCode | ClaudeCodeLocal | ClaudeCodeProject => switches.read_claude_code(scan),
            Codex => switches.read_adjustments(scan),
            Cursor => switches.read_cursor(scan),
            Gemini => switches.read_gemini(scan),
            OpenCode => switches.read_opencode(scan),
            Zed => switches.read_zed(scan),
            Bridge | ClaudeDesktop | OldOpenCode | VsCode | VsCodeSettings | Windsurf => {}
        }
        Self { unreadable: scan.unreadable.take(), ..switches }
    }

    pub fn is_off(&self, name: &str, entry: &Value) -> bool {
        says_off(entry)
            || self.denied.include(name, entry)
            || !self.allowed.iter().all(|servers| servers.include(name, entry))
            || self.rules_for(name, Effect::Deny).iter().any(ServerRules::deny_every_tool)
    }

    /// Returns an error if a settings file is unreadable. None of the client's servers may run
    /// then, since it is not known what the user switched off.
    pub(super) fn doubt(&self) -> Option<Problem> {
        let file = self.unreadable.as_ref()?.display();
        let problem = Problem::new(format!("{file} may switch it off, and cannot be read"));
        Some(problem.hint("mend that file; `mcp-bridge servers` says what is wrong with it"))
    }

    pub(super) fn tool_filter(&self, name: &str, entry: &Value) -> ToolFilter {
        let client_rules = self.rules_for(name, Effect::Deny);
        let mut filter = ToolFilter { client_rules, ..filter_in(entry) };
        for adjustment in self.adjustments.get(name).into_iter().flatten() {
            filter.except.extend(adjustment.except.iter().cloned());
            if let Some(only) = &adjustment.only {
                let kept = only.iter().filter(|tool| !tool.contains('*') && filter.allows(tool));
                filter.only = Some(kept.cloned().collect());
            }
        }
        filter
    }

    pub(super) fn ask_rules(&self, name: &str, entry: &Value) -> AskRules {
        let mut rules = self.rules_for(name, Effect::Ask);
        rules.extend(approval_modes_in(entry));
        rules.extend(self.adjusted_modes.get(name).into_iter().flatten().cloned());
        AskRules(rules)
    }

    fn rules_for(&self, name: &str, restriction: Effect) -> Vec<ServerRules> {
        let prefix = match self.dialect {
            Cursor => format!("{name}:"),
            Gemini => format!("mcp_{}_", for_a_model(name)),
            OpenCode => format!("{}_", for_a_model(name)),
            Zed => format!("mcp:{name}:"),
            _ => format!("mcp__{}__", for_a_model(name)),
        };
        self.rule_lists.iter().filter_map(|list| list.for_server(&prefix, restriction)).collect()
    }

    fn read_claude_code(&mut self, scan: &Scan<'_>) {
        let state = scan.document(&sources::claude_state_file(scan.environment));
        let project = state.as_ref().map(|state| &state.value["projects"][scan.project()]);
        let settings = claude_code::settings(scan);
        for options in settings.iter().map(|file| &file.document.value).chain(project) {
            self.denied.add(&options["disabledMcpServers"]);
            self.denied.add(&options["deniedMcpServers"]);
            if self.dialect == ClaudeCodeProject {
                self.denied.add(&options["disabledMcpjsonServers"]);
            }
            for (list, effect) in [("deny", Effect::Deny), ("ask", Effect::Ask)] {
                let rules = strings(&options["permissions"][list]).into_iter().map(|rule| {
                    let is_server = rule.strip_prefix("mcp__").is_some_and(|it| !it.contains("__"));
                    let is_whole = !is_server || rule.ends_with('*');
                    ClientRule { pattern: if is_whole { rule } else { rule + "__*" }, effect }
                });
                self.rule_lists.push(rules.collect());
            }
        }
        let users_own = settings.iter().filter(|file| !file.is_project);
        self.allow_only(users_own.map(|file| &file.document.value["allowedMcpServers"]));
    }

    fn read_cursor(&mut self, scan: &Scan<'_>) {
        let environment = scan.environment;
        let files = [
            environment.home.join(".cursor/cli-config.json"),
            environment.working_dir.join(".cursor/cli.json"),
        ];
        for document in files.iter().filter_map(|file| scan.document(file)) {
            let denied = strings(&document.value["permissions"]["deny"]);
            let denied = denied.iter().filter_map(|it| it.strip_prefix("Mcp(")?.strip_suffix(')'));
            self.rule_lists.push(denied.map(|it| ClientRule::new(it, Effect::Deny)).collect());
        }
    }

    fn read_gemini(&mut self, scan: &Scan<'_>) {
        for document in all_documents(Gemini, scan) {
            self.denied.add(&document.value["mcp"]["excluded"]);
            self.allow_only([&document.value["mcp"]["allowed"]].into_iter());
            let excluded = strings(&document.value["tools"]["exclude"]);
            self.rule_lists
                .push(excluded.into_iter().map(|it| ClientRule::new(it, Effect::Deny)).collect());
        }
        let folder = sources::gemini_folder(scan.environment);
        if let Some(enablement) = scan.document(&folder.join("mcp-server-enablement.json")) {
            let off = members(&enablement.value).filter(|(_, state)| says_off(state));
            self.denied.lowercase_names.extend(off.map(|(name, _)| name.clone()));
        }
        let policies = scan.files.files_in(&folder.join("policies"), "toml");
        let policies: Vec<_> = policies.iter().filter_map(|file| scan.document(file)).collect();
        let mut rules: Vec<_> = policies.iter().flat_map(|it| items(&it.value["rule"])).collect();
        rules.sort_by_key(|rule| (rule["priority"].as_i64(), effect_of(&rule["decision"])));
        self.rule_lists.push(rules.into_iter().flat_map(gemini_policy_rules).collect());
    }

    fn read_opencode(&mut self, scan: &Scan<'_>) {
        self.read_adjustments(scan);
        // OpenCode merges the user's files too, so the first that enables or disables a server
        // decides.
        let mut decided = HashSet::new();
        for document in scan.documents_of(OpenCode, false) {
            for (name, entry) in self.entries_in(&document, scan) {
                let has_switch = ["enabled", "disabled"].iter().any(|key| !entry[key].is_null());
                if has_switch && decided.insert(name.clone()) && says_off(entry) {
                    self.denied.names.insert(name.clone());
                }
            }
        }
        for is_project in [false, true] {
            let documents = scan.documents_of(OpenCode, is_project);
            for key in ["tools", "permission"] {
                let switches = documents.iter().rev().flat_map(|it| members(&it.value[key]));
                let rules = switches.map(|(pattern, state)| ClientRule {
                    pattern: pattern.clone(),
                    effect: effect_of(state).max(effect_of(&state["*"])),
                });
                self.rule_lists.push(rules.collect());
            }
        }
    }

    fn read_zed(&mut self, scan: &Scan<'_>) {
        self.read_adjustments(scan);
        for document in all_documents(Zed, scan) {
            for effect in [Effect::Deny, Effect::Ask] {
                let tools = members(&document.value["agent"]["tool_permissions"]["tools"]);
                let tools = tools.filter(|(_, it)| effect_of(&it["default"]) == effect);
                let rules = tools.map(|(tool, _)| ClientRule::new(tool, effect));
                self.rule_lists.push(rules.collect());
            }
        }
    }

    /// Reads the switches and tool filters in project entries, for clients that merge such an entry
    /// into the user's entry of the same name.
    fn read_adjustments(&mut self, scan: &Scan<'_>) {
        for document in scan.documents_of(self.dialect, true) {
            for (name, entry) in self.entries_in(&document, scan) {
                self.denied.names.extend(says_off(entry).then(|| name.clone()));
                self.adjustments.entry(name.clone()).or_default().push(filter_in(entry));
                let modes = self.adjusted_modes.entry(name.clone()).or_default();
                modes.extend(approval_modes_in(entry));
            }
        }
    }

    fn entries_in<'a>(
        &self,
        document: &'a Document,
        scan: &Scan<'_>,
    ) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        let section = self.dialect.section(&document.value, scan.project());
        members(section.iter().fold(&document.value, |value, key| &value[key]))
    }

    /// Requires a server to be on at least one of `lists`, unless none of them is set.
    fn allow_only<'a>(&mut self, lists: impl Iterator<Item = &'a Value>) {
        let mut allowed = None::<Servers>;
        lists.filter(|list| list.is_array()).for_each(|it| allowed.get_or_insert_default().add(it));
        self.allowed.extend(allowed);
    }
}

/// Converts a Gemini policy rule to tool rules. One that depends on the call's arguments or on
/// Gemini's mode is ignored, since it says nothing about the tool as a whole.
fn gemini_policy_rules(rule: &Value) -> Vec<ClientRule> {
    const UNCONDITIONAL: [&str; 6] =
        ["mcpName", "toolName", "decision", "priority", "denyMessage", "deny_message"];
    if !members(rule).all(|(key, _)| UNCONDITIONAL.contains(&key.as_str())) {
        return Vec::new();
    }
    let prefix = match rule["mcpName"].as_str() {
        Some("*") => "mcp_*_".to_owned(),
        Some(server) => format!("mcp_{}_", for_a_model(server)),
        None => String::new(),
    };
    let tools = match &rule["toolName"] {
        Value::Null => vec!["*".to_owned()],
        Value::String(tool) => vec![tool.clone()],
        tools => strings(tools),
    };
    let effect = effect_of(&rule["decision"]);
    tools.iter().map(|tool| ClientRule { pattern: format!("{prefix}{tool}"), effect }).collect()
}

/// What a client's word for a permission means.
fn effect_of(word: &Value) -> Effect {
    match word.as_str() {
        Some("deny") => Effect::Deny,
        Some("ask" | "ask_user" | "confirm" | "prompt") => Effect::Ask,
        _ if *word == false => Effect::Deny,
        _ => Effect::Allow,
    }
}

/// Codex keeps its approval modes in the server's entry: one for each tool, and a default.
fn approval_modes_in(entry: &Value) -> Option<ServerRules> {
    let default = ("*", &entry["default_tools_approval_mode"]);
    let own = members(&entry["tools"]).map(|(tool, it)| (tool.as_str(), &it["approval_mode"]));
    let modes = [default].into_iter().chain(own).filter(|(_, mode)| mode.is_string());
    let rules =
        modes.map(|(tool, mode)| ClientRule { pattern: tool.into(), effect: effect_of(mode) });
    rules.collect::<RuleList>().for_server("", Effect::Ask)
}

fn says_off(entry: &Value) -> bool {
    let says = |key: &str, flag: bool| entry[key] == flag || entry[key] == *flag.to_string();
    says("disabled", true) || says("enabled", false)
}

fn filter_in(entry: &Value) -> ToolFilter {
    let names = |key: &&str| entry[key].is_array().then(|| strings(&entry[key]));
    let except = ["disabledTools", "excludeTools", "disabled_tools"].iter().filter_map(names);
    ToolFilter {
        only: ["includeTools", "enabled_tools"].iter().find_map(names),
        except: except.flatten().collect(),
        client_rules: Vec::new(),
    }
}

fn all_documents(dialect: Dialect, scan: &Scan<'_>) -> Vec<Arc<Document>> {
    [false, true].map(|is_project| scan.documents_of(dialect, is_project)).concat()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn strings(list: &Value) -> Vec<String> {
    items(list).filter_map(Value::as_str).map(str::to_owned).collect()
}
