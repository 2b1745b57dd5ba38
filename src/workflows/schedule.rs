//! When a workflow runs by itself: a cron pattern in a time zone.

use std::fmt;
use std::path::Path;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};

use super::signature::Arguments;
use crate::base::problem::{Problem, Result};
use crate::base::settings::Environment;
use crate::base::{json, text};
use crate::sandbox::time_zone::{self, MACHINES_ZONE};

const LONGEST_PATTERN: usize = 200;
const HOW_TO_WRITE: &str = "give the minute, hour, day of the month, month and weekday, as in \
    \"0 8 * * MON\" for Mondays at 8:00";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub cron: String,
    /// A value of `TZ`. It is stored, since a scheduler may be started with another.
    zone: String,
    pub arguments: Arguments,
    /// The workflow to run when a scheduled run fails.
    pub on_failure: Option<String>,
}

impl Schedule {
    /// Checks a pattern for the named time zone, or else for the user's.
    pub fn new(
        cron: &str,
        zone: Option<&str>,
        arguments: Arguments,
        environment: &Environment,
    ) -> Result<Self> {
        // A zone's name becomes part of a path, and may come from a user of `serve`.
        if let Some(zone) = zone.filter(|zone| zone.starts_with(['/', ':']) || zone.contains(".."))
        {
            return Err(unknown_zone(zone));
        }
        // As a value of `TZ`, `UTC+2` is two hours behind UTC, which nobody who types it means.
        let is_an_offset = |zone: &&str| {
            zone.contains(['+', '-'])
                && !zone.contains(',')
                && time_zone::from_the_database(zone).is_none()
        };
        if let Some(zone) = zone.filter(is_an_offset).filter(|it| environment.get("TZ") != Some(it))
        {
            return Err(unknown_zone(zone));
        }
        let zone = zone.or(environment.get("TZ")).unwrap_or(MACHINES_ZONE).to_owned();
        let cron = Vec::from_iter(cron.split_whitespace()).join(" ");
        let schedule = Self { cron, zone, arguments, on_failure: None };
        if schedule.next_after(Timestamp::now())?.is_none() {
            let cause = format!("the schedule {:?} has no time in the future", schedule.cron);
            return Err(Problem::new(cause).hint(HOW_TO_WRITE));
        }
        Ok(schedule)
    }

    /// Takes over what a proposal cannot set from the schedule that this one replaces.
    pub fn in_place_of(self, earlier: Option<&Self>) -> Self {
        match earlier {
            Some(earlier) => Self { cron: self.cron, arguments: self.arguments, ..earlier.clone() },
            None => self,
        }
    }

    fn pattern(&self) -> Result<Cron> {
        let refuse = |why: &dyn fmt::Display| {
            let cron = text::shorten(&self.cron, 80);
            Problem::new(format!("{cron:?} is not a schedule: {why}")).hint(HOW_TO_WRITE)
        };
        if self.cron.len() > LONGEST_PATTERN {
            return Err(refuse(&"it is too long"));
        }
        // By this rule, `30 2,14 * * *` also runs once, and only once, when the clocks change.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        parser.parse(&self.cron).map_err(|error| refuse(&error))
    }

    fn time_zone(&self) -> Result<TimeZone> {
        let zone = match time_zone::TimeZone::named(&self.zone, None) {
            Some(time_zone::TimeZone::File(content)) => TimeZone::tzif(&self.zone, &content),
            Some(time_zone::TimeZone::Rule(rule)) if rule != "UTC" => TimeZone::posix(&rule),
            // The C library, too, takes UTC on a machine that has no zone.
            _ => Ok(TimeZone::UTC),
        };
        zone.map_err(|_| unknown_zone(&self.zone))
    }

    /// Returns the zone's name, unless it is only a file on the bridge's machine.
    pub fn chosen_zone(&self) -> Option<&str> {
        Some(self.zone.as_str()).filter(|zone| !zone.starts_with(['/', ':']))
    }

    fn zone_name(&self) -> String {
        if let Some(name) = self.chosen_zone() {
            return name.to_owned();
        }
        let target = Path::new(self.zone.trim_start_matches(':')).read_link().unwrap_or_default();
        let name = target.to_str().and_then(|path| path.rsplit_once("zoneinfo/"));
        name.map_or("local time", |(_, name)| name).to_owned()
    }

    /// Returns the occurrences after `time`, in order. It reads the time zone's file.
    fn after(&self, time: Timestamp) -> Result<impl Iterator<Item = ZonedDateTime> + use<>> {
        let (pattern, start) = (self.pattern()?, time.to_zoned_datetime(self.time_zone()?));
        let next = move |last: &ZonedDateTime| pattern.find_next_occurrence(last, false).ok();
        Ok(std::iter::successors(Some(start), next).skip(1))
    }

    pub(super) fn next_after(&self, time: Timestamp) -> Result<Option<Timestamp>> {
        let whole_second = Timestamp::from_second(time.as_second()).unwrap_or(time);
        Ok(self.after(whole_second)?.next().map(|next| next.timestamp()))
    }

    /// Returns the next three times, as the clocks in the schedule's zone will show them.
    pub fn next_times(&self) -> Result<Vec<String>> {
        let show = |time: ZonedDateTime| {
            let seconds = if time.second() == 0 { "" } else { ":%S" };
            time.strftime(&format!("%a %Y-%m-%d %H:%M{seconds} %Z")).to_string()
        };
        Ok(self.after(Timestamp::now())?.take(3).map(show).collect())
    }
}

fn unknown_zone(zone: &str) -> Problem {
    Problem::new(format!("the time zone {:?} is unknown", text::shorten(zone, 80)))
        .hint("name one like Europe/Berlin, which needs the machine's tzdata package")
}

impl fmt::Display for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.cron, self.zone_name())?;
        if !self.arguments.is_empty() {
            write!(formatter, ", with {}", json::encode(&self.arguments))?;
        }
        self.on_failure.iter().try_for_each(|name| write!(formatter, "; on failure, {name}"))
    }
}
