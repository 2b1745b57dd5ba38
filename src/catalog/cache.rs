//! Caches servers' tool lists on disk, so that a search need not start any server. If a cache file
//! is lost or damaged, its server is treated as one that has never been seen.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::base::secrets::Secrets;
use crate::base::{files, json, text};
use crate::config::discovery::{Definition, Endpoint};
use crate::upstream::tools::{Introduction, ToolSet, Withheld};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<Tool> {
    version: u32,
    introduction: Introduction,
    tools: Vec<Tool>,
    #[serde(default)]
    withheld: IndexMap<String, Withheld>,
}

fn path(cache_dir: &Path, definition: &Definition) -> PathBuf {
    cache_dir.join(format!("catalog/{}.json", identity(definition)))
}

/// Returns a hash of a server's definition. It names the server's cache files, so that a changed
/// definition starts with an empty cache.
pub fn identity(definition: &Definition) -> String {
    let mut launch = definition.launch.clone();
    if let Endpoint::Local(local) = &mut launch.endpoint {
        // This variable is left out because it differs in every project, while the tools do not.
        local.env.remove("CLAUDE_PROJECT_DIR");
    }
    let identity = format!("{:?}", (&definition.name, &definition.source, launch));
    // Credentials are left out, because even a hash could confirm a guess at a weak password.
    let identity = definition
        .replaceable_credentials()
        .iter()
        .filter(|secret| !secret.is_empty())
        .fold(identity, |text, secret| text.replace(secret, ""));
    text::digest(identity, 32)
}

/// Returns when a server's tools were last stored, if they have been.
pub fn stored_at(cache_dir: &Path, definition: &Definition) -> Option<SystemTime> {
    path(cache_dir, definition).metadata().and_then(|it| it.modified()).ok()
}

pub fn load(cache_dir: &Path, definition: &Definition, secrets: &Secrets) -> Option<ToolSet> {
    let stored: Stored<Box<RawValue>> =
        serde_json::from_slice(&std::fs::read(path(cache_dir, definition)).ok()?).ok()?;
    let mut tools = ToolSet::with_withheld(stored.tools, |_| true, stored.withheld);
    tools.introduction = stored.introduction;
    spare_names(&tools, secrets);
    (stored.version == FORMAT_VERSION).then_some(tools)
}

fn spare_names(tools: &ToolSet, secrets: &Secrets) {
    let tools = tools.all().iter();
    secrets.spare_names(tools.flat_map(|it| it.parameter_names().chain([&*it.name, &it.alias])));
}

pub fn store(cache_dir: &Path, definition: &Definition, tools: &ToolSet, secrets: &Secrets) {
    spare_names(tools, secrets);
    let stored = Stored {
        version: FORMAT_VERSION,
        introduction: tools.introduction.clone(),
        tools: Vec::from_iter(tools.all().iter().map(|tool| &tool.definition)),
        withheld: tools.withheld.clone(),
    };
    let (path, content) =
        (path(cache_dir, definition), secrets.redact_owned(json::encode(&stored)));
    let garbles_a_name = tools.all().iter().any(|tool| secrets.redact(&tool.name) != tool.name);
    if garbles_a_name || std::fs::read(&path).is_ok_and(|stored| stored == content.as_bytes()) {
        return;
    }
    if let Err(error) = files::write_atomically(&path, content.as_bytes(), files::PRIVATE) {
        tracing::debug!("Cannot cache the tools of {}: {error}", definition.name);
    }
}
