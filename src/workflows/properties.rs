//! The property checks for workflows, which `crate::properties` runs.

use jiff::Timestamp;

use super::{Arguments, Schedule, Signature};
use crate::base::settings::Environment;

/// Checks that a schedule's next time is in the future. The lines are a pattern and a time zone.
pub fn check_schedule(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (cron, zone) = text.split_once('\n').unwrap_or((&text, "UTC"));
    let schedule =
        Schedule::new(cron, Some(zone.trim()), Arguments::new(), &Environment::default());
    let (Ok(schedule), now) = (schedule, Timestamp::now()) else { return };
    let next = schedule.next_after(now).expect("the schedule was accepted");
    assert!(next.is_none_or(|next| next > now), "{schedule}");
    assert!(schedule.next_times().is_ok(), "{schedule}");
}

/// Checks that arguments which were read from a command line can be typed again as they are shown.
/// The first line is a signature as a sandbox reports it, and the others are `NAME=VALUE`.
pub fn check_arguments(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.lines();
    let signature = serde_json::from_str::<Signature>(lines.next().unwrap_or_default());
    let Ok(signature) = signature else { return };
    assert!(signature.input_schema()["properties"].is_object(), "{}", signature.parameter_list());
    let words = Vec::from_iter(lines.map(str::to_owned));
    let Ok(arguments) = signature.read_assignments(&words) else { return };
    let shown = arguments.keys().filter_map(|name| {
        let parameter = signature.parameters.iter().find(|parameter| parameter.name == *name)?;
        Some(format!("{name}={}", parameter.typed_in(&arguments)))
    });
    let shown = Vec::from_iter(shown);
    assert!(signature.read_assignments(&shown).is_ok(), "{shown:?}");
}
