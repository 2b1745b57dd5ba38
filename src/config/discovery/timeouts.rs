//! An entry's time limits, which each client names and counts in its own way.

use std::time::Duration;

use serde_json::Value;

use super::dialect::Dialect::*;
use super::document::count;
use super::variables::VariableScope;

const LONGEST_SECONDS: f64 = 1e6;

pub struct Timeouts {
    pub startup: Option<Duration>,
    pub call: Option<Duration>,
}

pub fn read(entry: &Value, scope: &VariableScope<'_>) -> Timeouts {
    let timeout = &entry["timeout"];
    let (startup, call) = match scope.dialect {
        ClaudeCode | ClaudeCodeLocal | ClaudeCodeProject => {
            let variable = |name| milliseconds(&scope.environment.get(name)?.into());
            // Claude Code ignores a limit of less than a second.
            let own = milliseconds(timeout).filter(|limit| limit.as_secs() >= 1);
            (variable("MCP_TIMEOUT"), own.or_else(|| variable("MCP_TOOL_TIMEOUT")))
        }
        Codex => (
            seconds(&entry["startup_timeout_sec"]).or(milliseconds(&entry["startup_timeout_ms"])),
            seconds(&entry["tool_timeout_sec"]),
        ),
        OpenCode => {
            let shared = &scope.document["mcp"]["timeout"];
            let phase = |name: &str| {
                [&timeout[name], timeout, &shared[name], shared].into_iter().find_map(milliseconds)
            };
            (phase("startup"), phase("execution"))
        }
        Zed => (None, seconds(timeout)),
        _ => (None, milliseconds(timeout)),
    };
    Timeouts { startup: milliseconds(&entry["startupTimeout"]).or(startup), call }
}

fn seconds(value: &Value) -> Option<Duration> {
    Some(Duration::from_secs_f64(count(value)?.min(LONGEST_SECONDS)))
}

fn milliseconds(value: &Value) -> Option<Duration> {
    Some(Duration::from_secs_f64((count(value)? / 1e3).min(LONGEST_SECONDS)))
}
