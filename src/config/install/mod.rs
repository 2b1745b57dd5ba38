//! Registers the bridge in a client's configuration, changing nothing else in the file.

pub mod adoption;
mod edit;
mod forwarding;
mod json;
mod program;
mod remote;
mod section;
mod toml;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

pub use self::edit::Edit;
pub use self::forwarding::NETWORK_VARIABLES;
pub use self::program::Program;
pub use self::remote::RemoteBridge;
use self::section::Section;
use crate::base::files::find_program;
use crate::base::problem::{Problem, Result};
use crate::base::settings::Environment;
use crate::config::discovery::dialect::Dialect;
use crate::config::discovery::self_reference::{is_our_name, is_the_bridge};
use crate::config::discovery::sources::{Location, Source};
use crate::config::discovery::{Discovery, Listing, Reading, Scan, Switches};
use crate::os;

pub const ENTRY: &str = "mcp-bridge";

pub struct Client {
    pub name: &'static str,
    /// The client's configuration files, in its own order of priority. The bridge can be registered
    /// in at least one of them.
    files: Vec<ClientFile>,
}

#[derive(Debug, Clone)]
pub struct ClientFile {
    pub client: &'static str,
    pub path: PathBuf,
    source: Source,
}

fn writable_files<'a>(scan: &'a Scan<'_>) -> impl Iterator<Item = ClientFile> + 'a {
    scan.client_sources.iter().filter_map(|source| {
        let Location::File(path) = &source.location else { return None };
        Some(ClientFile { client: source.client?, path: path.clone(), source: source.clone() })
    })
}

/// Every file in which the bridge can be registered.
pub fn client_files(scan: &Scan<'_>) -> Vec<ClientFile> {
    writable_files(scan).filter(ClientFile::is_for_every_project).collect()
}

impl Client {
    pub fn named(name: &str, scan: &Scan<'_>) -> Result<Self> {
        let files: Vec<_> = writable_files(scan).filter(|file| file.client == name).collect();
        let Some(first) = files.first() else {
            let known: BTreeSet<_> = writable_files(scan).map(|file| file.client).collect();
            return Err(Problem::new(format!("unknown client '{name}'"))
                .hint(format!("use one of {}", Vec::from_iter(known).join(", "))));
        };
        Ok(Self { name: first.client, files })
    }

    pub fn user_files(&self) -> impl Iterator<Item = &ClientFile> {
        self.files.iter().filter(|file| file.is_for_every_project())
    }

    /// Returns the file for the bridge's entry: the one that has it, or else the first that exists,
    /// or else the client's first.
    pub fn main_file(&self) -> &ClientFile {
        let with_bridge = self.user_files().find(|file| file.has_bridge());
        with_bridge
            .or_else(|| self.user_files().find(|file| file.path.exists()))
            .or_else(|| self.user_files().next())
            .expect("every client has a user file")
    }
}

pub struct Registration {
    pub program: Program,
    pub arguments: Vec<String>,
    pub env: Vec<(String, String)>,
}

impl Registration {
    /// Returns the fields of the bridge's entry, in the form that this client expects.
    fn fields(&self, dialect: Dialect) -> Value {
        let program = &self.program.path;
        let (mut fields, env_key) = match dialect {
            Dialect::OpenCode => {
                let command = [std::slice::from_ref(program), &self.arguments].concat();
                (json!({"type": "local", "command": command}), "environment")
            }
            Dialect::ClaudeCode | Dialect::VsCode => {
                (json!({"type": "stdio", "command": program, "args": self.arguments}), "env")
            }
            _ => (json!({"command": program, "args": self.arguments}), "env"),
        };
        if !self.env.is_empty() {
            fields[env_key] = self.env.iter().cloned().collect();
        }
        fields
    }
}

/// An entry that starts the bridge, whether `install` wrote it or the user did.
pub struct BridgeEntry<'a> {
    pub file: &'a ClientFile,
    pub name: String,
    pub entry: Value,
}

impl ClientFile {
    fn is_for_every_project(&self) -> bool {
        self.source.dialect != Dialect::ClaudeCodeLocal
    }

    fn section(&self) -> Section<'static> {
        Section { dialect: self.source.dialect, project: "" }
    }

    fn listing(&self, scan: &Scan<'_>) -> Option<Listing> {
        Listing::all_of(&self.source, scan).pop()
    }

    pub fn register(
        &self,
        registration: &Registration,
        found: &Discovery,
        environment: &Environment,
    ) -> Result<Edit> {
        let mut edit = Edit::open(&self.path, self.client)?;
        if address_in(&edit.servers(self.section())[ENTRY]).is_some() {
            edit.change(self.section(), &[(ENTRY, None)])?;
        }
        edit.change(self.section(), &[(ENTRY, Some(&registration.fields(self.source.dialect)))])?;
        let entry = edit.servers(self.section())[ENTRY].clone();
        BridgeEntry { file: self, name: ENTRY.to_owned(), entry }.pass_variables(
            edit,
            found,
            environment,
        )
    }

    pub fn register_remote(&self, bridge: &RemoteBridge) -> Result<Edit> {
        let (mut edit, fields) =
            (Edit::open(&self.path, self.client)?, bridge.fields(self.source.dialect)?);
        // Remove an entry with another address first, or its leftover fields would start a local
        // bridge or send its token to this one.
        let entry = edit.servers(self.section())[ENTRY].clone();
        if address_in(&entry) != Some(bridge.url.as_str()) {
            edit.change(self.section(), &[(ENTRY, None)])?;
        }
        edit.change(self.section(), &[(ENTRY, Some(&fields))])?;
        Ok(edit)
    }

    pub fn unregister(&self) -> Result<Edit> {
        let mut edit = Edit::open(&self.path, self.client)?;
        edit.change(self.section(), &[(ENTRY, None)])?;
        Ok(edit)
    }

    pub fn has_bridge(&self) -> bool {
        self.unregister().is_ok_and(|removal| removal.changes_anything())
    }

    pub fn bridge_entry(&self, scan: &Scan<'_>) -> Option<BridgeEntry<'_>> {
        let listing = self.listing(scan)?;
        let (name, entry) = listing.entries.get_key_value(ENTRY).or_else(|| {
            listing.entries.iter().find(|(name, entry)| {
                is_our_name(name)
                    || matches!(listing.read(name, entry, scan),
                        Reading::Defined(server) if is_the_bridge(&server, scan.environment))
            })
        })?;
        Some(BridgeEntry { file: self, name: name.clone(), entry: entry.clone() })
    }

    /// Whether the client's own settings disable this entry.
    pub fn switches_off(&self, name: &str, entry: &Value, scan: &Scan<'_>) -> bool {
        Switches::read(self.source.dialect, scan).is_off(name, entry)
    }
}

impl BridgeEntry<'_> {
    pub fn is_remote(&self) -> bool {
        address_in(&self.entry).is_some()
    }

    pub fn is_read_only(&self) -> bool {
        // OpenCode keeps the arguments in `command`.
        let lists = ["args", "command"].into_iter().filter_map(|key| self.entry[key].as_array());
        lists.flatten().any(|word| word == "--read-only")
    }

    /// Whether this entry starts `program`, and not another such as an older bridge or the Python
    /// one.
    pub fn starts(&self, program: &Program, environment: &Environment) -> bool {
        let command = &self.entry["command"];
        let command = command.as_str().or(command[0].as_str()).unwrap_or_default();
        let resolve = |name: &str| {
            os::paths::real(&find_program(Path::new(name), environment.search_path())?).ok()
        };
        resolve(command).is_some_and(|started| Some(started) == resolve(&program.path))
    }

    /// Returns the variables that servers use but that the client would not pass to the bridge.
    pub fn withheld_variables<'a>(
        &self,
        found: &'a Discovery,
        environment: &Environment,
    ) -> BTreeSet<&'a str> {
        if self.is_remote() {
            return BTreeSet::new();
        }
        forwarding::missing(self.file.source.dialect, &self.entry, found, environment)
    }

    /// Adds to `edit` the settings that make the client pass on the variables that it would
    /// withhold.
    pub fn pass_variables(
        &self,
        mut edit: Edit,
        found: &Discovery,
        environment: &Environment,
    ) -> Result<Edit> {
        let (names, mut fields) = (self.withheld_variables(found, environment), json!({}));
        forwarding::add(&names, self.file.source.dialect, &self.entry, &mut fields);
        edit.change(self.file.section(), &[(&self.name, Some(&fields))])?;
        Ok(edit)
    }
}

fn address_in(entry: &Value) -> Option<&str> {
    ["url", "httpUrl", "serverUrl"].into_iter().find_map(|key| entry[key].as_str())
}

fn not_a_map(key: &str) -> Problem {
    Problem::new(format!("\"{key}\" holds something other than names and values"))
}
