//! `mcp-bridge servers`.

use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use super::{Format, printer};
use crate::catalog::alias::Aliases;
use crate::directory::assign_aliases;
use crate::discovery::{self, Definition, Endpoint, Files};
use crate::problem::Problem;
use crate::settings::Settings;
use crate::text::escape_controls;

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    alias: &'a str,
    description: &'a str,
    source: &'a Path,
    transport: Option<&'static str>,
    /// Why it cannot be used.
    problem: Option<&'a Problem>,
}

impl<'a> Row<'a> {
    fn new(definition: &'a Definition, aliases: &'a Aliases) -> Self {
        let (transport, problem) = match &definition.launch.endpoint {
            Endpoint::Local(_) => (Some("stdio"), None),
            Endpoint::Remote(remote) => {
                (Some(if remote.prefers_sse { "sse" } else { "http" }), None)
            }
            Endpoint::Unusable(problem) => (None, Some(problem)),
        };
        let Definition { name, description, source, .. } = definition;
        Self {
            name,
            alias: aliases.get(name).unwrap_or_default(),
            description,
            source,
            transport,
            problem,
        }
    }
}

pub fn run(format: &Format, settings: &Settings) -> ExitCode {
    let found = discovery::discover(settings, &Files::default());
    found.register_secrets();
    let mut aliases = Aliases::for_servers();
    assign_aliases(&mut aliases, &found);
    let rows: Vec<_> =
        found.servers.values().map(|definition| Row::new(definition, &aliases)).collect();
    format.print(&json!({"servers": rows, "skipped": found.skipped, "problems": found.diagnostics}), || {
        if rows.is_empty() {
            printer::line("No MCP servers were found. Add one in ~/MCPs/NAME.json:");
            printer::line(r#"  {"mcpServers": {"time": {"command": "uvx", "args": ["mcp-server-time"]}}}"#);
        }
        let cells = rows.iter().map(|row| {
            [row.name.to_owned(), format!("mcp_{}", row.alias), row.transport.unwrap_or("unusable").to_owned(), row.source.display().to_string()]
        });
        printer::table(["SERVER", "IN PYTHON", "TRANSPORT", "SOURCE"], cells);
        for (name, problem) in rows.iter().filter_map(|row| Some((row.name, row.problem?))) {
            printer::line(format!("unusable: {}: {problem}", escape_controls(name)));
        }
        for skipped in &found.skipped {
            printer::line(escape_controls(&format!("skipped: {} in {}: {}", skipped.name, skipped.source.display(), skipped.reason)));
        }
        found.diagnostics.iter().for_each(|problem| printer::line(format!("problem: {problem}")));
    });
    ExitCode::SUCCESS
}
