//! The folders that a confined server has to itself, and how its entry is pointed at them.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::base::files;
use crate::base::problem::{During, Result};
use crate::base::settings::{Environment, Settings};
use crate::config::discovery::{Confinement, Local, OWN_HOME};
use crate::os;

/// The variables that would send a server to the operator's folders in place of its own home.
const FOLDER_VARIABLES: [&str; 5] =
    ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"];

pub struct OwnFolders {
    /// Lasts between starts. On stdio it holds only caches, and `HOME` stays the user's.
    pub home: PathBuf,
    /// Lasts for one start.
    pub temporary: TempDir,
}

/// Replaces the stand-in for an instance's `home` in a text of its entry. What exists in the
/// operator's `~/MCPs` keeps its place, since that is where servers' code is put.
pub fn with_home(text: &str, home: &Path, ours: &Environment) -> String {
    let mut pieces = text.split(OWN_HOME);
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, rest| {
        let path = Path::new(rest.split(':').next().unwrap_or_default().trim_start_matches('/'));
        let is_code = path.starts_with("MCPs") && ours.home.join(path).exists();
        format!("{text}{}{rest}", if is_code { &ours.home } else { home }.display())
    })
}

impl OwnFolders {
    pub fn create(server: &str, settings: &Settings) -> Result<Self> {
        let creating = || {
            let (home, for_all) =
                (settings.paths.home_of(server), settings.paths.servers_temp_dir());
            files::create_private_dir(&home)?;
            // Under `serve`, other users' servers can read the system's temporary folder, so this
            // server's own goes into the state folder.
            let temporary = if settings.principal.shares_the_bridge() {
                files::create_private_dir(&for_all)?;
                tempfile::Builder::new().prefix("").tempdir_in(for_all)?
            } else {
                files::private_temp_dir()?
            };
            std::io::Result::Ok(Self { home: os::paths::real(&home)?, temporary })
        };
        creating().during("cannot create its folders")
    }

    /// Points an entry at these folders. Its own variables take precedence.
    pub fn adapt(&self, local: &mut Local, rules: &Confinement, ours: &Environment) {
        for text in local.args.iter_mut().chain(local.env.values_mut().flatten()) {
            *text = with_home(text, &self.home, ours);
        }
        if let Some(cwd) = &mut local.cwd {
            *cwd = with_home(&cwd.to_string_lossy(), &self.home, ours).into();
        } else if rules.is_for_a_team {
            local.cwd = Some(self.home.clone());
            if local.command.contains('/') {
                local.command = ours.working_dir.join(&local.command).display().to_string();
            }
        }
        for (name, value) in self.variables(rules) {
            local.env.entry(name.to_owned()).or_insert(value);
        }
    }

    fn variables(&self, rules: &Confinement) -> Vec<(&'static str, Option<String>)> {
        let text = |path: PathBuf| Some(path.display().to_string());
        let mut variables = Vec::from(
            ["TMPDIR", "TMP", "TEMP"].map(|name| (name, text(self.temporary.path().into()))),
        );
        if rules.is_for_a_team {
            variables.push(("HOME", text(self.home.clone())));
            variables.extend(FOLDER_VARIABLES.map(|name| (name, None)));
        } else {
            // It may not write to the user's caches, whose code runs unconfined. Without a network
            // it can still start from what `npx` has put there.
            let caches = [
                ("XDG_CACHE_HOME", ".cache"),
                ("UV_CACHE_DIR", ".cache/uv"),
                ("UV_TOOL_DIR", ".cache/uv-tools"),
            ];
            let of_npm = rules.has_network.then_some(("npm_config_cache", ".npm"));
            let caches = caches.into_iter().chain(of_npm);
            variables.extend(caches.map(|(name, folder)| (name, text(self.home.join(folder)))));
        }
        if !rules.has_network {
            // Otherwise, they would keep trying their registries for a minute.
            variables
                .extend(["npm_config_offline", "UV_OFFLINE"].map(|it| (it, Some("true".into()))));
        }
        variables
    }

    /// Returns the folders to create so that the paths which an entry names in a new home can be
    /// used. Of `folders`, a path without an extension is itself taken for a folder.
    pub fn needed_for(
        &self,
        folders: &[PathBuf],
        others: &[PathBuf],
        ours: &Environment,
    ) -> Vec<PathBuf> {
        let paths = folders.iter().map(|it| (it, true)).chain(others.iter().map(|it| (it, false)));
        let needed = paths.filter_map(|(path, may_be_a_folder)| {
            let of_the_operator = ours.home.join(path.strip_prefix(&self.home).ok()?).metadata();
            let guess = may_be_a_folder && path.extension().is_none();
            let is_folder = of_the_operator.map_or(guess, |found| found.is_dir());
            if is_folder { Some(path.as_path()) } else { path.parent() }
        });
        needed.map(Path::to_owned).collect()
    }
}
