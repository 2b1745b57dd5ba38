//! Finds a lasting path to this program for a client's entry, copying it out of a temporary cache
//! if needed.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};

use crate::base::files;
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Paths;
use crate::os::{SYSTEM, System};

pub struct Program {
    pub path: String,
    /// The path of the running binary, if it is in a cache and so must be copied to `path`.
    temporary: Option<PathBuf>,
}

impl Program {
    pub fn find(paths: &Paths) -> Result<Self> {
        let running = std::env::current_exe().during("cannot find this program")?;
        let (path, temporary) = match is_in_a_cache(&running) {
            true => {
                (paths.state_dir.join("bin").join(format!("mcp-bridge{EXE_SUFFIX}")), Some(running))
            }
            false => (running, None),
        };
        let path = path.into_os_string().into_string();
        let path = path.map_err(|_| Problem::new("this program's path is not UTF-8"))?;
        Ok(Self { path, temporary })
    }

    pub fn needs_copying(&self) -> bool {
        self.temporary.is_some()
    }

    /// Copies the binary out of its cache, if needed. The copy needs no other files, and starts
    /// without the launcher or the network.
    pub fn copy(&self) -> Result<()> {
        let Some(temporary) = &self.temporary else { return Ok(()) };
        let copying = |binary: Vec<u8>| {
            let path = Path::new(&self.path);
            if fs::read(path).is_ok_and(|present| present == binary) {
                return Ok(());
            }
            // Windows lets a running program be renamed, but not replaced.
            if SYSTEM == System::Windows {
                let _ = fs::rename(path, path.with_extension("old"));
            }
            files::write_atomically(path, &binary, 0o755)
        };
        fs::read(temporary)
            .and_then(copying)
            .during(format_args!("cannot copy this program to {}", self.path))
    }
}

/// `uvx` and `pipx run` use a Python environment inside a folder that they tag as a cache. uv
/// tags lasting environments too, so only a tag above the environment counts.
fn is_in_a_cache(program: &Path) -> bool {
    program.ancestors().nth(2).is_some_and(|environment| {
        environment.join("pyvenv.cfg").exists()
            && environment.ancestors().skip(1).any(|folder| folder.join("CACHEDIR.TAG").exists())
    })
}
