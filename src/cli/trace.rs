//! The `mcp-bridge trace` command.

use std::process::ExitCode;

use serde_json::Value;

use super::{Format, printer};
use crate::audit::query::{self, RecordedRun};
use crate::audit::{calls, time_of};
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::text;

const BAR_WIDTH: usize = 24;

#[derive(clap::Args)]
pub struct Arguments {
    /// A request ID or its start, as `mcp-bridge audit` lists it
    id: String,
    #[command(flatten)]
    format: Format,
}

pub fn run(arguments: &Arguments, settings: &Settings) -> Result<ExitCode> {
    let run = query::run(&settings.paths, &arguments.id).ok_or_else(|| {
        let problem = Problem::new(format!("no run has the ID {}", arguments.id));
        problem.hint("`mcp-bridge audit` lists the latest runs")
    })?;
    arguments.format.print(&run, || {
        let RecordedRun { execution, events, scans } = &run;
        let (first, id) = (&events[0], plain(&events[0]["trace_id"]));
        let status = execution.as_ref().and_then(|execution| execution["status"].as_str());
        let status = status.unwrap_or("no end was recorded");
        printer::line(format!("Run {id} at {}: {status}\n", plain(&first["ts"])));
        printer::table(["START", "TOOK", "", "STEP"], timeline(events).into_iter());
        for threat in scans.iter().map(|scan| &scan["threats"][0]) {
            let [kind, path, rule] = ["type", "path", "snippet"].map(|key| plain(&threat[key]));
            printer::line(text::escape_controls(&format!("{kind}: {path} ({rule})")));
        }
        execution.iter().for_each(print_details);
    });
    Ok(ExitCode::SUCCESS)
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn label(call: &Value) -> String {
    let [server, tool, arguments] = ["server", "tool", "args"].map(|key| plain(&call[key]));
    format!("{server}.{tool} {}", text::shorten(&arguments, 60))
}

struct Step {
    start: f64,
    /// The step's duration. It is `None` for an instant event, or a call whose end was not
    /// recorded.
    took: Option<f64>,
    label: String,
}

fn timeline(events: &[Value]) -> Vec<[String; 4]> {
    let time = |event| time_of(event).map_or(0.0, |time| time.as_millisecond() as f64);
    let began = events.first().map_or(0.0, time);
    let took = events.iter().find(|event| event["event"] == "complete");
    let took = took.and_then(|event| event["data"]["duration_ms"].as_f64());
    let mut calls: Vec<_> = calls::from_events(events.iter().rev().cloned()).collect();
    let steps = events.iter().filter_map(|event| {
        let data = &event["data"];
        let (took, label) = match event["event"].as_str()? {
            "message_received" => {
                (took, format!("run_python, session {}", plain(&data["session"])))
            }
            "context_loaded" => (None, format!("  {} sandbox ready", plain(&data["sandbox_mode"]))),
            "error" => (None, format!("  {}", plain(&data["error"]))),
            "tool_call_start" => {
                let call = calls.pop()?;
                let error = text::shorten(call["error"].as_str().unwrap_or_default(), 80);
                let has_failed = matches!(call["status"].as_str(), Some("error" | "tool_error"));
                let failure = if has_failed { format!(" FAILED {error}") } else { String::new() };
                (call["duration_ms"].as_f64(), format!("  {}{failure}", label(&call)))
            }
            _ => return None,
        };
        Some(Step { start: time(event) - began, took, label })
    });
    let steps: Vec<_> = steps.collect();
    let total = steps.iter().map(|step| step.start + step.took.unwrap_or(0.0)).fold(1.0, f64::max);
    let column =
        |milliseconds: f64| ((milliseconds / total * BAR_WIDTH as f64) as usize).min(BAR_WIDTH);
    let rows = steps.into_iter().map(|step| {
        let from = column(step.start).min(BAR_WIDTH - 1);
        let mark = step.took.map_or("|".to_owned(), |took| {
            "#".repeat(column(step.start + took).saturating_sub(from).max(1))
        });
        let bar = format!("{:.<BAR_WIDTH$}", ".".repeat(from) + &mark);
        [
            format!("{:.0} ms", step.start),
            step.took.map(|took| format!("{took:.1} ms")).unwrap_or_default(),
            bar,
            step.label,
        ]
    });
    rows.collect()
}

fn print_details(execution: &Value) {
    for section in ["code", "stdout", "stderr"] {
        if let Some(content) =
            execution[section].as_str().filter(|content| !content.trim().is_empty())
        {
            printer::line(format!("\n{section}:\n  {}", content.trim_end().replace('\n', "\n  ")));
        }
    }
    for (kind, paths) in execution["artifacts"].as_object().into_iter().flatten() {
        for path in paths.as_array().into_iter().flatten() {
            printer::line(text::escape_controls(&format!("{kind}: {}", plain(path))));
        }
    }
}
