//! The user's time zone, in a form that needs no zone files in the sandbox.

use crate::base::settings::Environment;
use crate::os;
pub use crate::os::time_zone::MACHINES_ZONE;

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
        let file = os::time_zone::find(name, database);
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
