//! Isolated Python interpreters: what a runtime must provide, and the handle to a live one.

#[cfg(target_os = "linux")]
pub mod builtin;
pub mod bytecode;
mod copies;
pub mod detect;
pub mod engine;
mod folders;
pub mod frames;
pub mod guest;
mod handle;
mod host;
mod intents;
mod journal;
pub mod kubernetes;
mod lease;
mod mounts;
pub mod output;
mod packets;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod route;
mod screen;
pub mod time_zone;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::copies::Copies;
use self::folders::{FolderMounts, Mount};
use self::frames::ObservedLimits;
pub use self::guest::directory as guest_dir;
pub use self::handle::Sandbox;
pub use self::host::Host;
pub use self::mounts::Mounts;
use self::output::Output;
use crate::base::problem::{Problem, Result};
use crate::files::undo::Recorder;

/// A runtime that can start sandboxes. All give the same isolation, which one test suite checks.
#[async_trait]
pub trait Backend: Send + Sync {
    fn name(&self) -> &'static str;

    /// Returns an error if this runtime cannot mount `folder` as granted alongside the `admitted`
    /// ones.
    fn admit(&self, folder: &Mount, admitted: &[Mount]) -> Result<()>;

    /// Starts the guest, with whatever it prints going to `output`.
    async fn launch(
        &self,
        mounts: &Mounts,
        folders: &FolderMounts,
        output: Arc<Output>,
    ) -> Result<Launched, StartError>;

    /// Describes this runtime's version or location, for the log and `doctor`.
    fn describe(&self) -> String;

    /// Returns the names of the limit settings that are not enforced, judging by what a sandbox
    /// observed.
    fn unenforced(&self, observed: &ObservedLimits) -> Vec<&'static str>;

    fn start_deadline(&self) -> Duration {
        Duration::from_secs(60)
    }

    /// Whether this runtime keeps its own pool of spare sandboxes, which belong to no user until
    /// launch.
    fn keeps_spares(&self) -> bool {
        false
    }

    /// Releases resources after a time without runs. Returns whether the runtime shut down.
    async fn rest(&self) -> bool {
        false
    }

    /// Waits, at shutdown, until the sandboxes that were dropped have been fully removed.
    async fn close(&self) {}
}

/// Why no sandbox started, and whose failure that is.
pub enum StartError {
    /// The runtime itself failed, as it would have for any tenant.
    Runtime(Problem),
    /// The failure concerns one tenant's files and may quote their paths, so no other may see it.
    Tenant(Problem),
}

impl From<Problem> for StartError {
    fn from(problem: Problem) -> Self {
        Self::Runtime(problem)
    }
}

impl StartError {
    pub fn problem(&self) -> &Problem {
        let (Self::Runtime(problem) | Self::Tenant(problem)) = self;
        problem
    }
}

pub struct Launched {
    pub to_guest: Box<dyn AsyncWrite + Send + Unpin>,
    pub from_guest: Box<dyn AsyncRead + Send + Unpin>,
    pub process: Box<dyn Process>,
    /// Answers the broker, if any folder has undo.
    pub recorder: Option<Arc<Recorder>>,
}

/// The processes of one sandbox. Dropping this value ends them.
#[async_trait]
pub trait Process: Send + Sync {
    /// Sends SIGINT, and returns once it has reached the interpreter or can no longer do so.
    async fn interrupt(&self);

    fn kill(&self);

    /// Waits until everything that the guest printed up to the end of `run` is in the output
    /// buffer.
    async fn drain(&self, run: u64);

    /// Waits until every process of the sandbox is gone and its output is read, and returns the
    /// exit.
    async fn wait(&self) -> Exit;

    fn copies(&self) -> Copies {
        Copies::default()
    }
}

/// The exit code that the guest uses when it has lost its channel to the bridge.
const CHANNEL_LOST: i32 = 250;
/// The exit code that stands for SIGKILL.
const KILLED: i32 = 137;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Exit {
    /// The interpreter's exit code, as a shell reports it.
    Code(i32),
    OutOfMemory,
    /// The runtime went away, so it has to be detected again.
    Lost(String),
    /// The runtime ended this one sandbox, but can still start others.
    Removed(String),
    /// The user withdrew the grant of a folder that the sandbox had mounted.
    Revoked(String),
}

impl Exit {
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Code(code) => Some(*code),
            Self::OutOfMemory => Some(KILLED),
            Self::Lost(_) | Self::Removed(_) | Self::Revoked(_) => None,
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Code(CHANNEL_LOST) => "the code closed the bridge's own descriptors".to_owned(),
            Self::Code(code) => {
                format!("the interpreter {}", crate::base::process::describe_code(*code))
            }
            Self::OutOfMemory => {
                "the sandbox ran out of memory (MCP_BRIDGE_MEMORY sets the limit)".to_owned()
            }
            Self::Lost(reason) | Self::Removed(reason) | Self::Revoked(reason) => reason.clone(),
        }
    }
}
