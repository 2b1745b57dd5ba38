//! A plan as the person is asked about it. Writes that are alike are shown once, with what varies,
//! so that there is room for those that differ. Every cut is stated.

mod likeness;

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde_json::Value;

use super::showing::{self, SHOWN_CHARS};
use crate::base::secrets::Secrets;
use crate::base::text;
use crate::plans::{Plan, PlannedWrite};

const REVIEW_CHARS: usize = 2 * SHOWN_CHARS;
/// Each entry gets at least a hundred characters of the review.
const MOST_ENTRIES: usize = REVIEW_CHARS / 100;
/// Fewer writes than this are easier to read one by one, even if they are alike.
const SMALLEST_GROUP: usize = 4;

/// One write, or a group that is shown by its first write.
struct Entry {
    /// Its tool's position in the review.
    tool: usize,
    numbers: Vec<usize>,
    arguments: Value,
    variants: IndexMap<String, Vec<String>>,
    commonness: usize,
    /// The characters needed to show all of it.
    size: usize,
}

impl Entry {
    fn all_of(tool: usize, writes: &[&PlannedWrite]) -> Vec<Self> {
        let parse = |planned: &&PlannedWrite| {
            let mut tree =
                serde_json::from_str(planned.write.shown_arguments().get()).unwrap_or_default();
            Secrets::configured().redact_tree(&mut tree);
            tree
        };
        let trees: Vec<Value> = writes.iter().map(parse).collect();
        let mut entries = Vec::new();
        for likeness::Group { members, variants, commonness } in likeness::groups(&trees) {
            let entry = |members: &[usize], variants: IndexMap<_, Vec<_>>| {
                let numbers = members.iter().map(|member| writes[*member].number).collect();
                let arguments = trees[members[0]].clone();
                let lists = variants.values().map(|values| list(values, usize::MAX).0.len());
                let size = arguments.to_string().len() + lists.sum::<usize>();
                Self { tool, numbers, arguments, variants, commonness, size }
            };
            if members.len() < SMALLEST_GROUP {
                entries.extend(members.chunks(1).map(|member| entry(member, IndexMap::new())));
            } else {
                entries.push(entry(&members, variants));
            }
        }
        entries
    }

    /// Its lines in about `room` characters, and whether anything had to be cut.
    fn lines(&self, room: usize) -> (Vec<String>, bool) {
        let room = if room >= self.size { self.size } else { room / (1 + self.variants.len()) };
        let (arguments, mut is_cut) = showing::arguments_line(&self.arguments, room);
        let mut lines = vec![match self.numbers[..] {
            [number] => format!("    write {number}: {arguments}"),
            _ => {
                let numbers = ranges(self.numbers.iter().map(|number| *number as i64).collect());
                let numbers = text::shorten(&numbers, 60);
                format!("    {} alike ({numbers}), such as {arguments}", self.numbers.len())
            }
        }];
        for (name, values) in &self.variants {
            let (values, is_partial) = list(values, room);
            lines.push(format!("      {} varies: {values}", text::shorten(name, 60)));
            is_cut |= is_partial;
        }
        (lines, is_cut)
    }
}

/// Such as `1-76, 78, 80-99`.
fn ranges(mut numbers: Vec<i64>) -> String {
    numbers.sort_unstable();
    numbers.dedup();
    let runs = numbers.chunk_by(|number, next| number + 1 == *next).map(|run| match run {
        [first, .., last] if *first >= 0 => format!("{first}-{last}"),
        [first, .., last] => format!("{first} to {last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(", ")
}

/// The distinct `values` in about `room` characters, and whether some are left out.
fn list(values: &[String], room: usize) -> (String, bool) {
    let mut counts = IndexMap::<&str, usize>::new();
    values.iter().for_each(|value| *counts.entry(value).or_default() += 1);
    let integers: Option<Vec<i64>> = values.iter().map(|value| value.parse().ok()).collect();
    let whole = match integers.filter(|_| counts.len() == values.len()) {
        Some(integers) => ranges(integers),
        None => {
            let counted = counts.iter().map(|(value, count)| match count {
                1 => (*value).to_owned(),
                _ => format!("{value} ({count} times)"),
            });
            counted.collect::<Vec<_>>().join(", ")
        }
    };
    if whole.chars().count() <= room {
        return (whole, false);
    }
    // Of values that are otherwise alike, the two ends of their range are the likeliest to be odd.
    let by_length = || counts.keys().map(|value| (value.len(), *value));
    let [least, most] = [by_length().min(), by_length().max()].map(|it| it.unwrap_or_default().1);
    let (count, start) = (counts.len(), text::shorten(&whole, room));
    (format!("{count} values from {least} to {most}: {start}"), true)
}

/// The writes that are still to go.
pub fn of_plan(plan: &Plan) -> String {
    let by_tool = showing::by_tool(plan);
    let entries = by_tool.values().enumerate().flat_map(|(tool, it)| Entry::all_of(tool, it));
    let mut entries: Vec<_> = entries.collect();
    // Where there is no room for all, the most unusual stay, and of those the longest.
    entries.sort_by_key(|entry| (entry.commonness, Reverse(entry.size)));
    let left_out = entries.split_off(entries.len().min(MOST_ENTRIES));

    // The short entries go first, so that the room which they leave goes to the long ones.
    entries.sort_by_key(|entry| entry.size);
    let (mut room, mut shortened, mut shown) = (REVIEW_CHARS, 0, Vec::new());
    for (position, entry) in entries.iter().enumerate() {
        let share = room / (entries.len() - position);
        let (lines, is_cut) = entry.lines(share);
        room -= share.min(entry.size);
        shortened += if is_cut { entry.numbers.len() } else { 0 };
        shown.push((entry, lines));
    }
    // Single writes come before groups, in case a client's dialog shows only the start.
    shown.sort_by_key(|(entry, _)| (entry.numbers.len() > 1, entry.numbers[0]));

    let mut lines = vec![plan.headline()];
    let hidden_of = |tool| left_out.iter().filter(move |entry| entry.tool == tool);
    for (position, ((server, tool), writes)) in by_tool.iter().enumerate() {
        lines.push(format!("  {} x {server}.{tool}", writes.len()));
        let own = shown.iter().filter(|(entry, _)| entry.tool == position);
        lines.extend(own.flat_map(|(_, lines)| lines.clone()));
        let more: usize = hidden_of(position).map(|entry| entry.numbers.len()).sum();
        lines.extend((more > 0).then(|| format!("    and {more} more")));
    }
    let hidden: usize = left_out.iter().map(|entry| entry.numbers.len()).sum();
    if hidden + shortened > 0 {
        lines.push(format!(
            "Not everything is shown: {} left out, and {shortened} shortened. Allowing sends \
             every write whole.",
            text::counted(hidden, "write")
        ));
    }
    lines.iter().map(|line| text::escape_controls(line)).collect::<Vec<_>>().join("\n")
}
