//! Moves entries from a client's files to the bridge's file of adopted servers, and back.
//!
//! An entry is written to its new place before it leaves the old one. So an interruption leaves it
//! in both, and running the same command again finishes the move.

use std::fs;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde_json::Value;

use super::Client;
use super::edit::Edit;
use super::section::Section;
use crate::base::file_lock::FileLock;
use crate::base::files;
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Settings;
use crate::config::discovery::adopted::{self, Adopted};
use crate::config::discovery::dialect::Dialect;
use crate::config::discovery::document::{Document, Format};
use crate::config::discovery::self_reference::{is_our_name, is_the_bridge};
use crate::config::discovery::{Definition, Discovery, Endpoint, Files, Launch, Reading, Scan};
use crate::os;

const BACKUPS_TRIED: usize = 10;
/// Fields that a client acts on and the bridge does not.
const CLIENT_ONLY_FIELDS: [&str; 3] = ["authProviderType", "environment_id", "oauth_resource"];

#[derive(Default)]
pub struct Survey {
    pub movable: Vec<Adopted>,
    /// The names of the servers that stay in the client because they would not work as before, each
    /// with the reason.
    pub staying: Vec<(String, String)>,
    /// The movable servers that may need a new login, since the client does not share its OAuth
    /// tokens.
    pub with_oauth: Vec<String>,
    /// The client's "ask" rules for the movable ones, each with its server's name.
    pub ask_rules: IndexSet<(String, String)>,
}

impl Survey {
    /// Determines which of a client's entries can be adopted, among those that `is_wanted` picks by
    /// name.
    pub fn of(
        client: &Client,
        is_wanted: impl Fn(&str) -> bool,
        found: &Discovery,
        scan: &Scan<'_>,
    ) -> Self {
        let mut survey = Self::default();
        for listing in client.files.iter().filter_map(|file| file.listing(scan)) {
            let project = (listing.dialect == Dialect::ClaudeCodeLocal).then(|| scan.project());
            let entries = listing.entries.iter();
            for (name, entry) in entries.filter(|(name, _)| is_wanted(name) && !is_our_name(name)) {
                let verdict = match listing.read(name, entry, scan) {
                    Reading::Defined(server) if is_the_bridge(&server, scan.environment) => {
                        continue;
                    }
                    Reading::Defined(server) => {
                        obstacle(&server, entry, found).map_or(Ok(server), Err)
                    }
                    Reading::Skipped(reason) => Err(reason.to_owned()),
                    Reading::Malformed(cause) => Err(cause),
                };
                match verdict {
                    Ok(server) => {
                        survey.with_oauth.extend(may_need_login(&server).then(|| name.clone()));
                        let asks = server.ask_rules.patterns();
                        survey.ask_rules.extend(asks.map(|rule| (name.clone(), rule.to_owned())));
                        survey.movable.push(Adopted {
                            name: name.clone(),
                            from: listing.file.clone(),
                            project: project.map(str::to_owned),
                            entry: entry.clone(),
                        });
                    }
                    Err(reason) => survey.staying.push((name.clone(), reason)),
                }
            }
        }
        survey
    }
}

fn obstacle(server: &Definition, entry: &Value, found: &Discovery) -> Option<String> {
    if let Endpoint::Unusable(problem) = &server.launch.endpoint {
        return Some(problem.cause.clone());
    }
    let is_set = |field: &&&str| !entry[field].is_null() && entry[field] != false;
    if let Some(field) = CLIENT_ONLY_FIELDS.iter().find(is_set) {
        return Some(format!("the bridge does not support its \"{field}\""));
    }
    let first = found.servers.get(&server.name)?;
    let would_lose_rules =
        server.ask_rules.patterns().next().is_some() && first.ask_rules != server.ask_rules;
    (would_lose_rules || essence(&first.launch) != essence(&server.launch)).then(|| {
        format!("a different server of that name, in {}, comes first", first.source.display())
    })
}

/// Returns a launch without what a client adds by itself, so that one server defined in several
/// clients compares as equal.
fn essence(launch: &Launch) -> Launch {
    let mut launch = launch.clone();
    if let Endpoint::Local(local) = &mut launch.endpoint {
        local.env.remove("CLAUDE_PROJECT_DIR");
        local.inherit = Dialect::Bridge.inherit();
    }
    launch
}

fn may_need_login(server: &Definition) -> bool {
    matches!(&server.launch.endpoint, Endpoint::Remote(remote) if remote.may_need_login())
}

/// One client's adopted servers.
pub struct Adoptions<'a> {
    client: &'static str,
    section: Section<'static>,
    settings: &'a Settings,
    pub path: PathBuf,
    pub servers: Vec<Adopted>,
}

impl<'a> Adoptions<'a> {
    /// Locks a client's adopted servers against other commands for as long as the returned file is
    /// held.
    pub fn lock(client: &Client, settings: &Settings) -> Result<FileLock> {
        let path = adopted::path(client.name, &settings.environment).with_extension("lock");
        FileLock::exclusive(&path).during(path.display())
    }

    pub fn read(client: &Client, settings: &'a Settings) -> Result<Self> {
        let path = adopted::path(client.name, &settings.environment);
        let decode = |text: String| {
            let document = Document::parse(&text, Format::Json, None)
                .map_err(|error| Problem::new(format!("line {}: {}", error.line, error.cause)))?;
            adopted::decode(&document.value)
        };
        let servers = Files::default().text_if_present(&path).map(|text| decode(text?));
        let servers = servers.transpose().map_err(|problem| problem.during(path.display()))?;
        let section = client.main_file().section();
        Ok(Self {
            client: client.name,
            section,
            settings,
            path,
            servers: servers.unwrap_or_default(),
        })
    }

    /// Works out the changes to the client's files that take `servers` out of them.
    pub fn removals(&self, servers: &[Adopted]) -> Result<Vec<Edit>> {
        self.edits(servers, |edit, servers| self.remove(edit, servers))
    }

    /// Works out the changes that put `servers` back into the client's files.
    pub fn restorations(&self, servers: &[Adopted]) -> Result<Vec<Edit>> {
        self.edits(servers, |edit, servers| {
            if let Some(text) = self.text_before_adoption(edit, servers) {
                edit.after = text;
                return Ok(());
            }
            self.insert(edit, servers)
        })
    }

    /// Adds `servers` to the bridge's file, in place of earlier copies of them.
    pub fn keep(&mut self, servers: &[Adopted]) -> Result<()> {
        self.servers.retain(|kept| !servers.iter().any(|server| server.is_same_server(kept)));
        self.servers.extend_from_slice(servers);
        self.save()
    }

    pub fn forget(&mut self, servers: &[Adopted]) -> Result<()> {
        self.servers.retain(|kept| !servers.contains(kept));
        self.save()
    }

    fn save(&self) -> Result<()> {
        let saved = if self.servers.is_empty() && !self.path.is_symlink() {
            fs::remove_file(&self.path)
        } else {
            let path = os::paths::real(&self.path).unwrap_or(self.path.clone());
            let content = adopted::encode(&self.servers);
            files::write_atomically(&path, content.as_bytes(), files::PRIVATE)
        };
        saved.during(format_args!("cannot write {}", self.path.display()))
    }

    fn edits(
        &self,
        servers: &[Adopted],
        change: impl Fn(&mut Edit, &[&Adopted]) -> Result<()>,
    ) -> Result<Vec<Edit>> {
        let edit = |path: &Path| {
            let mut edit = Edit::open(path, self.client)?;
            change(&mut edit, &Vec::from_iter(servers.iter().filter(|it| it.from == path)))?;
            Ok(edit)
        };
        let paths: IndexSet<_> = servers.iter().map(|server| server.from.as_path()).collect();
        paths.into_iter().map(edit).collect()
    }

    fn section<'p>(&self, project: Option<&'p str>) -> Section<'p> {
        match project {
            Some(project) => Section { dialect: Dialect::ClaudeCodeLocal, project },
            None => self.section,
        }
    }

    fn remove(&self, edit: &mut Edit, servers: &[&Adopted]) -> Result<()> {
        for scope in servers.chunk_by(|one, next| one.project == next.project) {
            let section = self.section(scope[0].project.as_deref());
            let present = edit.servers(section);
            if let Some(changed) = scope.iter().find(|server| present[&server.name] != server.entry)
            {
                let cause = format!("'{}' changed meanwhile, so nothing was moved", changed.name);
                return Err(Problem::new(cause).hint("try again"));
            }
            edit.change(section, &Vec::from_iter(scope.iter().map(|it| (it.name.as_str(), None))))?;
        }
        Ok(())
    }

    fn insert(&self, edit: &mut Edit, servers: &[&Adopted]) -> Result<()> {
        for scope in servers.chunk_by(|one, next| one.project == next.project) {
            let section = self.section(scope[0].project.as_deref());
            let present = edit.servers(section);
            let has_rival = |it: &Adopted| present.get(&it.name).is_some_and(|e| *e != it.entry);
            if let Some(server) = scope.iter().find(|server| has_rival(server)) {
                let cause = format!("{} now has another '{}'", edit.path.display(), server.name);
                return Err(Problem::new(cause).hint("rename or remove it; nothing was changed"));
            }
            let entries = scope.iter().map(|it| (it.name.as_str(), Some(&it.entry)));
            edit.change(section, &Vec::from_iter(entries))?;
        }
        Ok(())
    }

    /// Returns a backup that differs from the current file only by having `servers`, if there is
    /// one. Restoring it brings back their comments and layout too.
    fn text_before_adoption(&self, edit: &Edit, servers: &[&Adopted]) -> Option<String> {
        edit.backups(&self.settings.paths).take(BACKUPS_TRIED).find(|backup| {
            let mut trial = edit.clone();
            trial.after.clone_from(backup);
            self.remove(&mut trial, servers).is_ok() && !trial.changes_anything()
        })
    }
}
