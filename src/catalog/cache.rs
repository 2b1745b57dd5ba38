//! Servers' tool lists on disk, so that a search needs no server to start. Any file here can be
//! lost or damaged: it is then as if the server had never been seen.

use std::path::{Path, PathBuf};

use super::ToolSet;
use crate::discovery::{Definition, Endpoint};
use crate::telemetry::secrets::redact;
use crate::{files, text};

/// Named after the definition, so that a changed one starts afresh.
fn path(cache_dir: &Path, definition: &Definition) -> PathBuf {
    let mut launch = definition.launch.clone();
    if let Endpoint::Local(local) = &mut launch.endpoint {
        // It differs in every project, and the tools do not.
        local.env.remove("CLAUDE_PROJECT_DIR");
    }
    let identity = format!("{:?}", (&definition.name, &definition.source, launch));
    // Even a hash could confirm a guess at a weak password.
    let identity = definition
        .secrets()
        .iter()
        .filter(|secret| !secret.is_empty())
        .fold(identity, |text, secret| text.replace(secret, ""));
    cache_dir.join(format!("catalog/{}.json", text::digest(identity, 32)))
}

pub fn load(cache_dir: &Path, definition: &Definition) -> Option<ToolSet> {
    let definitions =
        serde_json::from_slice(&std::fs::read(path(cache_dir, definition)).ok()?).ok()?;
    Some(ToolSet::new(definitions, |_| true))
}

pub fn store(cache_dir: &Path, definition: &Definition, tools: &ToolSet) {
    let (path, content) = (path(cache_dir, definition), tools.to_json());
    let content = redact(&content);
    let garbles_a_name = tools.all().iter().any(|tool| redact(&tool.name) != tool.name);
    if garbles_a_name || std::fs::read(&path).is_ok_and(|stored| stored == content.as_bytes()) {
        return;
    }
    if let Err(error) = files::write_atomically(&path, content.as_bytes(), files::PRIVATE) {
        tracing::debug!("Cannot cache the tools of {}: {error}", definition.name);
    }
}
