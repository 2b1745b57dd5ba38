//! Finds the user's MCP servers: configuration files in, definitions and diagnostics out.

mod definition;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

pub use self::definition::*;
use crate::settings::Settings;

#[derive(Debug, Default, PartialEq)]
pub struct Discovery {
    pub servers: IndexMap<String, Definition>,
    pub diagnostics: Vec<String>,
}

#[derive(Deserialize)]
struct Entry {
    command: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, Option<String>>,
    cwd: Option<PathBuf>,
    #[serde(default)]
    description: String,
}

pub fn discover(settings: &Settings) -> Discovery {
    let entries =
        std::fs::read_dir(settings.environment.home.join("MCPs")).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .map(|entry| entry.path())
        .filter(|path| path.extension() == Some("json".as_ref()))
        .collect();
    paths.sort();
    let mut discovery = Discovery::default();
    for path in settings.servers_config.iter().chain(&paths) {
        if let Err(error) = read(path, &mut discovery) {
            discovery.diagnostics.push(format!("{}: {error}", path.display()));
        }
    }
    discovery
}

fn read(path: &Path, discovery: &mut Discovery) -> std::io::Result<()> {
    let document: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    for (name, entry) in document["mcpServers"].as_object().into_iter().flatten() {
        match Entry::deserialize(entry) {
            Ok(Entry { command, args, env, cwd, description }) => {
                let endpoint =
                    Endpoint::Local(Local { command, args, env, inherit: Inherit::Baseline, cwd });
                let launch = Launch {
                    endpoint,
                    tool_filter: ToolFilter::default(),
                    startup_timeout: None,
                    call_timeout: None,
                };
                let definition =
                    Definition { name: name.clone(), description, source: path.to_owned(), launch };
                discovery.servers.entry(name.clone()).or_insert(definition);
            }
            Err(error) => {
                discovery.diagnostics.push(format!("{}: {name}: {error}", path.display()))
            }
        }
    }
    Ok(())
}
