//! The reaper: a helper process that cleans up after a bridge that died without doing so.
//!
//! The parent-death signal misses grandchildren and containers. The reaper is told what to end
//! through a pipe, and acts when that pipe closes, which even `kill -9` causes.

use std::collections::BTreeSet;
use std::io::{self, BufRead, PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use crate::base::sync::Lock;
use crate::os::process::{helper_command, terminate};

pub const ROLE: &str = "__reaper";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CleanUpTarget {
    /// Every container with this owner label, on the engine at this socket.
    Containers {
        socket: PathBuf,
        owner: String,
    },
    /// A server's process group.
    Group(i32),
    /// The process group of an engine service, which has to outlast its containers.
    Service(i32),
    Directory(PathBuf),
}

#[derive(Serialize, Deserialize)]
enum Message {
    Guard(CleanUpTarget),
    Release(CleanUpTarget),
}

#[derive(Clone, Default)]
pub struct Reaper(Arc<Lock<State>>);

#[derive(Default)]
struct State {
    helper: Option<(tokio::process::Child, PipeWriter)>,
    targets: Vec<CleanUpTarget>,
}

/// Keeps a clean-up target registered with the reaper until this guard is dropped.
pub struct CleanUpGuard(Reaper, CleanUpTarget);

impl CleanUpGuard {
    /// Leaves the target registered, so that the reaper cleans it up when the bridge exits.
    pub fn keep_until_exit(self) {
        std::mem::forget(self);
    }
}

impl Reaper {
    /// Starts the reaper process on first need, or again if somebody has killed it.
    pub fn ensure_running(&self) -> io::Result<()> {
        let state = &mut *self.0.lock();
        if state.helper.as_mut().is_some_and(|(child, _)| matches!(child.try_wait(), Ok(None))) {
            return Ok(());
        }
        let (reader, writer) = io::pipe()?;
        let mut command = helper_command(ROLE)?;
        let child = command.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        state.helper = Some((child, writer));
        for target in state.targets.clone() {
            state.send(&Message::Guard(target));
        }
        Ok(())
    }

    pub fn guard(&self, target: CleanUpTarget) -> CleanUpGuard {
        let mut state = self.0.lock();
        state.targets.push(target.clone());
        state.send(&Message::Guard(target.clone()));
        CleanUpGuard(self.clone(), target)
    }
}

impl State {
    /// Sends a message to the reaper. A failure is ignored, since a restarted reaper is sent all of
    /// `targets`.
    fn send(&mut self, message: &Message) {
        if let (Some((_, pipe)), Ok(line)) = (&mut self.helper, serde_json::to_string(message)) {
            let _ = pipe.write_all(format!("{line}\n").as_bytes());
        }
    }
}

impl Drop for CleanUpGuard {
    fn drop(&mut self) {
        let Self(reaper, target) = self;
        let mut state = reaper.0.lock();
        if let Some(position) = state.targets.iter().position(|held| held == target) {
            state.targets.swap_remove(position);
        }
        if !state.targets.contains(target) {
            state.send(&Message::Release(target.clone()));
        }
    }
}

/// Runs the reaper process: tracks targets from stdin until that closes, and then cleans them up.
pub async fn serve(remove_containers: impl AsyncFn(&Path, &str)) {
    let mut targets = BTreeSet::new();
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(Message::Guard(target)) => targets.insert(target),
            Ok(Message::Release(target)) => targets.remove(&target),
            Err(_) => continue,
        };
    }
    let (mut containers, mut groups, mut services, mut directories) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for target in &targets {
        match target {
            CleanUpTarget::Containers { socket, owner } => {
                containers.push(remove_containers(socket, owner))
            }
            CleanUpTarget::Group(id) => groups.push(terminate(*id)),
            CleanUpTarget::Service(id) => services.push(terminate(*id)),
            CleanUpTarget::Directory(path) => directories.push(path),
        }
    }
    tokio::join!(join_all(containers), join_all(groups));
    join_all(services).await;
    for directory in directories {
        let _ = std::fs::remove_dir_all(directory);
    }
}
