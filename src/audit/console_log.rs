//! Reads back the console log, which every bridge appends to.

use super::query;
use crate::base::alias::alias_of;
use crate::base::settings::Settings;
use crate::base::text;

/// The latest `count` lines that [`selects`] picks, oldest first.
pub fn latest(settings: &Settings, server: Option<&str>, count: usize) -> Vec<String> {
    let parts = query::parts(&settings.console_log_path());
    let lines = parts.iter().flat_map(|part| query::lines_from_the_end(part));
    let lines = lines.map(|line| String::from_utf8_lossy(&line).into_owned());
    let mut lines: Vec<_> = lines.filter(|line| selects(line, server)).take(count).collect();
    lines.reverse();
    lines
}

/// A server's stderr, starts and ends or, with no server, the warnings and errors.
pub fn selects(line: &str, server: Option<&str>) -> bool {
    let Some((level, context, message)) = parts_of(line) else { return false };
    let Some(name) = server.map(text::escape_controls) else {
        return matches!(level, "WARN" | "ERROR");
    };
    match context.strip_prefix("mcp:") {
        Some(server) => server == name || alias_of(server) == name,
        None => format!("{message} ").contains(&format!("MCP server {name} ")),
    }
}

/// The level, the context and the message.
fn parts_of(line: &str) -> Option<(&str, &str, &str)> {
    let (level, rest) = line.split_once("] [")?.1.split_once("] [")?;
    let (context, message) = rest.split_once("] ")?;
    Some((level, context, message))
}

/// The log keeps a message on one line. The indent keeps its parts from passing for other lines.
pub fn with_line_ends(line: &str) -> String {
    let is_servers_own = parts_of(line).is_some_and(|(_, context, _)| context.starts_with("mcp:"));
    if is_servers_own { line.to_owned() } else { line.replace("\\n", "\n  ") }
}
