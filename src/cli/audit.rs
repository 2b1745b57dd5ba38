//! The `mcp-bridge audit` command.

use std::process::ExitCode;

use jiff::Timestamp;
use serde_json::Value;

use super::{Format, printer};
use crate::audit::query::{self, Filter, Kind};
use crate::audit::{prune, time_of};
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::text;

#[derive(clap::Args)]
pub struct Arguments {
    /// Which records to show
    #[arg(long, value_enum, default_value_t = Kind::Executions)]
    kind: Kind,
    /// Show the calls to this MCP server
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Only failures
    #[arg(long)]
    failed: bool,
    /// From this UTC date or time on
    #[arg(long, value_name = "DATE", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Before this UTC date or time
    #[arg(long, value_name = "DATE", value_parser = parse_time)]
    before: Option<Timestamp>,
    /// Only records about a path that contains this
    #[arg(long)]
    path: Option<String>,
    /// Only this file operation (create, modify, delete) or type of session record
    #[arg(long)]
    operation: Option<String>,
    /// Only the request or session whose ID starts with this
    #[arg(long)]
    id: Option<String>,
    /// How many of the newest to show
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: usize,
    /// Delete all audit records from before this UTC date
    #[arg(long, value_name = "DATE", value_parser = parse_time, exclusive = true)]
    prune_before: Option<Timestamp>,
    #[command(flatten)]
    format: Format,
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = |_| text.parse().and_then(|time| jiff::tz::Offset::UTC.to_timestamp(time));
    text.parse().or_else(in_utc).map_err(|_| "write it like 2026-02-11 or 2026-02-11T15:30")
}

pub fn run(arguments: Arguments, settings: &Settings) -> Result<ExitCode> {
    if let Some(cutoff) = arguments.prune_before {
        let deleted = text::counted(prune::before(&settings.paths, cutoff)?, "record");
        printer::line(format!("Deleted {deleted} from before {cutoff}."));
        return Ok(ExitCode::SUCCESS);
    }
    let Arguments { failed, since, before: until, path, operation, id, server, .. } = arguments;
    let kind = match (arguments.kind, &server) {
        (kind, None) => kind,
        (Kind::Executions | Kind::Calls, Some(_)) => Kind::Calls,
        (_, Some(_)) => {
            return Err(Problem::new("only calls have a server").hint("leave out --kind"));
        }
    };
    let filter = Filter { failed, since, until, path, operation, id, server, ..Filter::default() };
    let records = query::newest(&settings.paths, kind, &filter, arguments.limit);
    let format = arguments.format;
    format.print(&records, || print(kind, &records));
    Ok(ExitCode::SUCCESS)
}

fn print(kind: Kind, records: &[Value]) {
    if records.is_empty() {
        printer::line("No records match.");
    }
    // Each column shows the first of its JSON pointers that the record has.
    let columns: [(&str, &[&str]); 4] = match kind {
        Kind::Calls => [
            ("RUN", &["/trace_id"]),
            ("STATUS", &["/status"]),
            ("MS", &["/duration_ms"]),
            ("CALL", &["/call"]),
        ],
        Kind::Executions => [
            ("RUN", &["/execution_id"]),
            ("STATUS", &["/status"]),
            ("MS", &["/duration_ms"]),
            ("CODE", &["/code"]),
        ],
        Kind::Sessions => [
            ("SESSION", &["/session_id"]),
            ("EVENT", &["/type"]),
            ("MS", &["/duration_ms", "/total_duration_ms"]),
            ("DETAIL", &["/name", "/code", "/reason", "/package_name"]),
        ],
        Kind::Files => [
            ("RUN", &["/execution_id"]),
            ("OPERATION", &["/operation"]),
            ("BYTES", &["/size_bytes"]),
            ("PATH", &["/path"]),
        ],
        Kind::Scans => [
            ("RUN", &["/trace_id"]),
            ("FINDING", &["/threats/0/type"]),
            ("WHERE", &["/threats/0/path"]),
            ("DETAIL", &["/threats/0/snippet"]),
        ],
    };
    let rows = records.iter().map(|record| {
        let record = &if kind == Kind::Calls { with_label(record) } else { record.clone() };
        let [a, b, c, d] = columns.map(|(_, pointers)| {
            let value = pointers
                .iter()
                .find_map(|pointer| record.pointer(pointer).filter(|value| !value.is_null()));
            let cell = value
                .map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
                .unwrap_or_default();
            text::shorten(cell.trim(), 70).into_owned()
        });
        let time = time_of(record).map(text::time).unwrap_or_default();
        [time, text::first_chars(&a, 12).to_owned(), b, c, d]
    });
    printer::table(["TIME", columns[0].0, columns[1].0, columns[2].0, columns[3].0], rows);
}

fn with_label(call: &Value) -> Value {
    let mut labelled = call.clone();
    labelled["call"] = super::trace::label(call).into();
    labelled
}
