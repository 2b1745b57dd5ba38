//! A new workflow or a new version, as the person sees it before approving it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use similar::TextDiff;

use super::definition::{Definition, Version, Workflow};
use super::schedule::Schedule;
use crate::base::text;

/// After this time, the search for the shortest difference settles for a longer one.
const DIFF_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub name: String,
    pub definition: Definition,
    /// The version that this replaces. The proposal lapses if another comes into force.
    pub previous: Option<Version>,
    /// With `None`, the workflow keeps the schedule that it has.
    pub schedule: Option<Schedule>,
}

impl Proposal {
    /// Stands where a request for approval names the policy's rule.
    pub const RULE: &str = "every version of a workflow needs approval";

    pub fn new(name: &str, definition: Definition, current: Option<&Workflow>) -> Self {
        let name = current.map_or(name, |workflow| &workflow.name).to_owned();
        let previous = current.map(|workflow| workflow.version.clone());
        Self { name, definition, previous, schedule: None }
    }

    /// Whether approving this would change nothing of `workflow`.
    pub fn is_in_force(&self, workflow: &Workflow) -> bool {
        workflow.version.definition == self.definition
            && (self.schedule.is_none() || self.schedule == workflow.schedule)
    }

    pub fn headline(&self) -> String {
        match &self.previous {
            Some(previous) => {
                format!("Change workflow {} from version {}", self.name, previous.number)
            }
            None => format!("Add workflow {}", self.name),
        }
    }

    /// Returns all that is approved beside the code, as headings with their lines. What differs
    /// from the previous version says so.
    pub fn terms(&self) -> Vec<(&'static str, Vec<String>)> {
        let Definition { signature, access, shared_by, .. } = &self.definition;
        let mut lists = access.lists();
        let before = self.previous.iter().flat_map(|it| it.definition.access.lists());
        for ((_, now), (_, before)) in lists.iter_mut().zip(before) {
            let gone = before.iter().filter(|entry| !now.contains(entry));
            let gone = Vec::from_iter(gone.map(|entry| format!("no longer: {entry}")));
            for entry in now.iter_mut().filter(|entry| !before.contains(entry)) {
                entry.insert_str(0, "NEW: ");
            }
            now.extend(gone);
        }
        let schedule = match &self.schedule {
            Some(schedule) => {
                let next = schedule.next_times().unwrap_or_default().join(", ");
                vec![schedule.to_string(), format!("next: {next}")]
            }
            None => Vec::from_iter(self.previous.is_some().then(|| "unchanged".to_owned())),
        };
        let parameters = signature.parameters.iter().map(ToString::to_string).collect();
        let sharer = shared_by.iter().map(|admin| ("Shared by", vec![admin.clone()]));
        sharer
            .chain([("Parameters", parameters)])
            .chain(lists)
            .chain([("Schedule", schedule)])
            .collect()
    }

    /// Returns the change of the code as a unified diff, which is empty if the code is the same.
    /// A new workflow has none.
    pub fn difference(&self) -> Option<String> {
        let before = &self.previous.as_ref()?.definition.source;
        let diff = TextDiff::configure()
            .timeout(DIFF_PATIENCE)
            .diff_lines(before, &self.definition.source);
        Some(diff.unified_diff().to_string())
    }
}

/// The whole proposal as text. The code comes last, and each of its lines is marked, so that none
/// can pass for one of the terms.
impl fmt::Display for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (heading, lines) in self.terms() {
            let entries = if lines.is_empty() { "none".to_owned() } else { lines.join("; ") };
            writeln!(formatter, "{heading}: {}", text::escape_controls(&entries))?;
        }
        let (heading, code) = match self.difference() {
            Some(difference) if difference.is_empty() => ("The code is unchanged.", difference),
            Some(difference) => ("Changes to the code:", difference),
            None => ("Code:", self.definition.source.clone()),
        };
        formatter.write_str(heading)?;
        let code = text::escape_controls_in_lines(&code);
        code.lines().try_for_each(|line| write!(formatter, "\n| {line}"))
    }
}
