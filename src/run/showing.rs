//! Formats calls and plans for the user and the model. Text is redacted before it is cut, and every
//! cut is stated.

use indexmap::IndexMap;
use serde_json::Value;

use crate::base::problem::Problem;
use crate::base::secrets::Secrets;
use crate::base::{json, text};
use crate::plans::{Plan, PlannedWrite};

/// Roughly how many characters a client's approval dialog can show.
pub const SHOWN_CHARS: usize = 6000;
const SHOWN_VALUE_CHARS: usize = 1500;
const LEAST_VALUE_CHARS: usize = 40;
const WRITES_FOR_THE_MODEL: usize = 2;
const MISMATCHES_SHOWN: usize = 3;
const CHARS_FOR_THE_MODEL: usize = 200;

/// Returns an object's members as names and values, and whether any had to be cut. Values are cut
/// one by one, so that a long one cannot push another out of sight.
fn members(arguments: &Value, room: usize) -> (Vec<[String; 2]>, bool) {
    let members = arguments.as_object().into_iter().flatten();
    let whole: Vec<_> = members
        .map(|(name, value)| {
            [json::encode(name), value.to_string()]
                .map(|json| Secrets::configured().redact(&json).into_owned())
        })
        .collect();
    if whole.iter().flatten().map(|json| json.chars().count()).sum::<usize>() <= room {
        return (whole, false);
    }
    let share = (room / whole.len().max(1)).clamp(LEAST_VALUE_CHARS, SHOWN_VALUE_CHARS);
    let cut = |[name, value]: &[String; 2]| {
        [text::excerpt(name, 100).into_owned(), text::excerpt(value, share).into_owned()]
    };
    let shown: Vec<_> = whole.iter().map(cut).collect();
    let is_cut = shown != whole;
    (shown, is_cut)
}

pub fn call_arguments(arguments: &Value, secrets: &Secrets) -> String {
    let mut arguments = arguments.clone();
    secrets.redact_tree(&mut arguments);
    let (members, _) = members(&arguments, SHOWN_CHARS);
    let line = |[name, value]: &[String; 2]| {
        format!("\n  {}", text::escape_controls(&format!("{name}: {value}")))
    };
    match members.iter().map(line).collect::<String>() {
        lines if lines.is_empty() => "none".to_owned(),
        lines => text::excerpt(&lines, 2 * SHOWN_CHARS).into_owned(),
    }
}

/// Returns the arguments on one line of about `room` characters, and whether anything was cut.
pub fn arguments_line(arguments: &Value, room: usize) -> (String, bool) {
    let (members, is_cut) = members(arguments, room);
    let members: Vec<_> = members.iter().map(|member| member.join(":")).collect();
    let whole = format!("{{{}}}", members.join(","));
    let line = text::excerpt(&whole, 4 * room.max(CHARS_FOR_THE_MODEL));
    (line.to_string(), is_cut || line != whole)
}

/// Summarises a plan for the model: its remaining writes counted by tool, with the first few of
/// each.
pub fn plan_for_the_model(plan: &Plan) -> String {
    let mut lines = vec![plan.headline()];
    for ((server, tool), writes) in by_tool(plan) {
        lines.push(format!("  {} x {server}.{tool}", writes.len()));
        for PlannedWrite { write, .. } in writes.iter().take(WRITES_FOR_THE_MODEL) {
            let arguments = Secrets::configured().redact(write.shown_arguments().get());
            lines.push(format!("    {}", text::excerpt(&arguments, CHARS_FOR_THE_MODEL)));
        }
        let more = writes.len().saturating_sub(WRITES_FOR_THE_MODEL);
        lines.extend((more > 0).then(|| format!("    and {more} more")));
    }
    lines.iter().map(|line| text::escape_controls(line)).collect::<Vec<_>>().join("\n")
}

/// Returns an error that lists the remaining writes which do not fit their tools' schemas, if any.
pub fn mismatches(plan: &Plan) -> Option<Problem> {
    let all =
        plan.remaining().filter_map(|it| Some((it.number, &it.write, it.write.mismatch.as_ref()?)));
    let lines = all.map(|(number, write, how)| {
        format!("\n  write {number} ({}.{}): {how}", write.server, write.tool)
    });
    let lines: Vec<_> = lines.collect();
    let (id, count) = (plan.id, text::counted(lines.len(), "write"));
    let first = lines.get(..MISMATCHES_SHOWN).unwrap_or(&lines).concat();
    let hint = "record the plan again, or plan.drop(w for w in plan.writes() if w[\"mismatch\"]); \
                apply(check=False) sends them as they are";
    let cause = format!(
        "plan {id} has {count} with arguments that the tool's schema does not allow:{first}"
    );
    (!lines.is_empty()).then(|| Problem::new(cause).hint(hint))
}

/// Groups a plan's remaining writes by server and tool.
pub fn by_tool(plan: &Plan) -> IndexMap<(&str, &str), Vec<&PlannedWrite>> {
    let mut by_tool: IndexMap<_, Vec<_>> = IndexMap::new();
    for planned @ PlannedWrite { write, .. } in plan.remaining() {
        by_tool.entry((&*write.server, &*write.tool)).or_default().push(planned);
    }
    by_tool
}
