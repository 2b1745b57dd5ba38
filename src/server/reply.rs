//! An outcome as a tool result. Some clients show the model only the text and others only the
//! structured content, so whatever matters is in both.

use rmcp::model::{CallToolResult, ContentBlock, MetaObject};
use serde_json::{Map, Value, json};

use crate::outcome::{Outcome, Status, meaningful_lines};
use crate::problem::Problem;
use crate::request::RequestId;
use crate::settings::OutputMode;

pub fn render(outcome: &Outcome, request_id: &RequestId, mode: OutputMode) -> CallToolResult {
    let (text, structured) = match mode {
        OutputMode::Compact => (compact_text(outcome), compact_fields(outcome)),
        OutputMode::Toon => {
            let fields = all_fields(outcome);
            let text =
                toon_format::encode_default(&fields).map(|toon| format!("```toon\n{toon}\n```"));
            (text.unwrap_or_else(|_| compact_text(outcome)), fields)
        }
    };
    let images = outcome
        .images
        .iter()
        .map(|image| ContentBlock::image(image.base64(), format!("image/{}", image.format)));
    let mut result =
        CallToolResult::success([ContentBlock::text(text)].into_iter().chain(images).collect());
    result.structured_content = Some(structured.into());
    result.is_error = Some(outcome.status != Status::Success);
    result.meta =
        Some(MetaObject(Map::from_iter([("requestId".to_owned(), request_id.as_str().into())])));
    result
}

fn all_fields(outcome: &Outcome) -> Map<String, Value> {
    let lines = |text| meaningful_lines(text).collect::<Value>();
    let fields = [
        ("status", outcome.status.name().into()),
        ("summary", outcome.summary().into()),
        ("exitCode", outcome.exit_code.into()),
        ("stdout", lines(&outcome.printed.stdout)),
        ("stderr", lines(&outcome.printed.stderr)),
        ("servers", json!(outcome.servers)),
        ("error", outcome.error.as_ref().map(Problem::to_string).into()),
        ("timeoutSeconds", outcome.timeout_seconds.into()),
        ("writes", json!(outcome.writes)),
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
    let mut fields = all_fields(outcome);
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
        lines.extend(
            outcome.exit_code.filter(|code| *code != 0).map(|code| format!("exit: {code}")),
        );
        lines.extend(outcome.explanation().as_ref().map(Problem::to_string));
    } else if !outcome.has_output() {
        lines.push(outcome.summary());
    }
    lines.extend(meaningful_lines(&outcome.printed.stdout).map(str::to_owned));
    let mut stderr = meaningful_lines(&outcome.printed.stderr).peekable();
    lines.extend(stderr.peek().map(|_| "stderr:".to_owned()));
    lines.extend(stderr.map(str::to_owned));
    lines.extend(outcome.remarks());
    lines.join("\n")
}
