//! The `guest` Python package: embedded in the binary, unpacked for sandboxes to mount at `/ipc`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use super::time_zone::TimeZone;
use crate::base::request::random_id;
use crate::base::settings::Paths;
use crate::base::{files, text};
use crate::os::{self, Status};

macro_rules! modules {
    ($($package:literal: $($name:literal)*;)*) => {
        &[$($((
            concat!($package, $name, ".py"),
            include_str!(concat!("../../guest/", $package, $name, ".py")),
        ),)*)*]
    };
}

/// Each module's path and source, listed by package.
const MODULES: &[(&str, &str)] = modules! {
    "": "__init__" "bytecode" "channel" "encoding" "errors" "interrupts" "lazy_imports" "libraries"
        "main" "ownership" "ownership_patches" "protocol" "results";
    "api/": "__init__" "all_pages" "call_slots" "calls" "deliveries" "figures" "history" "images"
        "memory" "packages" "paging" "plan" "proxies" "recent_results" "runtime" "server_help"
        "shapes" "undoing" "unread_pages" "uploads";
    "folders/": "__init__" "broker" "builtin_broker" "confinement" "exceptions" "file_calls"
        "grants" "intents" "listings" "plan_blocks" "plan_guard" "proc_files" "windows";
    "loop/": "__init__" "event_loop" "limit_hints" "namespace" "runner" "streams" "tracebacks"
        "workspace";
    "pod/": "__init__" "mirror" "network" "pid1";
    "projects/": "__init__" "group_access" "pod_sync" "read_reports" "storage";
    "saved_tools/": "__init__" "capture" "constants" "registry" "statements" "tool_file";
    "system/": "__init__" "cgroups" "container_pid1" "seccomp" "shared_stdin" "syscalls";
    "workflows/": "__init__" "launch" "proposal" "references" "signature";
};

pub fn sources() -> impl Iterator<Item = &'static str> {
    MODULES.iter().map(|(_, source)| *source)
}

/// The guest's packages, as paths inside it: first its top, which is empty, then `api/` and so on.
fn packages() -> impl Iterator<Item = &'static str> {
    MODULES.iter().filter_map(|(name, _)| name.strip_suffix("__init__.py"))
}

/// The interpreter's environment variables on every runtime, apart from the search paths.
const ENVIRONMENT: &[(&str, &str)] = &[
    ("HOME", "/workspace"),
    ("LANG", "C.UTF-8"),
    ("PYTHONUNBUFFERED", "1"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("PYTHONUTF8", "1"),
    ("MPLBACKEND", "Agg"),
    ("MPLCONFIGDIR", "/tmp/matplotlib"),
    // Numerical libraries start a thread for each core, which on a large host would use up the
    // process limit.
    ("OPENBLAS_NUM_THREADS", "4"),
    ("OMP_NUM_THREADS", "4"),
];

/// The name of the unpacked guest's directory. It includes a digest of the sources, so that bridges
/// of different versions can share a state directory.
static DIRECTORY_NAME: LazyLock<String> = LazyLock::new(|| {
    let content: String = MODULES.iter().flat_map(|(name, source)| [*name, *source]).collect();
    format!("guest-{}", text::digest(content, 16))
});

/// Returns the directory where this version's guest package is unpacked.
pub fn directory(paths: &Paths) -> PathBuf {
    paths.cache_dir().join(&*DIRECTORY_NAME)
}

/// The guest's files and environment, for sending to a sandbox that cannot mount them.
pub struct GuestFiles {
    /// Each file's path relative to `/ipc`, with its content.
    pub files: Vec<(String, Vec<u8>)>,
    pub environment: Vec<(&'static str, String)>,
}

impl GuestFiles {
    pub fn new(time_zone: Option<TimeZone>) -> Self {
        let modules = MODULES.iter().map(|(name, code)| (format!("guest/{name}"), (*code).into()));
        let variables = ENVIRONMENT.iter().map(|(name, value)| (*name, (*value).to_owned()));
        let mut guest_files = Self { files: modules.collect(), environment: variables.collect() };
        guest_files.environment.push(("PYTHONPATH", "/ipc".to_owned()));
        match time_zone {
            None => {}
            Some(TimeZone::Rule(rule)) => guest_files.environment.push(("TZ", rule)),
            Some(TimeZone::File(content)) => {
                guest_files.files.push(("zone".to_owned(), content));
                guest_files.environment.push(("TZ", ":/ipc/zone".to_owned()));
            }
        }
        guest_files
    }
}

/// The guest package, unpacked on the host's disk.
#[derive(Clone)]
pub struct Guest {
    /// The host directory to mount at `/ipc`.
    pub directory: PathBuf,
    pub inode: u64,
    /// The value of `TZ` inside the sandbox.
    time_zone: Option<String>,
}

impl Guest {
    /// Writes the guest package into the cache, repairing any damaged file of an earlier copy.
    pub fn unpack(cache_dir: &Path, time_zone: Option<TimeZone>) -> io::Result<Self> {
        let directory = cache_dir.join(&*DIRECTORY_NAME);
        let package = directory.join("guest");
        // Collecting the components drops the final slash, with which a file cannot be removed.
        let folders = packages().map(|name| package.join(name).components().collect::<PathBuf>());
        let folders: Vec<_> = [directory.clone()].into_iter().chain(folders).collect();
        for path in [cache_dir].into_iter().chain(folders.iter().map(PathBuf::as_path)) {
            if !path.is_dir() {
                // Remove only a file that is in the way, since another bridge may have just made
                // the directory.
                let _ = fs::remove_file(path);
            }
        }
        folders.iter().try_for_each(|folder| files::create_readable_dir(folder))?;
        let bytecode = Bytecode::of(&directory);
        let modules = MODULES.iter().map(|(name, source)| (package.join(name), source.as_bytes()));
        let missing = Vec::from_iter(modules.filter(|(path, source)| !holds(path, source)));
        if !missing.is_empty() {
            let replaced = missing.iter().try_for_each(|(path, source)| replace(path, source));
            bytecode.discard();
            replaced?;
        }
        bytecode.discard_if_damaged();
        let time_zone = match time_zone {
            None => None,
            Some(TimeZone::Rule(rule)) => Some(rule),
            Some(TimeZone::File(content)) => {
                let name = format!("zone-{}", text::digest(&content, 16));
                if !holds(&directory.join(&name), &content) {
                    replace(&directory.join(&name), &content)?;
                }
                Some(format!(":/ipc/{name}"))
            }
        };
        Ok(Self { inode: Status::at(&directory)?.inode, directory, time_zone })
    }

    /// Returns the name of a file that no other machine's copy of the guest has. A container that
    /// finds it in `/ipc` has this machine's folders. This does blocking file I/O.
    pub fn marker(&self) -> io::Result<String> {
        const PREFIX: &str = "marker-";
        let names = self.directory.read_dir()?.flatten().map(|entry| entry.file_name());
        let mut names = names.filter_map(|name| name.into_string().ok());
        names.find(|name| name.starts_with(PREFIX)).map(Ok).unwrap_or_else(|| {
            let name = format!("{PREFIX}{}", random_id());
            fs::write(self.directory.join(&name), "").map(|()| name)
        })
    }

    pub fn environment(&self) -> impl Iterator<Item = (&str, &str)> {
        ENVIRONMENT.iter().copied().chain(self.time_zone.as_deref().map(|zone| ("TZ", zone)))
    }
}

/// The mode that the guest's files must have, since the sandbox's user is often not their owner.
const READABLE: u32 = 0o644;

fn holds(path: &Path, content: &[u8]) -> bool {
    Status::at(path).is_ok_and(|found| found.mode & READABLE == READABLE)
        && fs::read(path).is_ok_and(|found| found == content)
}

pub(super) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    if path.is_dir() {
        fs::remove_dir_all(path)?;
    }
    // The file is not synced to disk, which is slow. After a crash, a module of the guest is unpacked
    // again, and Python ignores bytecode that is empty.
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    io::Write::write_all(&mut draft, content)?;
    os::files::set_mode(draft.path(), READABLE)?;
    os::files::replace(draft, path)
}

/// The guest's bytecode, as compiled by the host's interpreters. Python trusts any bytecode file
/// with a valid header, so a digest of all of them is stored to detect damage. Discarding the
/// bytecode only makes a start slower.
pub struct Bytecode {
    directories: Vec<PathBuf>,
    seal: PathBuf,
}

impl Bytecode {
    pub fn of(guest_dir: &Path) -> Self {
        // `probe.py` does not compile `pod/`, which only pods run.
        let compiled = packages().filter(|name| *name != "pod/");
        Self {
            directories: compiled
                .map(|name| guest_dir.join(format!("guest/{name}__pycache__")))
                .collect(),
            seal: guest_dir.join("bytecode.sha256"),
        }
    }

    fn digest(&self) -> io::Result<String> {
        let mut paths = Vec::new();
        for directory in &self.directories {
            for entry in fs::read_dir(directory)? {
                paths.push(entry?.path());
            }
        }
        paths.sort();
        let contents = paths.iter().map(fs::read).collect::<io::Result<Vec<_>>>()?;
        Ok(text::digest(contents.concat(), 64))
    }

    #[allow(dead_code, reason = "only the builtin sandbox, and so only Linux, compiles the guest")]
    pub fn seal(&self) {
        let _ = self.digest().and_then(|digest| replace(&self.seal, digest.as_bytes()));
    }

    #[allow(dead_code, reason = "only the builtin sandbox, and so only Linux, compiles the guest")]
    pub fn is_sealed(&self) -> bool {
        self.seal.is_file()
    }

    pub fn discard_if_damaged(&self) {
        if !self.digest().is_ok_and(|digest| holds(&self.seal, digest.as_bytes())) {
            self.discard();
        }
    }

    fn discard(&self) {
        let _ = fs::remove_file(&self.seal);
        for directory in &self.directories {
            let _ = fs::remove_dir_all(directory).or_else(|_| fs::remove_file(directory));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn modules_in(folder: &Path, prefix: &str) -> Vec<String> {
        let mut modules = Vec::new();
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let name = format!("{prefix}{}", entry.file_name().to_str().unwrap());
            if entry.path().is_dir() {
                modules.extend(modules_in(&entry.path(), &format!("{name}/")));
            } else if name.ends_with(".py") {
                modules.push(name);
            }
        }
        modules
    }

    #[test]
    fn every_module_is_embedded() {
        let mut on_disk = modules_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("guest"), "");
        let mut embedded = Vec::from_iter(MODULES.iter().map(|(name, _)| *name));
        on_disk.sort();
        embedded.sort();
        assert_eq!(on_disk, embedded);
    }
}
