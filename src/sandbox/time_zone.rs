//! The user's time zone, in a form that needs no zone files in the sandbox.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::base::limits::KIB;
use crate::base::settings::Environment;

pub const MACHINES_ZONE: &str = "/etc/localtime";
const DATABASES: [&str; 2] = ["/usr/share/zoneinfo", "/etc/zoneinfo"];
/// The most that is read of a time zone file. The largest real ones have about 4 KiB.
const LARGEST_FILE: usize = 256 * KIB;

pub enum TimeZone {
    /// The content of a zone file.
    File(Vec<u8>),
    /// A value of `TZ` that names no file here, such as `JST-9`.
    Rule(String),
}

impl TimeZone {
    /// Finds the user's time zone in the places where the C library looks for it.
    pub fn of_the_user(environment: &Environment) -> Option<Self> {
        Self::named(environment.get("TZ").unwrap_or(MACHINES_ZONE), environment.get("TZDIR"))
    }

    /// Finds the zone that a value of `TZ` names, looking in `database` first.
    pub fn named(setting: &str, database: Option<&str>) -> Option<Self> {
        let name = setting.strip_prefix(':').unwrap_or(setting);
        let mut databases = database.into_iter().chain(DATABASES);
        // An absolute `name` works too, since joining it to a directory yields `name` itself.
        let file = databases.find_map(|database| read_zone(&Path::new(database).join(name)));
        file.map(Self::File).or_else(|| (!name.starts_with('/')).then(|| Self::Rule(name.into())))
    }
}

/// Finds a zone of the machine's database by a name that anybody may have chosen.
pub fn from_the_database(name: &str) -> Option<jiff::tz::TimeZone> {
    let is_a_name = !name.starts_with(['/', ':']) && !name.contains("..");
    match is_a_name.then(|| TimeZone::named(name, None))?? {
        TimeZone::File(content) => jiff::tz::TimeZone::tzif(name, &content).ok(),
        TimeZone::Rule(_) => None,
    }
}

/// Reads a time zone file. Any other kind of file gives `None`, so that it stays out of the
/// sandbox.
fn read_zone(path: &Path) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path).ok()?.take(LARGEST_FILE as u64).read_to_end(&mut content).ok()?;
    content.starts_with(b"TZif").then_some(content)
}
