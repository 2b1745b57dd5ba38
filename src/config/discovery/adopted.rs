//! The entries that `mcp-bridge adopt` took out of a client's files. Each is kept as it was
//! written, and read as if it were still there, so nothing is lost in a translation.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::dialect::Dialect;
use super::listing::Listing;
use super::scan::Scan;
use crate::base::problem::{Problem, Result};
use crate::base::settings::Environment;

const FORMAT_VERSION: u64 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Adopted {
    pub name: String,
    pub from: PathBuf,
    /// The project's path, if Claude Code loads this server in one project only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    pub entry: Value,
}

impl Adopted {
    pub fn is_same_server(&self, other: &Self) -> bool {
        (&self.name, &self.from, &self.project) == (&other.name, &other.from, &other.project)
    }
}

/// Returns the file of a client's adopted servers. It is in `~/MCPs` with the user's own servers,
/// so that changing the state directory does not move it.
pub fn path(client: &str, environment: &Environment) -> PathBuf {
    environment.home.join(format!("MCPs/adopted/{client}.json"))
}

pub fn encode(servers: &[Adopted]) -> String {
    format!("{:#}\n", serde_json::json!({"version": FORMAT_VERSION, "servers": servers}))
}

pub fn decode(content: &Value) -> Result<Vec<Adopted>> {
    match content["version"].as_u64() {
        Some(FORMAT_VERSION) => {
            serde_json::from_str(&content["servers"].to_string()).map_err(|_| {
                Problem::new(
                    "\"servers\" must be a list, each with \"name\", \"from\" and \"entry\"",
                )
            })
        }
        Some(FORMAT_VERSION..) => {
            Err(Problem::new("it was written by a newer mcp-bridge").hint("upgrade this one"))
        }
        _ => Err(Problem::new(format!("its \"version\" must be {FORMAT_VERSION}"))),
    }
}

pub(super) fn listings(client: &str, dialect: Dialect, scan: &Scan<'_>) -> Vec<Listing> {
    let file = path(client, scan.environment);
    let Some(document) = scan.document(&file) else { return Vec::new() };
    let servers = decode(&document.value).unwrap_or_else(|problem| {
        scan.files.report(problem.during(file.display()));
        Vec::new()
    });
    let project = (dialect == Dialect::ClaudeCodeLocal).then(|| scan.project());
    let mut by_origin = IndexMap::<PathBuf, Map<_, _>>::new();
    for server in servers.into_iter().filter(|server| server.project.as_deref() == project) {
        by_origin.entry(server.from).or_default().insert(server.name, server.entry);
    }
    let listing = |(origin, entries): (PathBuf, _)| {
        let mut listing = Listing::new(&file, dialect, entries);
        (listing.document, listing.origin) = (scan.document(&origin), origin);
        listing
    };
    by_origin.into_iter().map(listing).collect()
}
