//! The user's time zone, in a form that needs no zone files in the sandbox.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::base::limits::KIB;
use crate::base::settings::Environment;

const DATABASES: [&str; 2] = ["/usr/share/zoneinfo", "/etc/zoneinfo"];
/// The largest real ones have about 4 KiB.
const LARGEST_FILE: usize = 256 * KIB;

pub enum TimeZone {
    /// The content of a zone file.
    File(Vec<u8>),
    /// A value of `TZ` that names no file here, such as `JST-9`.
    Rule(String),
}

impl TimeZone {
    /// Looks where the C library does.
    pub fn of_the_user(environment: &Environment) -> Option<Self> {
        let setting = environment.get("TZ").unwrap_or("/etc/localtime");
        let name = setting.strip_prefix(':').unwrap_or(setting);
        let mut databases = environment.get("TZDIR").into_iter().chain(DATABASES);
        // Joining an absolute name gives that name.
        let file = databases.find_map(|database| read_zone(&Path::new(database).join(name)));
        file.map(Self::File).or_else(|| (!name.starts_with('/')).then(|| Self::Rule(name.into())))
    }
}

/// Any other kind of file stays out of the sandbox.
fn read_zone(path: &Path) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path).ok()?.take(LARGEST_FILE as u64).read_to_end(&mut content).ok()?;
    content.starts_with(b"TZif").then_some(content)
}
