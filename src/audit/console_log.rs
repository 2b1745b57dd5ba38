//! Reads lines back from `bridge.log`, the diagnostic log that every bridge appends to.

use super::query;
use crate::base::alias::alias_of;
use crate::base::settings::Paths;
use crate::base::text;

/// Returns the latest `count` log lines that [`selects`] accepts, oldest first.
pub fn latest(paths: &Paths, server: Option<&str>, count: usize) -> Vec<String> {
    let parts = query::parts(&paths.console_log_path());
    let lines = parts.iter().flat_map(|part| query::lines_from_the_end(part));
    let lines = lines.map(|line| String::from_utf8_lossy(&line).into_owned());
    let mut lines: Vec<_> = lines.filter(|line| selects(line, server)).take(count).collect();
    lines.reverse();
    lines
}

/// Whether a log line should be shown. For a `server`, the lines shown are its stderr and the
/// notices of its starts and ends. Without one, they are all warnings and errors.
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

/// Splits a log line into its level, its context and its message.
fn parts_of(line: &str) -> Option<(&str, &str, &str)> {
    let (level, rest) = line.split_once("] [")?.1.split_once("] [")?;
    let (context, message) = rest.split_once("] ")?;
    Some((level, context, message))
}

/// Restores the line breaks that the log escaped to keep a message on one line. Continuation lines
/// are indented, so that they cannot be mistaken for separate log entries.
pub fn with_line_ends(line: &str) -> String {
    let is_servers_own = parts_of(line).is_some_and(|(_, context, _)| context.starts_with("mcp:"));
    if is_servers_own { line.to_owned() } else { line.replace("\\n", "\n  ") }
}
