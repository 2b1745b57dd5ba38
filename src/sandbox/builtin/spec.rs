//! The description of a builtin sandbox, which the bridge builds and passes to the keeper and init.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::interpreter::Interpreter;
use crate::base::settings::{Settings, User};
use crate::sandbox::folders::{FolderMounts, Mount};
use crate::sandbox::guest::Guest;

pub const VARIABLE: &str = "MCP_BRIDGE_SANDBOX_PLAN";
/// Init's exit code after it ended the sandbox for using too much memory.
pub const EXIT_OUT_OF_MEMORY: i32 = 251;
/// The directory in the sandbox that holds `python` and `python3`, as links to the interpreter.
pub const PYTHON_LINKS: &str = "/opt/python/bin";

#[derive(Serialize, Deserialize)]
pub struct SandboxSpec {
    pub user: User,
    /// Whether the bridge runs as root, so that the sandbox must switch to `user` on the host too.
    /// Root would be exempt from the process limit.
    pub drops_root: bool,
    pub memory_bytes: u64,
    pub pids: u64,
    /// The largest file that code may write, or `None` for no limit.
    pub max_file_bytes: Option<u64>,
    pub tmp_bytes: u64,
    pub workspace_bytes: u64,
    pub executable: PathBuf,
    pub binds: Vec<Bind>,
    pub folders: Vec<Mount>,
    pub environment: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
    pub executable: bool,
}

impl Bind {
    pub fn code(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), target: target.into(), writable: false, executable: true }
    }
}

impl SandboxSpec {
    pub fn new(
        settings: &Settings,
        interpreter: &Interpreter,
        guest: &Guest,
        folders: &FolderMounts,
    ) -> Self {
        let mut binds = vec![
            Bind::code(&guest.directory, "/ipc"),
            Bind::code(settings.paths.packages_dir(), "/packages"),
            Bind {
                source: settings.paths.projects_dir(),
                target: "/projects".into(),
                writable: !settings.read_only,
                executable: false,
            },
        ];
        let own_files = interpreter.library_dirs.iter().chain([&interpreter.executable]);
        binds.extend(
            own_files.filter(|path| !path.starts_with("/usr")).map(|path| Bind::code(path, path)),
        );
        let mut python_path = vec!["/ipc".to_owned()];
        for (number, site_dir) in interpreter.site_dirs.iter().enumerate() {
            let target = format!("/opt/python/site-{number}");
            binds.push(Bind::code(site_dir, &target));
            python_path.push(target);
        }
        let mut environment = vec![
            ("PATH".to_owned(), format!("{PYTHON_LINKS}:/usr/local/bin:/usr/bin:/bin")),
            ("PYTHONPATH".to_owned(), python_path.join(":")),
        ];
        environment
            .extend(guest.environment().map(|(name, value)| (name.to_string(), value.to_string())));
        environment.extend(folders.variable(guest));
        Self {
            user: settings.container_user,
            drops_root: is_real_root(),
            memory_bytes: settings.memory_bytes,
            pids: settings.pids,
            max_file_bytes: max_file_bytes(settings, folders),
            tmp_bytes: settings.tmp_bytes,
            workspace_bytes: settings.workspace_bytes,
            executable: interpreter.executable.clone(),
            binds,
            folders: folders.all(),
            environment,
        }
    }

    /// Whether the sandbox has a broker: the interpreter's parent, which makes file calls in
    /// granted folders on its behalf. Only a sandbox with such folders has one.
    pub fn has_broker(&self) -> bool {
        !self.folders.is_empty()
    }
}

/// Returns a limit on file size that stops one huge write to `/projects` sooner than the check of
/// that folder's size could. There is none with a writable granted folder: the kernel applies the
/// limit to every file, so it would truncate a large file of the user's that code rewrites.
fn max_file_bytes(settings: &Settings, folders: &FolderMounts) -> Option<u64> {
    let largest = settings.max_store_bytes.max(settings.workspace_bytes).max(settings.tmp_bytes);
    folders.folders.iter().all(|folder| !folder.write).then_some(largest + 1)
}

/// Whether the bridge is root and must drop to another user. Root in a user namespace that maps a
/// single ordinary user does not count: it has no other user to become, and no need to.
fn is_real_root() -> bool {
    let map = || std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    rustix::process::geteuid().is_root()
        && !matches!(map().split_whitespace().collect::<Vec<_>>()[..], [_, outside, "1"] if outside != "0")
}
