//! Finds the user's MCP servers in configuration files, and reports the mistakes in those files.

pub mod adopted;
mod bundle;
mod claude_code;
mod claude_desktop;
mod claude_plugins;
mod confinement;
mod definition;
pub mod dialect;
pub mod document;
mod entry;
mod env_file;
mod files;
mod listing;
pub mod named_secrets;
mod oauth;
mod openapi;
mod own_secrets;
mod read_rules;
mod reading;
mod repository;
mod sandbox_keys;
mod scan;
pub mod self_reference;
mod sharing;
mod slips;
pub mod sources;
mod switches;
#[cfg(test)]
mod tests;
mod timeouts;
mod tool_filter;
pub mod trust;
mod variable_names;
mod variables;
pub mod watch;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

pub use self::confinement::{Confinement, OWN_HOME};
pub use self::definition::*;
use self::dialect::Dialect;
pub use self::entry::names_in_env_vars;
pub use self::files::{Files, Footprint};
pub use self::listing::Listing;
use self::named_secrets::{NamedSecrets, SecretValues};
pub use self::own_secrets::OwnSecrets;
pub use self::read_rules::{DeniedRead, denied_reads};
pub use self::reading::Reading;
pub use self::scan::Scan;
pub use self::switches::Switches;
pub use self::tool_filter::ToolFilter;
use self::trust::Trust;
use crate::base::problem::Problem;
use crate::base::secrets::credentials::Finder;
use crate::base::secrets::{Secrets, Source};
use crate::base::settings::Settings;

#[derive(Debug, Default, PartialEq)]
pub struct Discovery {
    pub servers: IndexMap<String, Definition>,
    /// Entries that were left out on purpose.
    pub skipped: Vec<Skipped>,
    /// Files and entries that are broken, each with its path, line and cause.
    pub diagnostics: Vec<Problem>,
    /// Every usable entry of the working directory's project files, trusted or not.
    pub project_entries: Vec<trust::ProjectEntry>,
    /// The ID of the latest request to restart each server. The ConfigWatcher fills it in.
    pub restarts: std::collections::BTreeMap<String, u64>,
    /// Every stored secret, since a tool could read even those that no entry uses.
    pub named_secrets: SecretValues,
}

impl Discovery {
    /// Returns the servers as one user of `serve` sees them, with that user's secrets and without
    /// the diagnostics, which are for the operator. This does blocking file I/O.
    pub fn for_member(&self, member: &Settings) -> Self {
        let servers = self.servers.iter().map(|(name, it)| (name.clone(), it.for_member(member)));
        let servers = servers.collect();
        self.spare_server_names(&Secrets::of(member));
        Self { servers, restarts: self.restarts.clone(), ..Self::default() }
    }

    pub fn register_secrets(&self) {
        let secrets = Secrets::configured();
        for (name, definition) in &self.servers {
            secrets.remember(Source::Entry { server: name.clone() }, definition.secrets());
        }
        for (name, value) in &self.named_secrets {
            let mut finder = Finder::default();
            finder.stored(name, value);
            let values = [finder.finish(), vec![value.clone()]].concat();
            secrets.remember(Source::Named { name: name.clone() }, values);
        }
        self.spare_server_names(&secrets);
    }

    fn spare_server_names(&self, secrets: &Secrets) {
        // Exempt the proxy spelling from redaction too: code knows the server `My-Shop` as
        // `mcp_my_shop`.
        let proxies =
            Vec::from_iter(self.servers.keys().map(|it| it.to_lowercase().replace('-', "_")));
        secrets.spare_names(self.servers.keys().chain(&proxies).map(String::as_str));
    }
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Skipped {
    pub name: String,
    pub source: PathBuf,
    pub reason: String,
}

pub fn discover(settings: &Settings, files: &Files) -> Discovery {
    if settings.environment.get(NESTING_MARKER).is_some() && !settings.allow_self_server {
        let problem = Problem::new(
            "this bridge was started by another as one of its servers, so it loads none itself",
        );
        return Discovery {
            diagnostics: vec![problem.hint("set MCP_BRIDGE_ALLOW_SELF_SERVER=1 to allow that")],
            ..Default::default()
        };
    }
    let mut scan = Scan::new(&settings.environment, files);
    scan.is_for_a_team = settings.principal.shares_the_bridge();
    scan.secrets = NamedSecrets::of(&settings.paths).read(files);
    let mut collector = Collector {
        settings,
        scan: &scan,
        trust: None,
        found: Discovery::default(),
        untrusted: Vec::new(),
    };
    for source in sources::all(settings, &scan.client_sources) {
        for listing in Listing::all_of(&source, &scan) {
            for (name, entry) in &listing.entries {
                collector.consider(name, entry, &listing);
            }
        }
    }
    // Untrusted project entries are added last, so that they cannot shadow a server of the same
    // name.
    for definition in std::mem::take(&mut collector.untrusted) {
        collector.add(definition);
    }
    match &scan.secrets {
        Ok(values) => collector.found.named_secrets.clone_from(values),
        Err(problem) => collector.found.diagnostics.push(problem.clone()),
    }
    collector.found.diagnostics.extend(files.take_problems());
    collector.found
}

struct Collector<'a> {
    settings: &'a Settings,
    scan: &'a Scan<'a>,
    /// The user's record of trusted entries, loaded when the first project entry is found.
    trust: Option<Trust>,
    found: Discovery,
    untrusted: Vec<Definition>,
}

impl Collector<'_> {
    fn consider(&mut self, name: &str, entry: &Value, listing: &Listing) {
        let place = || format!("{}: server '{name}'", listing.place_of(name, self.scan));
        if listing.dialect == Dialect::Bridge {
            let unused = sandbox_keys::unused_denials(entry, self.scan.is_for_a_team);
            let slips = slips::in_entry(entry).into_iter().chain(unused);
            let slips = slips.map(|slip| slip.during(place()));
            self.found.diagnostics.extend(slips);
        }
        match listing.read(name, entry, self.scan) {
            Reading::Defined(definition) => self.admit(*definition, entry, listing),
            Reading::Skipped(reason) => self.skip(name, &listing.file, reason.to_owned()),
            Reading::Malformed(cause) => {
                let problem = Problem::new(format!("{} is skipped: {cause}", place()));
                self.found.diagnostics.push(problem);
            }
        }
    }

    fn admit(&mut self, mut definition: Definition, entry: &Value, listing: &Listing) {
        let environment = self.scan.environment;
        if !self.settings.allow_self_server
            && self_reference::is_the_bridge(&definition, environment)
        {
            let reason = "it is this bridge (MCP_BRIDGE_ALLOW_SELF_SERVER=1 allows that)";
            return self.skip(&definition.name, &listing.file, reason.to_owned());
        }
        if listing.needs_trust {
            let entry = trust::ProjectEntry::new(&definition.name, &listing.file, entry);
            let is_trusted = self
                .trust
                .get_or_insert_with(|| Trust::load(self.settings, self.scan.files))
                .covers(&entry);
            self.found.project_entries.push(entry);
            if !is_trusted {
                definition.launch.endpoint =
                    Endpoint::Unusable(trust::refusal(&environment.working_dir));
                definition.description = "From an untrusted project file".to_owned();
                definition.variables.clear();
                return self.untrusted.push(definition);
            }
        }
        self.add(definition);
    }

    fn add(&mut self, definition: Definition) {
        match self.found.servers.get(&definition.name) {
            Some(first) => {
                let reason = format!("the definition in {} comes first", first.source.display());
                self.skip(&definition.name, &definition.source, reason);
            }
            None => drop(self.found.servers.insert(definition.name.clone(), definition)),
        }
    }

    fn skip(&mut self, name: &str, source: &Path, reason: String) {
        self.found.skipped.push(Skipped {
            name: name.to_owned(),
            source: source.to_owned(),
            reason,
        });
    }
}

/// Reads `bytes` as every kind of file, for property tests and fuzzing. Returns how many entries
/// were found.
#[cfg(any(test, fuzzing))]
pub fn read_in_every_dialect(bytes: &[u8]) -> usize {
    use self::document::{Document, Format};
    let Some(text) = crate::base::text::decode(bytes) else { return 0 };
    env_file::parse(&text);
    let environment = crate::base::settings::Environment {
        home: "/nowhere".into(),
        working_dir: "/nowhere".into(),
        ..Default::default()
    };
    let (files, path) = (Files::default(), Path::new("/nowhere/config"));
    let scan = Scan::new(&environment, &files);
    let dialects = scan.client_sources.iter().map(|source| source.dialect).chain([Dialect::Bridge]);
    let dialects: indexmap::IndexSet<_> = dialects.collect();
    let mut count = 0;
    for document in [Format::Json, Format::Toml]
        .into_iter()
        .filter_map(|format| Document::parse(&text, format, None).ok())
        .map(std::sync::Arc::new)
    {
        drop(adopted::decode(&document.value));
        for dialect in dialects.iter().copied() {
            let entries = dialect::entries(&document.value, dialect, scan.project());
            let mut listing = Listing::new(path, dialect, entries.unwrap_or_default());
            listing.document = Some(document.clone());
            count += listing.entries.len();
            for (name, entry) in &listing.entries {
                slips::in_entry(entry);
                match listing.read(name, entry, &scan) {
                    Reading::Defined(definition) => drop((
                        definition.secrets(),
                        self_reference::is_the_bridge(&definition, &environment),
                    )),
                    _ => drop(listing.place_of(name, &scan)),
                }
            }
        }
    }
    count
}
