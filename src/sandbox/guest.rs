//! The `guest` Python package: embedded in the binary, unpacked for sandboxes to mount at `/ipc`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::time_zone::TimeZone;
use crate::base::settings::Settings;
use crate::base::{files, text};

macro_rules! modules {
    ($($name:literal),* $(,)?) => {
        &[$((concat!($name, ".py"), include_str!(concat!("../../guest/", $name, ".py")))),*]
    };
}

const MODULES: &[(&str, &str)] = modules![
    "__init__",
    "broker",
    "brokered",
    "calls",
    "capture",
    "cgroups",
    "channel",
    "confinement",
    "constants",
    "copies",
    "deliveries",
    "encoding",
    "errors",
    "event_loop",
    "figures",
    "filters",
    "folder_calls",
    "folders",
    "history",
    "images",
    "interrupts",
    "late",
    "latest",
    "libraries",
    "limits",
    "listings",
    "main",
    "memory",
    "mirror",
    "namespace",
    "network",
    "ownership",
    "packages",
    "pages",
    "paging",
    "pid1",
    "plan",
    "plan_blocks",
    "plan_guard",
    "pod",
    "protocol",
    "proxies",
    "results",
    "runner",
    "runtime",
    "saved_tools",
    "shapes",
    "sharing",
    "slots",
    "statements",
    "storage",
    "streams",
    "syscalls",
    "tool_file",
    "tracebacks",
    "unread_pages",
    "uploads",
    "workspace"
];

/// The environment that the interpreter has on every runtime, but for the search paths.
const ENVIRONMENT: &[(&str, &str)] = &[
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

/// Named after its content, so that bridges of different versions can share a state directory.
static DIRECTORY_NAME: LazyLock<String> = LazyLock::new(|| {
    let content: String = MODULES.iter().flat_map(|(name, source)| [*name, *source]).collect();
    format!("guest-{}", text::digest(content, 16))
});

/// Where this version's guest is unpacked.
pub fn directory(settings: &Settings) -> PathBuf {
    settings.cache_dir().join(&*DIRECTORY_NAME)
}

/// The guest for a sandbox that mounts nothing.
pub struct GuestFiles {
    /// By their paths in `/ipc`.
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

/// The unpacked guest.
#[derive(Clone)]
pub struct Guest {
    /// What to mount.
    pub directory: PathBuf,
    /// The value of `TZ` inside.
    time_zone: Option<String>,
}

impl Guest {
    /// Also mends whatever is damaged in an earlier copy.
    pub fn unpack(cache_dir: &Path, time_zone: Option<TimeZone>) -> io::Result<Self> {
        let directory = cache_dir.join(&*DIRECTORY_NAME);
        let package = directory.join("guest");
        for path in [cache_dir, &directory, &package] {
            if !path.is_dir() {
                // Not a directory: another bridge may have just made one.
                let _ = fs::remove_file(path);
            }
        }
        files::create_readable_dir(&directory)?;
        files::create_readable_dir(&package)?;
        let bytecode = Bytecode::of(&directory);
        for (name, source) in MODULES {
            let path = package.join(name);
            if !holds(&path, source.as_bytes()) {
                replace(&path, source.as_bytes())?;
                bytecode.discard();
            }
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
        Ok(Self { directory, time_zone })
    }

    pub fn environment(&self) -> impl Iterator<Item = (&str, &str)> {
        ENVIRONMENT.iter().copied().chain(self.time_zone.as_deref().map(|zone| ("TZ", zone)))
    }
}

/// The sandbox's user is often not the file's owner, so the mode counts too.
const READABLE: u32 = 0o644;

fn holds(path: &Path, content: &[u8]) -> bool {
    fs::metadata(path).is_ok_and(|found| found.permissions().mode() & READABLE == READABLE)
        && fs::read(path).is_ok_and(|found| found == content)
}

fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    if path.is_dir() {
        fs::remove_dir_all(path)?;
    }
    // Not synced to disk, which is slow: what a crash damages is unpacked again.
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    io::Write::write_all(&mut draft, content)?;
    draft.as_file().set_permissions(Permissions::from_mode(READABLE))?;
    draft.persist(path)?;
    Ok(())
}

/// The guest as the host's interpreters compiled it. Python believes any file whose header is
/// right, so a digest of them all is kept beside them. Without bytecode, a start is only slower.
pub struct Bytecode {
    directory: PathBuf,
    seal: PathBuf,
}

impl Bytecode {
    pub fn of(guest_dir: &Path) -> Self {
        Self {
            directory: guest_dir.join("guest/__pycache__"),
            seal: guest_dir.join("bytecode.sha256"),
        }
    }

    fn digest(&self) -> io::Result<String> {
        let paths = fs::read_dir(&self.directory)?.map(|entry| Ok(entry?.path()));
        let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        let contents = paths.iter().map(fs::read).collect::<io::Result<Vec<_>>>()?;
        Ok(text::digest(contents.concat(), 64))
    }

    #[cfg(target_os = "linux")]
    pub fn seal(&self) {
        let _ = self.digest().and_then(|digest| replace(&self.seal, digest.as_bytes()));
    }

    #[cfg(target_os = "linux")]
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
        let _ = fs::remove_dir_all(&self.directory).or_else(|_| fs::remove_file(&self.directory));
    }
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
