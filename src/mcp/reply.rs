//! Renders a run's outcome as an MCP tool result. An unknown client may show the model only the
//! text or only the structured content, so whatever matters is in both.

use rmcp::model::{CallToolResult, ContentBlock, MetaObject};
use serde_json::{Map, Value, json};

use super::files;
use super::profile::{Profile, Shows};
use crate::base::problem::Problem;
use crate::base::request::RequestId;
use crate::base::request::outcome::{DeliveredFile, Outcome, Status};
use crate::base::settings::{OutputMode, Settings};
use crate::base::text::without_blank_ends;

pub fn render(
    outcome: &Outcome,
    request_id: &RequestId,
    client: &Profile,
    settings: &Settings,
) -> CallToolResult {
    let text = match settings.output_mode {
        OutputMode::Compact => compact_text(outcome),
        OutputMode::Toon => toon_format::encode_default(&all_fields(outcome, every_line))
            .map_or_else(|_| compact_text(outcome), |toon| format!("```toon\n{toon}\n```")),
    };
    let fields = || match settings.output_mode {
        OutputMode::Compact => compact_fields(outcome),
        OutputMode::Toon => all_fields(outcome, meaningful_lines),
    };
    let is_structured = settings.structured_content.unwrap_or(client.shows == Shows::Text);
    let images = outcome
        .images
        .iter()
        .map(|image| ContentBlock::image(image.base64(), format!("image/{}", image.format)));
    let links = outcome.files.iter().filter_map(files::link);
    let content = [ContentBlock::text(text)].into_iter().chain(images).chain(links);
    let mut result =
        CallToolResult::success(content.filter(|block| client.accepts(block)).collect());
    result.structured_content = is_structured.then(|| fields().into());
    result.is_error = Some(outcome.status.is_failure());
    result.meta =
        Some(MetaObject(Map::from_iter([("requestId".to_owned(), request_id.as_str().into())])));
    result
}

fn every_line(text: &str) -> Value {
    without_blank_ends(text).split_terminator('\n').collect()
}

/// Splits output into lines, omitting blank lines and `()`. Programs that read the structured lists
/// rely on those being left out.
fn meaningful_lines(text: &str) -> Value {
    text.lines().filter(|line| !matches!(line.trim(), "" | "()")).collect()
}

fn all_fields(outcome: &Outcome, lines: fn(&str) -> Value) -> Map<String, Value> {
    let fields = [
        ("status", outcome.status.name().into()),
        ("job", json!(outcome.job)),
        ("summary", outcome.summary().into()),
        ("exitCode", outcome.exit_code.into()),
        ("stdout", lines(&outcome.printed.stdout)),
        ("stderr", lines(&outcome.printed.stderr)),
        ("servers", json!(outcome.servers)),
        ("error", outcome.error.as_ref().map(Problem::to_string).into()),
        ("timeoutSeconds", outcome.timeout_seconds.into()),
        (
            "files",
            outcome
                .files
                .iter()
                .map(|it| json!(DeliveredFile { digest: None, ..it.clone() }))
                .collect(),
        ),
        ("fileChanges", json!(outcome.file_changes)),
        ("writes", json!(outcome.writes)),
        ("earlierWrites", json!(outcome.earlier_writes)),
        ("notes", json!(outcome.notes)),
    ];
    let is_empty = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    fields
        .into_iter()
        .filter(|(_, value)| !is_empty(value))
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

fn compact_fields(outcome: &Outcome) -> Map<String, Value> {
    let mut fields = all_fields(outcome, meaningful_lines);
    let (is_success, has_stdout) =
        (outcome.status == Status::Success, fields.contains_key("stdout"));
    fields.retain(|name, value| match name.as_str() {
        "status" => !is_success,
        "summary" => !(is_success && has_stdout),
        "exitCode" => *value != 0,
        _ => true,
    });
    fields
}

fn compact_text(outcome: &Outcome) -> String {
    let mut lines = Vec::new();
    if outcome.status != Status::Success {
        lines.push(format!("status: {}", outcome.status.name()));
        lines.extend(outcome.job.iter().map(|id| format!("job: {id}")));
        lines.extend(
            outcome.exit_code.filter(|code| *code != 0).map(|code| format!("exit: {code}")),
        );
        lines.extend(outcome.explanation().as_ref().map(Problem::to_string));
    } else if !outcome.has_output() {
        lines.push(outcome.summary());
    }
    for (heading, printed) in
        [("", &outcome.printed.stdout), ("stderr:\n", &outcome.printed.stderr)]
    {
        let printed = without_blank_ends(printed);
        lines.extend((!printed.is_empty()).then(|| format!("{heading}{printed}")));
    }
    lines.extend(outcome.remarks());
    lines.join("\n")
}
