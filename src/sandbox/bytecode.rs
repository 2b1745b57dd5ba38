//! Stores the bytecode that a sandbox compiles for an installation of packages.
//! `guest/bytecode.py` is the other end, and says why it is needed.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use super::frames::{GuestFrame, HostFrame};
use super::{Exit, Sandbox, guest};
use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Problem, Result};
use crate::base::{files, sync};
use crate::os::LockKind;

/// The file in an installation that shows that it needs no more compiling.
const MARKER: &str = ".compiled";
const DEADLINE: Duration = Duration::from_mins(5);

#[derive(Deserialize)]
struct CompiledFile {
    /// Relative to the installation.
    path: PathBuf,
    /// In base64.
    content: String,
}

/// An installation that has not been compiled. It is safe from removal while this value lives.
pub struct Uncompiled {
    installation: PathBuf,
    _lease: FileLock,
}

impl Uncompiled {
    /// Gives `None` if `installation` is compiled, or does not exist. This does blocking file I/O.
    pub fn at(installation: PathBuf) -> Option<Self> {
        if installation.join(MARKER).exists() {
            return None;
        }
        let _lease = FileLock::try_on_directory(&installation, LockKind::Shared).ok()??;
        Some(Self { installation, _lease })
    }

    /// Has `sandbox` compile what is missing, and ends it. The sandbox must have run no code, since
    /// every later session will run what it sends.
    pub async fn compile(self, sandbox: Sandbox) -> Result<()> {
        // A failure that would only happen again is final, or each run of a workflow would wait for it.
        let (is_final, compiled) = tokio::select! {
            stored = store_all(&self.installation, &sandbox) => (stored.is_ok(), stored),
            exit = tokio::time::timeout(DEADLINE, sandbox.process.wait()) => match exit {
                Ok(exit) => (exit == Exit::OutOfMemory, Err(Problem::new(exit.describe()))),
                Err(_) => (true, Err(Problem::new("it took too long"))),
            }
        };
        sandbox.end().await;
        if is_final {
            let marking =
                sync::blocking(move || std::fs::write(self.installation.join(MARKER), ""));
            marking.await?.during("cannot mark the installation")?;
        }
        compiled
    }
}

async fn store_all(installation: &Path, sandbox: &Sandbox) -> Result<()> {
    let mut frames = sandbox.attach(1);
    let name = installation.file_name().unwrap_or_default().to_string_lossy();
    sandbox.send(HostFrame::Compile(&name)).await;
    while let Some(GuestFrame::Bytecode(json)) = frames.recv().await {
        let file: Option<CompiledFile> = serde_json::from_slice(&json).during("it is damaged")?;
        let (Some(file), installation) = (file, installation.to_owned()) else { return Ok(()) };
        sync::blocking(move || file.store_in(installation)).await?.during("cannot store it")?;
    }
    Err(Problem::new("the sandbox sent something else"))
}

impl CompiledFile {
    fn store_in(&self, mut place: PathBuf) -> io::Result<()> {
        let is_inside = self.path.components().all(|part| matches!(part, Component::Normal(_)));
        if !is_inside || self.path.extension().is_none_or(|extension| extension != "pyc") {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        for folder in self.path.parent().into_iter().flatten() {
            place.push(folder);
            files::create_readable_dir(&place)?;
        }
        let content = BASE64_STANDARD.decode(&self.content).map_err(io::Error::other)?;
        guest::replace(&place.join(self.path.file_name().unwrap_or_default()), &content)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bytecode_inside_the_installation_is_stored() {
        let folder = tempfile::tempdir().unwrap();
        let store = |path: &str| {
            let file = CompiledFile { path: path.into(), content: "YQ==".to_owned() };
            file.store_in(folder.path().join("installation"))
        };
        for path in ["../a.pyc", "a/../../a.pyc", "/a.pyc", "a/start.pth", ""] {
            assert_eq!(store(path).unwrap_err().kind(), io::ErrorKind::InvalidFilename, "{path}");
        }
        store("a/__pycache__/b.pyc").unwrap();
        let stored = folder.path().join("installation/a/__pycache__/b.pyc");
        assert_eq!(std::fs::read(stored).unwrap(), b"a");
    }
}
