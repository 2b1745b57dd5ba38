//! Counts each day's runs, failures and bytes from the audit files. Counts are cached, so only the
//! new end of a growing file is read.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::civil::Date;
use serde::Deserialize;

use super::query::Kind;
use crate::base::request::outcome::Status;
use crate::base::settings::Settings;

#[derive(Clone, Copy, Default)]
pub struct Total {
    pub runs: u64,
    pub failures: u64,
    pub tool_bytes: u64,
    /// The size of the replies, counting only the runs that got a result from a server.
    pub reply_bytes: u64,
}

impl std::ops::AddAssign for Total {
    fn add_assign(&mut self, other: Self) {
        self.runs += other.runs;
        self.failures += other.failures;
        self.tool_bytes = self.tool_bytes.saturating_add(other.tool_bytes);
        self.reply_bytes = self.reply_bytes.saturating_add(other.reply_bytes);
    }
}

#[derive(Deserialize)]
struct Execution {
    status: Status,
    #[serde(default)]
    tool_bytes: u64,
    #[serde(default)]
    reply_bytes: u64,
}

/// The counts so far for each audit file. Files are identified by inode, which stays the same when
/// a file is rotated and changes when it is pruned.
#[derive(Default)]
pub struct Totals(HashMap<(Date, u64), Counted>);

#[derive(Default)]
struct Counted {
    bytes: u64,
    total: Total,
}

impl Totals {
    /// Returns the totals for each UTC day from `first_day` on. It blocks on file reads.
    pub fn since(&mut self, first_day: Date, settings: &Settings) -> BTreeMap<Date, Total> {
        let (mut earlier, mut days) = (std::mem::take(&mut self.0), BTreeMap::<_, Total>::new());
        for (_, path) in Kind::Executions.files(&settings.paths) {
            let Some(day) = day_of(&path).filter(|day| *day >= first_day) else { continue };
            let Ok((found, file)) = File::open(&path).and_then(|it| Ok((it.metadata()?, it)))
            else {
                continue;
            };
            let known = earlier.remove(&(day, found.ino())).filter(|it| it.bytes <= found.len());
            let mut counted = known.unwrap_or_default();
            let _ = counted.catch_up(file);
            *days.entry(day).or_default() += counted.total;
            self.0.insert((day, found.ino()), counted);
        }
        days
    }
}

fn day_of(path: &Path) -> Option<Date> {
    path.file_name()?.to_str()?.strip_prefix("executions-")?.split('.').next()?.parse().ok()
}

impl Counted {
    fn catch_up(&mut self, mut file: File) -> io::Result<()> {
        file.seek(SeekFrom::Start(self.bytes))?;
        let (mut reader, mut line) = (BufReader::new(file), Vec::new());
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            if let Ok(Execution { status, tool_bytes, reply_bytes }) = serde_json::from_slice(&line)
            {
                let reply_bytes = if tool_bytes > 0 { reply_bytes } else { 0 };
                self.total += Total {
                    runs: 1,
                    failures: status.is_failure().into(),
                    tool_bytes,
                    reply_bytes,
                };
            }
            self.bytes += line.len() as u64;
            line.clear();
        }
        Ok(())
    }
}
