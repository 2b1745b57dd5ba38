//! The `guest` Python package: embedded in the binary, unpacked for sandboxes to mount at `/ipc`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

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
    "images",
    "interrupts",
    "main",
    "memory",
    "namespace",
    "packages",
    "pid1",
    "plans",
    "proxies",
    "results",
    "runner",
    "runtime",
    "saved_tools",
    "sharing",
    "slots",
    "storage",
    "streams",
    "tool_file",
    "tracebacks",
    "workspace"
];

/// The environment that the interpreter has on every runtime, but for the search paths.
pub const ENVIRONMENT: &[(&str, &str)] = &[
    ("HOME", "/workspace"),
    ("LANG", "C.UTF-8"),
    ("PYTHONUNBUFFERED", "1"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("PYTHONUTF8", "1"),
    ("MPLBACKEND", "Agg"),
    ("MPLCONFIGDIR", "/tmp/matplotlib"),
    // One thread for each of a large host's cores would use up the process limit.
    ("OPENBLAS_NUM_THREADS", "4"),
    ("OMP_NUM_THREADS", "4"),
];

/// Returns the directory to mount. It is named after its content, so that bridges of different
/// versions can share a state directory.
pub fn unpack(cache_dir: &Path) -> io::Result<PathBuf> {
    let content: String = MODULES.iter().flat_map(|(name, source)| [*name, *source]).collect();
    let directory = cache_dir.join(format!("guest-{}", text::digest(content, 16)));
    let package = directory.join("guest");
    files::create_readable_dir(&directory)?;
    files::create_readable_dir(&package)?;
    for (name, source) in MODULES {
        let path = package.join(name);
        if !fs::metadata(&path).is_ok_and(|found| found.len() == source.len() as u64) {
            let mut draft = tempfile::NamedTempFile::new_in(&package)?;
            io::Write::write_all(&mut draft, source.as_bytes())?;
            draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
            draft.persist(path)?;
        }
    }
    Ok(directory)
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
