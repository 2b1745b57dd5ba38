//! Caches servers' tool lists on disk, so that a search need not start any server. If a cache file
//! is lost or damaged, its server is treated as one that has never been seen.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::base::secrets::Secrets;
use crate::base::{files, json, text};
use crate::config::discovery::{Definition, Endpoint};
use crate::upstream::tools::{Introduction, ToolSet, Withheld};

const FORMAT_VERSION: u32 = 1;

#[derive(Deserialize)]
struct Stored {
    version: u32,
    introduction: Introduction,
    tools: Vec<Box<RawValue>>,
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
    let stored: Stored =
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
    let (path, introduction) = (path(cache_dir, definition), json::encode(&tools.introduction));
    let content = format!(
        r#"{{"version":{FORMAT_VERSION},"introduction":{introduction},"tools":{},"withheld":{}}}"#,
        tools.to_json(),
        json::encode(&tools.withheld)
    );
    let content = secrets.redact(&content);
    let garbles_a_name = tools.all().iter().any(|tool| secrets.redact(&tool.name) != tool.name);
    if garbles_a_name || std::fs::read(&path).is_ok_and(|stored| stored == content.as_bytes()) {
        return;
    }
    if let Err(error) = files::write_atomically(&path, content.as_bytes(), files::PRIVATE) {
        tracing::debug!("Cannot cache the tools of {}: {error}", definition.name);
    }
}
