//! Counts each day's runs, failures and bytes from the audit files.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::growing::GrowingFiles;
use super::query::Kind;
use crate::base::request::outcome::Status;
use crate::base::settings::Paths;

/// Runs are counted by the quarter of an hour, since a day begins at such a time in every zone.
const PERIOD_SECONDS: i64 = 15 * 60;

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
    executed_at: Timestamp,
    #[serde(default)]
    cancelled: bool,
    #[serde(default)]
    tool_bytes: u64,
    #[serde(default)]
    reply_bytes: u64,
}

#[derive(Default)]
pub struct Totals(GrowingFiles<HashMap<i64, Total>>);

impl Totals {
    /// Returns the totals of the users with the given `logs`, for each day in `zone` from
    /// `first_day` on. It blocks on file reads.
    pub fn since<'a>(
        &mut self,
        first_day: Date,
        zone: &TimeZone,
        logs: impl Iterator<Item = &'a Paths>,
    ) -> BTreeMap<Date, Total> {
        // The files are named after UTC days, which may begin later than the zone's.
        let is_recent =
            |path: &Path| day_of(path).and_then(|it| it.tomorrow().ok()) >= Some(first_day);
        let files = logs.flat_map(|paths| Kind::Executions.files(paths)).map(|(_, path)| path);
        let mut days = BTreeMap::<_, Total>::new();
        for (period, total) in self.0.catch_up(files.filter(|it| is_recent(it)), count).flatten() {
            if let Ok(start) = Timestamp::from_second(period * PERIOD_SECONDS) {
                *days.entry(zone.to_datetime(start).date()).or_default() += *total;
            }
        }
        days.split_off(&first_day)
    }
}

fn day_of(path: &Path) -> Option<Date> {
    path.file_name()?.to_str()?.strip_prefix("executions-")?.split('.').next()?.parse().ok()
}

fn count(periods: &mut HashMap<i64, Total>, line: &[u8]) {
    let Ok(run) = serde_json::from_slice::<Execution>(line) else { return };
    *periods.entry(run.executed_at.as_second() / PERIOD_SECONDS).or_default() += Total {
        runs: 1,
        failures: (run.status.is_failure() && !run.cancelled).into(),
        tool_bytes: run.tool_bytes,
        reply_bytes: if run.tool_bytes > 0 { run.reply_bytes } else { 0 },
    };
}
