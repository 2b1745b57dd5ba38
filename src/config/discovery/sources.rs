//! Where servers are configured, in order of priority.

use std::path::{Path, PathBuf};

use super::Files;
use super::dialect::Dialect;
use super::repository::Repository;
use crate::base::settings::{Environment, Settings};
use crate::os::{SYSTEM, System};

/// The environment variables that change where a client keeps its configuration files.
pub const LOCATION_VARIABLES: [&str; 4] =
    ["CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME"];

#[derive(Debug, Clone, PartialEq)]
pub enum Location {
    File(PathBuf),
    /// A file that the user named, so its absence is worth a warning.
    Required(PathBuf),
    JsonFilesIn(PathBuf),
    InEachFolderOf(PathBuf, &'static str),
    /// The entries that `mcp-bridge adopt` moved out of this client's files.
    Adopted(&'static str),
    ClaudeCodePlugins,
    /// The extensions of Claude Desktop, given the path of that application's data folder.
    ClaudeDesktopExtensions(PathBuf),
}

#[derive(Debug, Clone)]
pub struct Source {
    pub location: Location,
    pub dialect: Dialect,
    /// Whether the source comes with a repository, so that its servers need `mcp-bridge trust`.
    pub is_project: bool,
    /// The client for which `install` and `adopt` may write this file.
    pub client: Option<&'static str>,
}

impl Source {
    fn at(location: Location, dialect: Dialect) -> Self {
        Self { location, dialect, is_project: false, client: None }
    }

    fn file(path: PathBuf, dialect: Dialect) -> Self {
        // Collecting the parts gives a path on Windows backslashes throughout.
        Self::at(Location::File(path.components().collect()), dialect)
    }

    fn of_project(self) -> Self {
        Self { is_project: true, ..self }
    }

    fn of(self, client: &'static str) -> Self {
        Self { client: Some(client), ..self }
    }
}

pub(super) fn all(settings: &Settings, of_other_clients: &[Source]) -> Vec<Source> {
    let environment = &settings.environment;
    let directory = |path| Source::at(Location::JsonFilesIn(path), Dialect::Bridge);
    if settings.principal.shares_the_bridge() {
        return vec![directory(settings.paths.config_dir.clone())];
    }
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
    // Adopted servers are read even when other clients' files are not, since they now belong to the
    // bridge.
    let is_read = |source: &&Source| {
        settings.read_other_clients || matches!(source.location, Location::Adopted(_))
    };
    sources.extend(of_other_clients.iter().filter(is_read).cloned());
    sources
}

/// Returns every file and folder in which an entry would start a server without `mcp-bridge trust`.
pub fn places_of_the_user(settings: &Settings) -> Vec<PathBuf> {
    let environment = &settings.environment;
    let own = all(settings, &[]).into_iter().filter(|source| !source.is_project);
    let places = own.chain(of_the_user(environment)).flat_map(|source| match source.location {
        Location::File(path) | Location::Required(path) | Location::InEachFolderOf(path, _) => {
            vec![path]
        }
        // List the files as well as their folder, since each may be a link to somewhere else.
        Location::JsonFilesIn(directory) => {
            [vec![directory.clone()], Files::default().files_in(&directory, "json")].concat()
        }
        Location::Adopted(_) => Vec::new(),
        Location::ClaudeCodePlugins => {
            ["plugins", "settings.json"].map(|name| claude_folder(environment).join(name)).into()
        }
        Location::ClaudeDesktopExtensions(app) => vec![app],
    });
    places.collect()
}

/// The files in and above the working directory from which clients start servers or take rules.
pub fn places_of_the_project(settings: &Settings) -> Vec<PathBuf> {
    let here = &settings.environment.working_dir;
    let repository = Repository::around(here, &Files::default());
    let files =
        of_the_project(&settings.environment, &repository).into_iter().filter_map(|source| {
            if let Location::File(path) = source.location { Some(path) } else { None }
        });
    let others = ["mcp-servers", ".claude/settings.json", ".claude/settings.local.json"];
    files.chain(others.map(|name| here.join(name))).collect()
}

pub(super) fn claude_state_file(environment: &Environment) -> PathBuf {
    directory_from(environment, "CLAUDE_CONFIG_DIR", "").join(".claude.json")
}

pub(super) fn claude_folder(environment: &Environment) -> PathBuf {
    directory_from(environment, "CLAUDE_CONFIG_DIR", ".claude")
}

pub(super) fn gemini_folder(environment: &Environment) -> PathBuf {
    directory_from(environment, "GEMINI_CLI_HOME", "").join(".gemini")
}

fn directory_from(environment: &Environment, variable: &str, default_in_home: &str) -> PathBuf {
    environment
        .get(variable)
        .map_or_else(|| environment.home.join(default_in_home), |value| environment.absolute(value))
}

pub(super) fn of_other_clients(environment: &Environment, repository: &Repository) -> Vec<Source> {
    let local = [
        Source::at(Location::Adopted("claude-code"), Dialect::ClaudeCodeLocal),
        Source::file(claude_state_file(environment), Dialect::ClaudeCodeLocal).of("claude-code"),
    ];
    let of_the_user = of_the_user(environment);
    let mut of_the_project = of_the_project(environment, repository);
    // When the project is the home directory, its files are the user's own and need no trust.
    of_the_project.retain(|source| of_the_user.iter().all(|own| own.location != source.location));
    local.into_iter().chain(of_the_project).chain(of_the_user).collect()
}

/// Returns the clients' project files. Among files of one name, the nearest to the working
/// directory comes first.
fn of_the_project(environment: &Environment, repository: &Repository) -> Vec<Source> {
    use Dialect::*;
    let here = environment.working_dir.as_path();
    let is_in_repository = |folder: &&Path| folder.starts_with(&repository.top);
    let in_repository: Vec<_> = here.ancestors().take_while(is_in_repository).collect();
    // Folders outside the home directory and the repository count only if they have the file, since
    // watching for its creation would mean watching system folders.
    let should_search = |folder: &&Path| {
        is_in_repository(folder)
            || folder.starts_with(&environment.home)
            || folder.join(".mcp.json").exists()
    };
    let all_parents: Vec<_> = here.ancestors().filter(should_search).collect();
    let files: [(&[&Path], &[&str], Dialect); 7] = [
        (&all_parents, &[".mcp.json"], ClaudeCodeProject),
        (&[here], &[".vscode/mcp.json"], VsCode),
        (&[here], &[".cursor/mcp.json"], Cursor),
        (&in_repository, &["opencode.jsonc", "opencode.json"], OpenCode),
        (&[here], &[".gemini/settings.json"], Gemini),
        (&in_repository, &[".codex/config.toml"], Codex),
        (&[here], &[".zed/settings.json"], Zed),
    ];
    let mut sources = Vec::new();
    for (folders, names, dialect) in files {
        let paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        sources.extend(paths.map(|path| Source::file(path, dialect).of_project()));
    }
    sources
}

/// Installed as a Windows package, Claude Desktop has an `%APPDATA%` of its own.
fn claude_desktop_of_the_store(environment: &Environment) -> Option<PathBuf> {
    let local = directory_from(environment, "LOCALAPPDATA", "AppData/Local");
    let folder = local.join("Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude");
    (SYSTEM == System::Windows && folder.is_dir()).then_some(folder)
}

#[rustfmt::skip]
fn of_the_user(environment: &Environment) -> Vec<Source> {
    use Dialect::*;
    let home = &environment.home;
    let config = directory_from(environment, "XDG_CONFIG_HOME", ".config");
    let mac_apps = home.join("Library/Application Support");
    let roaming = directory_from(environment, "APPDATA", "AppData/Roaming");
    let (apps, zed, devin) = match SYSTEM {
        System::Linux => (&config, config.join("zed"), &config),
        System::MacOs => (&mac_apps, home.join(".config/zed"), &config),
        System::Windows => (&roaming, roaming.join("Zed"), &roaming),
    };
    let claude_desktop = claude_desktop_of_the_store(environment).unwrap_or(apps.join("Claude"));
    let codex = directory_from(environment, "CODEX_HOME", ".codex");
    let file = Source::file;
    let adopted = |client, dialect| Source::at(Location::Adopted(client), dialect);
    vec![
        adopted("claude-code", ClaudeCode),
        file(claude_state_file(environment), ClaudeCode).of("claude-code"),
        file(mac_apps.join("Claude Code/claude_code_config.json"), ClaudeCode),
        file(mac_apps.join("Claude/claude_code_config.json"), ClaudeCode),
        Source::at(Location::ClaudeCodePlugins, ClaudeCode),
        adopted("cursor", Cursor),
        file(home.join(".cursor/mcp.json"), Cursor).of("cursor"),
        file(home.join(".opencode.json"), OldOpenCode),
        adopted("opencode", OpenCode),
        file(config.join("opencode/opencode.jsonc"), OpenCode).of("opencode"),
        file(config.join("opencode/opencode.json"), OpenCode).of("opencode"),
        file(config.join("opencode/config.json"), OpenCode).of("opencode"),
        adopted("windsurf", Windsurf),
        file(home.join(".codeium/windsurf/mcp_config.json"), Windsurf).of("windsurf"),
        file(devin.join("devin/mcp_config.json"), Windsurf).of("windsurf"),
        adopted("gemini", Gemini),
        file(gemini_folder(environment).join("settings.json"), Gemini).of("gemini"),
        adopted("codex", Codex),
        file(codex.join("config.toml"), Codex).of("codex"),
        adopted("zed", Zed),
        file(zed.join("settings.json"), Zed).of("zed"),
        adopted("vscode", VsCode),
        file(apps.join("Code/User/mcp.json"), VsCode).of("vscode"),
        Source::at(Location::InEachFolderOf(apps.join("Code/User/profiles"), "mcp.json"), VsCode),
        file(apps.join("Code/User/settings.json"), VsCodeSettings),
        adopted("claude-desktop", ClaudeDesktop),
        file(claude_desktop.join("claude_desktop_config.json"), ClaudeDesktop).of("claude-desktop"),
        Source::at(Location::ClaudeDesktopExtensions(claude_desktop), ClaudeDesktop),
    ]
}
