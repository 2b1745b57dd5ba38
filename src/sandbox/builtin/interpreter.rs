//! Finds the real interpreter behind `python3`, and the directories that it needs.
//!
//! Probing Python takes as long as starting a sandbox, so the result is cached on disk. A version
//! manager's shim can switch interpreters unnoticed, so a cached result is probed again in the
//! background, for the benefit of the next bridge that starts.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::sync::{self, Task};
use crate::base::{files, json, process, text};
use crate::sandbox::guest::Bytecode;

const PROBE: &str = include_str!("probe.py");
const HINT: &str = "install Python 3.10 or newer, or name one in MCP_BRIDGE_PYTHON";
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
/// The wait before a cached interpreter is probed again, so as not to compete with the first run.
const RECHECK_DELAY: Duration = Duration::from_secs(2);
/// Version managers' shims choose a Python by variables with these prefixes, and by the files in
/// the home directory that `SELECTOR_FILES` names.
const SELECTOR_PREFIXES: [&str; 4] = ["PYENV_", "ASDF_", "MISE_", "PATH"];
const SELECTOR_FILES: [&str; 3] = [".pyenv/version", ".tool-versions", ".config/mise/config.toml"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Interpreter {
    pub executable: PathBuf,
    /// The directories of the interpreter's libraries. They are mounted at the same paths as on the
    /// host, since the interpreter finds them relative to its own path.
    pub library_dirs: Vec<PathBuf>,
    /// The package directories of a virtual environment, which work wherever they are mounted.
    pub site_dirs: Vec<PathBuf>,
}

/// The result of probing Python, as cached on disk. A damaged file can still be valid JSON, so the
/// file carries a digest of its content.
#[derive(PartialEq, Serialize, Deserialize)]
struct CachedProbe {
    version: u32,
    interpreter: Interpreter,
    digest: String,
}

impl CachedProbe {
    fn new(interpreter: Interpreter) -> Self {
        Self { version: 1, digest: text::digest(json::encode(&interpreter), 16), interpreter }
    }
}

struct Probe {
    python: PathBuf,
    guest_dir: PathBuf,
    cache_file: PathBuf,
}

impl Interpreter {
    /// Finds the host's interpreter, and has it compile the guest to bytecode, which the sandbox
    /// cannot do in its read-only `/ipc`. The returned task, if any, is that compilation; a sandbox
    /// can start while it runs.
    pub async fn find(
        settings: &Arc<Settings>,
        guest_dir: PathBuf,
    ) -> Result<(Self, Option<Task>)> {
        let settings = settings.clone();
        let looking = sync::blocking(move || {
            let probe = Probe::new(&settings, guest_dir)?;
            let is_compiled = Bytecode::of(&probe.guest_dir).is_sealed();
            Ok((probe.cached_interpreter().filter(|_| is_compiled), probe))
        });
        let (cached, probe) = looking.await.flatten()?;
        let Some(cached) = cached else {
            let (found, compiling) = probe.run().await.map_err(|problem| problem.hint(HINT))?;
            return Ok((found, Some(compiling)));
        };
        tokio::spawn(async move {
            tokio::time::sleep(RECHECK_DELAY).await;
            // Discard damaged bytecode first, or the new digest would vouch for damage done since
            // the guest was unpacked.
            let bytecode = Bytecode::of(&probe.guest_dir);
            sync::blocking(move || bytecode.discard_if_damaged()).await.ok()?;
            probe.run().await.ok()?.1.await.ok()
        });
        Ok((cached, None))
    }

    /// Parses the probe's output, ignoring whatever else a Python site hook may have printed.
    fn read(printed: &[u8]) -> Option<Self> {
        let printed = String::from_utf8_lossy(printed);
        let paths = |kind: &str| -> Vec<PathBuf> {
            printed.split('\0').filter_map(|field| Some(field.strip_prefix(kind)?.into())).collect()
        };
        let executable = paths("executable=").pop()?;
        Some(Self { executable, library_dirs: paths("library="), site_dirs: paths("site=") })
    }
}

fn stamp(path: &Path) -> Option<(u64, i64, i64)> {
    path.metadata().ok().map(|metadata| (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
}

impl Probe {
    /// Finds the configured Python and the cache file for its probe. This does blocking file I/O.
    fn new(settings: &Settings, guest_dir: PathBuf) -> Result<Self> {
        let environment = &settings.environment;
        let python =
            files::find_program(&settings.python, environment.search_path()).ok_or_else(|| {
                let (python, path) = (settings.python.display(), environment.search_path());
                Problem::new(format!("{python} was not found (PATH is {path})")).hint(HINT)
            })?;
        let python = environment.working_dir.join(python);
        let selectors = environment
            .variables
            .iter()
            .filter(|(name, _)| SELECTOR_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
        let stamps = SELECTOR_FILES.map(|file| stamp(&environment.home.join(file)));
        let identity = format!(
            "{:?}",
            (&python, stamp(&python), stamps, selectors.collect::<Vec<_>>(), &guest_dir)
        );
        Ok(Self {
            python,
            guest_dir,
            cache_file: settings
                .paths
                .cache_dir()
                .join(format!("python/{}.json", text::digest(identity, 16))),
        })
    }

    fn cached_interpreter(&self) -> Option<Interpreter> {
        let file: CachedProbe =
            serde_json::from_slice(&std::fs::read(&self.cache_file).ok()?).ok()?;
        let cached = file.interpreter.clone();
        let is_there = cached
            .library_dirs
            .iter()
            .chain(&cached.site_dirs)
            .chain([&cached.executable])
            .all(|path| path.exists());
        (is_there && file == CachedProbe::new(cached.clone())).then_some(cached)
    }

    async fn run(self) -> Result<(Interpreter, Task)> {
        // Python runs in isolated mode and from `/`, so that a cloned repository in the working
        // directory can neither choose the interpreter nor supply its modules.
        let mut command = Command::new(&self.python);
        command.args(["-I", "-c", PROBE]).arg(&self.guest_dir).current_dir("/");
        let (mut child, program) = process::start(&mut command)?;
        // The probe closes its stdout once it has answered, and then goes on to compile the guest.
        let (stdout, mut printed) = (child.stdout.take(), Vec::new());
        let ending = sync::spawn(process::finish(child, program, PROBE_TIMEOUT));
        if let Some(mut stdout) = stdout {
            let _ = tokio::time::timeout(PROBE_TIMEOUT, stdout.read_to_end(&mut printed)).await;
        }
        let Some(interpreter) = Interpreter::read(&printed) else {
            let python = self.python.display();
            let failure = ending.await.ok().and_then(Result::err);
            return Err(
                failure.unwrap_or(Problem::new(format!("{python} is not a Python interpreter")))
            );
        };
        let bytecode = Bytecode::of(&self.guest_dir);
        let found = interpreter.clone();
        let compiling = sync::spawn(async move {
            let is_compiled = matches!(ending.await, Ok(Ok(_)));
            let storing = sync::blocking(move || {
                if self.cached_interpreter().as_ref() != Some(&found) {
                    // A failure to write the cache is ignored; it only makes the next start slower.
                    let cached = json::encode_bytes(&CachedProbe::new(found));
                    let _ = files::write_atomically(&self.cache_file, &cached, files::PRIVATE);
                }
                if is_compiled {
                    bytecode.seal();
                }
            });
            let _ = storing.await;
        });
        Ok((interpreter, compiling))
    }
}
