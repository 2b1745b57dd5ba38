//! What a local server of `serve` may not read.

use std::fs;
use std::path::{Path, PathBuf};

use crate::base::settings::Settings;
use crate::base::text;
use crate::config::discovery::sources;
use crate::files::grants::Grants;
use crate::os::Status;
use crate::os::files::is_readable;

/// The bridge's own names in a state folder, which may also hold the code of servers.
#[rustfmt::skip]
const OWN_NAMES: &[&str] = &[
    "adopted", "approvals", "backups", "cache", "control", "database", "folders.toml", "homes",
    "jobs", "logs", "outputs", "packages", "plans", "policy.toml", "scheduler", "search-model",
    "secrets", "shapes", "shared-workflows", "tokens", "trust", "undo", "user_tools", "users",
    "workflows",
];
/// The JSON files that belong to code beside them.
const MANIFESTS: [&str; 4] = ["deno.json", "package-lock.json", "package.json", "tsconfig.json"];
/// Where a pod has its service account, and where the shipped systemd unit has its environment.
const OWN_CREDENTIALS: [&str; 3] =
    ["/run/secrets/kubernetes.io", "/var/run/secrets/kubernetes.io", "/etc/mcp-bridge.env"];
/// The usual places of the operator's credentials, relative to their home.
#[rustfmt::skip]
const OPERATORS_CREDENTIALS: &[&str] = &[
    ".aws", ".azure", ".config/gcloud", ".config/gh", ".docker", ".git-credentials", ".gnupg",
    ".kube", ".netrc", ".npm", ".npmrc", ".pypirc", ".ssh", "/run/secrets", "/var/run/secrets",
];

pub struct PrivatePaths {
    /// The bridge's own files, with every user's. Some may not exist yet.
    pub always: Vec<PathBuf>,
    /// What is hidden unless the server's entry names it.
    pub unless_named: Vec<PathBuf>,
}

impl PrivatePaths {
    /// Finds the paths, with blocking file I/O.
    pub fn of(settings: &Settings) -> Self {
        let (environment, states) = (&settings.environment, state_folders(settings));
        let mut always = Vec::from_iter(OWN_CREDENTIALS.map(PathBuf::from));
        always.extend(settings.tls_key.iter().map(|key| environment.working_dir.join(key)));
        // Hiding a path has a price, since its folder can no longer be listed, so those that
        // cannot be read anyway are left out.
        always.retain(|path| is_readable(path));

        let mut others =
            Vec::from_iter(OPERATORS_CREDENTIALS.iter().map(|it| environment.home.join(it)));
        let in_variables = ["KUBECONFIG", "CREDENTIALS_DIRECTORY"].map(|it| environment.get(it));
        others.extend(in_variables.into_iter().flatten().flat_map(std::env::split_paths));
        let of_clients = sources::places_of_the_user(settings).into_iter();
        others.extend(of_clients.filter(|path| !path.starts_with(&settings.paths.config_dir)));
        others.extend(granted_to_others(settings));

        for state in &states {
            always.extend(OWN_NAMES.iter().map(|name| state.join(name)));
            for path in state.read_dir().into_iter().flatten().flatten().map(|it| it.path()) {
                if defines_servers(&path) {
                    always.push(path);
                } else if may_hold_secrets(&path) {
                    others.push(path);
                }
            }
        }
        others.retain(|path| is_readable(path));
        Self { always, unless_named: others }
    }
}

/// Returns the state folder of `serve`, and the operator's default one if that is another.
pub fn state_folders(settings: &Settings) -> Vec<PathBuf> {
    let mut folders =
        vec![settings.paths.config_dir.clone(), settings.environment.home.join("MCPs")];
    folders.dedup();
    folders.retain(|folder| folder.is_dir());
    folders
}

fn granted_to_others(settings: &Settings) -> Vec<PathBuf> {
    let grants = Grants::of_everyone(settings);
    let (own, others): (Vec<_>, Vec<_>) = grants.usable().partition(|grant| {
        grant.users.iter().any(|it| it == "*") || settings.principal.may_use_grant_for(&grant.users)
    });
    let others = others.into_iter().filter(|grant| !grant.users.is_empty()).map(|it| &it.path);
    others.filter(|path| !own.iter().any(|it| path.starts_with(&it.path))).cloned().collect()
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

fn defines_servers(path: &Path) -> bool {
    let content = || text::decode(&fs::read(path).ok()?);
    is_json(path) && path.is_file() && content().is_none_or(|text| text.contains("mcpServers"))
}

/// Whether an entry of a state folder looks unlike code. That covers whatever the bridge stores
/// under a name that is not listed here, since it gives other accounts no access to its files.
fn may_hold_secrets(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_settings = [".json", ".env"].iter().any(|extension| name.contains(extension));
    is_settings && !MANIFESTS.contains(&&*name)
        || Status::at(path).is_ok_and(|found| found.mode & 0o077 == 0)
}
