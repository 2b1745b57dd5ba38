//! The servers of the plugins that Claude Code's settings enable.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::bundle::Bundle;
use super::claude_code::{SettingsFile, settings};
use super::dialect::Dialect;
use super::document::has_extension;
use super::listing::Listing;
use super::scan::Scan;
use super::sources;

pub fn plugins(scan: &Scan<'_>) -> Vec<Listing> {
    let folder = sources::claude_folder(scan.environment).join("plugins");
    let Some(installed) = scan.document(&folder.join("installed_plugins.json")) else {
        return Vec::new();
    };
    let settings = settings(scan);
    let plugins = installed.value["plugins"].as_object().into_iter().flatten();
    plugins
        .filter_map(|(id, installations)| Plugin::if_enabled(id, installations, &settings, scan))
        .flat_map(|plugin| plugin.listings(&folder, scan))
        .collect()
}

struct Plugin<'a> {
    /// The plugin's ID, in the form `NAME@MARKETPLACE`.
    id: &'a str,
    root: &'a Path,
    answers: &'a Value,
    needs_trust: bool,
}

impl<'a> Plugin<'a> {
    fn if_enabled(
        id: &'a str,
        installations: &'a Value,
        settings: &'a [SettingsFile],
        scan: &Scan<'_>,
    ) -> Option<Self> {
        let enables = |file: &SettingsFile| file.document.value["enabledPlugins"][id].as_bool();
        settings.iter().find_map(enables).filter(|is_enabled| *is_enabled)?;
        // Version 1 of `installed_plugins.json` has a single installation for each plugin, not a
        // list.
        let installations =
            installations.as_array().map_or(std::slice::from_ref(installations), Vec::as_slice);
        let for_this_project = installations.iter().find(|installation| {
            installation["projectPath"].as_str().map(Path::new).is_some_and(|project| {
                project.starts_with(&scan.repository.top) || project == scan.repository.main
            })
        });
        let installation = for_this_project
            .or_else(|| installations.iter().find(|found| found["projectPath"].is_null()))?;
        let users_own = || settings.iter().filter(|file| !file.is_project);
        let answers =
            users_own().find_map(|file| file.document.value["pluginConfigs"][id].get("options"));
        Some(Self {
            id,
            root: Path::new(installation["installPath"].as_str()?),
            answers: answers.unwrap_or(&Value::Null),
            // A plugin that only a project's settings enable needs trust, so that a cloned
            // repository cannot switch on what the user left off.
            needs_trust: for_this_project.is_none() && users_own().find_map(enables) != Some(true),
        })
    }

    fn listings(&self, plugins_folder: &Path, scan: &Scan<'_>) -> Vec<Listing> {
        let manifest_file = self.root.join(".claude-plugin/plugin.json");
        let manifest = scan.document(&manifest_file);
        let manifest = manifest.as_ref().map_or(&Value::Null, |manifest| &manifest.value);
        let name = self.id.split('@').next().unwrap_or_default();
        let is_unusual = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
        let data = plugins_folder.join("data").join(self.id.replace(is_unusual, "-"));
        let folders = [
            ("CLAUDE_PLUGIN_ROOT", self.root),
            ("CLAUDE_PLUGIN_DATA", &data),
            ("CLAUDE_PROJECT_DIR", &scan.environment.working_dir),
        ];
        let bundle = Bundle::new(&folders, &manifest["userConfig"], self.answers);
        let listing = |file: &Path, servers: &Value| {
            let servers = servers.get("mcpServers").unwrap_or(servers).as_object()?;
            let entries = servers.iter().filter(|(_, entry)| entry.is_object());
            let entries =
                entries.map(|(key, entry)| (format!("plugin:{name}:{key}"), entry.clone()));
            let mut listing = Listing::new(file, Dialect::ClaudeCode, entries.collect());
            (listing.bundle, listing.needs_trust) = (Some(bundle.clone()), self.needs_trust);
            Some(listing)
        };
        // A manifest's `mcpServers` holds the servers, or the name of a file of them, or a list of
        // either.
        let declared = &manifest["mcpServers"];
        let declared = declared.as_array().map_or(std::slice::from_ref(declared), Vec::as_slice);
        let named = declared.iter().filter_map(Value::as_str).chain([".mcp.json"]);
        let files: indexmap::IndexSet<PathBuf> = named
            .map(|path| self.root.join(path).components().collect())
            .filter(|path: &PathBuf| has_extension(path, "json"))
            .collect();
        let inline = declared.iter().filter_map(|servers| listing(&manifest_file, servers));
        let in_files = files.iter().filter_map(|file| listing(file, &scan.document(file)?.value));
        inline.chain(in_files).collect()
    }
}
