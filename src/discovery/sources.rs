//! Where servers are configured, in order of priority.

use std::path::PathBuf;

use super::dialect::Dialect;
use crate::settings::{Environment, Settings};

#[derive(Debug, Clone)]
pub enum Location {
    File(PathBuf),
    /// A file that the user named, so its absence is worth a warning.
    Required(PathBuf),
    JsonFilesIn(PathBuf),
    InEachFolderOf(PathBuf, &'static str),
}

#[derive(Debug, Clone)]
pub struct Source {
    pub location: Location,
    pub dialect: Dialect,
    /// It comes with a repository, so its servers need `mcp-bridge trust`.
    pub is_project: bool,
    /// The client for which `mcp-bridge install` may write this file.
    pub client: Option<&'static str>,
}

impl Source {
    fn at(location: Location, dialect: Dialect) -> Self {
        Self { location, dialect, is_project: false, client: None }
    }

    fn file(path: PathBuf, dialect: Dialect) -> Self {
        Self::at(Location::File(path), dialect)
    }

    fn of_project(self) -> Self {
        Self { is_project: true, ..self }
    }

    fn of(self, client: &'static str) -> Self {
        Self { client: Some(client), ..self }
    }
}

pub fn all(settings: &Settings) -> Vec<Source> {
    let environment = &settings.environment;
    let directory = |path| Source::at(Location::JsonFilesIn(path), Dialect::Bridge);
    let named = settings
        .servers_config
        .clone()
        .map(|path| Source::at(Location::Required(path), Dialect::Bridge));
    let mut sources = Vec::from_iter(named);
    sources.extend([
        directory(environment.home.join("MCPs")),
        directory(environment.home.join(".config/mcp/servers")),
        directory(environment.working_dir.join("mcp-servers")).of_project(),
    ]);
    if settings.read_other_clients {
        sources.extend(of_other_clients(environment));
    }
    sources
}

pub fn claude_state_file(environment: &Environment) -> PathBuf {
    directory_from(environment, "CLAUDE_CONFIG_DIR", "").join(".claude.json")
}

fn directory_from(environment: &Environment, variable: &str, default_in_home: &str) -> PathBuf {
    environment
        .get(variable)
        .map_or_else(|| environment.home.join(default_in_home), |value| environment.absolute(value))
}

#[rustfmt::skip]
pub fn of_other_clients(environment: &Environment) -> Vec<Source> {
    use Dialect::*;
    let (home, project) = (&environment.home, &environment.working_dir);
    let config = directory_from(environment, "XDG_CONFIG_HOME", ".config");
    let mac_apps = home.join("Library/Application Support");
    let (apps, zed) = if cfg!(target_os = "macos") { (&mac_apps, home.join(".config")) } else { (&config, config.clone()) };
    let gemini = directory_from(environment, "GEMINI_CLI_HOME", "");
    let codex = directory_from(environment, "CODEX_HOME", ".codex");
    let file = Source::file;
    vec![
        file(claude_state_file(environment), ClaudeCodeLocal),
        file(project.join(".mcp.json"), ClaudeCodeProject).of_project(),
        file(project.join(".vscode/mcp.json"), VsCode).of_project(),
        file(claude_state_file(environment), ClaudeCode).of("claude-code"),
        file(mac_apps.join("Claude Code/claude_code_config.json"), ClaudeCode),
        file(mac_apps.join("Claude/claude_code_config.json"), ClaudeCode),
        file(home.join(".cursor/mcp.json"), Cursor).of("cursor"),
        file(home.join(".opencode.json"), OldOpenCode),
        file(config.join("opencode/opencode.jsonc"), OpenCode).of("opencode"),
        file(config.join("opencode/opencode.json"), OpenCode).of("opencode"),
        file(config.join("opencode/config.json"), OpenCode).of("opencode"),
        file(home.join(".codeium/windsurf/mcp_config.json"), Windsurf).of("windsurf"),
        file(config.join("devin/mcp_config.json"), Windsurf).of("windsurf"),
        file(gemini.join(".gemini/settings.json"), Gemini).of("gemini"),
        file(codex.join("config.toml"), Codex).of("codex"),
        file(zed.join("zed/settings.json"), Zed).of("zed"),
        file(apps.join("Code/User/mcp.json"), VsCode).of("vscode"),
        Source::at(Location::InEachFolderOf(apps.join("Code/User/profiles"), "mcp.json"), VsCode),
        file(apps.join("Code/User/settings.json"), VsCodeSettings),
        file(apps.join("Claude/claude_desktop_config.json"), ClaudeDesktop).of("claude-desktop"),
    ]
}
