//! The system's time zone files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The value of `TZ` that means the zone which the machine is set to.
pub const MACHINES_ZONE: &str = "/etc/localtime";
const DATABASES: [&str; 2] = ["/usr/share/zoneinfo", "/etc/zoneinfo"];
/// The most that is read of a time zone file. The largest real ones have about 4 KiB.
const LARGEST_FILE: u64 = 256 << 10;

/// Returns the zone file with this name or path, looking in `database` first.
pub fn find(name: &str, database: Option<&str>) -> Option<Vec<u8>> {
    // An absolute `name` works too, since joining it to a directory yields `name` itself.
    database.into_iter().chain(DATABASES).find_map(|folder| read(&Path::new(folder).join(name)))
}

/// Reads a time zone file. Any other kind of file gives `None`, so that it stays out of the
/// sandbox.
fn read(path: &Path) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path).ok()?.take(LARGEST_FILE).read_to_end(&mut content).ok()?;
    content.starts_with(b"TZif").then_some(content)
}
