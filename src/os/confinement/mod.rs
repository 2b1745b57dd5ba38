//! Starts a program that can reach only some files. The bridge's binary runs again as a helper,
//! which restricts itself and then becomes the program.
//!
//! Landlock and seccomp need no privilege, so they work in a restricted pod. Only a denial inside
//! what is otherwise allowed needs a namespace.

#[cfg(target_os = "linux")]
mod file_rules;
#[cfg(target_os = "linux")]
mod helper;
#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
mod system_calls;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio::process::Command;

pub const ROLE: &str = "__confine";
const VARIABLE: &str = "MCP_BRIDGE_CONFINED_PROGRAM";
/// The first version of Landlock that lets a file move between folders.
const OLDEST_LANDLOCK: i32 = 2;

/// A program to start. Its environment is in here, since a variable such as `LD_PRELOAD` must not
/// reach the helper while that is unrestricted.
#[derive(Serialize, Deserialize)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub directory: PathBuf,
    /// The folders to create first. The helper does so once it is restricted, since the program
    /// may have left a link in their place.
    pub needed_folders: Vec<PathBuf>,
    pub access: Access,
}

/// What a program may reach. It can read whatever these lists do not name, and no path in them may
/// contain a link.
#[derive(Default, Serialize, Deserialize)]
pub struct Access {
    /// Its own folders, in which it may write and use sockets.
    pub own: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// The paths that it cannot read, whether or not they exist yet, apart from what it may write
    /// in them. The folders above them cannot be listed.
    pub hidden: Vec<PathBuf>,
    /// The existing paths that a mount makes unreadable, even inside a writable folder.
    pub covered: Vec<PathBuf>,
    /// The existing paths that a mount makes read-only.
    pub read_only: Vec<PathBuf>,
    pub has_network: bool,
}

impl Program {
    pub fn command(&self) -> io::Result<Command> {
        let mut command = super::process::helper_command(ROLE)?;
        command.arg(landlock_version().to_string()).env(VARIABLE, serde_json::to_string(self)?);
        Ok(command)
    }
}

pub fn is_supported() -> bool {
    landlock_version() >= OLDEST_LANDLOCK
}

/// Runs the helper, and must be called while the process has one thread. It returns only with an
/// error, which goes to stderr, where the bridge reads it.
pub fn run_helper() -> String {
    #[cfg(target_os = "linux")]
    let Err(cause) = helper::main();
    #[cfg(not(target_os = "linux"))]
    let cause = "only Linux can confine a program".to_owned();
    cause
}

/// Returns a cap on the Landlock version, with which tests simulate an older kernel in debug
/// builds.
pub fn newest_landlock() -> Option<i32> {
    let version = cfg!(debug_assertions).then(|| std::env::var("MCP_BRIDGE_FAULT_LANDLOCK"));
    version?.ok()?.parse().ok()
}

fn landlock_version() -> i32 {
    #[cfg(target_os = "linux")]
    let version = file_rules::kernel_version();
    #[cfg(not(target_os = "linux"))]
    let version = 0;
    newest_landlock().map_or(version, |newest| newest.min(version))
}
