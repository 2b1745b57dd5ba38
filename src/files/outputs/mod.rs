//! `<state>/outputs`: the files that code has handed to the user. No sandbox can reach the folder.

mod draft;
mod name;
mod version;

use std::fs::{self, DirEntry, File};
use std::io::{self, Read};
use std::path::PathBuf;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

pub use self::draft::Draft;
pub use self::name::Name;
pub use self::version::Version;
use crate::base::file_lock::FileLock;
use crate::base::limits::{KIB, SERVED_FILE_BYTES};
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Settings;
use crate::base::{files, text};
use crate::os;

/// The least that a file counts towards the outputs limit, so that the limit also bounds their
/// number.
const LEAST_BYTES: u64 = 4 * KIB as u64;
pub const ESCAPED_IN_A_LINK: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// One user's folder of delivered files. Its methods do blocking file I/O.
pub struct Outputs {
    folder: PathBuf,
    max_bytes: u64,
}

impl Outputs {
    pub fn of(settings: &Settings) -> Self {
        Self { folder: settings.paths.outputs_dir(), max_bytes: settings.max_outputs_bytes }
    }

    /// Creates a draft if the outputs folder has room. The draft takes its full size at once, so
    /// that two deliveries cannot claim the same space.
    pub fn reserve(&self, name: Name, size: u64) -> Result<Draft> {
        let attempt = format!("cannot write to {}", self.folder.display());
        let _lock = self.lock().during(&attempt)?;
        let used = self.used_bytes().during(&attempt)?;
        if used.saturating_add(size.max(LEAST_BYTES)) > self.max_bytes {
            let [size, used, cap] = [size, used, self.max_bytes].map(text::byte_size);
            let folder = self.folder.display();
            return Err(Problem::new(format!(
                "{name} ({size}) does not fit: {folder} holds {used}, and MCP_BRIDGE_MAX_OUTPUTS is {cap}"
            ))
            .hint("the user can delete files there, or raise that setting"));
        }
        Draft::create(&self.folder, name, size).during(&attempt)
    }

    pub fn path_of(&self, name: &Name) -> PathBuf {
        self.folder.join(name.to_string())
    }

    /// Opens a delivered file and returns it with its size, or `None` if it is missing, another
    /// version, or not a regular file.
    pub fn open(&self, name: &Name, version: &Version) -> Result<Option<(File, u64)>> {
        let path = self.path_of(name);
        let attempt = format!("cannot read {}", path.display());
        let Some(file) = os::files::open_regular(&path).during(&attempt)? else { return Ok(None) };
        let size = file.metadata().during(&attempt)?.len();
        Ok(version.is_in(&file).during(&attempt)?.then_some((file, size)))
    }

    pub fn read(&self, name: &Name, version: &Version) -> Result<Option<Vec<u8>>> {
        let Some((file, size)) = self.open(name, version)? else { return Ok(None) };
        let path = self.path_of(name);
        if size > SERVED_FILE_BYTES as u64 {
            let [size, limit] = [size, SERVED_FILE_BYTES as u64].map(text::byte_size);
            let cause = format!("{name} is {size}, over the limit of {limit} for a resource");
            return Err(Problem::new(cause).hint(format!("open {}", path.display())));
        }
        let mut content = Vec::with_capacity(size as usize);
        file.take(size)
            .read_to_end(&mut content)
            .during(format_args!("cannot read {}", path.display()))?;
        Ok(Some(content))
    }

    /// Locks the outputs folder, which other bridges may share.
    fn lock(&self) -> io::Result<FileLock> {
        files::create_private_dir(&self.folder)?;
        FileLock::on_directory(&self.folder)
    }

    /// Adds up the outputs folder's size. Drafts are counted first, so that one which is published
    /// meanwhile may be counted twice but is never missed.
    fn used_bytes(&self) -> io::Result<u64> {
        let size = |entry: DirEntry| Some(entry.metadata().ok()?.len().max(LEAST_BYTES));
        let entries = || fs::read_dir(&self.folder).map(Iterator::flatten);
        let drafts = entries()?.filter(draft::is_draft).filter(draft::survives_sweep);
        let reserved: u64 = drafts.filter_map(size).sum();
        let delivered = entries()?.filter(|entry| !draft::is_draft(entry));
        Ok(delivered.filter_map(size).fold(reserved, u64::saturating_add))
    }
}
