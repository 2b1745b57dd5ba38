//! Summarises a plan for the user to approve. Writes that are alike are shown once, with what
//! varies, which leaves room for those that differ. Whatever is cut is said to be.

mod likeness;

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde_json::Value;

use super::showing::{self, SHOWN_CHARS};
use crate::base::secrets::Secrets;
use crate::base::text;
use crate::plans::numbers::{self, ranges};
use crate::plans::{Plan, PlannedWrite};

const REVIEW_CHARS: usize = 2 * SHOWN_CHARS;
/// The most entries in a review, so that each gets at least a hundred characters.
const MOST_ENTRIES: usize = REVIEW_CHARS / 100;
/// The room that the model's labels have besides what the arguments leave, which they never take.
const LABELS_CHARS: usize = SHOWN_CHARS / 2;
const LEAST_LABEL_CHARS: usize = 100;
/// Fewer writes than this are easier to read one by one, even if they are alike.
const SMALLEST_GROUP: usize = 4;

/// An entry in a review: one write, or a group of like writes represented by its first.
struct Entry {
    /// The index of the entry's tool among the review's tools.
    tool: usize,
    numbers: Vec<usize>,
    arguments: Value,
    variants: IndexMap<String, Vec<String>>,
    commonness: usize,
    /// How many characters it takes to show the whole entry.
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

    /// Returns the entry's lines in about `room` characters, and whether anything had to be cut.
    fn lines(&self, room: usize) -> (Vec<String>, bool) {
        let room = if room >= self.size { self.size } else { room / (1 + self.variants.len()) };
        let (arguments, mut is_cut) = showing::arguments_line(&self.arguments, room);
        let mut lines = vec![match self.numbers[..] {
            [number] => format!("    write {number}: {arguments}"),
            _ => {
                let numbers = numbers::show(&self.numbers);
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

/// Lists the distinct `values` in about `room` characters, and returns whether some are left out.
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
    // Show the least and the greatest value, since among similar values those are the likeliest to
    // be wrong.
    let by_length = || counts.keys().map(|value| (value.len(), *value));
    let [least, most] = [by_length().min(), by_length().max()].map(|it| it.unwrap_or_default().1);
    let (count, start) = (counts.len(), text::shorten(&whole, room));
    (format!("{count} values from {least} to {most}: {start}"), true)
}

/// Adds the model's labels to the entries' lines, in about `room` characters. Returns how many had
/// no room.
fn add_labels(plan: &Plan, shown: &mut [(&Entry, Vec<String>)], mut room: usize) -> usize {
    let described =
        |number: &usize| Some((*number, plan.writes()[number - 1].description.as_ref()?));
    let mut left = shown.iter().flat_map(|(entry, _)| &entry.numbers).filter_map(described).count();
    for (entry, lines) in shown {
        for (number, description) in entry.numbers.iter().filter_map(described) {
            if room < LEAST_LABEL_CHARS {
                return left;
            }
            let words = Secrets::configured().redact(&description.to_string()).into_owned();
            let words = text::excerpt(&words, (room / left).max(LEAST_LABEL_CHARS));
            let line = format!("      the model says of write {number}: {words}");
            (room, left) = (room.saturating_sub(line.chars().count()), left - 1);
            lines.push(line);
        }
    }
    0
}

/// Returns the review of a plan's writes that have not been sent yet.
pub fn of_plan(plan: &Plan) -> String {
    let by_tool = showing::by_tool(plan);
    let entries = by_tool.values().enumerate().flat_map(|(tool, it)| Entry::all_of(tool, it));
    let mut entries: Vec<_> = entries.collect();
    // If not all entries fit, keep the most unusual, and among those the longest.
    entries.sort_by_key(|entry| (entry.commonness, Reverse(entry.size)));
    let left_out = entries.split_off(entries.len().min(MOST_ENTRIES));

    // Lay out the short entries first, so that the room they leave goes to the long ones.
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
    let unshown_labels = add_labels(plan, &mut shown, room + LABELS_CHARS);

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
    if unshown_labels > 0 {
        lines.push(format!("There is no room for {unshown_labels} more of the model's labels."));
    }
    lines.iter().map(|line| text::escape_controls(line)).collect::<Vec<_>>().join("\n")
}
