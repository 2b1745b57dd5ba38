//! The Landlock rules of a confined program.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{FileType, Mode, OFlags, fstat};

use super::Access;

const HARMLESS_DEVICES: [&str; 5] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Returns the kernel's version of Landlock, which is negative if it has none.
#[allow(unsafe_code)]
pub fn kernel_version() -> i32 {
    const ASK_FOR_VERSION: libc::c_uint = 1;
    let (no_rules, size) = (std::ptr::null::<u8>(), 0_usize);
    // SAFETY: with this flag the kernel reads no memory, and creates no descriptor.
    unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, no_rules, size, ASK_FOR_VERSION) as i32
    }
}

pub fn apply(access: &Access, version: ABI) -> Result<(), RulesetError> {
    let all = AccessFs::from_all(version);
    let mut ruleset =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(all)?;
    if version >= ABI::V6 {
        ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
    }
    let mut rules = Rules { ruleset: ruleset.create()?, version };
    rules.allow_reading(Path::new("/"), &access.hidden)?;
    for path in access.own.iter().map(PathBuf::as_path).chain(HARMLESS_DEVICES.map(Path::new)) {
        rules.allow(path, all)?;
    }
    for path in &access.writable {
        // A socket in a shared folder may be a container engine's, so each must be named itself.
        rules.allow(path, if path.is_dir() { all & !AccessFs::ResolveUnix } else { all })?;
    }
    rules.ruleset.restrict_self().map(drop)
}

struct Rules {
    ruleset: RulesetCreated,
    version: ABI,
}

impl Rules {
    /// Allows reading all of `path` but `hidden`. A rule covers everything below its path, so the
    /// folders above a hidden path get none, and each of their other entries gets its own.
    fn allow_reading(&mut self, path: &Path, hidden: &[PathBuf]) -> Result<(), RulesetError> {
        let below = Vec::from_iter(hidden.iter().filter_map(|it| it.strip_prefix(path).ok()));
        if below.is_empty() {
            return self.allow(path, AccessFs::from_read(self.version));
        }
        // The names that lead to hidden paths are added, since a folder may not be listable.
        let names = below.iter().map(|rest| rest.iter().next().map(|name| path.join(name)));
        let Some(mut entries) = names.collect::<Option<BTreeSet<_>>>() else { return Ok(()) };
        entries.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        entries.iter().try_for_each(|entry| self.allow_reading(entry, hidden))
    }

    /// Adds a rule, unless `path` is missing or a link. What a link leads to has its own rule.
    fn allow(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> Result<(), RulesetError> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(opened) = rustix::fs::open(path, flags, Mode::empty()) else { return Ok(()) };
        let rights = match fstat(&opened).map(|found| FileType::from_raw_mode(found.st_mode)) {
            Ok(FileType::Symlink) | Err(_) => return Ok(()),
            Ok(FileType::Directory) => rights,
            Ok(_) => rights & AccessFs::from_file(self.version),
        };
        (&mut self.ruleset).add_rule(PathBeneath::new(opened, rights)).map(drop)
    }
}
