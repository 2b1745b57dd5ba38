//! The `guest` Python package: embedded in the binary, unpacked for sandboxes to mount at `/ipc`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::problem::{During, Result};
use crate::{files, text};

macro_rules! modules {
    ($($name:literal),* $(,)?) => {
        &[$((concat!($name, ".py"), include_str!(concat!("../../guest/", $name, ".py")))),*]
    };
}

const MODULES: &[(&str, &str)] = modules![
    "__init__",
    "calls",
    "cgroups",
    "channel",
    "encoding",
    "errors",
    "event_loop",
    "interrupts",
    "main",
    "namespace",
    "pid1",
    "proxies",
    "results",
    "runner",
    "runtime",
    "sharing",
    "streams",
    "tracebacks",
];

/// The environment that the interpreter has on every runtime, but for the search paths.
pub const ENVIRONMENT: &[(&str, &str)] = &[
    ("HOME", "/workspace"),
    ("LANG", "C.UTF-8"),
    ("PYTHONUNBUFFERED", "1"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("PYTHONUTF8", "1"),
];

/// Returns the directory to mount. It is named after its content, so that bridges of different
/// versions can share a state directory.
pub fn unpack(cache_dir: &Path) -> Result<PathBuf> {
    let content: String = MODULES.iter().flat_map(|(name, source)| [*name, *source]).collect();
    let directory = cache_dir.join(format!("guest-{}", text::digest(content, 16)));
    write_missing_modules(&directory)
        .during(format_args!("cannot write {}", directory.display()))
        .map_err(|problem| {
            problem.hint("set MCP_BRIDGE_STATE_DIR to a directory that you can write")
        })?;
    Ok(directory)
}

fn write_missing_modules(directory: &Path) -> io::Result<()> {
    let package = directory.join("guest");
    files::create_private_dir(&package)?;
    for (name, source) in MODULES {
        let path = package.join(name);
        if !fs::metadata(&path).is_ok_and(|found| found.len() == source.len() as u64) {
            let mut draft = tempfile::NamedTempFile::new_in(&package)?;
            io::Write::write_all(&mut draft, source.as_bytes())?;
            draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
            draft.persist(path)?;
        }
    }
    // The sandbox's user is often not the owner.
    [directory, &package]
        .into_iter()
        .try_for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o755)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_module_is_embedded() {
        let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/guest")).unwrap();
        let mut on_disk: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .filter(|name| name.ends_with(".py"))
            .collect();
        on_disk.sort();
        assert_eq!(on_disk, MODULES.iter().map(|(name, _)| *name).collect::<Vec<_>>());
    }
}
